"""The fixed network that latencies are normalized by. Never change it: stored plans need it."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
from onnx import TensorProto, helper

from nas_core.core.onnx_builder import GraphBuilder
from nas_core.inference.session import open_session

INPUT_SHAPE = (1, 3, 32, 32)
STAGE_CHANNELS = (16, 32, 64)


@cache
def load_reference_network() -> Callable[[], object]:
    """Return a function that runs a small convolutional network once, on the calling thread."""
    rng = np.random.default_rng(0)
    graph = GraphBuilder()
    x = "image"
    input_channels = INPUT_SHAPE[1]
    for channels in STAGE_CHANNELS:
        for _ in range(2):
            filters = rng.normal(0, 0.1, (channels, input_channels, 3, 3)).astype(np.float32)
            x = graph.add("Relu", graph.add("Conv", x, filters, pads=[1] * 4))
            input_channels = channels
        x = graph.add("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
    model = graph.build_model(
        helper.make_tensor_value_info("image", TensorProto.FLOAT, INPUT_SHAPE),
        helper.make_tensor_value_info("features", TensorProto.FLOAT, None),
    )
    session = open_session(model.SerializeToString(), threads=1)
    return partial(session.run, None, {"image": rng.random(INPUT_SHAPE, np.float32)})
