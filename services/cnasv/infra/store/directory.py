"""The object store in a local directory, with one file per key."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from secrets import token_hex
from typing import BinaryIO

from cnasv.infra.home import make_private_directory
from cnasv.infra.outages import StoreFullError
from cnasv.infra.store.base import CHUNK_BYTES, ObjectStore
from nas_core.core.errors import is_disk_full
from nas_core.core.filesystem import link_or_copy


class DirectoryStore(ObjectStore):
    """Stores each object as a file under `root`."""

    def __init__(self, root: Path) -> None:
        self._root = make_private_directory(root)

    def put(self, key: str, content: bytes) -> None:
        with self._write_atomically(key) as temporary_path:
            temporary_path.write_bytes(content)

    def put_file(self, key: str, path: Path) -> None:
        with self._write_atomically(key) as temporary_path:
            link_or_copy(path, temporary_path)

    def get_file(self, key: str, path: Path) -> None:
        link_or_copy(self._root / key, path)

    def chunks(self, key: str) -> Iterator[bytes]:
        with (self._root / key).open("rb") as file:
            while chunk := file.read(CHUNK_BYTES):
                yield chunk

    def open(self, key: str) -> BinaryIO:
        return (self._root / key).open("rb")

    def list_keys(self, prefix: str) -> list[str]:
        return [
            Path(directory, name).relative_to(self._root).as_posix()
            for directory, _, names in os.walk(self._root / prefix)
            for name in names
        ]

    def delete(self, key: str) -> None:
        (self._root / key).unlink(missing_ok=True)

    def delete_prefix(self, prefix: str) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self._root / prefix)

    @contextmanager
    def _write_atomically(self, key: str) -> Iterator[Path]:
        """Yield a temporary path, which becomes the object `key` unless writing it fails."""
        target = self._root / key
        temporary_path = target.with_name(f".partial-{token_hex(8)}")
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            yield temporary_path
            # Synced before the database refers to it, or a power loss could leave it empty.
            _fsync(temporary_path)
            _fsync(temporary_path.rename(target).parent)
        except OSError as error:
            if is_disk_full(error):
                raise StoreFullError(error.errno, error.strerror) from error
            raise
        finally:
            temporary_path.unlink(missing_ok=True)


def _fsync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
