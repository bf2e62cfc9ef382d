"""Encodes thumbnails and mask overlays as `data:` URLs, for error analysis."""

import io
from base64 import b64encode

from PIL import Image

from nas_core.data.decoding import Pixels, Size, ValueRange, decode_image, scale_size
from nas_core.data.large_images import PIXEL_BUDGET

MAX_PNG_THUMBNAIL_SIDE = 64
"""An image this small is displayed enlarged, which would make JPEG's block artifacts visible."""
JPEG_QUALITY = 85


def encode_thumbnail(content: bytes, deep_range: ValueRange, max_side: int) -> str:
    """Return the image file `content`, shrunk to at most `max_side`, as a `data:` URL."""
    with PIXEL_BUDGET.reserve_for_file(content) as header:
        image, _ = decode_image(content, deep_range, fit_thumbnail_size(header.size, max_side))
    image_format = "png" if max(image.size) <= MAX_PNG_THUMBNAIL_SIDE else "jpeg"
    return _encode_data_url(image, image_format, quality=JPEG_QUALITY)


def encode_overlay(mask: Pixels, palette: bytes, transparent_value: int) -> str:
    """Return `mask` as a `data:` URL. `palette` has three bytes, RGB, per mask value."""
    image = Image.fromarray(mask)
    image.putpalette(palette.ljust(3 * 256, b"\0"))
    return _encode_data_url(image, "png", transparency=transparent_value)


def fit_thumbnail_size(size: Size, max_side: int) -> Size:
    """Shrink `size` to at most `max_side`, keeping its aspect ratio."""
    return scale_size(size, min(1, max_side / max(size)))


def _encode_data_url(image: Image.Image, image_format: str, **options: int) -> str:
    stream = io.BytesIO()
    image.save(stream, image_format, **options)
    return f"data:image/{image_format};base64,{b64encode(stream.getvalue()).decode()}"
