"""The mapping from mask values, colours and label maps to classes."""

import io

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageFilter

from nas_core.core.errors import InputError
from nas_core.inference.mask_png import encode_mask_png
from nas_core.schema.bundle import ModelMetadata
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
    encode_colour_mask,
    get_expected_examples,
    make_pairs,
)
from tests.samples import encode_image, import_files, inspect_files, read_examples


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("label_colors.txt", "0 0 0\tbackground\n200 0 0\t\tred\n64 128 64 green\n"),
        (
            "labelmap.txt",
            "# label:color_rgb:parts\nbackground:0,0,0::\nred:200,0,0::\ngreen:64,128,64::",
        ),
        (
            "Classes.csv",
            "Our classes;;;\n\nB;G;R;Name\n0;0;0;background\n0;0;200;red\n64;128;64;green",
        ),
        (
            "legend.csv",
            'id,name,colour\n0,background,#000000\n1,red,#C80000\n2,green,"(64, 128, 64)"',
        ),
        ("colors.json", '{"background": [0, 0, 0], "red": [200, 0, 0], "green": "#408040"}'),
    ],
)
def test_colour_table_formats(name, text, tmp_path):
    data = import_files(
        tmp_path, make_pairs(encode_file=encode_colour_mask) | {name: text.encode()}
    )
    assert (data.report.classes, read_examples(data)) == (NAMES, get_expected_examples())


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("_classes.csv", "Pixel Value, Class\n0, background\n1, red\n2, green"),
        ("labels.txt", "__ignore__\nbackground\nred\ngreen"),
        ("labels.txt", "red: 1\ngreen: 2"),
        ("classes.txt", "background, red, green"),
        ("classes.txt", ",,\nbackground, red, green"),
        ("id2label.json", '{"0": "background", "2": "green", "1": "red"}'),
        ("classes.json", '{"classes": [{"id": 1, "name": "red"}, {"id": 2, "name": "green"}]}'),
    ],
)
def test_label_map_formats(name, text, tmp_path):
    assert inspect_files(tmp_path, make_pairs() | {name: text.encode()}).classes == NAMES


def test_colours_without_a_table_are_classes_and_predictions_have_them_too(tmp_path):
    data = import_files(tmp_path, make_pairs(encode_file=encode_colour_mask))
    assert data.report.classes == ["#000000", "#408040", "#c80000"]
    metadata = ModelMetadata(
        task="segmentation", classes=NAMES, deep_range=(0, 1), mask_values=data.manifest.mask_values
    )
    written = Image.open(io.BytesIO(encode_mask_png(np.uint8([0, 2, 1])[MASKS[0]], metadata)))
    assert np.array_equal(written.convert("RGB"), COLOURS[MASKS[0]])


def blur(pixels, radius=1):
    return Image.fromarray(pixels).filter(ImageFilter.GaussianBlur(radius))


@pytest.mark.parametrize(
    "encode_file",
    [
        lambda mask: encode_image(mask * 255, "JPEG", quality=60),
        lambda mask: encode_image(blur(mask * 255)),
        lambda mask: encode_image(blur(mask * 255).convert("RGB"), "JPEG"),
        lambda mask: encode_image(blur(mask * 255), "GIF"),
        lambda mask: encode_image(np.stack([mask * 0] * 3 + [mask * 255], -1)),
        lambda mask: encode_image(mask * (255 if mask[3, 4] else 1)),
        lambda mask: encode_image(mask > 0) if mask[3, 4] else encode_image(mask * 255, "GIF"),
    ],
)
def test_binary_mask_encodings(encode_file, tmp_path):
    data = import_files(tmp_path, make_pairs(encode_file=encode_file, masks=BINARY_MASKS))
    assert data.report.classes == ["background", "foreground"]
    assert compute_pixel_agreement(data, BINARY_MASKS) > 0.99


@pytest.mark.parametrize(
    "files",
    [
        make_pairs(encode_file=lambda mask: encode_colour_mask(mask, format="JPEG", quality=90))
        | COLOUR_TABLE,
        make_pairs(encode_file=lambda mask: encode_image(blur(COLOURS[mask], 0.6))) | COLOUR_TABLE,
        make_pairs(encode_file=lambda mask: encode_image(mask * 120, "JPEG")) | PLAIN_LIST,
    ],
)
def test_several_classes_with_soft_edges(files, tmp_path):
    data = import_files(tmp_path, files)
    assert data.report.classes == NAMES
    assert "soft edges" in data.report.mask_reading
    assert compute_pixel_agreement(data, MASKS) > 0.99


def compute_pixel_agreement(data, masks):
    """Return the accuracy on the pixels that are not void, and assert that most are not."""
    actual, expected = (
        np.frombuffer(b"".join(mask for _, mask in examples["train"]), np.uint8)
        for examples in (read_examples(data), get_expected_examples(masks))
    )
    assert (actual != 255).mean() > 0.8
    return (actual == expected)[actual != 255].mean()


def test_many_classes_are_not_detected_as_soft_edges(tmp_path):
    stripes = [np.uint8(np.indices(SIZE)[1] // (1 + i % 5 * 2) + 10 * i) for i in range(14)]
    classes = inspect_files(tmp_path, make_pairs(masks=stripes)).classes
    assert classes == [str(value) for value in np.unique(stripes)]


@pytest.mark.parametrize(
    ("ignored", "classes"),
    [("1", ["background", "green"]), ("GREEN, 77", NAMES[:2]), ("none", [*NAMES, "255"])],
)
def test_ignored_values(ignored, classes, tmp_path):
    bordered_masks = [
        np.where(np.indices(SIZE)[0] == 0, 255, mask).astype(np.uint8) for mask in MASKS
    ]
    assert (
        inspect_files(
            tmp_path, make_pairs(masks=bordered_masks) | PLAIN_LIST, ignore_values=ignored
        ).classes
        == classes
    )


@pytest.mark.parametrize(
    ("files", "ignored"),
    [
        (make_pairs() | {"classes.txt": b"background\nred"}, "2"),
        (
            make_pairs(encode_file=encode_colour_mask)
            | {"colors.txt": b"0 0 0 background\n200 0 0 red"},
            "#408040",
        ),
    ],
)
def test_an_unnamed_value_is_rejected_unless_it_is_ignored(files, ignored, tmp_path):
    with pytest.raises(InputError, match=r"does not name.*ignore_values"):
        inspect_files(tmp_path, files)
    data = import_files(tmp_path, files, ignore_values=ignored)
    assert data.report.classes == NAMES[:2]
    assert read_examples(data) == get_expected_examples(
        [np.uint8([0, 1, 255])[mask] for mask in MASKS]
    )


def test_1_and_255_are_not_one_class_where_more_are_named(tmp_path):
    masks = [mask * (255 if i % 2 else 1) for i, mask in enumerate(BINARY_MASKS)]
    data = import_files(tmp_path, make_pairs(masks=masks) | PLAIN_LIST)
    assert (data.report.classes, read_examples(data)) == (NAMES, get_expected_examples(masks))


@pytest.mark.parametrize("values", [COLOURS[[0, 2, 1]], np.uint8([0, 85, 170])])
def test_classes_of_thin_lines_are_not_detected_as_soft_edges(values, tmp_path):
    lines = [np.uint8(np.eye(*SIZE, i) + 2 * np.eye(*SIZE, -9)) for i in range(14)]
    data = import_files(
        tmp_path, make_pairs(masks=lines, encode_file=lambda mask: encode_image(values[mask]))
    )
    assert read_examples(data) == get_expected_examples(lines)


@pytest.mark.parametrize("tool_ignores_exif", [False, True])
def test_masks_are_aligned_with_exif_rotated_images(tool_ignores_exif, tmp_path):
    files = {}
    exif = Image.Exif()
    for i, split in ROWS:
        orientation, rotation_count = [(6, 1), (3, 2), (1, 0)][i % 3]
        exif[ExifTags.Base.Orientation] = orientation
        files[f"{split}/{i}.png"] = encode_image(
            np.rot90(IMAGES[i], rotation_count).copy(), exif=exif
        )
        mask = np.rot90(MASKS[i], rotation_count) if tool_ignores_exif else MASKS[i]
        files[f"{split}annot/{i}.png"] = encode_image(mask.copy())
    assert read_examples(import_files(tmp_path, files)) == get_expected_examples()


def test_a_class_name_may_equal_a_header_word(tmp_path):
    names = ["paper", "title", "label"]
    assert (
        inspect_files(tmp_path, make_pairs() | {"classes.txt": "\n".join(names).encode()}).classes
        == names
    )
