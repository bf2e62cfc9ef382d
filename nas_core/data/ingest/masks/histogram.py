"""Distinguishes the values that were drawn in masks from blends that resizing or JPEG added.

A drawn value fills regions, so most of its pixels equal their neighbours: they are interior
pixels. A blended value occurs only on edges.
"""

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple, Self

import numpy as np

from nas_core.data.decoding import VOID
from nas_core.data.mask_codes import (
    COLOUR_FLAG,
    Codes,
    MaskFile,
    compute_colour_distance,
    decode_colours,
    encode_runs,
)

MAX_INDEX_VALUE = 63
"""Values up to this are class indices rather than grey levels."""
BLUR_TOLERANCE = 36
"""The maximum distance of a blurred pixel from its level."""
JPEG_NOISE_TOLERANCE = 12
"""The maximum deviation that JPEG adds to a uniform region."""
_MAX_CODES_PER_MASK = 256
_MAX_MERGED_CODES = 1 << 16
_MAX_CLUSTERED_CODES = 2048
_SMALL_CODE_COUNT = 16
_MIN_INTERIOR_FRACTION = 0.25

_HistogramKey = tuple[int, int | None]
"""A code and, if that is a palette index, the code of its colour."""


class _CodeCounts(NamedTuple):
    codes: Codes
    pixel_counts: Codes
    interior_counts: Codes


def _count_codes(strip: Codes, is_lossy: bool) -> _CodeCounts:
    """Count each code's pixels. A run is interior if its midpoint matches its four neighbours."""
    values, starts, lengths = encode_runs(strip)
    width = strip.shape[1]
    neighbours = strip.take(starts + lengths // 2 + [[-1], [1], [-width], [width]], mode="clip")
    if is_lossy:
        matches = compute_colour_distance(neighbours, values) <= JPEG_NOISE_TOLERANCE
    else:
        matches = neighbours == values
    return _sum_by_code(values, lengths, lengths * matches.all(axis=0))


def _merge_counts(first: _CodeCounts, second: _CodeCounts) -> _CodeCounts:
    """Add two strips' counts. Of a photograph's millions of codes, keep the most frequent."""
    merged = _sum_by_code(*map(np.concatenate, zip(first, second, strict=True)))
    most_frequent = np.sort(np.argsort(-merged.pixel_counts)[:_MAX_MERGED_CODES])
    return _CodeCounts(*(column[most_frequent] for column in merged))


def _sum_by_code(values: Codes, pixel_counts: Codes, interior_counts: Codes) -> _CodeCounts:
    codes, inverse = np.unique(values, return_inverse=True)
    return _CodeCounts(
        codes, np.bincount(inverse, pixel_counts), np.bincount(inverse, interior_counts)
    )


@dataclass
class MaskHistogram:
    """Pixel counts by code, of one mask or of a whole dataset."""

    pixel_counts: Counter[_HistogramKey] = field(default_factory=Counter)
    interior_counts: Counter[_HistogramKey] = field(default_factory=Counter)
    total_pixel_count: int = 0
    """Includes the pixels of rare codes, which the counters omit."""
    is_lossy: bool = False
    has_indices: bool = False
    """Whether some lossless mask has a region of a class index other than 0."""
    mixes_1_and_255: bool = False
    """Whether some mask has both values."""

    @classmethod
    def from_mask(cls, mask: MaskFile) -> Self:
        """Count the codes of one mask."""
        strip_counts = (_count_codes(strip, mask.is_lossy) for _, strip in mask.iterate_codes())
        codes, pixel_counts, interior_counts = reduce(_merge_counts, strip_counts)
        total_pixel_count = math.prod(mask.size)
        is_index = (codes > 0) & (codes <= MAX_INDEX_VALUE) & (2 * interior_counts > pixel_counts)
        has_indices = not mask.is_lossy and pixel_counts[is_index].sum() > 0.05 * total_pixel_count
        histogram = cls(
            total_pixel_count=total_pixel_count,
            is_lossy=mask.is_lossy,
            has_indices=bool(has_indices),
            mixes_1_and_255=1 in codes and 255 in codes,
        )
        for index in np.argsort(-pixel_counts)[:_MAX_CODES_PER_MASK].tolist():
            code = codes.item(index)
            key = code, None if mask.palette is None else mask.palette.item(code)
            histogram.pixel_counts[key] = int(pixel_counts[index])
            histogram.interior_counts[key] = int(interior_counts[index])
        return histogram

    def update(self, other: Self) -> None:
        """Add the counts of `other`."""
        self.pixel_counts.update(other.pixel_counts)
        self.interior_counts.update(other.interior_counts)
        self.total_pixel_count += other.total_pixel_count
        self.is_lossy |= other.is_lossy
        self.has_indices |= other.has_indices
        self.mixes_1_and_255 |= other.mixes_1_and_255

    @property
    def has_palettes(self) -> bool:
        """Whether some mask is a palette image."""
        return any(colour is not None for _, colour in self.pixel_counts)

    def should_use_palette_colours(self, named_colours: Collection[int]) -> bool:
        """Return whether a palette's colours identify the classes, rather than its indices."""
        entries = [(index, colour) for index, colour in self.pixel_counts if colour is not None]
        if not entries:
            return False
        indices = {index for index, _ in entries}
        colours = {colour for _, colour in entries}
        non_palette_codes = {code for code, colour in self.pixel_counts if colour is None}
        palettes_disagree = len(indices) < len(entries)
        has_rgb_masks = max(non_palette_codes, default=0) >= COLOUR_FLAG
        encodes_grey_levels = max(colours) < COLOUR_FLAG and (
            bool(non_palette_codes & (colours - indices)) or len(colours) > MAX_INDEX_VALUE
        )
        are_named = colours <= set(named_colours)
        return palettes_disagree or are_named or has_rgb_masks or encodes_grey_levels


@dataclass(frozen=True)
class MaskLevels:
    """The codes that were drawn in a dataset's masks."""

    pixel_counts: dict[int, int]
    """By code, in ascending order."""
    is_blurred: bool
    is_discrete: bool
    """False if the values are spread out like a photograph's."""

    @property
    def has_colours(self) -> bool:
        """Whether some level is not a grey."""
        return max(self.pixel_counts) >= COLOUR_FLAG


def find_levels(
    histogram: MaskHistogram, use_palette_colours: bool, named_codes: Collection[int]
) -> MaskLevels:
    """Return the drawn codes, clustering blends if necessary. A label map has `named_codes`."""
    pixel_counts = Counter[int]()
    interior_counts = Counter[int]()
    for key, count in histogram.pixel_counts.items():
        value, colour = key
        code = colour if use_palette_colours and colour is not None else value
        pixel_counts[code] += count
        interior_counts[code] += histogram.interior_counts[key]

    has_jpeg_noise = histogram.is_lossy and len(pixel_counts) > 2
    if not has_jpeg_noise and not _has_blended_edges(pixel_counts, interior_counts, named_codes):
        is_discrete = (
            len(pixel_counts) <= MAX_INDEX_VALUE + 1
            or interior_counts.total() >= _MIN_INTERIOR_FRACTION * histogram.total_pixel_count
        )
        return MaskLevels(dict(sorted(pixel_counts.items())), False, is_discrete)

    codes, counts = np.array(pixel_counts.most_common(_MAX_CLUSTERED_CODES)).T
    interior = np.array([interior_counts[code] for code in codes.tolist()])
    peaks = _find_peaks(_CodeCounts(codes, counts, interior), histogram.is_lossy, named_codes)
    distances = compute_colour_distance(codes[:, None], peaks)
    peak_counts = np.bincount(distances.argmin(axis=1), counts, len(peaks)).astype(int).tolist()
    near_peak_count = int(counts[distances.min(axis=1) <= JPEG_NOISE_TOLERANCE].sum())
    is_discrete = 2 * near_peak_count > histogram.total_pixel_count
    return MaskLevels(dict(sorted(zip(peaks, peak_counts, strict=True))), True, is_discrete)


def _has_blended_edges(
    pixel_counts: Counter[int], interior_counts: Counter[int], named_codes: Collection[int]
) -> bool:
    edge_codes = [
        code
        for code, count in pixel_counts.items()
        if interior_counts[code] < _MIN_INTERIOR_FRACTION * count and code not in named_codes
    ]
    blends = [code for code in edge_codes if code > MAX_INDEX_VALUE and code != VOID]
    if len(pixel_counts) <= _SMALL_CODE_COUNT:  # Thin classes, such as veins, are not blends.
        blends = [code for code in blends if _lies_between(code, list(pixel_counts))]
    # Blends are the majority of the codes, but a minority of the pixels.
    edge_pixel_count = sum(pixel_counts[code] for code in edge_codes)
    return (
        len(blends) >= 2
        and 2 * len(edge_codes) >= len(pixel_counts)
        and 2 * edge_pixel_count < pixel_counts.total()
    )


def _lies_between(code: int, codes: list[int]) -> bool:
    """Return whether two of `codes` are on opposite sides of `code` in every differing channel."""
    signs = np.sign(decode_colours(codes) - decode_colours([code]))
    return bool(((signs[:, None] == -signs).all(axis=2) & signs.any(axis=1)).any())


def _find_peaks(counts: _CodeCounts, is_lossy: bool, named_codes: Collection[int]) -> list[int]:
    """Return the modes of the histogram `counts`, which is sorted by descending frequency."""
    codes, pixel_counts, interior_counts = counts
    total_count = pixel_counts.sum()
    min_peak_count = 0.001 * total_count if is_lossy else 0
    peaks: list[int] = []
    for code, count, interior_count in zip(
        codes.tolist(), pixel_counts, interior_counts, strict=True
    ):
        distances = compute_colour_distance(codes, [code])
        in_peak = distances <= (JPEG_NOISE_TOLERANCE if is_lossy else 0)
        peak_count = pixel_counts[in_peak].sum()
        is_peak = (
            interior_counts[in_peak].sum() >= _MIN_INTERIOR_FRACTION * peak_count
            and pixel_counts[distances <= JPEG_NOISE_TOLERANCE].sum()
            >= 0.6 * pixel_counts[distances <= BLUR_TOLERANCE].sum()
            and peak_count >= min_peak_count
        )
        is_new_peak = not peaks or (
            is_peak and compute_colour_distance(peaks, [code]).min() > BLUR_TOLERANCE
        )
        is_index = code <= MAX_INDEX_VALUE and interior_count > 0.9 * count > 0.005 * total_count
        is_named_level = code > MAX_INDEX_VALUE and code in named_codes
        if is_new_peak or (not is_lossy and (is_index or is_named_level)):
            peaks.append(code)
    if len(peaks) == 1:  # Thin lines, such as vessels, have no interior pixels.
        distances = compute_colour_distance(codes, peaks)
        if distances.max() > BLUR_TOLERANCE:
            peaks.append(codes.item(distances.argmax()))
    return peaks
