"""Bounds the memory of large images by limiting how many are decoded at once."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Condition

from PIL import Image

from nas_core.data.decoding import ImageHeader, Size, read_header
from nas_core.data.limits import MAX_PIXEL_COUNT

LARGE_IMAGE_PIXEL_COUNT = 1 << 25
_UNPOOLED_BLOCK_BYTES = 64 << 20
"""glibc keeps freed blocks of up to 32 MB in each thread's arena, and Pillow's default is 16."""


class PixelBudget:
    """A semaphore over the pixels that threads have decoded at one time."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._reserved_count = 0
        self._released = Condition()

    @contextmanager
    def reserve(self, size: Size) -> Iterator[None]:
        """Wait until an image of `size` fits. Reservations of one thread must not be nested."""
        pixel_count = min(size[0] * size[1], self._capacity)
        if pixel_count > LARGE_IMAGE_PIXEL_COUNT:
            Image.core.set_block_size(_UNPOOLED_BLOCK_BYTES)  # type: ignore[attr-defined]
        with self._released:
            self._released.wait_for(lambda: self._reserved_count + pixel_count <= self._capacity)
            self._reserved_count += pixel_count
        try:
            yield
        finally:
            with self._released:
                self._reserved_count -= pixel_count
                self._released.notify_all()

    @contextmanager
    def reserve_for_file(self, content: bytes) -> Iterator[ImageHeader]:
        """Reserve the pixels of an image file, and yield its header."""
        header = read_header(content)
        with self.reserve(header.size):
            yield header


PIXEL_BUDGET = PixelBudget(MAX_PIXEL_COUNT)
"""All threads of the process together decode no more than one image of the maximum size."""
