"""Processes large images in strips, so that temporaries stay small."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from PIL import Image

STRIP_PIXEL_COUNT = 1 << 21


def iterate_row_slices(size: tuple[int, int]) -> Iterator[slice]:
    """Cut an image of `size` into horizontal strips of about `STRIP_PIXEL_COUNT` pixels."""
    height, width = size
    row_count = max(1, STRIP_PIXEL_COUNT // width)
    for top in range(0, height, row_count):
        yield slice(top, min(top + row_count, height))


def iterate_strips(image: Image.Image) -> Iterator[tuple[slice, Image.Image]]:
    """Yield each strip's rows and pixels. `np.asarray` of a whole image would copy it twice."""
    for rows in iterate_row_slices((image.height, image.width)):
        is_full_height = rows.stop - rows.start == image.height
        yield rows, image if is_full_height else image.crop((0, rows.start, image.width, rows.stop))


def count_values(mask: NDArray[np.uint8]) -> NDArray[np.int64]:
    """Count each of the 256 values of a 2-D mask, without `np.bincount`'s cast to int64."""
    return np.array(Image.fromarray(mask).histogram(), np.int64)
