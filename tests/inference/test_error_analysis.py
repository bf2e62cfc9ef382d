"""Error analysis reads every form of prediction file."""

import csv
import io
import json
from dataclasses import replace
from zipfile import ZipFile

import numpy as np
import pytest

from nas_core.core.serialization import to_json
from nas_core.data.mask_codes import COLOUR_FLAG
from nas_core.inference.error_analysis import analyze_errors
from nas_core.inference.metadata import create_metadata
from nas_core.inference.tasks.classification import Prediction, write_label_table
from nas_core.inference.tasks.segmentation import MaskPrediction, write_masks
from tests.samples import encode_image, make_noise_files, write_zip


def run_analysis(manifest, test_files, predictions):
    manifest_file = io.BytesIO(json.dumps(to_json(manifest)).encode())
    return analyze_errors(manifest_file, write_zip(io.BytesIO(), test_files), predictions)


def list_misclassified(data, table, classes, labels, unlabelled=()):
    """Return (file, true class, predicted class) for each error in the CSV content `table`."""
    report = replace(data.report, classes=classes)
    manifest = replace(data.manifest, report=report, test_labels=labels, unlabelled=[*unlabelled])
    errors = run_analysis(manifest, make_noise_files(labels), io.BytesIO(table)).worst_predictions
    return sorted((error["file"], error["truth"], error["predicted"]) for error in errors)


@pytest.mark.parametrize("class_count", [2, 1001])
def test_escaped_names_are_matched_to_their_files_and_classes(class_count, shapes_data, tmp_path):
    classes = ["=c", "'=c", *map(str, range(class_count - 2))]
    predicted = {"=x.png": 1, "'=x.png": 1, "'=y.png": 0, "=z.png": 1, "'=z.png": 0}
    predictions = [
        Prediction(file, np.eye(1, class_count, index)[0]) for file, index in predicted.items()
    ]
    write_label_table(tmp_path / "table.csv", classes, predictions)
    labels = {"=x.png": 0, "'=x.png": 1, "'=y.png": 1, "'=z.png": 0}
    table = (tmp_path / "table.csv").read_bytes()
    assert list_misclassified(shapes_data, table, classes, labels, ["=z.png"]) == [
        ("'=y.png", "'=c", "=c"),
        ("=x.png", "=c", "'=c"),
    ]


def test_a_table_of_the_first_release_is_read(shapes_data):
    stream = io.StringIO()
    header = ["file", "label", "probability", "p(a)", "p('=b)"]
    csv.writer(stream).writerows([header, ["'=x.png", "'=b", "0.9", "0.1", "0.9"]])
    table = stream.getvalue().encode()
    errors = list_misclassified(shapes_data, table, ["a", "'=b"], {"'=x.png": 0})
    assert errors == [("'=x.png", "a", "'=b")]


@pytest.mark.parametrize(
    "mask_values",
    [[0, 7, 200], [0, 300, 60_000], [0, COLOUR_FLAG | 0xFF0000, COLOUR_FLAG | 0x00FF00]],
    ids=["8-bit", "16-bit", "colours"],
)
def test_masks_of_every_encoding_are_ranked_by_error_rate(mask_values, scenes_data, tmp_path):
    true_mask = np.tile(np.uint8([0, 1, 2, 255]), (12, 3))
    correct_mask = np.where(true_mask == 255, 0, true_mask)
    predicted_masks = {"correct.png": correct_mask, "blank.png": np.zeros_like(true_mask)}
    test_masks = dict.fromkeys(predicted_masks, "truth.png")
    manifest = replace(scenes_data.manifest, test_masks=test_masks, mask_values=mask_values)
    predictions = [MaskPrediction(file, mask, 1) for file, mask in predicted_masks.items()]
    predictions_file = io.BytesIO()
    with ZipFile(predictions_file, "w") as archive:
        write_masks(tmp_path / "table", create_metadata(manifest), predictions, archive.writestr)
    test_files = make_noise_files(predicted_masks) | {"truth.png": encode_image(true_mask)}
    analysis = run_analysis(manifest, test_files, predictions_file)
    error_rates = [(error["file"], error["wrong_share"]) for error in analysis.worst_predictions]
    assert error_rates == [("blank.png", 2 / 3), ("correct.png", 0)]
    assert analysis.examined_count == 2
    assert len(set(analysis.class_colours)) == 3
