"""An infinite, resumable stream of shuffled batches from a dataset of any size.

Each epoch partitions the shards into windows and shuffles within each window. Shards are random
samples already, so this mixes about as well as a full shuffle while reading whole files. The
order depends only on the seed, never on the available memory.
"""

import math
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import NamedTuple, cast

import numpy as np

from nas_core.data.decoding import Pixels, Size
from nas_core.data.packed import PackedDataset
from nas_core.data.prefetch import prefetch_map
from nas_core.data.splits import Indices
from nas_core.data.targets import Targets

SHARDS_PER_WINDOW = 24
MIN_BATCHES_PER_WINDOW = 6
"""Enlarges a window if necessary, because its last batch is padded with repeated images."""
PREFETCH_BATCH_COUNT = 4
MAX_CACHE_BYTES = 1 << 30
"""A training set of up to this size after resizing is read from disk only once."""


class StreamPosition(NamedTuple):
    """The indices from which a stream resumes."""

    epoch: int = 0
    window: int = 0
    batch: int = 0


class RankSlice(NamedTuple):
    """One rank's slice of every batch. All ranks follow the same stream, so none overlap."""

    rank: int = 0
    world_size: int = 1


SINGLE_RANK = RankSlice()


@dataclass(frozen=True)
class Batch:
    """Images and their targets."""

    images: Pixels
    labels: Targets
    next_position: StreamPosition
    """Where a stream that continues after this batch starts."""
    indices: Indices | None = None
    """If set, `images` and `labels` are the whole set, and these indices select the batch."""


@dataclass(frozen=True)
class _Window:
    position: StreamPosition
    images: Pixels
    targets: Targets
    indices: Indices
    """Of the window's rows in `images`."""
    is_fully_cached: bool = False
    """Whether `images` is the whole set, with every shard loaded."""


class _BatchSample(NamedTuple):
    window: _Window
    indices: Indices
    next_position: StreamPosition


class WindowedSampler:
    """Generates the batches of `rows` at one image size and batch size."""

    def __init__(
        self,
        data: PackedDataset,
        rows: Indices,
        size: Size,
        batch_size: int,
        seed: int,
        max_cache_bytes: int = MAX_CACHE_BYTES,
    ) -> None:
        self.rows = rows
        self.size = size
        self.batch_size = batch_size
        self._data = data
        self._seed = seed
        self._shard_rows = data.split_by_shard(rows)
        self._shard_ends = np.cumsum([len(shard_rows) for shard_rows in self._shard_rows])
        self._fits_in_cache = len(rows) * size[0] * size[1] * 3 <= max_cache_bytes
        self._uncached_shards = set(range(len(self._shard_rows)))
        self._cache: tuple[Pixels, Targets] | None = None

    def iterate_batches(
        self,
        start: StreamPosition,
        rank_slice: RankSlice = SINGLE_RANK,
        device_cache_bytes: float = 0,
    ) -> Generator[Batch, None, None]:
        """Yield batches from `start` on.

        Once a set of up to `device_cache_bytes` is fully loaded, batches are indices into it, so
        that the consumer can keep the set on its device.
        """
        window_shards = self._iterate_window_shards(start)
        with closing(prefetch_map(self._load_window, window_shards, buffer_size=1)) as windows:
            collate = partial(_collate_batch, rank_slice, device_cache_bytes)
            samples = self._sample_batches(windows, start)
            yield from prefetch_map(collate, samples, PREFETCH_BATCH_COUNT)

    def _iterate_window_shards(
        self, start: StreamPosition
    ) -> Iterator[tuple[StreamPosition, Indices]]:
        shard_count = len(self._shard_rows)
        max_window_count = len(self.rows) // (MIN_BATCHES_PER_WINDOW * self.batch_size)
        window_count = max(1, min(math.ceil(shard_count / SHARDS_PER_WINDOW), max_window_count))
        for epoch in count(start.epoch):
            order = np.random.default_rng([self._seed, epoch]).permutation(shard_count)
            for window_index, shards in enumerate(np.array_split(order, window_count)):
                if (epoch, window_index) >= (start.epoch, start.window):
                    yield StreamPosition(epoch, window_index), np.sort(shards)

    def _load_window(self, window_shards: tuple[StreamPosition, Indices]) -> _Window:
        position, shards = window_shards
        if not self._fits_in_cache and len(shards) < len(self._shard_rows):
            images, targets = self._read_shards(shards.tolist())
            return _Window(position, images, targets, np.arange(len(targets)))
        shard_indices = []
        for shard in shards.tolist():
            end = self._shard_ends[shard]
            indices = np.arange(end - len(self._shard_rows[shard]), end)
            shard_indices.append(indices)
            if shard in self._uncached_shards:
                self._write_cache(indices, *self._read_shards([shard]))
                self._uncached_shards.remove(shard)
        assert self._cache
        is_fully_cached = not self._uncached_shards
        return _Window(position, *self._cache, np.concatenate(shard_indices), is_fully_cached)

    def _write_cache(self, indices: Indices, images: Pixels, targets: Targets) -> None:
        if self._cache is None:
            row_count = len(self.rows)
            empty_images = np.empty_like(images, shape=(row_count, *images.shape[1:]))
            empty_targets = np.empty_like(targets, shape=(row_count, *targets.shape[1:]))
            self._cache = empty_images, cast(Targets, empty_targets)
        cached_images, cached_targets = self._cache
        cached_images[indices] = images
        cached_targets[indices] = targets

    def _read_shards(self, shards: Iterable[int]) -> tuple[Pixels, Targets]:
        rows = np.concatenate([self._shard_rows[shard] for shard in shards])
        return self._data.read_examples(rows, self.size)

    def _sample_batches(
        self, windows: Iterator[_Window], start: StreamPosition
    ) -> Iterator[_BatchSample]:
        for window in windows:
            epoch, window_index, _ = window.position
            rng = np.random.default_rng([self._seed, epoch, window_index, 1])
            order = window.indices[rng.permutation(len(window.indices))]
            # The last batch wraps around, because batch norm cannot train on a single image.
            batch_count = math.ceil(len(order) / self.batch_size)
            batches = np.resize(order, (batch_count, self.batch_size))
            is_resumed = (epoch, window_index) == (start.epoch, start.window)
            for batch_index in range(start.batch if is_resumed else 0, batch_count):
                next_position = StreamPosition(epoch, window_index, batch_index + 1)
                yield _BatchSample(window, batches[batch_index], next_position)


def _collate_batch(rank_slice: RankSlice, device_cache_bytes: float, sample: _BatchSample) -> Batch:
    window, indices, next_position = sample
    indices = indices[rank_slice.rank :: rank_slice.world_size]
    byte_count = window.images.nbytes + window.targets.nbytes
    if window.is_fully_cached and byte_count <= device_cache_bytes:
        return Batch(window.images, window.targets, next_position, np.ascontiguousarray(indices))
    return Batch(window.images.take(indices, axis=0), window.targets[indices], next_position)


class BatchLoader:
    """A batch loader that keeps its position when the image size, batch size or rows change."""

    def __init__(self, data: PackedDataset, rows: Indices, seed: int) -> None:
        self.rows = rows
        self.position = StreamPosition()
        self._data = data
        self._seed = seed
        self._sampler: WindowedSampler | None = None
        self._batches: Generator[Batch, None, None] | None = None

    def next_batch(
        self,
        size: Size,
        batch_size: int,
        rank_slice: RankSlice = SINGLE_RANK,
        device_cache_bytes: float = 0,
    ) -> Batch:
        """Return the next batch. See `WindowedSampler.iterate_batches` for the last parameter."""
        sampler = self._sampler
        if (
            sampler is None
            or sampler.rows is not self.rows
            or (sampler.size, sampler.batch_size) != (size, batch_size)
        ):
            self.close()
            sampler = WindowedSampler(self._data, self.rows, size, batch_size, self._seed)
            self._sampler = sampler
        if self._batches is None:
            self._batches = sampler.iterate_batches(self.position, rank_slice, device_cache_bytes)
        batch = next(self._batches)
        self.position = batch.next_position
        return batch

    def close(self) -> None:
        """Stop prefetching until the next batch is requested."""
        if self._batches:
            self._batches.close()
        self._batches = None
