"""Writes and reads shards: files of fixed-size rows of raw pixels."""

import math
import os
import shutil
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nas_core.core.errors import InputError
from nas_core.data.decoding import Pixels, Size, resize
from nas_core.data.limits import check_total_bytes
from nas_core.data.splits import TRAIN, VAL, Indices

SHARD_BYTES = 8 << 20
ROW_INDEX_FILE_NAME = "rows.npz"


class PixelColumn(NamedTuple):
    """A per-pixel array that every row has. Each column has its own shard files."""

    extension: str
    channel_shape: tuple[int, ...]


IMAGE_COLUMN = PixelColumn("rgb", (3,))


class ShardWriter:
    """Assigns random rows to each image in advance, so that every shard is a uniform sample.

    `row_counts` has the number of rows of each image, and an image's id is its index there.
    Without a `directory`, nothing is written.
    """

    def __init__(
        self,
        directory: Path | None,
        row_counts: Indices,
        size: Size,
        columns: Sequence[PixelColumn] = (IMAGE_COLUMN,),
    ) -> None:
        self.size = size
        self.row_counts = row_counts
        self.rows_per_shard = max(1, SHARD_BYTES // (math.prod(size) * 3))
        self._directory = directory
        self._row_ends = np.cumsum(row_counts)
        row_count = int(row_counts.sum())
        channel_count = sum(math.prod(column.channel_shape) for column in columns)
        required_bytes = row_count * math.prod(size) * channel_count
        check_total_bytes("The decoded dataset", required_bytes)
        if directory and required_bytes > (free_bytes := shutil.disk_usage(directory).free):
            raise InputError(
                f"The decoded images need {required_bytes / 1e9:,.1f} GB of disk, and only "
                f"{free_bytes / 1e9:,.1f} GB is free."
            )
        self._shuffled_rows = np.random.default_rng(0).permutation(row_count)

    def write_pixels(self, image_id: int, column: PixelColumn, arrays: Iterable[Pixels]) -> None:
        """Write one array for each of the image's rows. This is thread-safe."""
        if not self._directory or not self.row_counts[image_id]:
            return
        end = self._row_ends[image_id]
        rows = self._shuffled_rows[end - self.row_counts[image_id] : end].tolist()
        for row, pixels in zip(rows, arrays, strict=True):
            shard, index = divmod(row, self.rows_per_shard)
            path = _get_shard_path(self._directory, shard, column)
            _write_at_offset(path, pixels.data.cast("B"), index * pixels.nbytes)

    def write_row_index(
        self, image_ids: Indices, split_indices: Indices, labels: Indices, groups: Indices
    ) -> None:
        """Write each row's split, label and group, given those of each image in `image_ids`."""
        assert self._directory
        by_image = np.full((3, len(self.row_counts)), -1)
        by_image[:, image_ids] = split_indices, labels, groups
        by_row = by_image.repeat(self.row_counts, axis=1)[:, self._shuffled_rows.argsort()]
        row_splits, row_labels, row_groups = by_row
        np.savez(
            self._directory / ROW_INDEX_FILE_NAME,
            labels=row_labels,
            groups=row_groups,
            train=np.flatnonzero(row_splits == TRAIN),
            val=np.flatnonzero(row_splits == VAL),
        )


class ShardReader:
    """Random access to the rows that a `ShardWriter` wrote."""

    def __init__(self, directory: Path, stored_size: Size, rows_per_shard: int) -> None:
        self._directory = directory
        self._stored_size = stored_size
        self._rows_per_shard = rows_per_shard

    @cached_property
    def rows(self) -> dict[str, Indices]:
        """'labels' and 'groups' by row number, and the sorted row numbers of 'train' and 'val'."""
        with np.load(self._directory / ROW_INDEX_FILE_NAME) as arrays:
            return dict(arrays)

    def split_by_shard(self, rows: Indices) -> list[Indices]:
        """Split sorted `rows` into one array for each shard."""
        return np.split(rows, np.flatnonzero(np.diff(rows // self._rows_per_shard)) + 1)

    def read_pixels(self, column: PixelColumn, rows: Indices, size: Size) -> Pixels:
        """Read `column` for sorted `rows`, resized to `size`."""
        result = np.empty((len(rows), *size, *column.channel_shape), np.uint8)
        start = 0
        for shard_rows in self.split_by_shard(rows):
            shards, indices = np.divmod(shard_rows, self._rows_per_shard)
            pixels = np.memmap(_get_shard_path(self._directory, shards[0], column), np.uint8, "r")
            stored = pixels.reshape(-1, *self._stored_size, *column.channel_shape)[indices]
            result[start : start + len(shard_rows)] = resize(stored, size)
            start += len(shard_rows)
        return result


def _get_shard_path(directory: Path, shard: int, column: PixelColumn) -> str:
    return f"{directory}/shard-{shard:05d}.{column.extension}"


def _write_at_offset(path: str, content: memoryview, offset: int) -> None:
    """Write through a raw descriptor: a file object costs more than writing a small image."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o644)
    try:
        written_bytes = 0
        while written_bytes < len(content):
            written_bytes += os.pwrite(descriptor, content[written_bytes:], offset + written_bytes)
    finally:
        os.close(descriptor)
