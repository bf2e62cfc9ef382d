"""The interface that every object store implements."""

from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import BinaryIO, Protocol

CHUNK_BYTES = 1 << 20


class ObjectStore(Hashable, Protocol):
    """Immutable objects by key. A key is written once, and atomically."""

    def __hash__(self) -> int:
        return id(self)

    def put(self, key: str, content: bytes) -> None:
        """Store `content` under `key`."""

    def put_file(self, key: str, path: Path) -> None:
        """Store the file at `path`. It may be hard-linked, so it must not be modified later."""

    def get_file(self, key: str, path: Path) -> None:
        """Download an object to `path`. It may be hard-linked, so it must not be modified."""

    def chunks(self, key: str) -> Iterator[bytes]:
        """Yield an object's content in chunks of at most `CHUNK_BYTES`."""

    def read(self, key: str) -> bytes:
        """Return an object's whole content."""
        return b"".join(self.chunks(key))

    def open(self, key: str) -> BinaryIO:
        """Open an object for random access, without downloading all of it."""

    def list_keys(self, prefix: str) -> list[str]:
        """Return the keys that start with `prefix` followed by a slash."""

    def delete(self, key: str) -> None:
        """Delete an object. A missing key is not an error."""

    def delete_prefix(self, prefix: str) -> None:
        """Delete every object whose key starts with `prefix` followed by a slash."""
