"""`model.onnx` has the same outputs in ONNX Runtime, OpenVINO and OpenCV, and can be quantized."""

import numpy as np
import pytest
from onnxruntime import quantization

from nas_core.inference.predictor import Predictor
from tests.export.blueprints import BLUEPRINTS, export_network, make_onnx_model, make_torch_model
from tests.requirements import require_module
from tests.samples import make_noise

NAMES = ["plain 0", "u-shaped 0", "branches", "group norm", "shuffle_conv", "avg_pool", "skip"]


def load_in_openvino(content):
    core = require_module("openvino").Core()
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    compiled = core.compile_model(core.read_model(content), "CPU", settings)
    return lambda images: compiled(images)[0]


def load_in_opencv(content):
    network = require_module("cv2").dnn.readNetFromONNX(np.frombuffer(content, np.uint8))

    def run_model(images):
        network.setInput(images)
        return network.forward()

    return run_model


def make_batch(batch_size, size):
    return np.stack([make_noise(seed, size) for seed in range(batch_size)])


def export_model(name):
    if name != "flip TTA":
        return make_onnx_model(BLUEPRINTS[name])
    network = make_torch_model(BLUEPRINTS["plain 0"]).network
    return export_network(network.with_flip_tta())


@pytest.mark.parametrize("name", [*NAMES, "flip TTA"])
def test_other_runtimes_agree_at_every_size(name):
    content = export_model(name)
    predictor = Predictor(content, 1)
    runtimes = [load_in_openvino(content), load_in_opencv(content)]
    native_size = BLUEPRINTS.get(name, BLUEPRINTS["plain 0"]).size
    # The batches grow, because OpenVINO has corrupted values when it enlarged its buffers.
    batches = [(1, native_size), (4, native_size), (9, (37, 53)), (20, (5, 3)), (2, (400, 300))]
    for batch_size, size in batches:
        images = make_batch(batch_size, size)
        expected = predictor.probabilities(images)
        for run_model in runtimes:
            np.testing.assert_allclose(run_model(images), expected, atol=1e-3)


class CalibrationImages(quantization.CalibrationDataReader):
    def __init__(self, images):
        self._feeds = iter([{"image": images}])

    def get_next(self):
        return next(self._feeds, None)


@pytest.mark.parametrize("name", ["plain 0", "u-shaped 0"])
def test_a_statically_quantized_model_loads_and_stays_close(name, tmp_path):
    content = export_model(name)
    (tmp_path / "model.onnx").write_bytes(content)
    images = make_batch(8, (29, 23))
    reader = CalibrationImages(images)
    quantization.quantize_static(tmp_path / "model.onnx", tmp_path / "int8.onnx", reader)
    actual = Predictor((tmp_path / "int8.onnx").read_bytes()).probabilities(images)
    assert np.abs(actual - Predictor(content).probabilities(images)).mean() < 0.05
