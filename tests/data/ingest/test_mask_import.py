"""Importing segmentation datasets: layouts, encodings and tiles."""

import io

import numpy as np
import pytest
from PIL import Image

from nas_core.core.errors import InputError
from nas_core.data.ingest.pipeline import import_dataset
from tests.samples import (
    encode_image,
    inspect_files,
    make_noise,
    make_scene_files,
    write_directory,
    write_tar,
)


def transform_masks(files, transform):
    return {
        name: transform(np.asarray(Image.open(io.BytesIO(content)))) if "mask" in name else content
        for name, content in files.items()
    }


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("CamVid/SPLIT/{}.png", "CamVid/SPLITannot/{}.png"),
        ("SPLIT/images/{}.png", "SPLIT/masks/{}.png"),
        ("test data/Images/SPLIT/city/{}.PNG", "test data/Annotations/SPLIT/city/{}_mask.png"),
        ("SPLIT/{}.png", "SPLIT_labels/{}.png"),
        ("Original/SPLIT_set/{}.png", "Ground Truth/SPLIT_set/{}.png"),
        ("seg_SPLIT/frames/{}.png", "seg_SPLIT/gt/{}.png"),
        ("images/SPLIT2017/{}.png", "masks/SPLIT2017/{}.png"),
    ],
)
def test_split_directory_layouts(image, mask, tmp_path):
    files = {}
    for seed, split in enumerate(["train", "val", "test"]):
        files |= make_scene_files(
            5 - seed, (9, 9), image.replace("SPLIT", split), mask.replace("SPLIT", split), seed
        )
    report = inspect_files(tmp_path, files)
    assert (report.task, report.classes, report.skipped) == ("segmentation", ["0", "1", "2"], [])
    assert report.splits == {"train": 5, "val": 4, "test": 3}
    assert "255 (11.1% of the pixels) is treated as void" in report.warnings[0]
    assert sum(report.class_counts["test"]) == 3 * 8 * 9


@pytest.mark.parametrize(
    "text",
    [
        b"ground\nred box\ngreen",
        b"\xef\xbb\xbfground \r\n\r\nred box\r\ngreen\r\nVoid\r\n",
        b"# my classes\nid,name\n2,green\n0,ground\n1,red box\n255,ignore\n",
    ],
)
def test_class_list_formats(text, tmp_path):
    assert inspect_files(tmp_path, make_scene_files(6) | {"Classes.TXT": text}).classes == [
        "ground",
        "red box",
        "green",
    ]


def test_a_void_class_is_ignored_and_predictions_keep_the_users_values(tmp_path):
    files = make_scene_files(6) | {"classes.txt": b"unlabelled\nred\ngreen\n"}
    data = import_dataset(write_tar(tmp_path / "in", files, "gz"), tmp_path / "out")
    assert (data.report.classes, data.manifest.mask_values) == (["red", "green"], [1, 2])
    assert set(np.unique(data.read_examples(data.rows["train"], (31, 37))[1])) == {0, 1, 255}


def encode_with_soft_edges(mask):
    inside = (mask == 1) * 255
    return encode_image(
        ((inside + np.roll(inside, 1, 0) + np.roll(inside, 1, 1)) // 3).astype(np.uint8)
    )


def encode_with_palette(mask):
    image = Image.fromarray(mask)
    image.putpalette(make_noise(0, (16, 16)).tobytes())
    return encode_image(image)


@pytest.mark.parametrize(
    ("transform", "classes"),
    [
        (encode_with_palette, ["0", "1", "2"]),
        (encode_with_soft_edges, ["background", "foreground"]),
        (lambda mask: encode_image(np.stack([mask] * 3, -1)), ["0", "1", "2"]),
        (lambda mask: encode_image(mask.astype(np.uint16)), ["0", "1", "2"]),
        (
            lambda mask: encode_image(((mask == 1) * 255).astype(np.uint8)),
            ["background", "foreground"],
        ),
        (lambda mask: encode_image(np.uint8([0, 128, 255])[mask % 3]), ["0", "128", "255"]),
        (lambda mask: encode_image(mask == 1), ["background", "foreground"]),
    ],
)
def test_mask_encodings(transform, classes, tmp_path):
    assert (
        inspect_files(tmp_path, transform_masks(make_scene_files(6), transform)).classes == classes
    )


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            transform_masks(make_scene_files(6), lambda m: encode_image(make_noise(0, m.shape))),
            "different values",
        ),
        (transform_masks(make_scene_files(6), lambda m: encode_image(m % 3, "JPEG")), "JPEG blurs"),
        (
            transform_masks(
                make_scene_files(6), lambda m: encode_image(make_noise(0, m.shape)[..., 0])
            ),
            "different values",
        ),
        (
            transform_masks(make_scene_files(6), lambda m: encode_image(m * 0)),
            "fewer than two classes",
        ),
        (
            transform_masks(make_scene_files(6), lambda m: encode_image(m[1:])),
            "not of the same size as its mask",
        ),
        (
            make_scene_files(6) | {"classes.txt": b"a\nb"},
            "the value 2, which classes.txt does not name",
        ),
    ],
)
def test_masks_that_would_be_misread_are_rejected(files, message, tmp_path):
    with pytest.raises(InputError, match=message):
        inspect_files(tmp_path, files)


def test_unpaired_files_are_listed(tmp_path):
    files = make_scene_files(8)
    del files["images/0.png"], files["masks/1.png"]
    assert [(s.file, s.reason) for s in inspect_files(tmp_path, files).skipped] == [
        ("images/1.png", "an image without a mask"),
        ("masks/0.png", "a mask without an image"),
    ]


def test_images_of_other_sizes_are_tiled_or_padded_with_their_masks(tmp_path):
    files = make_scene_files(9, (20, 20), "train/{}.png", "trainannot/{}.png")
    files |= make_scene_files(1, (47, 31), "train/big{}.png", "trainannot/big{}.png")
    files |= make_scene_files(1, (11, 13), "train/small{}.png", "trainannot/small{}.png")
    for seed, split in enumerate(["val", "test"], 1):
        files |= make_scene_files(1, (20, 20), split + "/{}.png", split + "annot/{}.png", seed)
    data = import_dataset(write_directory(tmp_path / "in", files), tmp_path / "out")
    images, masks = data.read_examples(data.rows["train"], (20, 20))
    assert len(images) == data.report.training_tiles == 9 + 3 * 2 + 1
    assert np.array_equal(masks[masks != 255], ((images[..., :2] >= 150) @ [1, 2])[masks != 255])
    assert (masks == 255).sum(axis=(1, 2)).max() == 400 - 10 * 13
