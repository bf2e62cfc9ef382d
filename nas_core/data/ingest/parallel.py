"""A parallel pass over image files that skips the unreadable ones."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from itertools import batched

import numpy as np

from nas_core.data.decoding import Size, UnreadableImageError
from nas_core.data.prefetch import prefetch_map

THREAD_COUNT = min((os.cpu_count() or 1) + 1, 16)
"""The extra thread uses the core of any thread that waits for the GIL or the disk."""
MAX_BATCH_FILE_COUNT = 256
BATCH_PIXEL_COUNT = 1 << 24
_MAX_SINGLE_THREADED_PIXEL_COUNT = 64 * 64
"""Smaller images spend their time in Python code, where threads only contend for the GIL."""
_MMAP_THRESHOLD_BYTES = 30 << 20

ProgressCallback = Callable[[float], None]
"""Receives the completed fraction."""


def ignore_progress(fraction: float) -> None:
    """The default `ProgressCallback`."""


def map_readable_files[Result](
    files: Sequence[str],
    process: Callable[[int], Result],
    median_size: Size,
    skip_reasons: dict[str, str],
    on_progress: ProgressCallback = ignore_progress,
) -> Iterator[tuple[int, Result]]:
    """Yield each index of `files` with `process(index)`, in order.

    A file for which `process` raises `UnreadableImageError` is added to `skip_reasons` instead.
    """
    pixel_count = math.prod(median_size)
    thread_count = THREAD_COUNT if pixel_count > _MAX_SINGLE_THREADED_PIXEL_COUNT else 1
    batch_size = min(MAX_BATCH_FILE_COUNT, 1 + BATCH_PIXEL_COUNT // pixel_count)

    def process_batch(indices: tuple[int, ...]) -> list[tuple[int, Result]]:
        results = []
        for index in indices:
            try:
                results.append((index, process(index)))
            except UnreadableImageError as error:
                skip_reasons[files[index]] = str(error)
        return results

    # Freeing a block raises glibc's mmap threshold to its size. Smaller blocks are then reused
    # rather than unmapped, which would cost a page fault for every 4 KB of every image.
    np.empty(_MMAP_THRESHOLD_BYTES, np.uint8)
    batch_count = math.ceil(len(files) / batch_size)
    batches = batched(range(len(files)), batch_size)
    batch_results = prefetch_map(process_batch, batches, 2 * thread_count, thread_count)
    for completed_count, results in enumerate(batch_results, 1):
        on_progress(completed_count / batch_count)
        yield from results
