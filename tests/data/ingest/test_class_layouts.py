"""Every classification layout gives the same dataset, an ambiguity error or an input error."""

import os
import pickle

import numpy as np
import pytest

from nas_core.core.errors import InputError
from nas_core.data.ingest.pipeline import inspect_dataset
from tests.data.ingest.classification_samples import (
    EXPECTED,
    FLAT_IMAGE_FILES,
    IGNORED_FILES,
    IMAGES,
    LABELS,
    LAYOUTS,
    NAMES,
    NAMES_FILE,
    PNG,
    ROWS,
    encode_idx,
    encode_npy,
    make_array_files,
    make_image_files,
    make_table,
)
from tests.samples import (
    encode_image,
    get_question,
    import_files,
    inspect_files,
    make_noise_files,
    read_examples,
)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_images_labels_and_splits(layout, tmp_path):
    data = import_files(tmp_path, LAYOUTS[layout] | IGNORED_FILES)
    assert (data.report.classes, read_examples(data)) == (NAMES, EXPECTED)
    assert {entry.file for entry in data.report.skipped} - {"all.csv"} == {"README.md"}


def test_numbered_directories_take_their_names_from_label_file(tmp_path):
    files = {f"{LABELS[i]}/{i}.png": PNG[i] for i, _, _ in ROWS}
    files["what is what.txt"] = NAMES_FILE["classes.txt"]
    assert inspect_files(tmp_path, files, label_file="what is what.txt").classes == NAMES


def test_directories_that_differ_only_in_case_are_one_class(tmp_path):
    files = make_image_files("{c}/{i}.png")
    files["Bee/1.png"] = files.pop("bee/1.png")
    report = inspect_files(tmp_path, files)
    assert report.classes == NAMES
    assert "Merged 'Bee' with the classes of the same name" in report.warnings[0]


def test_images_called_unlabelled_are_not_a_class(tmp_path):
    report = inspect_files(
        tmp_path, make_image_files("{s}/{c}/{i}.png") | {"train/unlabeled/1.png": PNG[0]}
    )
    assert (report.classes, report.unlabelled) == (NAMES, 1)
    files = FLAT_IMAGE_FILES | {
        "a.csv": make_table("file,label", "{i},{c}").replace(b"ant", b"Unlabelled")
    }
    assert inspect_files(tmp_path, files).classes == NAMES[1:]


@pytest.mark.parametrize(
    "directory", ["test", "Testing/images", "test/unknown", "seg_pred/seg_pred"]
)
@pytest.mark.parametrize("labelled", ["{c}/{i}.png", "train/{c}/{i}.png", "data/{c}/{i}.png"])
def test_a_directory_without_labels_is_kept_for_prediction(directory, labelled, tmp_path):
    report = inspect_files(
        tmp_path, make_image_files(labelled) | make_noise_files([f"{directory}/1.png"])
    )
    assert (report.classes, report.unlabelled, report.skipped) == (NAMES, 1, [])


TWO_LABEL_TABLE = make_table("file,species,colour", "{i:03}.png,{c},shade {i}").replace(
    b"shade 2", b"shade 1"
)
CONFLICTING_ROWS = [(i, "xy"[i % 2], s) for i, _, s in ROWS]


@pytest.mark.parametrize(
    ("files", "option", "candidates"),
    [
        (
            make_image_files("train/{c}.{i}.png") | make_noise_files(["test1/1.png"]),
            "class_pattern",
            ["{}.#"],
        ),
        (make_image_files("{c}_{i}.png"), "class_pattern", ["{}_#"]),
        (FLAT_IMAGE_FILES | {"a.csv": TWO_LABEL_TABLE}, "label_column", ["species", "colour"]),
        (
            FLAT_IMAGE_FILES
            | {
                "a.csv": make_table("f,label", "{i},{c}"),
                "b.csv": make_table("f,label", "{i},{c}", CONFLICTING_ROWS),
            },
            "label_file",
            ["a.csv", "b.csv"],
        ),
        (
            make_image_files("{c}/{i}.png", CONFLICTING_ROWS)
            | {"fixed.csv": make_table("file,label", "{i}.png,{c}")},
            "label_file",
            ["fixed.csv", "none"],
        ),
        (
            make_image_files("{c}/{i}.png", CONFLICTING_ROWS)
            | {"bare.csv": make_table("", "{i}.png,{c}")},
            "label_file",
            ["bare.csv", "none"],
        ),
    ],
)
def test_an_ambiguous_layout_names_the_option_that_resolves_it(files, option, candidates, tmp_path):
    assert get_question(tmp_path, files) == (option, candidates)
    assert inspect_files(tmp_path, files, **{option: candidates[0]}).classes == NAMES


@pytest.mark.parametrize("pattern", ["set/%s/{c}/{i}.png", "set/%s/train/{c}/{i}.png"])
def test_versions_of_a_dataset_are_classes_only_if_selected(pattern, tmp_path):
    files = make_image_files(pattern % "colour") | make_noise_files(
        make_image_files(pattern % "grey")
    )
    assert get_question(tmp_path, files) == ("image_folder", ["set", "set/colour", "set/grey"])
    assert inspect_files(tmp_path, files, image_folder="set/grey").classes == NAMES
    assert inspect_files(tmp_path, files, image_folder="set").classes == ["colour", "grey"]
    assert inspect_files(tmp_path, files, class_pattern="{}/*").classes == NAMES


def test_subdirectories_belong_to_their_class_unless_they_contain_masks(tmp_path):
    blank = encode_image(np.zeros((8, 8), np.uint8))
    files = make_noise_files(f"{c}/{i}.png" for c in ("label_0", "cat") for i in range(4))
    report = inspect_files(
        tmp_path, files | {"label_0/label_0_1/a.png": blank, "cat/masks/b.png": blank}
    )
    assert [entry.file for entry in report.skipped] == ["cat/masks/b.png"]


def test_a_class_can_be_ignored(tmp_path):
    report = inspect_files(tmp_path, make_image_files("{c}/{i}.png"), ignore_values="Big Cat")
    assert (report.classes, len(report.skipped)) == (["ant", "bee"], 9)


class CodeExecutionPayload:
    def __reduce__(self):
        return os.mkdir, ("executed",)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            {"data_batch_1": pickle.dumps({"data": CodeExecutionPayload()})},
            "mkdir, which could run code",
        ),
        ({"data_batch_1": pickle.dumps({"data": np.array([None])})}, "Python objects"),
        ({"data_batch_1": b"\x80\x02]r\xff\xff\xff\x7f."}, "damaged"),
        ({"data_batch_1.bin": bytes(5000)}, "whole image"),
        (
            {"x.npy": encode_npy(np.array([CodeExecutionPayload()])), "y.npy": encode_npy(LABELS)},
            "could run code",
        ),
        ({"x.npy": encode_npy(IMAGES)[:-9], "y.npy": encode_npy(LABELS)}, "truncated"),
        ({"x.npy": encode_npy(IMAGES), "y.npy": encode_npy(LABELS[1:])}, "27 images, but labels"),
        ({"x.npy": encode_npy(IMAGES), "y.npy": encode_npy(LABELS / 2)}, "not integers"),
        (
            {"x.npy": encode_npy(IMAGES), "y.npy": encode_npy(np.ones((27, 4)))},
            "4 labels per image",
        ),
        ({"x.npy": encode_npy(np.ones((27, 8, 8, 8))), "y.npy": encode_npy(LABELS)}, "Volumes"),
        ({"arr_0.npy": encode_npy(IMAGES), "arr_1.npy": encode_npy(LABELS)}, "Name them x_train"),
        ({"train-images-idx3-ubyte": encode_idx(IMAGES[..., 0])[:-1024]}, "declares 27"),
        (FLAT_IMAGE_FILES | {"a.csv": "f,label\n1,é".encode("cp1252")}, "a.csv is not UTF-8"),
        (FLAT_IMAGE_FILES | {"labels.txt": "1,a".encode("utf-16")}, "labels.txt is not UTF-8"),
        (
            make_array_files("x_{}", "y_{}") | {"y_val.npy": encode_npy(IMAGES[:6, ..., 0])},
            "has masks, but",
        ),
        (FLAT_IMAGE_FILES | {"a.csv": make_table("f,label", "{i},{c}\n{i},x")}, "several labels"),
        (FLAT_IMAGE_FILES | {"a.csv": make_table("f,label", "{i},{c},more")}, "more cells"),
        (
            FLAT_IMAGE_FILES | {"a.csv": make_table("f,label,split", "{i},{c},{s}\n99,a,extra")},
            "'extra'",
        ),
        (FLAT_IMAGE_FILES | {f"labels/{i:03}.txt": b"0 .5 .5 .1 .1" for i in range(27)}, "YOLO"),
        ({"a/1.dcm": b"x", "b/2.dcm": b"x"}, r"2 \.dcm files"),
    ],
)
def test_invalid_datasets_are_rejected_with_the_cause(files, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        inspect_files(tmp_path, files)
    assert not (tmp_path / "executed").exists()


def test_a_dataset_too_small_to_train_on_is_still_described(tmp_path):
    np.savez_compressed(path := tmp_path / "tiny.npz", images=IMAGES[:3], labels=LABELS[:3])
    report = inspect_dataset(path)
    assert (report.classes, report.splits["train"]) == (["0", "1", "2"], 3)
    assert "too few different images" in report.warnings[0]


def test_an_unusable_label_file_is_never_silently_ignored(tmp_path):
    files = make_image_files("{c}/{i}.png") | {"other.csv": b"file,label\nx.png,a\ny.png,b"}
    for label_file in ("other.csv", "absent.csv"):
        assert get_question(tmp_path, files, label_file=label_file) == ("label_file", ["other.csv"])
