"""Pillow's bilinear resize, which the training images went through, in elementary ONNX operators.

`Resize(antialias=1)` computes the same filter, but OpenVINO ignores that attribute and silently
gives different pixels, and it needs a float copy of the whole input. Here each axis is resampled by
gathering its filter taps, and the input's rows are converted to float a few taps at a time.

There is no shortcut for an input that already has the target size: OpenVINO 2026.5 silently
corrupts the output of an `If`, and of a `Loop` with zero iterations.
"""

from typing import NamedTuple

import numpy as np
from onnx import TensorProto, helper

from nas_core.core.onnx_builder import GraphBuilder, int64_array

FLOAT = TensorProto.FLOAT
MAX_CHUNK_VALUES = 1 << 19
"""Input values gathered per loop iteration, unless a single tap needs more."""


class FilterTensors(NamedTuple):
    """The names of one axis's filter tensors."""

    indices: str
    """int64 [output_length, tap_count]"""
    weights: str
    """float [output_length, 1, tap_count]"""
    tap_count: str


def add_resize(graph: GraphBuilder, image: str, size: str) -> str:
    """Resize uint8 `image`, [N, H, W, 3], to `size`, [h, w]. Return float [N, 3, h, w]."""
    height = graph.add("Gather", size, int64_array(0))
    width = graph.add("Gather", size, int64_array(1))
    x = _add_row_resampling(graph, graph.add("Reshape", image, int64_array(0, 0, -1)), height)
    x = graph.add("Reshape", x, int64_array(0, 0, -1, 3))
    x = graph.add("Transpose", x, perm=[0, 2, 3, 1])
    x = graph.add("Reshape", x, int64_array(0, 0, -1))  # [N, W, 3 * h]
    taps = _add_filter(graph, _add_length(graph, image, axis=2), width)
    x = graph.add("MatMul", taps.weights, graph.add("Gather", x, taps.indices, axis=1))
    x = graph.add("Reshape", x, int64_array(0, 0, 3, -1))
    return graph.add("Transpose", x, perm=[0, 2, 3, 1])


def _add_row_resampling(graph: GraphBuilder, rows: str, height: str) -> str:
    """Resample uint8 `rows`, [N, H, M], in a loop over taps. Return float [N, height, 1, M]."""
    batch_size, input_height, row_length = (_add_length(graph, rows, axis) for axis in range(3))
    taps = _add_filter(graph, input_height, height)
    shape = graph.add("Concat", batch_size, height, int64_array(1), row_length, axis=0)
    values_per_tap = graph.add("Max", graph.add("ReduceProd", shape), int64_array(1))
    chunk_size = _add_ceil_division(graph, int64_array(MAX_CHUNK_VALUES), values_per_tap)
    chunk_count = _add_ceil_division(graph, taps.tap_count, chunk_size)

    body = graph.create_subgraph()
    iteration = body.create_name("iteration")
    condition = body.create_name("condition")
    total = body.create_name("total")
    start = body.add("Mul", iteration, chunk_size)
    stop = body.add("Add", start, chunk_size)
    indices = body.add("Slice", taps.indices, start, stop, int64_array(1))
    weights = body.add("Slice", taps.weights, start, stop, int64_array(2))
    chunk = body.add("Cast", body.add("Gather", rows, indices, axis=1), to=FLOAT)
    next_total = body.add("Add", total, body.add("MatMul", weights, chunk))
    inputs = [
        helper.make_tensor_value_info(iteration, TensorProto.INT64, []),
        helper.make_tensor_value_info(condition, TensorProto.BOOL, []),
        helper.make_tensor_value_info(total, FLOAT, [None, None, 1, None]),
    ]
    outputs = [
        helper.make_tensor_value_info(body.add("Identity", condition), TensorProto.BOOL, []),
        helper.make_tensor_value_info(next_total, FLOAT, [None, None, 1, None]),
    ]
    return graph.add(
        "Loop",
        graph.add("Squeeze", chunk_count, int64_array(0)),
        np.array(True),
        graph.add("ConstantOfShape", shape),
        body=body.build_graph(inputs, outputs),
    )


def _add_filter(graph: GraphBuilder, input_length: str, output_length: str) -> FilterTensors:
    """Add a triangle filter whose radius is the larger of an input pixel and an output pixel.

    Positions are integers, in units of 1 / (2 * output_length) input pixels, so a runtime that
    computes in 16-bit floats still reads the right pixels.
    """
    pixel_width = graph.add("Mul", output_length, int64_array(2))
    radius = graph.add("Mul", graph.add("Max", input_length, output_length), int64_array(2))
    tap_count = _add_ceil_division(graph, radius, output_length)

    output_indices = graph.add("Unsqueeze", _add_range(graph, output_length), int64_array(1))
    odd_numbers = graph.add("Add", graph.add("Mul", output_indices, int64_array(2)), int64_array(1))
    centres = graph.add("Mul", odd_numbers, input_length)
    left_edges = graph.add("Add", graph.add("Sub", centres, radius), output_length)
    first_indices = graph.add("Div", graph.add("Max", left_edges, int64_array(0)), pixel_width)
    indices = graph.add("Add", first_indices, _add_range(graph, tap_count))

    positions = graph.add("Add", graph.add("Mul", indices, pixel_width), output_length)
    distances = graph.add("Abs", graph.add("Sub", positions, centres))
    heights = graph.add("Max", graph.add("Sub", radius, distances), int64_array(0))
    heights = graph.add("Where", graph.add("Less", indices, input_length), heights, int64_array(0))
    heights = graph.add("Cast", heights, to=FLOAT)
    # Scaled to at most 1 first, so that the sum stays within float16's range.
    heights = graph.add("Div", heights, graph.add("Cast", radius, to=FLOAT))
    weights = graph.add("Div", heights, graph.add("ReduceSum", heights, int64_array(1)))
    return FilterTensors(
        indices=graph.add("Min", indices, graph.add("Sub", input_length, int64_array(1))),
        weights=graph.add("Unsqueeze", weights, int64_array(1)),
        tap_count=tap_count,
    )


def _add_length(graph: GraphBuilder, x: str, axis: int) -> str:
    return graph.add("Shape", x, start=axis, end=axis + 1)


def _add_range(graph: GraphBuilder, length: str) -> str:
    return graph.add(
        "Range", np.array(0), graph.add("Squeeze", length, int64_array(0)), np.array(1)
    )


def _add_ceil_division(graph: GraphBuilder, dividend: str | np.ndarray, divisor: str) -> str:
    rounded_up = graph.add("Add", dividend, graph.add("Sub", divisor, int64_array(1)))
    return graph.add("Div", rounded_up, divisor)
