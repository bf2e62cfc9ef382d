"""One small dataset in every segmentation layout, and the ambiguous ones."""

import io
import json
import re
import zipfile
from itertools import groupby

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nas_core.core.errors import InputError
from nas_core.data.ingest.layouts.rasterization import decode_rle, rasterize_polygon
from tests.data.ingest.segmentation_samples import (
    BINARY_MASKS,
    COLOUR_TABLE,
    COLOURS,
    IMAGES,
    MASKS,
    NAMES,
    PLAIN_LIST,
    ROWS,
    SIZE,
    SPLITS,
    encode_colour_mask,
    encode_palette_mask,
    get_boxes,
    get_expected_examples,
    make_files,
    make_pairs,
)
from tests.samples import (
    encode_image,
    get_question,
    import_files,
    inspect_files,
    make_noise,
    make_photo,
    read_examples,
)


def make_split_lists(name):
    return {name.format(s): "\n".join(map(str, members)).encode() for s, members in SPLITS.items()}


def encode_run_lengths(inside):
    lengths = [len(list(run)) for _, run in groupby(inside.T.ravel())]
    return [0, *lengths] if inside[0, 0] else lengths


def make_coco_json(split, make_segmentation):
    entries = [
        {
            "image_id": i,
            "category_id": 5 * c,
            "bbox": box,
            "segmentation": make_segmentation(i, c, *box),
        }
        for i in SPLITS[split]
        for c, box in enumerate(get_boxes(i), 1)
    ]
    categories = [
        {"id": 5 * c, "name": n, "supercategory": "all"} for c, n in enumerate(["all", *NAMES[1:]])
    ]
    images = [{"id": i, "file_name": f"{i}.png", "height": 40, "width": 48} for i in SPLITS[split]]
    return json.dumps({"images": images, "annotations": entries, "categories": categories}).encode()


def make_polygon(i, value, x, y, width, height):
    return [[x, y, x + width, y, x + width, y + height, x, y + height]]


def make_rle(i, value, *box):
    return {"size": SIZE, "counts": encode_run_lengths(MASKS[i] == value)}


def encode_npy(arrays):
    stream = io.BytesIO()
    np.save(stream, np.stack(arrays))
    return stream.getvalue()


def make_pairs_by_path(get_path):
    """`get_path` takes an image's index and split, and leaves {} for 'images' or 'masks'."""
    kinds = {"images": IMAGES, "masks": MASKS}
    return {get_path(i, s).format(k): encode_image(kinds[k][i]) for i, s in ROWS for k in kinds}


LAYOUTS = {
    "suffix": make_pairs("{s}/{i}.png", "{s}_labels/{i}_L.png"),
    "prefix": make_pairs("img/{s}/img_{i}.png", "gt/{s}/gt_{i:03}.png"),
    "both have a suffix": make_pairs("{s}/{i}_sat.png", "{s}/{i}_mask.png"),
    "beside, with a prefix": make_pairs("{s}/tile{i}.png", "{s}/mask_tile{i}.png"),
    "beside, with an infix": make_pairs("{s}/tile_{i}_x.png", "{s}/tile_seg_{i}_x.png"),
    "beside, by extension": make_pairs("{s}/{i}.bmp", "{s}/{i}.png"),
    "one directory per image": make_pairs("{s}/case{i}/image.png", "{s}/case{i}/mask.png"),
    "any directory name": make_pairs("{s}/images/{i}_{s}.png", "{s}/1st_manual/{i}_manual1.png"),
    "long names": make_pairs(
        "X_{s}_Input/X_{i:07}.png", "X_{s}_GroundTruth/X_{i:07}_segmentation.png"
    ),
    "cities": make_pairs(
        "left8bit/{s}/{s[1]}{c}/{i}_left8bit.png", "gtFine/{s}/{s[1]}{c}/{i}_gtFine_ids.png"
    ),
    "lists": make_pairs("images/{i}.png", "annotations/trimaps/{i}.png")
    | make_split_lists("annotations/{}.txt"),
    "a table, masks first": make_pairs("images/{i}.png", "masks/{i}.png")
    | {
        "meta.csv": "\n".join(
            ["label,image,split", *(f"masks/{i}.png,images/{i}.png,{s}" for i, s in ROWS)]
        ).encode()
    },
    "names that differ by a sign": make_pairs_by_path(
        lambda i, s: f"{s}/{{}}/t_{'-' * (i % 2)}{i // 2}.png"
    ),
    "sets that are numbered alike": make_pairs_by_path(
        lambda i, s: f"{s}/set{i % 2}/{{}}/{i // 2}.png"
    ),
    "voc": make_pairs(
        "VOC/JPEGImages/{i}.png", "VOC/SegmentationClass/{i}.png", encode_palette_mask
    )
    | make_files("VOC/SegmentationObject/{i}.png", BINARY_MASKS)
    | make_split_lists("VOC/ImageSets/Segmentation/{}.txt")
    | {"VOC/ImageSets/Main/val.txt": b"0\n1"},
    "sparse values": make_pairs(
        encode_file=lambda mask: encode_image(np.uint8([0, 100, 255])[mask])
    ),
    "16 bits": make_pairs(encode_file=lambda mask: encode_image(np.uint16([0, 300, 7100])[mask])),
    "twice the size": make_pairs(
        encode_file=lambda mask: encode_image(mask.repeat(2, 0).repeat(2, 1))
    ),
    "arrays": {
        f"{kind}_{split}.npy": encode_npy(arrays[members.start : members.stop])
        for split, members in SPLITS.items()
        for kind, arrays in [("x", IMAGES), ("y", MASKS)]
    },
}
LAYOUTS = {name: files | PLAIN_LIST for name, files in LAYOUTS.items()} | {
    "colours": make_pairs(encode_file=encode_colour_mask) | COLOUR_TABLE,
    "a table named after the dataset": make_pairs(encode_file=encode_colour_mask)
    | {"my_roads-class_dict.csv": COLOUR_TABLE["class_dict.csv"]},
    "translucent colours": COLOUR_TABLE
    | make_pairs(
        encode_file=lambda mask: encode_image(
            np.dstack([COLOURS[mask], np.uint8(100 * (mask > 0))])
        )
    ),
    "coco with some ids in quotes": make_files("{s}/{i}.png")
    | {
        f"{s}/a.json": re.sub(
            rb'"image_id": (\d+)', rb'"image_id": "\1"', make_coco_json(s, make_polygon)
        )
        for s in SPLITS
    },
    "palettes that differ": COLOUR_TABLE
    | make_pairs(
        encode_file=lambda mask: encode_palette_mask(mask, (2, 0, 1) if mask[3, 4] else (0, 1, 2))
    ),
    "coco polygons": make_files("{s}/{i}.png")
    | {f"{s}/_a.coco.json": make_coco_json(s, make_polygon) for s in SPLITS},
    "coco runs": make_files("images/{i}.png")
    | {f"instances_{s}.json": make_coco_json(s, make_rle) for s in SPLITS},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_images_masks_and_splits(layout, tmp_path):
    data = import_files(
        tmp_path, {f"my set/{name}": content for name, content in LAYOUTS[layout].items()}
    )
    assert (data.report.classes, read_examples(data)) == (NAMES, get_expected_examples())
    assert layout == "voc" or data.report.skipped == []


@pytest.mark.parametrize(("label_file", "second_class"), [(None, "aeroplane"), ("none", "1")])
def test_voc_class_names_are_the_default_unless_disabled(label_file, second_class, tmp_path):
    files = make_files("JPEGImages/2007_{i:06}.png")
    files |= make_files("SegmentationClass/2007_{i:06}.png", MASKS)
    assert inspect_files(tmp_path, files, label_file=label_file).classes[1] == second_class


FIELD_OF_VIEW_MASKS = [np.pad(np.full((30, 38), 255, np.uint8), 5)] * 14


@pytest.mark.parametrize(
    ("extra_files", "option", "candidates"),
    [
        (make_files("{s}/fov/{i}_field.png", FIELD_OF_VIEW_MASKS), "mask_folder", ["fov", "masks"]),
        (
            make_files("{s}/second/{i}.png", [make_noise(50 + i, SIZE) for i in range(14)]),
            "mask_folder",
            ["masks", "second"],
        ),
        (
            make_files("{s}/masks/{i}_instances.png", FIELD_OF_VIEW_MASKS),
            "mask_pattern",
            ["{}", "{}_instances"],
        ),
        (make_files("{s}/images_small/{i}.png"), "image_folder", ["images", "images_small"]),
        (
            {f"{s}/all.json": make_coco_json(s, make_polygon) for s in SPLITS},
            "label_file",
            ["test/all.json", "none"],
        ),
    ],
)
def test_competing_files_are_ambiguous(extra_files, option, candidates, tmp_path):
    files = make_pairs() | extra_files
    assert get_question(tmp_path, files) == (option, candidates)
    value = "masks" if option == "mask_folder" else candidates[0]
    assert (
        read_examples(import_files(tmp_path, files, **{option: value})) == get_expected_examples()
    )


def test_masks_that_pair_by_another_rule_are_labels_only_if_selected(tmp_path):
    files = make_files("{s}/images/{i}.png") | make_files(
        "{s}/manual/{i}.png", MASKS, splits=["train", "val"]
    )
    files |= make_files("{s}/mask/{i}_mask.png", MASKS, splits=["test"])
    data = import_files(tmp_path, files)
    assert (data.report.unlabelled, data.report.split_origins["test"]) == (3, "made")
    assert "to 'manual,mask'" in data.report.warnings[0]
    with zipfile.ZipFile(data.directory / "test.zip") as archive:
        assert set(data.manifest.test_images) < set(archive.namelist())
    assert (
        read_examples(import_files(tmp_path, files, mask_folder="manual,mask"))
        == get_expected_examples()
    )


@pytest.mark.parametrize(
    "files",
    [
        make_pairs("{s}/{c}/{c} ({i}).png", "{s}/{c}/{c} ({i})_mask.png"),
        make_pairs("{c}/{s}/images/{i}.png", "{c}/{s}/masks/{i}.png"),
        make_pairs("images/{s}/{c}/{i}.png", "segmentations/{s}/{c}/{i}.png"),
        make_pairs("{s}/{c}/{i}.png", "{s}/{c}/{i}_L.png"),
        make_pairs()
        | {
            "labels.csv": b"id,label\n"
            + b"".join(b"%d,%c\n" % (i, b"ab"[i % 2]) for i in range(14))
        },
    ],
)
def test_classes_with_masks_require_a_task_and_masks_never_become_a_class(files, tmp_path):
    assert get_question(tmp_path, files) == ("task", ["classification", "segmentation"])
    assert (
        read_examples(import_files(tmp_path, files, task="segmentation")) == get_expected_examples()
    )
    report = inspect_files(tmp_path, files, task="classification")
    assert (report.classes, report.splits) == (["a", "b"], {"train": 8, "val": 3, "test": 3})


def test_numbered_class_directories_with_masks_require_a_task(tmp_path):
    files = make_pairs_by_path(lambda i, s: f"{s}/class_{i % 2}/{{}}/{i // 2}.png")
    assert get_question(tmp_path, files)[0] == "task"
    assert (
        read_examples(import_files(tmp_path, files, task="segmentation")) == get_expected_examples()
    )
    assert inspect_files(tmp_path, files, task="classification").classes == ["class_0", "class_1"]


def test_the_task_decides_whether_unknown_directories_are_masks_or_classes(tmp_path):
    files = make_pairs("scans/{i}.png", "outlines/{i}.png")
    assert get_question(tmp_path, files)[0] == "task"
    assert inspect_files(tmp_path, files, task="segmentation").classes == ["0", "1", "2"]
    assert inspect_files(tmp_path, files, task="classification").classes == ["outlines", "scans"]


def test_several_masks_of_one_image_are_merged(tmp_path):
    files = make_pairs("{s}/x ({i}).png", "{s}/x ({i})_mask.png", masks=BINARY_MASKS)
    files |= {
        f"train/x (0)_mask{end}.png": encode_image(np.uint8(MASKS[0] == v))
        for v, end in [(1, ""), (2, "_1")]
    }
    assert read_examples(import_files(tmp_path, files)) == get_expected_examples(BINARY_MASKS)


def test_anomaly_layout_with_defects_only_in_the_test_directory(tmp_path):
    files = make_files("train/good/{i}.png", [make_noise(50 + i, SIZE) for i in range(14)])
    files |= make_pairs("test/{c}/{i}.png", "ground_truth/{c}/{i}_mask.png")
    report = inspect_files(tmp_path, files, task="segmentation")
    assert sum(report.splits.values()) == 14
    assert "all splits are made" in report.warnings[0]
    with pytest.raises(InputError, match="only one class to train on, 'good'"):
        import_files(tmp_path, files, task="classification")
    assert import_files(
        tmp_path, files, task="classification", image_folder="test"
    ).report.classes == [
        "a",
        "b",
    ]


def test_a_directory_per_patient_is_a_group_and_not_a_class(tmp_path):
    files = {}
    for i in range(36):
        name = f"scans/ID_{i // 3:04}/ID_{i // 3:04}_{i % 3}"
        files |= {
            f"{name}.tif": encode_image(make_noise(i, SIZE)),
            f"{name}_mask.tif": encode_image(MASKS[i % 14]),
        }
    data = import_files(tmp_path, files)
    test_patients = [name.split("/")[1] for name in data.manifest.test_masks]
    assert "12 groups" in data.report.layout
    assert len(test_patients) == 3 * len(set(test_patients))


def test_one_directory_per_image_with_one_mask_per_object(tmp_path):
    files = make_files("{s}/{i:04}ab/images/photo.png")
    for value in (1, 2):
        objects = [np.uint8(mask == value) for mask in MASKS]
        files |= make_files(f"{{s}}/{{i:04}}ab/masks/{value}f{{i}}9.png", objects)
    assert read_examples(import_files(tmp_path, files)) == get_expected_examples(BINARY_MASKS)


@pytest.mark.parametrize("classes", [("ball", "egg", "label"), ("a", "b", "c", "d")])
def test_classes_of_drawings_that_are_numbered_alike_are_not_masks(classes, tmp_path):
    files = {
        f"{c}/{i}.png": encode_image(MASKS[i] * (9 + n))
        for n, c in enumerate(classes)
        for i in range(9)
    }
    assert inspect_files(tmp_path, files).classes == list(classes)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            make_pairs(
                masks=[make_photo(i, SIZE) for i in range(14)],
                encode_file=lambda m: encode_image(m, "JPEG"),
            ),
            "photographs",
        ),
        (make_pairs() | {"train/masks/0.png": encode_image(MASKS[0], "JPEG")}, "JPEG blurs"),
    ],
)
def test_jpegs_that_cannot_be_masks_are_rejected(files, message, tmp_path):
    with pytest.raises(InputError, match=message):
        inspect_files(tmp_path, files)


def test_boxes_alone_are_not_masks(tmp_path):
    files = make_files("{s}/{i}.png") | {"train/a.json": make_coco_json("train", lambda *_: [])}
    with pytest.raises(InputError, match="only boxes"):
        inspect_files(tmp_path, files)


@given(st.lists(st.integers(-40, 240), min_size=6, max_size=16).filter(lambda v: len(v) % 2 == 0))
def test_a_polygon_covers_the_pixels_whose_centres_are_inside(tenths):
    points = np.array(tenths) / 10 + np.arange(len(tenths)) ** 2 * 1e-4 + 1e-4
    window, inside = rasterize_polygon(points, (17, 19))
    actual = np.zeros((17, 19), bool)
    actual[window] = inside
    pixels = np.add.outer(1j * np.arange(17), np.arange(19)) + 0.5 + 0.5j
    corners = points.view(complex) - pixels[..., None]
    windings = np.angle(np.roll(corners, 1, -1) / corners).sum(-1) / (2 * np.pi)
    assert np.array_equal(actual, windings.round() % 2 == 1)


def test_compressed_rle_is_decoded():
    # 40 takes two characters, and the fourth run is written as 3 less than the second.
    _, inside = decode_rle("X152M", (7, 7))
    assert encode_run_lengths(inside) == [40, 5, 2, 2]
