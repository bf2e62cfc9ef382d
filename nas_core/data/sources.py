"""One interface to the files of a directory, a zip or a tar archive."""

import io
import os
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import IO

from nas_core.core.errors import InputError
from nas_core.data.archives import (
    BROKEN_LINK,
    DIRECTORY,
    File,
    ScratchSpace,
    list_archive,
    wrap_corruption_errors,
)
from nas_core.data.decoding import UnreadableImageError, get_skip_reason
from nas_core.data.duplicate_names import FileIndex, strip_duplicate_suffix
from nas_core.data.limits import (
    MAX_FILE_BYTES,
    MAX_PATH_LENGTH,
    check_file_count,
    check_total_bytes,
)
from nas_core.data.output_directory import OUTPUT_NAMES

_IGNORED_PATH = re.compile(
    r"/(\.|~\$|(__macosx|@eadir|thumbs\.db|desktop\.ini|lost\+found|\$recycle\.bin)(/|$))",
    re.IGNORECASE,
)
_ARCHIVE_SUFFIX = re.compile(r"\.(zip|npz|tgz|tar(\.(gz|bz2|xz))?)$", re.IGNORECASE)
_SURROGATE_ESCAPE = re.compile("[\udc80-\udcff]")


class PermissionDeniedError(InputError, UnreadableImageError):
    """A file may not be read. An image is then skipped, and any other file stops the import."""


@dataclass(frozen=True)
class Source:
    """The files of a dataset, wherever they are stored."""

    name: str
    files: dict[str, File]
    """By relative path, in the order that is fastest to read. Hidden files are excluded, and an
    empty directory is an empty file whose path ends in a slash."""
    scratch: ScratchSpace = field(default_factory=ScratchSpace)

    def read_files(self, names: Collection[str]) -> Iterator[tuple[str, bytes]]:
        """Return the name and content of each of `names`, lazily and in storage order."""
        requested = set(names)
        return ((name, self.read_bytes(name)) for name in self.files if name in requested)

    def read_bytes(self, name: str) -> bytes:
        """Read a whole file into memory."""
        if self.files[name].size > MAX_FILE_BYTES:
            raise InputError(
                f"{name} is larger than {MAX_FILE_BYTES >> 20} MB, which is the limit."
            )
        with self.wrap_read_errors(name), self.files[name].open() as stream:
            return stream.read()

    def open_mappable(self, name: str) -> IO[bytes]:
        """Open a file of any size, decompressed, so that it can be memory-mapped."""
        with self.wrap_read_errors(name):
            stream = self.scratch.enter_context(self.files[name].open())
            return self.scratch.spool_to_disk(stream, name, self.files[name].size)

    @contextmanager
    def wrap_read_errors(self, name: str) -> Iterator[None]:
        """Convert errors in the block to an `InputError` that names the file."""
        with wrap_corruption_errors(f"Cannot read {name} in {self.name}"):
            try:
                yield
            except PermissionError:
                raise PermissionDeniedError(f"Permission denied: {name}") from None

    def with_files(self, files: dict[str, File]) -> "Source":
        """Return a copy with added files, such as images and masks that a layout generates."""
        return replace(self, files=self.files | files)

    def expand_archives(self) -> "Source":
        """Return a copy with nested archives, such as train.zip, replaced by their members."""
        archives = [name for name in self.files if _ARCHIVE_SUFFIX.search(name)]
        if not archives:
            return self
        compressed_bytes = sum(file.size for file in self.files.values())
        files = _index_files(self._iterate_expanded(archives), self.name, compressed_bytes)
        return replace(self, files=files)

    def _iterate_expanded(self, archives: list[str]) -> Iterator[tuple[str, File]]:
        for name, file in self.files.items():
            if not _ARCHIVE_SUFFIX.search(name):
                yield name, file
        for name in archives:
            members = _index_archive(self.files[name], name, self.scratch)
            parent, slash, stem = _ARCHIVE_SUFFIX.sub("", name).rpartition("/")
            if all(self._contains(parent + slash + path, file) for path, file in members.items()):
                continue  # It has already been extracted in place.
            has_root_directory = all(path.startswith(f"{stem}/") for path in members)
            directory = parent if has_root_directory else f"{parent}/{stem}"
            for path, file in members.items():
                yield f"{directory}/{path}", file

    def _contains(self, name: str, file: File) -> bool:
        return name in self.files and self.files[name].size == file.size


@contextmanager
def open_source(
    path: Path,
    name: str | None = None,
    scratch_directory: Path | None = None,
    output_directory: Path | None = None,
) -> Iterator[Source]:
    """List a directory or an archive.

    `name` is what messages call it. A compressed tar is decompressed into `scratch_directory`.
    `output_directory` may lie inside `path`; what training writes there is not listed.
    """
    name = name or str(path)
    if not path.exists():
        raise InputError(f"{name} does not exist.")
    with ScratchSpace(scratch_directory) as scratch:
        if path.is_dir():
            try:
                members = _list_directory(path, output_directory and output_directory.resolve())
                files = _index_files(members, name)
            except OSError as error:
                raise InputError(f"{name} cannot be read: {error}.") from None
        else:
            files = _index_archive(_make_local_file(str(path)), name, scratch)
        yield Source(name, files, scratch)


def gather_images(paths: Sequence[Path]) -> Source:
    """Return the images in `paths`, named relative to a single path, or else as given."""
    index = FileIndex()
    for path in paths:
        if path.is_file():
            name = path.name if len(paths) == 1 else path.as_posix()
            index.add(_make_printable(name), _make_local_file(str(path)), name)
            continue
        prefix = "" if len(paths) == 1 else f"{_make_printable(path.as_posix())}/"
        with open_source(path) as source:
            for name, file in source.files.items():
                if not get_skip_reason(strip_duplicate_suffix(name), file.size):
                    index.add(prefix + name, file, name)
    return Source("the inputs", index.files)


def is_ignored_path(path: str) -> bool:
    """Return whether `path` is hidden, or is metadata of an operating system."""
    return bool(_IGNORED_PATH.search(f"/{path}"))


def normalize_path(name: str) -> str:
    """Return the canonical form of a path, whichever operating system archived it."""
    parts = unicodedata.normalize("NFC", _make_printable(name)).split("/")
    path = "/".join(part for part in parts if part not in ("", ".", ".."))
    return name if path == name else path  # Reusing the string saves memory over millions.


def _index_archive(archive: File, name: str, scratch: ScratchSpace) -> dict[str, File]:
    with wrap_corruption_errors(f"{name} is damaged or incomplete"):
        return _index_files(list_archive(archive, name, scratch), name, archive.size)


def _index_files(
    members: Iterable[tuple[str, File]], name: str, compressed_bytes: int | None = None
) -> dict[str, File]:
    """Index `members` by normalized path. Raise at the first one that exceeds a limit."""
    index = FileIndex()
    directories = set[str]()
    total_bytes = 0
    for file_count, (raw_path, file) in enumerate(members, 1):
        check_file_count(name, file_count)
        if len(raw_path) > MAX_PATH_LENGTH:
            raise InputError(
                f"{name} has a path of over {MAX_PATH_LENGTH:,} characters: {raw_path:.60}"
            )
        total_bytes += file.size
        check_total_bytes(name, total_bytes, compressed_bytes)
        path = normalize_path(raw_path)
        if is_ignored_path(path):
            continue
        if file is DIRECTORY:
            directories.add(path)
        else:
            index.add(path, file, raw_path)
    if not directories:
        return index.files
    return index.files | dict.fromkeys(_find_empty_directories(directories, index.files), DIRECTORY)


def _find_empty_directories(directories: set[str], files: Iterable[str]) -> list[str]:
    non_empty = {""}
    for path in chain(files, directories):
        ancestor = path.rpartition("/")[0]
        while ancestor not in non_empty:
            non_empty.add(ancestor)
            ancestor = ancestor.rpartition("/")[0]
    return sorted(f"{directory}/" for directory in directories - non_empty)


def _list_directory(
    root: Path, output_directory: Path | None, ancestors: tuple[Path, ...] = ()
) -> Iterator[tuple[str, File]]:
    """List `root` recursively. Datasets often consist of symlinks: follow them, except cycles."""
    real_path = root.resolve()
    if real_path in ancestors:
        return
    with os.scandir(root) as scan:
        entries = [entry for entry in scan if not is_ignored_path(entry.name)]
    entries.sort(key=attrgetter("name"))
    if real_path == output_directory:
        entries = [entry for entry in entries if entry.name not in OUTPUT_NAMES]
    elif not entries:
        yield "", DIRECTORY
    for entry in entries:
        if entry.is_dir():
            children = _list_directory(Path(entry), output_directory, (*ancestors, real_path))
            for name, file in children:
                yield f"{entry.name}/{name}", file
        elif entry.is_file():
            yield entry.name, _make_local_file(entry.path)
        elif entry.is_symlink():
            yield entry.name, BROKEN_LINK


def _make_local_file(path: str) -> File:
    return File(os.path.getsize(path), io.FileIO, path)  # noqa: PTH202


def _make_printable(name: str) -> str:
    """Percent-encode bytes that are not UTF-8, and convert Windows separators to slashes."""
    escaped = _SURROGATE_ESCAPE.sub(lambda match: f"%{ord(match[0]) & 0xFF:X}", name)
    return escaped.replace("\\", "/")
