"""Reads an example's mask files as one array of class indices that is aligned with its image.

Masks are read twice: `scan_masks` collects their values and sizes, and `MaskReader` then decodes
them with the class mapping that those values gave.
"""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce

import numpy as np
from PIL import Image

from nas_core.data.decoding import (
    AXIS_SWAPPING_ORIENTATIONS,
    ImageHeader,
    Pixels,
    Size,
    UnreadableImageError,
    apply_orientation,
    read_header,
    resize,
)
from nas_core.data.ingest.description import DatasetDescription, Example
from nas_core.data.ingest.masks.class_mapping import MaskClassMapping
from nas_core.data.ingest.masks.histogram import MaskHistogram
from nas_core.data.ingest.parallel import ProgressCallback, map_readable_files
from nas_core.data.large_images import PIXEL_BUDGET
from nas_core.data.mask_codes import decode_mask
from nas_core.data.sources import Source

ASPECT_RATIO_TOLERANCE = 0.01


@dataclass
class MaskScan:
    """The result of the first pass. It has only the examples that could be read."""

    headers: dict[str, ImageHeader] = field(default_factory=dict)
    """By image file."""
    decoded_sizes: dict[str, Size] = field(default_factory=dict)
    """By image file, the size of the largest of the image and its masks."""
    histogram: MaskHistogram = field(default_factory=MaskHistogram)
    resized_count: int = 0
    """The number of examples whose masks have another size than their image."""
    masks_ignore_exif: bool = False
    """Whether most masks were drawn in a tool that ignores EXIF orientation."""


def scan_masks(
    description: DatasetDescription, median_size: Size, on_progress: ProgressCallback
) -> MaskScan:
    """Read every image's header and masks. Unusable examples get a skip reason."""
    source = description.source
    files = [example.file for example in description.examples]

    def scan_example(index: int) -> tuple[ImageHeader, list[tuple[MaskHistogram, Size]]]:
        example = description.examples[index]
        header = read_header(source.read_bytes(example.file))
        masks = [_scan_mask(source, name, header.size) for name in example.masks]
        for _, mask_size in masks:
            _check_aspect_ratio(mask_size, header)
        return header, masks

    scan = MaskScan()
    exif_votes = Counter[bool | None]()
    results = map_readable_files(
        files, scan_example, median_size, description.skip_reasons, on_progress
    )
    for index, (header, masks) in results:
        mask_sizes = [size for _, size in masks]
        scan.headers[files[index]] = header
        scan.decoded_sizes[files[index]] = max(header.size, *mask_sizes, key=math.prod)
        scan.resized_count += any(sorted(size) != sorted(header.size) for size in mask_sizes)
        exif_votes.update(_ignores_exif(size, header) for size in mask_sizes)
        for histogram, _ in masks:
            scan.histogram.update(histogram)
    scan.masks_ignore_exif = exif_votes[True] > exif_votes[False]
    return scan


@dataclass(frozen=True)
class MaskReader:
    """The second pass."""

    source: Source
    scan: MaskScan
    class_mapping: MaskClassMapping

    def read_mask(self, example: Example) -> Pixels:
        """Return the example's merged class indices, at its image's size and orientation.

        The caller must hold a reservation in `PIXEL_BUDGET`.
        """
        header = self.scan.headers[example.file]
        return reduce(np.maximum, (self._read_file(name, header) for name in example.masks))

    def _read_file(self, name: str, header: ImageHeader) -> Pixels:
        with _attribute_errors_to_mask(name):
            indices = self.class_mapping.map_to_indices(decode_mask(self.source.read_bytes(name)))
        mask: Pixels = resize(self._orient_mask(indices, header)[None], header.size)[0]
        return mask

    def _orient_mask(self, mask: Pixels, header: ImageHeader) -> Pixels:
        ignores_exif = _ignores_exif((mask.shape[0], mask.shape[1]), header)
        if ignores_exif is None:  # A square or upside-down image follows the majority.
            ignores_exif = self.scan.masks_ignore_exif
        if not ignores_exif:
            return mask
        return np.asarray(apply_orientation(Image.fromarray(mask), header.orientation))


def _scan_mask(source: Source, name: str, image_size: Size) -> tuple[MaskHistogram, Size]:
    with _attribute_errors_to_mask(name):
        with PIXEL_BUDGET.reserve(image_size):  # Reading a COCO mask rasterizes it.
            content = source.read_bytes(name)
        with PIXEL_BUDGET.reserve_for_file(content) as header:
            return MaskHistogram.from_mask(decode_mask(content)), header.size


@contextmanager
def _attribute_errors_to_mask(name: str) -> Iterator[None]:
    try:
        yield
    except UnreadableImageError as error:
        raise UnreadableImageError(f"its mask {name} is unusable ({error})") from None


def _check_aspect_ratio(mask_size: Size, header: ImageHeader) -> None:
    if not _matches_aspect_ratio(mask_size, header) and not _ignores_exif(mask_size, header):
        raise UnreadableImageError(
            f"not of the same size as its mask: {header.size[1]}×{header.size[0]} "
            f"against {mask_size[1]}×{mask_size[0]}"
        )


def _matches_aspect_ratio(mask_size: Size, header: ImageHeader) -> bool:
    ratio = mask_size[0] / mask_size[1] * header.size[1] / header.size[0]
    return abs(ratio - 1) <= ASPECT_RATIO_TOLERANCE


def _ignores_exif(mask_size: Size, header: ImageHeader) -> bool | None:
    """Return whether a mask fits its image only before EXIF rotation, or None if undecidable."""
    if header.orientation not in AXIS_SWAPPING_ORIENTATIONS:
        return None
    matches_transposed = _matches_aspect_ratio(mask_size[::-1], header)
    if matches_transposed == _matches_aspect_ratio(mask_size, header):
        return None
    return matches_transposed
