"""Decodes a mask file to one integer code per pixel.

A grey level or palette index is its own code. A colour's code is 0xRRGGBB with bit 24 set.
"""

from collections.abc import Callable, Iterator, Sequence
from colorsys import hsv_to_rgb
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from nas_core.data.decoding import (
    VOID,
    Pixels,
    Size,
    UnreadableImageError,
    apply_orientation,
    get_orientation,
    open_image,
)
from nas_core.data.splits import Indices
from nas_core.data.strips import iterate_strips

Codes = NDArray[Any]

COLOUR_FLAG = 1 << 24
# Black for 0 and white for 255. In between, the golden angle keeps neighbours' hues apart.
_HUES = [[round(255 * channel) for channel in hsv_to_rgb(i * 0.618, 0.7, 0.95)] for i in range(254)]
PALETTE = np.array([[0, 0, 0], *_HUES, [255, 255, 255]], np.uint8)


class MaskFile(NamedTuple):
    """A decoded mask, which is converted to codes one strip at a time."""

    image: Image.Image
    convert_to_codes: Callable[[Image.Image], Codes]
    """Converts a strip of `image`."""
    palette: Codes | None
    """If the codes are a palette's indices, the code of the colour that each shows."""
    is_lossy: bool

    @property
    def size(self) -> Size:
        """The mask's height and width."""
        return self.image.height, self.image.width

    def iterate_codes(self) -> Iterator[tuple[slice, Codes]]:
        """Yield each strip's rows and codes. A code takes up to four bytes."""
        for rows, strip in iterate_strips(self.image):
            yield rows, self.convert_to_codes(strip)


def decode_mask(content: bytes) -> MaskFile:
    """Decode a mask file, and apply its EXIF orientation."""
    with open_image(content) as file:
        is_lossy = file.format in ("JPEG", "MPO")
        image = apply_orientation(file, get_orientation(file))
        image.load()
        if image.mode == "P":
            colours = np.array(image.getpalette() or [], np.uint8).reshape(-1, 3)
            palette = encode_colours(np.pad(colours, ((0, 256 - len(colours)), (0, 0))))
            return MaskFile(image, np.asarray, palette, is_lossy)
        return MaskFile(image, _choose_converter(image), None, is_lossy)


def _choose_converter(image: Image.Image) -> Callable[[Image.Image], Codes]:
    """Return the function that converts strips of a mask without a palette to codes."""
    if image.mode in ("1", "L"):
        return lambda strip: np.asarray(strip.convert("L"))
    if image.mode.startswith(("I", "F")):
        for _, strip in iterate_strips(image):
            values = np.asarray(strip)
            if not ((values == np.floor(values)) & (values < 1 << 16)).all():
                raise UnreadableImageError("its values must be integers up to 65,535")
        return _convert_integers
    if "A" not in image.mode:
        return _convert_colours
    # Indexed by strip, channel, and minimum or maximum.
    extrema = np.array([strip.convert("RGBA").getextrema() for _, strip in iterate_strips(image)])
    if extrema[:, 3].min() == 255:
        return _convert_colours
    if not extrema[:, :3].any():
        return _read_alpha
    # An overlay may be translucent everywhere.
    threshold = int(extrema[:, 3].max()) // 2
    return lambda strip: np.where(_read_alpha(strip) > threshold, _convert_colours(strip), 0)


def _convert_integers(strip: Image.Image) -> Codes:
    values = np.asarray(strip)
    return np.where(values < 0, VOID, values).astype(np.uint16)


def _convert_colours(strip: Image.Image) -> Codes:
    return encode_colours(np.asarray(strip.convert("RGBA" if "A" in strip.mode else "RGB")))


def _read_alpha(strip: Image.Image) -> Codes:
    return np.asarray(strip.convert("RGBA").getchannel("A"))


def encode_colours(colours: Pixels | Sequence[int]) -> Codes:
    """Return the codes of RGB `colours`. A grey is encoded as its level."""
    red, green, blue = np.moveaxis(np.asarray(colours, np.uint8), -1, 0)[:3]
    packed = COLOUR_FLAG | red.astype(np.uint32) << 16 | green.astype(np.uint32) << 8 | blue
    codes: Codes = np.where((red == green) & (green == blue), red, packed)
    return codes


def decode_colours(codes: Codes | Sequence[int]) -> NDArray[np.int32]:
    """Return the red, green and blue of `codes`, along a new last axis."""
    int32_codes = np.asarray(codes, np.int32)[..., None]
    return np.where(
        int32_codes >= COLOUR_FLAG, int32_codes >> np.array([16, 8, 0], np.int32) & 255, int32_codes
    )


def compute_colour_distance(first: Codes | Sequence[int], second: Codes | Sequence[int]) -> Codes:
    """Return the Chebyshev distance between colours: the largest difference in a channel."""
    distances: Codes = np.abs(decode_colours(first) - decode_colours(second)).max(axis=-1)
    return distances


def format_code(code: int, as_colour: bool = False) -> str:
    """Format a code as a number, or as #rrggbb if it is a colour or `as_colour` is set."""
    if code < COLOUR_FLAG and not (as_colour and code < 256):
        return str(code)
    return "#" + decode_colours([code]).astype(np.uint8).tobytes().hex()


def encode_runs(codes: Codes) -> tuple[Codes, Indices, Indices]:
    """Return the code, start and length of each run of equal pixels. A mask has few runs."""
    flat = codes.ravel()
    starts = np.flatnonzero(np.concatenate([[True], flat[1:] != flat[:-1]]))
    return flat[starts], starts, np.diff(starts, append=flat.size)
