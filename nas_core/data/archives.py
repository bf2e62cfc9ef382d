"""Lists the members of a zip or tar archive for thread-safe random access.

Members are never extracted to their own paths, which prevents path traversal.
"""

import bz2
import gzip
import io
import lzma
import os
import posixpath
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from nas_core.core.errors import InputError, is_disk_full
from nas_core.core.filesystem import RangeReader
from nas_core.data.limits import check_file_count, check_total_bytes

_CORRUPTION_ERRORS = (
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    OSError,
    NotImplementedError,
    UnicodeDecodeError,
)
_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
"""By magic number."""
_CHUNK_BYTES = 1 << 20
_ZIP64_END_SIGNATURE = b"PK\x06\x06"
_ZIP64_LOCATOR_SIGNATURE = b"PK\x06\x07"
_MAX_ZIP_TRAILER_BYTES = 1 << 17
_ENCRYPTED_FLAG = 1
_UTF8_NAME_FLAG = 1 << 11


@contextmanager
def wrap_corruption_errors(message_prefix: str) -> Iterator[None]:
    """Convert read errors to `InputError`, except for a full local disk."""
    try:
        yield
    except _CORRUPTION_ERRORS as error:
        if is_disk_full(error):
            raise
        raise InputError(f"{message_prefix}: {error}.") from None


@dataclass(frozen=True, slots=True)
class File:
    """A lazily opened file: on disk, in an archive, or generated."""

    size: int
    opener: Callable[[Any], IO[bytes]]
    opener_argument: object
    """Stored separately, so that millions of files can share one `opener`."""

    def open(self) -> IO[bytes]:
        """Return a new binary stream of the content."""
        return self.opener(self.opener_argument)


# Sentinels, which are compared by identity.
BROKEN_LINK = File(0, io.BytesIO, b"")
DIRECTORY = File(0, io.BytesIO, b"")


class ScratchSpace(ExitStack):
    """Owns the open streams and anonymous temporary files of one dataset being read."""

    def __init__(self, directory: Path | None = None) -> None:
        super().__init__()
        self._directory = directory

    def spool_to_disk(self, stream: IO[bytes], name: str, compressed_size: int) -> IO[bytes]:
        """Return `stream`, decompressed if necessary, as a seekable file on disk."""
        header = stream.read(8)
        stream.seek(0)
        for magic, decompress in _DECOMPRESSORS.items():
            if header.startswith(magic):
                stream = self.enter_context(decompress(stream))
        if isinstance(stream, io.FileIO):
            return stream
        copy = self.enter_context(TemporaryFile(dir=self._directory))  # noqa: SIM115
        while chunk := stream.read(_CHUNK_BYTES):
            check_total_bytes(name, copy.tell() + len(chunk), compressed_size)
            copy.write(chunk)
        copy.seek(0)
        return copy


def list_archive(archive: File, name: str, scratch: ScratchSpace) -> Iterator[tuple[str, File]]:
    """Return the path and file of each member. `name` is used only in error messages."""
    stream = scratch.spool_to_disk(scratch.enter_context(archive.open()), name, archive.size)
    header = stream.read(tarfile.BLOCKSIZE)
    stream.seek(0)
    # Test for tar first: one whose first member's name starts with PK also looks like a zip.
    if header[257:262] == b"ustar":
        return _list_tar(stream)
    if header.startswith(b"PK"):
        return _list_zip(stream, name)
    # The caller has ruled out a directory and an .npz file.
    raise InputError(f"{name} is not a directory, a zip or a tar archive, or an .npz file.")


def _list_zip(stream: IO[bytes], name: str) -> Iterator[tuple[str, File]]:
    # Check the ZIP64 end record's file count before reading an oversized central directory.
    stream.seek(max(0, stream.seek(0, os.SEEK_END) - _MAX_ZIP_TRAILER_BYTES))
    _, signature, end_record = stream.read().rpartition(_ZIP64_END_SIGNATURE)
    # Offsets count from the end of the signature. Bytes 28 to 36 are the total entry count.
    if signature and end_record[52:56] == _ZIP64_LOCATOR_SIGNATURE:
        check_file_count(name, int.from_bytes(end_record[28:36], "little"))
    archive = zipfile.ZipFile(stream)
    opener = archive.open
    for member in archive.infolist():
        if member.flag_bits & _ENCRYPTED_FLAG:
            raise InputError(f"{name} is password-protected. Archive it again without a password.")
        path = member.filename
        # macOS and Info-ZIP write UTF-8 names without setting the UTF-8 flag.
        if path == member.orig_filename and not member.flag_bits & _UTF8_NAME_FLAG:
            path = path.encode("cp437").decode(errors="surrogateescape")
        yield (
            path,
            DIRECTORY if path.endswith(("/", "\\")) else File(member.file_size, opener, member),
        )


def _list_tar(stream: IO[bytes]) -> Iterator[tuple[str, File]]:
    def open_member(byte_range: tuple[int, int]) -> IO[bytes]:
        start, size = byte_range

        def read_range(offset: int, length: int) -> bytes:
            # `pread`, because all threads share the descriptor's file position.
            return os.pread(stream.fileno(), length, start + offset)

        return io.BufferedReader(RangeReader(size, read_range))

    files: dict[str, File] = {}
    links: list[tuple[str, str]] = []
    with tarfile.open(fileobj=stream, mode="r:") as archive:
        while member := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]  # It would cache every member.
            path = posixpath.normpath(member.name)
            if member.issparse():
                raise tarfile.ReadError(f"{path} is stored as a sparse file")
            if member.isfile():
                files[path] = File(member.size, open_member, (member.offset_data, member.size))
                yield path, files[path]
            elif member.isdir():
                yield path, DIRECTORY
            elif member.islnk() or member.issym():
                base = posixpath.dirname(path) if member.issym() else ""
                links.append((path, posixpath.normpath(posixpath.join(base, member.linkname))))
        # tarfile treats a truncated or corrupt header as the end, and would silently drop files.
        stream.seek(archive.offset)
        if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("the end-of-archive marker is missing")
    # Follow at most two links to a regular member, and never to the local filesystem.
    targets = dict(links)
    for path, target in links:
        yield path, files.get(targets.get(target, target), BROKEN_LINK)
