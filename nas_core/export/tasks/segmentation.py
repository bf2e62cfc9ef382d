"""Export for segmentation.

1. Resize the NHWC input by the factor `blueprint.image.scale`, which gives NCHW.
2. Pad the bottom and the right with the mean colour, to a multiple of the network's stride.
3. Run the network, and crop the padding from its logits.
4. Apply softmax. It precedes the upsampling, so that it is computed for fewer pixels.
5. Upsample bilinearly to the original size.
"""

import numpy as np
import torch.nn.functional as F
from onnx import TensorProto, ValueInfoProto, helper
from torch import Tensor

from nas_core.core.onnx_builder import GraphBuilder, int64_array
from nas_core.data.decoding import Size, scale_size
from nas_core.export.onnx_nodes import add_network_body, add_normalization
from nas_core.export.onnx_resize import add_resize
from nas_core.export.tasks.base import ExportTask
from nas_core.inference.tiling import get_max_input_side
from nas_core.networks.blueprint import Blueprint
from nas_core.nn.network import Network


class SegmentationExport(ExportTask):
    """Maps images to probabilities shaped [N, classes, H, W]."""

    verification_image_count = 2

    def get_latency_image_size(self, median_size: Size) -> Size:
        """Return the dataset's median image size, limited to one tile of tiled prediction."""
        height, width = median_size
        return min(height, get_max_input_side()), min(width, get_max_input_side())

    def get_resized_size(self, blueprint: Blueprint, image_size: Size) -> Size:
        return scale_size(image_size, _get_scale(blueprint))

    def postprocess(self, logits: Tensor, image_size: Size) -> Tensor:
        return F.interpolate(F.softmax(logits, dim=1), image_size, mode="bilinear")

    def add_onnx_operators(self, graph: GraphBuilder, network: Network, images: str) -> None:
        blueprint = network.blueprint
        image_size = graph.add("Shape", images, start=1, end=3)
        resized_size = _add_resized_size(graph, blueprint, image_size)
        x = add_normalization(graph, network, add_resize(graph, images, resized_size))
        # After the normalization, zero is the mean colour.
        padding = graph.add("Mod", graph.add("Neg", resized_size), int64_array(blueprint.stride))
        pads = graph.add("Concat", int64_array(0, 0, 0, 0, 0, 0), padding, axis=0)
        logits = add_network_body(graph, network, graph.add("Pad", x, pads, mode="constant"))
        logits = graph.add("Slice", logits, int64_array(0, 0), resized_size, int64_array(2, 3))
        _add_postprocessing(graph, logits, image_size)

    def describe_onnx_output(self, blueprint: Blueprint) -> ValueInfoProto:
        shape: list[str | int] = ["N", blueprint.classes, "H", "W"]
        return helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, shape)


def _get_scale(blueprint: Blueprint) -> float:
    assert blueprint.image.scale is not None
    return blueprint.image.scale


def _add_resized_size(graph: GraphBuilder, blueprint: Blueprint, image_size: str) -> str:
    """Add the ONNX form of `get_resized_size`."""
    float_size = graph.add("Cast", image_size, to=TensorProto.DOUBLE)
    exact_size = graph.add("Mul", float_size, np.array(_get_scale(blueprint)))
    rounded_size = graph.add("Cast", graph.add("Round", exact_size), to=TensorProto.INT64)
    return graph.add("Max", rounded_size, int64_array(1))


def _add_postprocessing(graph: GraphBuilder, logits: str, image_size: str) -> str:
    """Add the ONNX form of `postprocess`."""
    # Softmax from elementary operators: ONNX Runtime's own is five times slower on axis 1.
    shifted_logits = graph.add("Sub", logits, graph.add("ReduceMax", logits, int64_array(1)))
    exponentials = graph.add("Exp", shifted_logits)
    totals = graph.add("ReduceSum", exponentials, int64_array(1))
    probabilities = graph.add("Div", exponentials, totals)
    # All four sizes are given, because ONNX Runtime's quantizer cannot handle Resize's `axes`.
    sizes = graph.add("Concat", graph.add("Shape", probabilities, end=2), image_size, axis=0)
    return graph.add("Resize", probabilities, "", "", sizes, mode="linear")
