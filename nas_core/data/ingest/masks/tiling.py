"""Cuts or pads images and masks of any size into tiles of one size, at one scale."""

import math
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

import numpy as np
from PIL import Image

from nas_core.data.decoding import VOID, Pixels, Size, quantize_scale, resize, scale_size

MAX_STORED_SIDE = 2048
"""Images are downscaled until the median one has the area of a square with this side."""
MIN_TILE_SIDE = 8
MAX_TILE_SIDE = 512
_IMAGE_FILL_VALUE = 128


class Tiler:
    """Chooses a dataset's scale and tile size from its median image size."""

    def __init__(self, median_size: Size) -> None:
        self.scale = quantize_scale(min(1.0, MAX_STORED_SIDE / math.prod(median_size) ** 0.5))
        height, width = scale_size(median_size, self.scale)
        self.tile_size = _choose_tile_side(height), _choose_tile_side(width)

    def list_origins(self, size: Size) -> list[tuple[int, int]]:
        """Return the top and left of each tile of an image, after scaling.

        Tiles overlap rather than extend past the edge, unless the image is smaller than a tile.
        """
        height, width = scale_size(size, self.scale)
        tops = _list_offsets(height, self.tile_size[0])
        lefts = _list_offsets(width, self.tile_size[1])
        return [(top, left) for top in tops for left in lefts]

    def iterate_mask_tiles(self, mask: Pixels) -> Iterator[Pixels]:
        """Yield a mask's tiles, padded with `VOID`."""
        size = mask.shape[0], mask.shape[1]
        [scaled] = resize(mask[None], scale_size(size, self.scale))
        for top, left in self.list_origins(size):
            yield self._cut_tile(scaled[top:, left:], VOID)

    def iterate_image_tiles(self, image: Image.Image) -> Iterator[Pixels]:
        """Yield an image's tiles, scaling one row of them at a time to avoid a full copy."""
        size = image.height, image.width
        height, width = scale_size(size, self.scale)
        for top, origins in groupby(self.list_origins(size), itemgetter(0)):
            bottom = min(top + self.tile_size[0], height)
            box = 0, top * image.height / height, image.width, bottom * image.height / height
            if (height, width) == size:
                strip = image.crop(box)
            else:
                strip = image.resize((width, bottom - top), Image.Resampling.BILINEAR, box)
            pixels = np.asarray(strip)
            for _, left in origins:
                yield self._cut_tile(pixels[:, left:], _IMAGE_FILL_VALUE)

    def _cut_tile(self, pixels: Pixels, fill_value: int) -> Pixels:
        """Return the top left tile of `pixels`, padded with `fill_value`."""
        crop = pixels[: self.tile_size[0], : self.tile_size[1]]
        tile = np.full((*self.tile_size, *pixels.shape[2:]), fill_value, np.uint8)
        tile[: crop.shape[0], : crop.shape[1]] = crop
        return tile


def _choose_tile_side(median_side: int) -> int:
    """Divide `median_side` evenly, so that the median image is tiled without overlap."""
    tile_count = math.ceil(median_side / MAX_TILE_SIDE)
    return max(MIN_TILE_SIDE, math.ceil(median_side / tile_count))


def _list_offsets(side: int, tile_side: int) -> list[int]:
    offsets = np.linspace(0, max(0, side - tile_side), math.ceil(side / tile_side))
    return [int(offset) for offset in offsets.round()]
