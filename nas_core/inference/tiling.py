"""Splits a large image into overlapping tiles, so that a model's activations stay bounded."""

from typing import NamedTuple

TILE_SIDE = 1024
TILE_MARGIN = 256
"""The context on each side of a tile, whose outputs are discarded."""


class TileSpan(NamedTuple):
    """A tile's extent along one axis of the image."""

    output: slice
    """The image's pixels that this tile predicts."""
    input: slice
    """The image's pixels that the model reads: `output` and its margins."""

    @property
    def output_in_tile(self) -> slice:
        """`output`, relative to the start of `input`."""
        return slice(self.output.start - self.input.start, self.output.stop - self.input.start)


def get_max_input_side() -> int:
    """Return the side of a tile with both margins. No longer side reaches the model."""
    return TILE_SIDE + 2 * TILE_MARGIN


def split_axis(length: int) -> list[TileSpan]:
    """Return the tiles that cover an axis of `length` pixels."""
    side = length if length <= get_max_input_side() else TILE_SIDE
    return [
        TileSpan(
            output=slice(start, start + side),
            input=slice(max(0, start - TILE_MARGIN), start + side + TILE_MARGIN),
        )
        for start in range(0, length, side)
    ]
