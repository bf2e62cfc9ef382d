"""The options, the limits and the report of an import."""

import csv
import gzip
import io
import json
import re
import subprocess
import sys
import zipfile
from dataclasses import fields

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from nas_core import JobOptions, run_job
from nas_core.core.errors import InputError
from nas_core.data import limits
from nas_core.data.ingest.pipeline import inspect_dataset
from nas_core.data.options import ImportOptions, read_import_options
from nas_core.data.patterns import NamePattern
from tests.samples import (
    encode_image,
    import_files,
    inspect_files,
    make_noise,
    make_noise_files,
    make_scene_files,
    make_shape_files,
    write_directory,
    write_tar,
    write_zip,
)


@pytest.mark.parametrize(
    ("pattern", "path", "expected"),
    [
        ("{}_#", "a/great_dane_12.jpg", "great_dane"),
        ("{class}_*", "p7_slice_3.png", "p7"),
        ("*_{}.PNG", "img_001_cat.png", "cat"),
        ("{}/*", "a/b/c.png", "b"),
        ("{}_#", "cat.jpg", None),
        ("*a" * 45 + "{}b", "a" * 250 + ".png", None),
    ],
)
def test_a_pattern_captures_part_of_a_name(pattern, path, expected):
    assert NamePattern(pattern).capture(path) == expected


@given(st.text("ab_*", max_size=4), st.text("ab_*", max_size=4), st.text("ab_", max_size=8))
def test_a_pattern_matches_the_same_names_as_its_regular_expression(prefix, suffix, name):
    expression = f"{prefix}(.+){suffix}".replace("*", ".*")
    assert bool(NamePattern(f"{prefix}{{}}{suffix}").capture(name)) == bool(
        re.fullmatch(expression, name)
    )


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"mask_dir": "x"}, "Did you mean 'mask_folder'"),
        ({"task": "detection"}, "must be one of classification, segmentation"),
        ({"class_pattern": r"^(\w+)_\d+"}, "must contain exactly one"),
        ({"image_folder": " "}, "must be text"),
        ({"mask_folder": "m", "label_column": "c"}, "Remove one of these options"),
    ],
)
def test_bad_options_are_explained(values, message):
    with pytest.raises(InputError, match=message):
        read_import_options(values)


def test_options_accept_numbers_and_lists_and_differ_from_job_options():
    options = read_import_options({"ignore_values": [0, "Big Cat"], "group_column": 3})
    assert (options.ignored_values, options.group_column) == ({"0", "big cat"}, "3")
    assert not {f.name for f in fields(ImportOptions)} & {f.name for f in fields(JobOptions)}


@pytest.mark.parametrize("write", [write_directory, write_zip, write_tar])
@pytest.mark.parametrize(
    ("limit", "message"),
    [
        ("limits.MAX_FILE_COUNT", "more than 5 files"),
        ("limits.MAX_TOTAL_BYTES", "TB, which is the limit"),
        ("ingest.tasks.classification.MAX_CLASS_COUNT", "6 classes, and the limit is 5"),
    ],
)
def test_exceeding_a_limit_is_an_input_error(limit, message, write, tmp_path, monkeypatch):
    monkeypatch.setattr(f"nas_core.data.{limit}", 5)
    with pytest.raises(InputError, match=message):
        inspect_dataset(write(tmp_path / "in", make_noise_files(f"{c}/1.png" for c in "abcdef")))


COMPRESSIBLE_FILES = {"a/1.bmp": bytes(3 << 20)}


@pytest.mark.parametrize(
    "write",
    [
        lambda path: write_zip(path, COMPRESSIBLE_FILES),
        lambda path: write_tar(path, COMPRESSIBLE_FILES, "gz"),
        lambda path: write_directory(
            path, {"in.zip": write_zip(io.BytesIO(), COMPRESSIBLE_FILES).getvalue()}
        ),
        lambda path: write_directory(
            path, {"train-images-idx3-ubyte.gz": gzip.compress(COMPRESSIBLE_FILES["a/1.bmp"])}
        ),
    ],
)
def test_an_excessive_compression_ratio_is_rejected(write, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "COMPRESSION_RATIO_EXEMPT_BYTES", 1 << 20)
    with pytest.raises(InputError, match="more than 200 times its size"):
        inspect_dataset(write(tmp_path / "in"))


def test_a_zips_own_count_of_files_is_checked_before_its_directory_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP_FILECOUNT_LIMIT", 1)
    path = write_zip(tmp_path / "in", make_noise_files("abc"))
    monkeypatch.setattr(limits, "MAX_FILE_COUNT", 2)
    monkeypatch.delattr(zipfile, "ZipFile")
    with pytest.raises(InputError, match="more than 2 files"):
        inspect_dataset(path)


def test_an_image_of_too_many_pixels_is_skipped_unopened(tmp_path):
    report = inspect_files(
        tmp_path,
        make_shape_files({"across": 5, "down": 5}) | {"down/huge.pgm": b"P5 20000 20000 255 "},
    )
    assert f"limit of {limits.MAX_PIXEL_COUNT} pixels" in report.skipped[0].reason


def test_thumbnails_show_every_class(shapes_data):
    samples = shapes_data.report.samples
    assert {sample.label for sample in samples} == set(shapes_data.report.classes)
    assert all(sample.file.startswith(sample.label) for sample in samples)
    assert {Image.open(shapes_data.directory / s.thumbnail).format for s in samples} == {"JPEG"}


def test_inspect_takes_the_flags_and_writes_thumbnails_with_masks_overlaid(tmp_path):
    files = {f"a/{i}.png": encode_image(make_noise(i, (32, 32)) // 16) for i in range(4)}
    files |= {f"b/{i}.png": encode_image(np.tri(32, dtype=np.uint8)) for i in range(4)}
    command = [sys.executable, "-m", "cnasv", "inspect", write_directory(tmp_path / "in", files)]
    without_task = subprocess.run(command, capture_output=True, text=True, check=False)
    assert without_task.returncode == 2
    assert "--task" in without_task.stderr
    flags = ["--task", "segmentation", "--json", "--thumbnails", tmp_path / "thumbnails"]
    report = json.loads(subprocess.check_output([*command, *flags]))
    thumbnail = np.asarray(Image.open(tmp_path / "thumbnails" / report["samples"][0]["thumbnail"]))
    assert thumbnail[2, 29].max() < 30 < 100 < thumbnail[29, 2].max()


@pytest.mark.parametrize("task", ["classification", "segmentation"])
def test_unlabelled_images_are_predicted_and_not_scored(task, tmp_path):
    files = (
        make_scene_files(12, (16, 16), "train/{}.png", "trainannot/{}.png")
        if task == "segmentation"
        else make_shape_files({"across": 9, "down": 9}, prefix="train/")
    )
    data = import_files(
        tmp_path, files | {"test/new.png": encode_image(make_noise(0)), "test/bad.png": b"x"}
    )
    report = run_job(data, JobOptions(strategy="baseline", steps=2), tmp_path / "out", tmp_path)
    if task == "segmentation":
        predicted = zipfile.ZipFile(tmp_path / "out" / "predictions.zip").namelist()
    else:
        predicted = [
            row["file"]
            for row in csv.DictReader(
                (tmp_path / "out" / "predictions.csv").read_text().splitlines()
            )
        ]
    assert "test/new.png" in predicted
    assert report.test.images == data.report.splits["test"] == len(predicted) - 1
