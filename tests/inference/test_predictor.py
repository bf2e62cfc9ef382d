"""Loading a model, its metadata, and predicting files."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest

from nas_core.core.errors import InputError
from nas_core.core.serialization import Format
from nas_core.inference.metadata import parse_metadata, serialize_metadata
from nas_core.inference.predictor import Predictor
from tests.export.blueprints import CLASSIFIER, make_metadata, make_onnx_model
from tests.samples import ROOT, encode_image, make_noise

METADATA = make_metadata(CLASSIFIER)
PREDICT_AND_LIST_MODULES = """
import sys
from nas_core import Predictor

predictor = Predictor.open(sys.argv[1])
[prediction] = predictor.predict_files([("a.png", sys.stdin.buffer.read())])
predictor.task.serialize_prediction(prediction)
print(*sys.modules)
"""


@pytest.fixture(scope="module")
def classifier():
    return make_onnx_model(CLASSIFIER)


def test_files_of_mixed_sizes_are_each_predicted_at_their_own_size(classifier):
    predictor = Predictor(classifier)
    images = {str(index): make_noise(index, (10 + index // 70, 12)) for index in range(200)}
    files = [(name, encode_image(image)) for name, image in images.items()] + [("invalid", b"no")]
    results = {result.file: result for result in predictor.predict_files(files)}
    assert results.pop("invalid").reason == "not a readable image"
    for name, image in images.items():
        expected = predictor.probabilities(image[None])[0]
        np.testing.assert_allclose(results[name].probabilities, expected, atol=1e-5)


def test_metadata_round_trips_beside_the_properties_of_other_tools():
    properties = serialize_metadata(METADATA) | {"onnx.infer": "onnxruntime.quant"}
    assert parse_metadata(properties) == METADATA


def test_metadata_of_an_earlier_version_is_upgraded(monkeypatch):
    def rename_labels(stored):
        return stored | {"classes": stored["labels"]}

    monkeypatch.setattr(
        "nas_core.inference.metadata.BUNDLE_FORMAT", Format("bundle", [rename_labels])
    )
    properties = serialize_metadata(METADATA) | {"version": "1"}
    properties["labels"] = properties.pop("classes")
    assert parse_metadata(properties) == METADATA


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("version", 999, "Upgrade CNASV"),
        ("version", None, "is damaged"),
        ("classes", None, "is damaged"),
        ("task", "regression", "task must be one of classification, segmentation"),
        ("classes", "abc", "classes must be a list of strings, got 'abc'"),
        ("deep_range", [0], "deep_range must be a list of two numbers"),
        ("mask_values", [0.5], "mask_values must be a list of integers"),
    ],
)
def test_invalid_or_missing_metadata_is_rejected(key, value, message, classifier, tmp_path):
    properties = serialize_metadata(METADATA) | {key: json.dumps(value)}
    if value is None:
        del properties[key]
    model = onnx.load_from_string(classifier)
    onnx.helper.set_model_props(model, properties)
    onnx.save(model, tmp_path / "model.onnx")
    with pytest.raises(InputError, match=message):
        Predictor.open(tmp_path)


def test_prediction_imports_no_slow_package(classifier, tmp_path):
    (tmp_path / "model.onnx").write_bytes(classifier)
    command = [sys.executable, "-c", PREDICT_AND_LIST_MODULES, tmp_path]
    modules = (
        subprocess.check_output(command, cwd=ROOT, input=encode_image(make_noise(0)))
        .decode()
        .split()
    )
    assert not {"onnx", "pydantic", "torch"} & set(modules)


def test_onnx_runtimes_telemetry_is_disabled_before_it_is_imported():
    code = "import os, sys, nas_core; print(os.getenv(sys.argv[1]), 'onnxruntime' in sys.modules)"
    command = [sys.executable, "-c", code, "ORT_DISABLE_TELEMETRY"]
    assert subprocess.check_output(command, env={}, text=True) == "1 False\n"
