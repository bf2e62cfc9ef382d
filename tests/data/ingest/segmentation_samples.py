"""One small segmentation dataset, which tests save in many ways."""

import numpy as np
from PIL import Image

from tests.samples import encode_image, make_noise

SIZE = (40, 48)
SPLITS = {"train": range(8), "val": range(8, 11), "test": range(11, 14)}
ROWS = [(i, split) for split, members in SPLITS.items() for i in members]
NAMES = ["background", "red", "green"]
COLOURS = np.uint8([[0, 0, 0], [200, 0, 0], [64, 128, 64]])
IMAGES = [make_noise(i, SIZE) for i in range(14)]


def get_boxes(i):
    """Return the left, top, width and height of the red and the green object."""
    return [(2 + i, 3, 18, 14), (24, 19 + i % 5, 16, 15)]


def draw_mask(i):
    mask = np.zeros(SIZE, np.uint8)
    for value, (x, y, width, height) in enumerate(get_boxes(i), 1):
        mask[y : y + height, x : x + width] = value
    return mask


MASKS = [draw_mask(i) for i in range(14)]
BINARY_MASKS = [np.uint8(mask > 0) for mask in MASKS]


def make_files(pattern, arrays=IMAGES, encode_file=encode_image, splits=SPLITS):
    rows = [(i, s) for i, s in ROWS if s in splits]
    return {pattern.format(i=i, s=s, c="ab"[i % 2]): encode_file(arrays[i]) for i, s in rows}


def make_pairs(
    image="{s}/images/{i}.png", mask="{s}/masks/{i}.png", encode_file=encode_image, masks=MASKS
):
    return make_files(image) | make_files(mask, masks, encode_file)


def encode_palette_mask(mask, order=(0, 1, 2)):
    image = Image.fromarray(np.uint8(order)[mask])
    image.putpalette(COLOURS[np.argsort(order)].tobytes())
    return encode_image(image)


def encode_colour_mask(mask, **options):
    return encode_image(COLOURS[mask], **options)


PLAIN_LIST = {"classes.txt": "\n".join(NAMES).encode()}
COLOUR_TABLE = {"class_dict.csv": b"name,r,g,b\nbackground,0,0,0\nred,200, 0,0\ngreen,64,128,64"}


def get_expected_examples(masks=MASKS):
    return {
        split: sorted((IMAGES[i].tobytes(), masks[i].tobytes()) for i in members)
        for split, members in SPLITS.items()
    }
