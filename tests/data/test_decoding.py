"""Decoding of image files to RGB pixels."""

import numpy as np
import pytest
from PIL import ExifTags, Image

from nas_core.data.decoding import FULL_16_BIT, UnreadableImageError, decode_pixels, read_header
from nas_core.data.ingest.pipeline import import_dataset
from tests.samples import encode_image, make_noise, write_directory


@pytest.mark.parametrize(
    ("mode", "format"),
    [("L", "PNG"), ("P", "GIF"), ("RGBA", "PNG"), ("LA", "PNG"), ("CMYK", "TIFF"), ("RGB", "BMP")],
)
def test_every_mode_becomes_the_same_rgb(mode, format):
    grey = Image.fromarray(make_noise(0)[..., 0])
    decoded = decode_pixels(encode_image(grey.convert(mode), format), FULL_16_BIT)
    assert np.array_equal(decoded, np.asarray(grey.convert("RGB")))


def test_exif_rotation_is_applied():
    upright = make_noise(0, (10, 20))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    content = encode_image(np.rot90(upright).copy(), exif=exif)
    assert np.array_equal(decode_pixels(content, FULL_16_BIT), upright)
    assert read_header(content).size == (10, 20)


def test_corrupt_exif_is_ignored():
    damaged = encode_image(make_noise(0), "JPEG", exif=b"Exif\0\0damaged!", dpi=(72, 72))
    intact = encode_image(make_noise(0), "JPEG")
    assert np.array_equal(decode_pixels(damaged, FULL_16_BIT), decode_pixels(intact, FULL_16_BIT))


@pytest.mark.parametrize("grey_level", [0, 255])
def test_a_drawing_on_a_transparent_background_stays_visible(grey_level):
    pixels = np.full((8, 8, 4), grey_level, np.uint8)
    pixels[..., 3] = np.eye(8) * 255
    assert set(np.unique(decode_pixels(encode_image(pixels), FULL_16_BIT))) == {grey_level, 128}


def test_sixteen_bit_images_are_scaled_by_the_datasets_range(tmp_path):
    files = {
        f"{'ab'[index % 2]}/{index}.png": encode_image(
            np.full((8, 8), 1000 + 100 * index, np.uint16)
        )
        for index in range(11)
    }
    data = import_dataset(write_directory(tmp_path / "in", files), tmp_path / "out")
    assert data.manifest.deep_range == (1000, 2000)
    values = [
        decode_pixels(files[name], (1000, 2000))[0, 0, 0]
        for name in ("a/0.png", "a/4.png", "a/10.png")
    ]
    assert values == [0, 102, 255]


def test_a_format_that_needs_an_external_program_is_rejected():
    with pytest.raises(UnreadableImageError):
        decode_pixels(encode_image(make_noise(0), "EPS"), FULL_16_BIT)
