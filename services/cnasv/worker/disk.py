"""A worker's local storage: a bounded cache of packed datasets, and scratch directories."""

import shutil
import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from cnasv.infra.store import ObjectStore
from cnasv.infra.tables import Dataset

CACHE_DIRECTORY = "datasets"
SCRATCH_DIRECTORY = "scratch"
TRANSFER_THREAD_COUNT = 8
MIN_FREE_BYTES = 32 << 20
MIN_FREE_FRACTION = 0.05
"""If less than this fraction of the disk is free, only datasets in use stay cached."""


class Disk:
    """An LRU cache of up to `cache_bytes` of packed datasets. One in use is never evicted."""

    def __init__(self, worker_directory: Path, store: ObjectStore, cache_bytes: int) -> None:
        self._cache_directory = worker_directory / CACHE_DIRECTORY
        self._scratch_directory = worker_directory / SCRATCH_DIRECTORY
        self._store = store
        self._cache_bytes = cache_bytes
        self._reader_counts = Counter[Path]()
        self._lock = threading.Lock()
        self._eviction_lock = threading.Lock()
        shutil.rmtree(self._scratch_directory, ignore_errors=True)
        self._cache_directory.mkdir(parents=True, exist_ok=True)
        self._scratch_directory.mkdir()

    @property
    def is_full(self) -> bool:
        """Whether less than `MIN_FREE_BYTES` is free."""
        return self.free_bytes < MIN_FREE_BYTES

    @property
    def free_bytes(self) -> int:
        """The free space of the cache's file system."""
        return shutil.disk_usage(self._cache_directory).free

    def make_space(self, byte_count: int) -> bool:
        """Return whether `byte_count` bytes fit. The cache is evicted only if that can help."""
        required_bytes = byte_count + MIN_FREE_BYTES
        with self._eviction_lock:
            cached_bytes = sum(map(_get_size, self._cache_directory.iterdir()))
        if self.free_bytes < required_bytes <= self.free_bytes + cached_bytes:
            self.evict_unused()
        return required_bytes <= self.free_bytes

    def evict_unused(self) -> int:
        """Delete every cached dataset that is not being read, and return their count."""
        return self.evict(published_prefixes=())

    @contextmanager
    def create_scratch_directory(self) -> Iterator[Path]:
        """Yield a temporary directory on the cache's file system."""
        with TemporaryDirectory(dir=self._scratch_directory) as directory:
            yield Path(directory)

    def upload_dataset(self, directory: Path, prefix: str) -> list[str]:
        """Put a packed dataset in the object store, and return the names of its files."""
        names = sorted(path.name for path in directory.iterdir())
        with ThreadPoolExecutor(TRANSFER_THREAD_COUNT) as pool:
            list(
                pool.map(
                    lambda name: self._store.put_file(f"{prefix}/{name}", directory / name), names
                )
            )
        return names

    @contextmanager
    def add_to_cache(self, directory: Path, prefix: str) -> Iterator[None]:
        """Move a packed dataset into the cache, and pin it until the context exits."""
        with self._pin(prefix) as cache_path:
            self._move_into_cache(directory, cache_path)
            yield

    @contextmanager
    def fetch_dataset(
        self, dataset: Dataset, raise_if_aborted: Callable[[], None]
    ) -> Iterator[Path]:
        """Yield a packed dataset's pinned directory, downloading it unless it is cached."""
        assert dataset.prefix and dataset.files
        with self._pin(dataset.prefix) as cache_path:
            if not cache_path.exists():
                with (
                    self.create_scratch_directory() as scratch_directory,
                    ThreadPoolExecutor(TRANSFER_THREAD_COUNT) as pool,
                ):
                    directory = scratch_directory / "packed"
                    directory.mkdir()

                    def download_file(name: str) -> None:
                        raise_if_aborted()
                        self._store.get_file(f"{dataset.prefix}/{name}", directory / name)

                    list(pool.map(download_file, dataset.files))
                    self._move_into_cache(directory, cache_path)
            cache_path.touch()
            yield cache_path

    def evict(self, published_prefixes: Collection[str]) -> int:
        """Evict deleted datasets, then the least recently used until the rest fits.

        Returns the number of evicted datasets.
        """
        usage = shutil.disk_usage(self._cache_directory)
        published_paths = {self._get_cache_path(prefix) for prefix in published_prefixes}
        capacity = self._cache_bytes if usage.free > MIN_FREE_FRACTION * usage.total else 0
        evicted_count = 0
        with self._eviction_lock:
            for directory in sorted(
                self._cache_directory.iterdir(), key=lambda path: -path.stat().st_mtime
            ):
                size = _get_size(directory)
                with self._lock:
                    is_retained = directory in published_paths and size <= capacity
                    if self._reader_counts[directory] or is_retained:
                        capacity -= size
                        continue
                    evicted = directory.rename(self._scratch_directory / directory.name)
                shutil.rmtree(evicted)
                evicted_count += 1
        return evicted_count

    def _get_cache_path(self, prefix: str) -> Path:
        return self._cache_directory / prefix.replace("/", "-")

    @contextmanager
    def _pin(self, prefix: str) -> Iterator[Path]:
        """Yield the cache path of `prefix`, and protect it from eviction meanwhile."""
        directory = self._get_cache_path(prefix)
        with self._lock:
            self._reader_counts[directory] += 1
        try:
            yield directory
        finally:
            with self._lock:
                self._reader_counts[directory] -= 1

    def _move_into_cache(self, directory: Path, cache_path: Path) -> None:
        """Use one rename, so that the cache never holds a partial dataset."""
        with self._lock:
            if not cache_path.exists():
                directory.rename(cache_path)


def _get_size(directory: Path) -> int:
    return sum(path.stat().st_size for path in directory.iterdir())
