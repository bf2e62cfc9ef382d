"""Hard links with a fallback, and a file object over ranged reads."""

import io
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any


def link_or_copy(source: Path, target: Path) -> None:
    """Hard-link an immutable file, or copy it if the file system cannot link it."""
    try:
        target.hardlink_to(source)
    except (FileExistsError, FileNotFoundError):
        raise
    except OSError:
        shutil.copyfile(source, target)


class RangeReader(io.RawIOBase):
    """A seekable, read-only file of `size` bytes, which `fetch(offset, length)` supplies."""

    def __init__(self, size: int, fetch: Callable[[int, int], bytes]) -> None:
        self._size = size
        self._fetch = fetch
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}
        position = origins[whence] + offset
        if position < 0:
            raise OSError(f"The seek position must not be negative, got {position}")
        self._position = position
        return position

    def readall(self) -> bytes:
        return self._read_bytes(self._size)

    def readinto(self, buffer: Any) -> int:
        content = self._read_bytes(len(buffer))
        buffer[: len(content)] = content
        return len(content)

    def _read_bytes(self, max_length: int) -> bytes:
        length = min(max_length, self._size - self._position)
        content = self._fetch(self._position, length) if length > 0 else b""
        self._position += len(content)
        return content
