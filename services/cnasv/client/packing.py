"""Splits a dataset into upload parts. A directory is zipped on the fly, with no temporary file."""

import hashlib
import os
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, cast

from cnasv.schemas import PART_BYTES, combine_part_hashes
from nas_core.core.errors import InputError
from nas_core.data.archives import BROKEN_LINK, File
from nas_core.data.decoding import get_skip_reason
from nas_core.data.sources import Source, open_source

CHUNK_BYTES = 1 << 20

OnProgress = Callable[[int, int], None]
"""Called with the number of bytes read so far, and the total."""


class _ZipBuffer(bytearray):
    def write(self, content: bytes) -> int:
        self.extend(content)
        return len(content)

    def flush(self) -> None:
        pass

    def drain(self) -> bytes:
        content = bytes(self)
        self.clear()
        return content


def iter_dataset_parts(
    path: Path, on_progress: OnProgress = lambda *_: None, output_directory: Path | None = None
) -> Iterator[bytes]:
    """Yield the parts of a file or a zipped directory. They do not depend on timestamps."""
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if not path.is_dir():
        yield from _split_into_parts(_read_file(path, on_progress))
        return
    with open_source(path, output_directory=output_directory) as source:
        yield from _split_into_parts(_zip_source(source, on_progress))


def _split_into_parts(chunks: Iterable[bytes]) -> Iterator[bytes]:
    pending = bytearray()
    for chunk in chunks:
        pending += chunk
        while len(pending) >= PART_BYTES:
            yield bytes(pending[:PART_BYTES])
            del pending[:PART_BYTES]
    if pending:
        yield bytes(pending)


def hash_dataset(path: Path, output_directory: Path | None = None) -> str:
    """Return the `content` hash that the dataset at `path` would get on upload."""
    return _hash_parts(iter_dataset_parts(path, output_directory=output_directory))


def hash_source(source: Source) -> str:
    """Return the `content` of a directory that is listed as `source`."""
    return _hash_parts(_split_into_parts(_zip_source(source, lambda *_: None)))


def _hash_parts(parts: Iterable[bytes]) -> str:
    return combine_part_hashes(hashlib.sha256(part).hexdigest() for part in parts)


def _read_file(path: Path, on_progress: OnProgress) -> Iterator[bytes]:
    total_bytes = path.stat().st_size
    try:
        with path.open("rb") as file:
            while chunk := file.read(CHUNK_BYTES):
                yield chunk
                on_progress(file.tell(), total_bytes)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def _zip_source(source: Source, on_progress: OnProgress) -> Iterator[bytes]:
    buffer = _ZipBuffer()
    read_bytes = 0
    with zipfile.ZipFile(cast(IO[bytes], buffer), "w") as archive:
        total_bytes = sum(file.size for file in source.files.values())
        for name in source.files:
            member = zipfile.ZipInfo(name)
            file = _get_readable_file(source, name)
            member.file_size = file.size  # Tells zipfile in advance whether it needs ZIP64.
            with (
                source.wrap_read_errors(name),
                file.open() as content,
                archive.open(member, "w") as member_stream,
            ):
                while chunk := content.read(CHUNK_BYTES):
                    read_bytes += member_stream.write(chunk)
                    if len(buffer) >= CHUNK_BYTES:
                        yield buffer.drain()
                        on_progress(read_bytes, total_bytes)
    yield buffer.drain()
    on_progress(total_bytes, total_bytes)


def _get_readable_file(source: Source, name: str) -> File:
    """Replace an unreadable image with an empty file, which the import reports as skipped."""
    file = source.files[name]
    is_image = file.size and not get_skip_reason(name, file.size)
    return BROKEN_LINK if is_image and not os.access(str(file.opener_argument), os.R_OK) else file
