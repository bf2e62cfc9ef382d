"""Describes a dataset that is stored as arrays. Each row becomes a PNG file when it is read."""

import io
import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from nas_core.core.errors import InputError
from nas_core.data.archives import File
from nas_core.data.decoding import VOID, encode_png
from nas_core.data.ingest.description import DatasetDescription, Example, LabelMap, LabelMapEntry
from nas_core.data.ingest.layouts.listing import DatasetListing
from nas_core.data.limits import MAX_PIXEL_COUNT, check_file_count
from nas_core.schema.reports import Split

Array = NDArray[Any]

_CHANNEL_COUNTS = (1, 3, 4)
_CHUNK_VALUE_COUNT = 1 << 24
_MIN_BYTE_SCALE_MAXIMUM = 16
"""Floats that stay below this, such as 0 to 1.02 after resizing, are not on a 0 to 255 scale."""


@dataclass(frozen=True)
class ArrayPart:
    """An array of images, with an array of labels or masks unless they are unlabelled."""

    origin: str
    split: Split | None
    images: Array
    labels: Array | None


def describe_arrays(
    listing: DatasetListing,
    layout: str,
    parts: list[ArrayPart],
    metadata_files: Iterable[str],
    label_map: LabelMap | None = None,
) -> DatasetDescription:
    """Return a description whose source has a generated file for each row of `parts`."""
    source = listing.source
    check_file_count(source.name, sum(len(part.images) for part in parts if part.images.ndim))
    label_arrays = [part.labels for part in parts if part.labels is not None]
    if not label_arrays:
        raise InputError(f"{source.name} has images in {parts[0].origin}, but no labels for them.")
    labels_are_masks = label_arrays[0].ndim > 2
    description = DatasetDescription(
        source=source,
        task="segmentation" if labels_are_masks else "classification",
        layout=layout,
        examples=[],
        label_map=label_map,
        metadata_files=set(metadata_files),
    )
    image_arrays = [_convert_to_channels_last(part.images, part.origin) for part in parts]
    convert_image = _make_image_converter(image_arrays, description)
    files: dict[str, File] = {}
    row_counts = Counter[Split | None]()
    for part, images in zip(parts, image_arrays, strict=True):
        if part.labels is not None and part.labels.shape[:1] != (len(images),):
            raise InputError(
                f"{part.origin} has {len(images):,} images, but labels of shape "
                f"{part.labels.shape}."
            )
        start = row_counts[part.split]
        row_counts[part.split] += len(images)
        directory = part.split or "images"
        names = [f"{directory}/{row:06}.png" for row in range(start, start + len(images))]
        files |= _make_row_files(names, images, convert_image)
        if part.labels is None:
            description.unlabelled += names
        elif labels_are_masks:
            mask_names = [f"masks/{name}" for name in names]
            masks = _convert_to_channels_last(part.labels, part.origin)
            files |= _make_row_files(mask_names, masks, _convert_mask)
            for name, mask_name in zip(names, mask_names, strict=True):
                description.examples.append(Example(name, part.split, masks=(mask_name,)))
        else:
            for name, label in zip(names, _parse_labels(part.labels, part.origin), strict=True):
                description.examples.append(Example(name, part.split, label))
    description.source = source.with_files(files)
    return description


def make_label_map(origin: str, names: Iterable[object]) -> LabelMap:
    """Return the label map of a plain list of `names`."""
    return LabelMap(origin, tuple(LabelMapEntry(_convert_to_text(name)) for name in names))


def memory_map_array(
    stream: IO[bytes], dtype: Any, shape: tuple[int, ...], fortran_order: bool = False
) -> Array:
    """Memory-map an array that starts at the current position of `stream`."""
    if not math.prod(shape):
        return np.zeros(shape, dtype)
    return np.asarray(
        np.memmap(stream, dtype, "r", stream.tell(), shape, "F" if fortran_order else "C")
    )


def _make_row_files(
    names: list[str], array: Array, convert_row: Callable[[Array], Array]
) -> dict[str, File]:
    def open_row(row: int) -> IO[bytes]:
        return io.BytesIO(encode_png(convert_row(array[row])))

    return {name: File(0, open_row, row) for row, name in enumerate(names)}


def _convert_to_channels_last(array: Array, origin: str) -> Array:
    """Return `array` as [N, H, W] or [N, H, W, C]."""
    shape = array.shape
    if array.ndim == 2 and (side := math.isqrt(shape[1])) ** 2 == shape[1]:
        array = array.reshape(len(array), side, side)
    elif array.ndim == 4 and shape[3] not in _CHANNEL_COUNTS and shape[1] in _CHANNEL_COUNTS:
        array = array.transpose(0, 2, 3, 1)
    has_2d_images = array.ndim == 3 or (array.ndim == 4 and array.shape[3] in _CHANNEL_COUNTS)
    if (
        not has_2d_images
        or array.dtype.kind not in "buif"
        or not 0 < math.prod(array.shape[1:3]) <= MAX_PIXEL_COUNT
    ):
        raise InputError(
            f"{origin} must be a numeric array of greyscale or colour images, got shape {shape} "
            f"and dtype {array.dtype}. Volumes are not supported."
        )
    return array[..., 0] if array.shape[3:] == (1,) else array


def _make_image_converter(
    arrays: list[Array], description: DatasetDescription
) -> Callable[[Array], Array]:
    """Return a function that scales an image to uint8. The decoder scales 16-bit greyscale."""
    if all(
        array.dtype == np.uint8 or (array.dtype == np.uint16 and array.ndim == 3)
        for array in arrays
    ):
        return np.asarray
    low, high = _find_finite_range(arrays)
    has_floats = any(array.dtype.kind == "f" for array in arrays)
    is_unknown_scale = has_floats and 1 < high < _MIN_BYTE_SCALE_MAXIMUM
    if low >= 0 and high <= 255 and not is_unknown_scale:
        low = 0
        high = 1 if high <= 1 else 255
    else:
        description.warnings.append(
            f"Values from {low:.4g} to {high:.4g} are scaled to 0 to 255. Scale images in the "
            "same way to predict them."
        )
    scale = 255 / ((high - low) or 1)

    def convert_image(image: Array) -> Array:
        scaled: Array = np.nan_to_num((image.astype(float) - low) * scale)
        return scaled.clip(0, 255).round().astype(np.uint8)

    return convert_image


def _find_finite_range(arrays: list[Array]) -> tuple[float, float]:
    low, high = np.inf, -np.inf
    for array in arrays:
        for chunk in np.array_split(array, 1 + array.size // _CHUNK_VALUE_COUNT):
            finite = chunk[np.isfinite(chunk)].astype(float)
            low = finite.min(initial=low)
            high = finite.max(initial=high)
    return low, high


def _convert_mask(mask: Array) -> Array:
    if mask.dtype == np.uint8 or mask.ndim == 3:
        return mask.astype(np.uint8)
    return np.where(mask < 0, VOID, mask.astype(float).round()).astype(np.uint16)


def _parse_labels(labels: Array, origin: str) -> list[str]:
    """Return each row's class as text, from numbers, strings or one-hot rows."""
    if labels.ndim > 2:
        raise InputError(f"{origin} has masks, but other images have classes.")
    if labels.ndim == 2 and labels.shape[1] > 1:
        if labels.dtype.kind not in "buif" or (np.count_nonzero(labels, axis=1) != 1).any():
            raise InputError(
                f"{origin} has {labels.shape[1]} labels per image, and classification takes one."
            )
        labels = labels.argmax(axis=1)
    if labels.dtype.kind in "bf":
        if not (np.isfinite(labels) & (labels == labels.astype(float).round())).all():
            raise InputError(f"The labels of {origin} are not integers, so they are not classes.")
        labels = labels.astype(np.int64)
    values = labels.ravel().tolist()
    text_by_value = {value: _convert_to_text(value) for value in set(values)}
    return [text_by_value[value] for value in values]


def _convert_to_text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
