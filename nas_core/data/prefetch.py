"""Parallel maps on threads, with a bounded prefetch buffer and therefore bounded memory."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, groupby, islice
from typing import NamedTuple

from nas_core.data.decoding import UnreadableImageError, read_header
from nas_core.data.large_images import LARGE_IMAGE_PIXEL_COUNT

MAX_BATCH_FILE_COUNT = 128
MAX_BATCH_BYTES = 1 << 19
MAX_BATCH_PIXEL_COUNT = 1 << 22


def prefetch_map[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    buffer_size: int,
    thread_count: int = 1,
) -> Generator[Result, None, None]:
    """Yield `map(function, items)`, with up to `buffer_size` results pending or buffered.

    This is `Executor.map(buffersize=...)`, which Python 3.12 and 3.13 do not have.
    """
    remaining = iter(items)
    pool = ThreadPoolExecutor(thread_count, thread_name_prefix="prefetch")
    try:
        futures = deque(pool.submit(function, item) for item in islice(remaining, buffer_size))
        while futures:
            result = futures.popleft().result()
            futures.extend(pool.submit(function, item) for item in islice(remaining, 1))
            yield result
    finally:
        pool.shutdown(cancel_futures=True)


class _ImageFile(NamedTuple):
    name: str
    content: bytes
    pixel_count: int


def map_files[Result](
    function: Callable[[str, bytes], Result], files: Iterable[tuple[str, bytes]], thread_count: int
) -> Iterator[Result]:
    """Apply `function` to each image file, in order.

    Small images go to the threads in batches. A very large one is processed only when its result
    is requested, with nothing else in progress.
    """

    def process_batch(batch: list[_ImageFile]) -> list[Result]:
        return [function(file.name, file.content) for file in batch]

    def is_too_large(file: _ImageFile) -> bool:
        return file.pixel_count > LARGE_IMAGE_PIXEL_COUNT

    measured = (_ImageFile(name, content, _read_pixel_count(content)) for name, content in files)
    for is_large, group in groupby(measured, is_too_large):
        if is_large:
            yield from (function(file.name, file.content) for file in group)
        else:
            yield from chain.from_iterable(
                prefetch_map(process_batch, _make_batches(group), 2 * thread_count, thread_count)
            )


def _read_pixel_count(content: bytes) -> int:
    try:
        height, width = read_header(content).size
    except UnreadableImageError:
        return 0
    return height * width


def _make_batches(files: Iterable[_ImageFile]) -> Iterator[list[_ImageFile]]:
    batch: list[_ImageFile] = []
    byte_count = 0
    pixel_count = 0
    for file in files:
        batch.append(file)
        byte_count += len(file.content)
        pixel_count += file.pixel_count
        if (
            len(batch) == MAX_BATCH_FILE_COUNT
            or byte_count >= MAX_BATCH_BYTES
            or pixel_count >= MAX_BATCH_PIXEL_COUNT
        ):
            yield batch
            batch = []
            byte_count = 0
            pixel_count = 0
    if batch:
        yield batch
