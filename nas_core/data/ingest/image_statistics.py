"""Estimates the image size and intensity range of a dataset before it is decoded."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nas_core.core.errors import InputError
from nas_core.data.decoding import FULL_16_BIT, Size, ValueRange, read_header, read_value_range
from nas_core.data.ingest.parallel import map_readable_files
from nas_core.data.large_images import PIXEL_BUDGET
from nas_core.data.sources import Source

HEADER_SAMPLE_COUNT = 256


@dataclass(frozen=True)
class ImageStatistics:
    """Properties of the training images that decide how all images are stored."""

    median_size: Size
    intensity_range: ValueRange
    """The values of 16-bit and float images that map to 0 and 255."""
    has_multipage_images: bool


def compute_image_statistics(source: Source, training_files: list[str]) -> ImageStatistics:
    """Read a sample of the headers, and all pixels only if the images have over 8 bits."""
    skip_reasons: dict[str, str] = {}

    def read_all[Result](
        files: list[str], read: Callable[[bytes], Result], size: Size = (1, 1)
    ) -> list[Result]:
        results = map_readable_files(
            files, lambda index: read(source.read_bytes(files[index])), size, skip_reasons
        )
        return [result for _, result in results]

    sample = training_files[:: max(1, len(training_files) // HEADER_SAMPLE_COUNT)]
    headers = read_all(sample, read_header) or read_all(training_files, read_header)
    if not headers:
        file, reason = next(iter(skip_reasons.items()))
        raise InputError(f"{source.name} contains no readable training image. {file}: {reason}.")
    height, width = np.median([header.size for header in headers], axis=0).astype(int).tolist()

    intensity_range = FULL_16_BIT
    if any(header.is_high_bit_depth for header in headers):
        ranges = list(filter(None, read_all(training_files, _read_range, (height, width))))
        if ranges:
            intensity_range = float(np.min(ranges)), float(np.max(ranges))
    has_multipage_images = any(header.is_multipage for header in headers)
    return ImageStatistics((height, width), intensity_range, has_multipage_images)


def _read_range(content: bytes) -> ValueRange | None:
    with PIXEL_BUDGET.reserve_for_file(content):
        return read_value_range(content)
