"""Rasterizes COCO's polygons and run-length encodings (RLE)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nas_core.data.decoding import Size

_MAX_CROSSING_COUNT = 10_000_000

Region = tuple[tuple[slice, slice], NDArray[np.bool_]]
"""A window of an image, and which pixels of that window are inside."""


def rasterize_polygon(points: NDArray[Any], size: Size) -> Region:
    """Return the pixels whose centres are inside, by the even-odd rule. `points` is x, y, x, y…"""
    height, width = size
    x, y = points.reshape(-1, 2).T.astype(float)
    vertex_rows = np.ceil(y - 0.5).clip(0, height).astype(int)
    vertex_columns = np.ceil(x - 0.5).clip(0, width).astype(int)
    top, bottom = vertex_rows.min(), vertex_rows.max()
    left, right = vertex_columns.min(), vertex_columns.max()

    # Scanline fill: an edge crosses the centre lines of some rows, and toggles the inside there.
    crossing_counts = np.abs(np.roll(vertex_rows, -1) - vertex_rows)
    if crossing_counts.sum() > _MAX_CROSSING_COUNT:
        raise ValueError("a polygon has too many edges")
    # These arrays have one entry per crossing. `start` and `end` are its edge's vertices.
    start = np.repeat(np.arange(len(x)), crossing_counts)
    end = (start + 1) % len(x)
    offsets_in_edge = np.arange(len(start)) - (crossing_counts.cumsum() - crossing_counts)[start]
    rows = np.minimum(vertex_rows[start], vertex_rows[end]) + offsets_in_edge
    crossing_x = x[start] + (rows + 0.5 - y[start]) * (x[end] - x[start]) / (y[end] - y[start])
    columns = np.ceil(crossing_x - 0.5).clip(left, right).astype(int)

    toggles = np.zeros((bottom - top, right - left + 1), bool)
    np.logical_xor.at(toggles, (rows - top, columns - left), True)
    window = slice(top, bottom), slice(left, right)
    return window, np.logical_xor.accumulate(toggles, axis=1)[:, :-1]


def decode_rle(counts: str | list[int], size: Size) -> Region:
    """Decode runs that are in column-major order, and alternate between outside and inside."""
    lengths = _decompress_counts(counts) if isinstance(counts, str) else counts
    if sum(lengths) != size[0] * size[1] or min(lengths) < 0:
        raise ValueError("its run lengths do not add up to the image's size")
    is_inside = np.repeat(np.arange(len(lengths)) % 2 == 1, lengths)
    return (slice(None), slice(None)), is_inside.reshape(size[::-1]).T


def _decompress_counts(text: str) -> list[int]:
    """Decode signed integers of five bits per character, least significant first.

    From the fourth on, each is the difference from the length two runs earlier.
    """
    lengths: list[int] = []
    value = shift = 0
    for character in text:
        bits = ord(character) - ord("0")
        value |= (bits & 0x1F) << shift
        shift += 5
        if shift > 40:
            raise ValueError("a run is too long")
        if bits & 0x20:  # The continuation bit.
            continue
        if bits & 0x10:  # The sign bit.
            value -= 1 << shift
        lengths.append(value + (lengths[-2] if len(lengths) > 2 else 0))
        value = shift = 0
    return lengths
