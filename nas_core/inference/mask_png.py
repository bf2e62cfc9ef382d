"""Writes and reads predicted masks as PNG files, in the encoding of the training masks."""

import io
from pathlib import PurePosixPath

import numpy as np
from PIL import Image

from nas_core.data.decoding import VOID, Pixels
from nas_core.data.mask_codes import COLOUR_FLAG, PALETTE, decode_colours
from nas_core.data.strips import iterate_row_slices
from nas_core.schema.bundle import ModelMetadata


def get_mask_name(image_name: str) -> str:
    """Return the relative path of an image's mask. It never leaves the output directory."""
    parts = PurePosixPath(image_name).with_suffix(".png").parts
    return "/".join(part for part in parts if part not in ("/", ".."))


def encode_mask_png(mask: Pixels, metadata: ModelMetadata) -> bytes:
    """Encode class indices as the training masks' colours, or as their values.

    Values of up to 255 also get a palette, which makes the classes visible in an image viewer.
    """
    values = metadata.mask_values
    if max(values) >= COLOUR_FLAG:
        image = Image.fromarray(mask)
        image.putpalette(decode_colours(values).astype(np.uint8).tobytes())
    elif max(values) > 255:
        image = Image.new("I;16", mask.shape[::-1])
        for rows in iterate_row_slices((image.height, image.width)):
            image.paste(Image.fromarray(np.array(values, np.uint16)[mask[rows]]), (0, rows.start))
    else:
        image = Image.fromarray(np.array(values, np.uint8)[mask])
        image.putpalette(PALETTE.tobytes())
    stream = io.BytesIO()
    image.save(stream, "PNG", compress_level=1)
    return stream.getvalue()


def open_png(content: bytes) -> Image.Image:
    """Open a PNG file without decoding its pixels yet."""
    return Image.open(io.BytesIO(content), formats=["PNG"])


class MaskDecoder:
    """Inverts `encode_mask_png` for one model."""

    def __init__(self, metadata: ModelMetadata) -> None:
        # The mapping is read from an encoded mask with one pixel per class, so that it cannot
        # differ from the encoder's.
        class_indices = np.arange(len(metadata.classes), dtype=np.uint8)
        legend = open_png(encode_mask_png(class_indices[None], metadata))
        self._class_by_pixel_value = np.full(1 << 16, VOID, np.uint8)
        self._class_by_pixel_value[np.asarray(legend)[0]] = class_indices
        has_palette = legend.mode == "P"  # A 16-bit mask has none.
        colours = np.asarray(legend.convert("RGB"))[0] if has_palette else PALETTE[class_indices]
        self.class_colours: Pixels = colours
        """RGB, shaped [classes, 3]."""

    def decode(self, image: Image.Image) -> Pixels:
        """Return the class indices of an opened mask, or of a crop or thumbnail of it."""
        mask: Pixels = self._class_by_pixel_value[np.asarray(image)]
        return mask
