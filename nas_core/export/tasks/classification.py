"""Export for classification.

1. Resize to the network's input size.
2. Run the network. With horizontal-flip test-time augmentation (TTA), average the logits of the
   image and of its mirror image.
3. Apply softmax.
"""

import torch.nn.functional as F
from onnx import TensorProto, ValueInfoProto, helper
from torch import Tensor

from nas_core.core.onnx_builder import GraphBuilder, int64_array
from nas_core.data.decoding import Size
from nas_core.export.onnx_nodes import add_network_body, add_normalization
from nas_core.export.onnx_resize import add_resize
from nas_core.export.tasks.base import ExportTask
from nas_core.networks.blueprint import Blueprint
from nas_core.nn.network import Network


class ClassificationExport(ExportTask):
    """Maps images to probabilities shaped [N, classes]."""

    verification_image_count = 16

    def get_latency_image_size(self, median_size: Size) -> Size:
        return median_size

    def get_resized_size(self, blueprint: Blueprint, image_size: Size) -> Size:
        return blueprint.size

    def postprocess(self, logits: Tensor, image_size: Size) -> Tensor:
        return F.softmax(logits, dim=1)

    def add_onnx_operators(self, graph: GraphBuilder, network: Network, images: str) -> None:
        blueprint = network.blueprint
        x = add_resize(graph, images, graph.add("Identity", int64_array(*blueprint.size)))
        # A static shape lets runtimes choose kernels and buffers in advance.
        x = graph.add("Reshape", x, int64_array(-1, 3, *blueprint.size))
        x = add_normalization(graph, network, x)
        if blueprint.image.both_ways:
            logits = _add_flip_averaged_body(graph, network, x)
        else:
            logits = add_network_body(graph, network, x)
        graph.add("Softmax", logits, axis=1)

    def describe_onnx_output(self, blueprint: Blueprint) -> ValueInfoProto:
        shape: list[str | int] = ["N", blueprint.classes]
        return helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, shape)


def _add_flip_averaged_body(graph: GraphBuilder, network: Network, x: str) -> str:
    """Run both views as one batch, so that the weights are stored and read once."""
    blueprint = network.blueprint
    flipped = graph.add("Gather", x, int64_array(*reversed(range(blueprint.image.width))), axis=3)
    logits = add_network_body(graph, network, graph.add("Concat", x, flipped, axis=0))
    logits_by_view = graph.add("Reshape", logits, int64_array(2, -1, blueprint.classes))
    return graph.add("ReduceMean", logits_by_view, int64_array(0), keepdims=0)
