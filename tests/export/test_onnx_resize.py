"""The resize inside `model.onnx` equals Pillow's, in bounded memory."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from onnx import TensorProto, helper

from nas_core.core.onnx_builder import GraphBuilder
from nas_core.data.decoding import quantize_scale, resize, scale_size
from nas_core.export.onnx_resize import add_resize
from nas_core.inference.session import open_session
from tests.export.blueprints import BLUEPRINTS, make_onnx_model
from tests.samples import make_noise

SIZES = st.tuples(st.integers(1, 200), st.integers(1, 200))
MEASURE_MEMORY_GROWTH = """
import pathlib, sys
import numpy as np
from nas_core.inference.predictor import Predictor

predictor = Predictor(pathlib.Path(sys.argv[1]).read_bytes(), threads=1)
image = np.ones((1, 6000, 6000, 3), np.uint8)
def read_peak_bytes():
    return 1024 * int(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
before = read_peak_bytes()
predictor.probabilities(image)
print((read_peak_bytes() - before) / image.size)
"""


@given(SIZES, SIZES)
@example((1500, 700), (130, 90))  # Several loop iterations, the last one partial.
@example((24, 17), (24, 17))
def test_the_resize_is_within_pillows_rounding(input_size, output_size):
    graph = GraphBuilder()
    add_resize(graph, "image", graph.add("Identity", np.array(output_size)))
    model = graph.build_model(
        helper.make_tensor_value_info("image", TensorProto.UINT8, ["N", "H", "W", 3]),
        helper.make_tensor_value_info("resized", TensorProto.FLOAT, None),
    )
    images = np.stack([make_noise(seed, input_size) for seed in range(2)])
    [actual] = open_session(model.SerializeToString(), 1).run(None, {"image": images})
    assert np.abs(actual.transpose(0, 2, 3, 1) - resize(images, output_size)).max() <= 1.01


@given(st.floats(0.001, 1))
@example(0.3)
def test_a_quantized_scale_gives_the_same_sides_in_float32(scale):
    quantized = quantize_scale(scale)
    assert 0.998 * scale <= quantized <= scale
    sides = np.arange(1, 16_384, 7)
    in_float32 = np.maximum(1, np.round(sides.astype(np.float32) * np.float32(quantized)))
    assert in_float32.tolist() == [scale_size((side, 1), quantized)[0] for side in sides.tolist()]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_classifier_makes_no_float_copy_of_its_input(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(make_onnx_model(BLUEPRINTS["plain 0"]))
    command = [sys.executable, "-c", MEASURE_MEMORY_GROWTH, path]
    bytes_per_value = float(subprocess.check_output(command))
    assert bytes_per_value < 0.25
