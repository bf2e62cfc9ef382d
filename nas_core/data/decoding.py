"""Decodes image files to RGB pixels, identically for training and prediction."""

import io
import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from nas_core.data.limits import MAX_FILE_BYTES
from nas_core.data.strips import STRIP_PIXEL_COUNT, iterate_strips

Pixels = NDArray[np.uint8]
Size = tuple[int, int]
"""Height and width."""
ValueRange = tuple[float, float]

FULL_16_BIT: ValueRange = (0.0, 65535.0)
SCALE_BITS = 10
VOID = 255
"""The ignore index: a mask pixel with this value is excluded from the loss and the metrics."""

# An allowlist excludes the formats that Pillow delegates to external programs, such as EPS.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF")
IMAGE_SUFFIXES = tuple(
    f".{suffix}"
    for suffix in "jpg jpeg jpe jfif mpo png webp bmp gif tif tiff ppm pgm pbm pnm avif".split()  # noqa: SIM905
)
# Both black and white drawings on a transparent background stay visible against grey.
_BACKGROUND_COLOUR = (128, 128, 128)
_EXIF_TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
AXIS_SWAPPING_ORIENTATIONS = (5, 6, 7, 8)


class ImageHeader(NamedTuple):
    """What is known about an image without decoding its pixels."""

    size: Size
    """After the EXIF orientation is applied."""
    orientation: int
    is_high_bit_depth: bool
    is_multipage: bool


class UnreadableImageError(ValueError):
    """One file is not a usable image. The message is its skip reason."""


def get_skip_reason(name: str, byte_count: int) -> str | None:
    """Return why a file cannot be an image, judging only by its name and size, or None."""
    if name.endswith("/"):
        return "an empty directory"
    if not name.lower().endswith(IMAGE_SUFFIXES):
        return "not a supported image type"
    if byte_count > MAX_FILE_BYTES:
        return f"larger than {MAX_FILE_BYTES >> 20} MB"
    return None


def decode_pixels(
    content: bytes, intensity_range: ValueRange, max_side: int | None = None
) -> Pixels:
    """Return the result of `decode_image` as an array of shape [height, width, 3]."""
    image, _ = decode_image(content, intensity_range, max_side=max_side)
    if image.width * image.height <= STRIP_PIXEL_COUNT:
        return np.asarray(image)
    pixels = np.empty((image.height, image.width, 3), np.uint8)
    for rows, strip in iterate_strips(image):
        pixels[rows] = np.asarray(strip)
    return pixels


def decode_image(
    content: bytes,
    intensity_range: ValueRange,
    size: Size | None = None,
    max_side: int | None = None,
) -> tuple[Image.Image, Size]:
    """Return the upright RGB image, resized to `size` if given, and its original size.

    `intensity_range` has the values of a 16-bit or float image that map to 0 and 255.
    In place of `size`, `max_side` shrinks only the sides that exceed it.
    """
    with open_image(content) as image:
        orientation = get_orientation(image)
        original_size = _get_upright_size(image, orientation)
        if max_side and max(original_size) > max_side:
            size = min(original_size[0], max_side), min(original_size[1], max_side)
        if size:  # The JPEG decoder can downscale by up to 8, at a fraction of the cost.
            image.draft(None, size if orientation in AXIS_SWAPPING_ORIENTATIONS else size[::-1])
        image.load()
        rgb = _convert_in_strips(image, intensity_range)
        if rgb is not image:
            image.close()  # Frees its pixels before the next copy is made.
        rgb = apply_orientation(rgb, orientation)
        if size and size[::-1] != rgb.size:
            rgb = rgb.resize(size[::-1], Image.Resampling.BILINEAR)
        return rgb, original_size


def get_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation to apply after loading. Pillow applies a TIFF's itself."""
    if not image.info or image.format == "TIFF":
        return 1
    try:
        # The base method: PNG's override decodes the image to find chunks after the pixel data.
        tag = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError, struct.error):  # Corrupt EXIF does not affect the pixels.
        return 1
    return tag if tag in _EXIF_TRANSPOSITIONS else 1


def apply_orientation(image: Image.Image, orientation: int) -> Image.Image:
    """Return `image` transposed as the EXIF `orientation` specifies."""
    if orientation not in _EXIF_TRANSPOSITIONS:
        return image
    return image.transpose(_EXIF_TRANSPOSITIONS[orientation])


def encode_png(pixels: NDArray[Any]) -> bytes:
    """Encode `pixels` as a PNG, with the fastest compression."""
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, "PNG", compress_level=1)
    return stream.getvalue()


def scale_size(size: Size, scale: float) -> Size:
    """Return `size` multiplied by `scale` and rounded, with sides of at least 1."""
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def quantize_scale(scale: float) -> float:
    """Round `scale` down to `SCALE_BITS` significant bits.

    Its product with a side of up to 16,384 pixels is then exact in float32, so runtimes without
    float64 round a model's resized sides as `scale_size` does.
    """
    mantissa, exponent = math.frexp(scale)
    return math.ldexp(math.floor(mantissa * 2**SCALE_BITS), exponent - SCALE_BITS)


def resize(batch: Pixels, size: Size) -> Pixels:
    """Resize images [N, H, W, 3] bilinearly, or masks [N, H, W] by nearest neighbour."""
    if batch.shape[1:3] == size:
        return batch
    resized = np.empty((len(batch), *size, *batch.shape[3:]), np.uint8)
    for index, pixels in enumerate(batch):
        resized[index] = _resize_image(Image.fromarray(pixels), size)
    return resized


def _resize_image(image: Image.Image, size: Size) -> Pixels:
    method = Image.Resampling.BILINEAR if image.mode == "RGB" else Image.Resampling.NEAREST
    return np.asarray(image.resize(size[::-1], method))


def read_header(content: bytes) -> ImageHeader:
    """Parse an image file's header, without decoding its pixels."""
    with open_image(content) as image:
        orientation = get_orientation(image)
        is_multipage = image.format == "TIFF" and getattr(image, "is_animated", False)
        size = _get_upright_size(image, orientation)
        return ImageHeader(size, orientation, _is_high_bit_depth(image), is_multipage)


def read_value_range(content: bytes) -> ValueRange | None:
    """Return the minimum and maximum of a 16-bit or float image, or None for an 8-bit one."""
    with open_image(content) as image:
        if not _is_high_bit_depth(image):
            return None
        values = np.nan_to_num(np.asarray(image), posinf=0, neginf=0)
        return float(values.min()), float(values.max())


@contextmanager
def open_image(content: bytes) -> Iterator[Image.Image]:
    """Open an image lazily. Decoding errors in the block are raised as `UnreadableImageError`."""
    try:
        with Image.open(io.BytesIO(content), formats=_FORMATS) as image:
            # Decode in a single call, which releases the GIL.
            image.decodermaxblock = max(len(content), 1 << 16)
            yield image
    except UnidentifiedImageError:
        reason = "not a readable image" if content else "empty, locked, or a broken link"
        raise UnreadableImageError(reason) from None
    except (MemoryError, UnreadableImageError):
        raise
    except Exception as error:  # Pillow's decoders raise many exception types on corrupt files.
        raise UnreadableImageError(f"cannot be decoded: {error}") from None


def _get_upright_size(image: Image.Image, orientation: int) -> Size:
    if orientation in AXIS_SWAPPING_ORIENTATIONS:
        return image.width, image.height
    return image.height, image.width


def _is_high_bit_depth(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _convert_in_strips(image: Image.Image, intensity_range: ValueRange) -> Image.Image:
    """Convert to RGB, with temporaries no larger than a strip."""
    is_plain_rgb = image.mode == "RGB" and not image.has_transparency_data
    if is_plain_rgb or image.width * image.height <= STRIP_PIXEL_COUNT:
        return _convert_to_rgb(image, intensity_range)
    rgb = Image.new("RGB", image.size)
    for rows, strip in iterate_strips(image):
        rgb.paste(_convert_to_rgb(strip, intensity_range), (0, rows.start))
    return rgb


def _convert_to_rgb(image: Image.Image, intensity_range: ValueRange) -> Image.Image:
    if _is_high_bit_depth(image):
        low, high = intensity_range
        scaled = (np.asarray(image, np.float32) - low) * (255 / ((high - low) or 1))
        image = Image.fromarray(np.nan_to_num(scaled).clip(0, 255).round().astype(np.uint8))
    elif image.has_transparency_data:
        background = Image.new("RGBA", image.size, _BACKGROUND_COLOUR)
        image = Image.alpha_composite(background, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
