"""Prediction tables, and what training and downloads leave in an output directory."""

import csv
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import nas_core
from nas_core.core.errors import InputError
from nas_core.data.output_directory import create_temporary_directory, move_bundle
from nas_core.inference.csv_tables import escape_cell, unescape_cell
from nas_core.inference.tasks.classification import Prediction, write_label_table
from nas_core.inference.tasks.segmentation import MaskPrediction, SegmentationInference
from nas_core.schema.bundle import ModelMetadata
from tests.samples import ROOT, inspect_files, make_shape_files, write_directory

HOLD_DIRECTORY = """
import pathlib, sys
from nas_core.data.output_directory import create_temporary_directory
with create_temporary_directory(pathlib.Path(sys.argv[1]), ".download-") as directory:
    (directory / "bundle.zip").touch()
    print(directory.name, flush=True)
    sys.stdin.read()
"""


def list_names(directory):
    return {path.name for path in directory.iterdir()}


def write_and_read_table(directory, classes, predictions):
    write_label_table(directory / "predictions.csv", classes, predictions)
    with (directory / "predictions.csv").open(newline="") as stream:
        return list(csv.reader(stream))


@given(st.text("'=+-@ \t\r1.x", max_size=5))
@example("'=x")
@example("'-1")
def test_the_escape_is_reversible_and_leaves_no_formula(text):
    cell = escape_cell(text)
    assert unescape_cell(cell) == text
    assert not cell.lstrip().startswith(("=", "@"))


def test_distinct_names_get_distinct_cells(tmp_path):
    names = ["=x", "'=x", "'x", "-1"]
    header, *rows = write_and_read_table(tmp_path, names, map(Prediction, names, np.eye(4)))
    assert header[3:] == ["p(=x)", "p('=x)", "p('x)", "p(-1)"]
    assert [row[:2] for row in rows] == [[cell, cell] for cell in ("'=x", "''=x", "'x", "-1")]


def test_a_formula_is_escaped_and_csv_delimiters_are_quoted(tmp_path):
    predictions = map(Prediction, ["@a", 'b,"\n'], np.eye(2, dtype=np.float32))
    _, *rows = write_and_read_table(tmp_path, ["=1+1", "-1"], predictions)
    assert [row[:3] for row in rows] == [["'@a", "'=1+1", "1.000000"], ['b,"\n', "-1", "1.000000"]]


def test_masks_appear_only_with_their_table_and_replace_only_earlier_masks(tmp_path):
    task = SegmentationInference(
        ModelMetadata(task="segmentation", classes=["a"], deep_range=(0, 1), mask_values=[0])
    )
    prediction = MaskPrediction("images/a.jpg", np.zeros((2, 2), np.uint8), 1)

    def predict_and_fail():
        yield prediction
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        task.write_outputs(tmp_path, predict_and_fail())
    assert list_names(tmp_path) == set()
    assert task.write_outputs(tmp_path, [prediction]) == tmp_path
    assert list_names(tmp_path) == {"predictions.csv", "images"}
    assert list_names(tmp_path / "images") == {"a.png"}
    task.check_output_directory(tmp_path, ["images/a.jpg"])
    (tmp_path / "images/b.png").touch()
    with pytest.raises(InputError, match=r"would overwrite .*b\.png"):
        task.check_output_directory(tmp_path, ["images/b.jpg"])


def test_beyond_1000_classes_a_table_has_the_top_five(tmp_path):
    classes = [f"c{index}" for index in range(1001)]
    probabilities = np.zeros(1001, np.float32)
    probabilities[[900, 7, 8, 1000, 3]] = 0.4, 0.2, 0.2, 0.15, 0.05
    header, row = write_and_read_table(tmp_path, classes, [Prediction("a", probabilities)])
    assert header[:5] == ["file", "label", "probability", "label_2", "probability_2"]
    assert row[1::2] == ["c900", "c7", "c8", "c1000", "c3"]
    assert row[2::2] == ["0.400000", "0.200000", "0.200000", "0.150000", "0.050000"]
    assert write_and_read_table(tmp_path, classes[:1000], [])[0][3:] == [
        f"p({name})" for name in classes[:1000]
    ]


def test_a_temporary_directory_is_removed_only_after_its_process_has_died(tmp_path):
    command = [sys.executable, "-c", HOLD_DIRECTORY, tmp_path]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, cwd=ROOT, stdin=pipe, stdout=pipe, text=True) as process:
        name = process.stdout.readline().strip()
        write_label_table(tmp_path / "predictions.csv", ["a"], [])
        assert list_names(tmp_path / name) == {"bundle.zip"}
        process.kill()
    write_label_table(tmp_path / "predictions.csv", ["a"], [])
    assert list_names(tmp_path) == {"predictions.csv"}


def test_temporaries_of_the_first_release_are_removed_but_not_the_users_files(tmp_path):
    stale = [".download-a1b2c3d4/bundle.zip", ".work-a1b2c3d4/data/shard-00000.rgb"]
    kept = [".work-projects/data/notes.txt", ".work-notes.lock", ".work-notes/a.txt"]
    write_directory(tmp_path, dict.fromkeys([*stale, ".predictions.csv", *kept], b""))
    with create_temporary_directory(tmp_path, ".work-"):
        pass
    assert list_names(tmp_path) == {".work-projects", ".work-notes.lock", ".work-notes"}


def test_an_interrupted_move_is_completed_but_another_model_is_never_replaced(tmp_path):
    bundle = {"model.onnx": b"new", "report.json": b"{}"}
    source = write_directory(tmp_path / "source", bundle)
    for name in ("model.onnx", "predictions.csv"):
        other = write_directory(tmp_path / name, {name: b"old"})
        with pytest.raises(InputError, match=f"already holds {name}"):
            move_bundle(source, other)
        assert (other / name).read_bytes() == b"old"
    interrupted = write_directory(tmp_path / "interrupted", {"model.onnx": b"new"})
    move_bundle(source, interrupted)
    assert list_names(interrupted) == set(bundle)


def test_an_earlier_models_predictions_are_not_read_as_labels(tmp_path):
    rows = "".join(f"{name},{'xy'[index % 2]}\n" for index, name in enumerate(make_shape_files()))
    bundle = {"model/model.onnx": b"", "model/report.json": b"{}"}
    files = make_shape_files() | bundle | {"model/predictions.csv": f"file,label\n{rows}".encode()}
    assert inspect_files(tmp_path, files).classes == ["across", "checked", "down"]
    assert inspect_files(tmp_path, files, label_file="model/predictions.csv").classes == ["x", "y"]


def test_the_output_directory_is_excluded_from_the_dataset(tmp_path):
    preview = make_shape_files({"rising": 10}, prefix="model/cnasv-preview/")
    stale = {"model/.work-a1b2c3d4/data/shard-00000.rgb": b""}
    write_directory(tmp_path, make_shape_files() | preview | stale)
    report = nas_core.train(tmp_path, tmp_path / "model", strategy="baseline", steps=2)
    assert report.classes == ["across", "checked", "down"]
    assert list((tmp_path / "model").glob(".*")) == []
