"""Segmentation targets: one class index per pixel, stored in shards beside the images."""

from nas_core.data.decoding import Pixels, Size
from nas_core.data.shards import PixelColumn, ShardReader
from nas_core.data.splits import Indices

MASK_COLUMN = PixelColumn("mask", ())


def read_targets(shards: ShardReader, rows: Indices, size: Size) -> Pixels:
    """Return the masks of sorted `rows`, resized to `size`."""
    return shards.read_pixels(MASK_COLUMN, rows, size)
