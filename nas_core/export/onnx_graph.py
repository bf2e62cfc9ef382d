"""Serializes a network, or a part of one, as an ONNX model."""

from collections.abc import Sequence

from onnx import TensorProto, helper

from nas_core.core.onnx_builder import GraphBuilder
from nas_core.export.onnx_nodes import add_nodes
from nas_core.export.tasks import EXPORT_TASKS
from nas_core.inference.metadata import serialize_metadata
from nas_core.networks.blueprint import Node
from nas_core.nn.network import Network
from nas_core.schema.bundle import ModelMetadata


def to_onnx(network: Network, metadata: ModelMetadata) -> bytes:
    """Return the content of `model.onnx`: `network` with its pre- and post-processing."""
    task = EXPORT_TASKS[network.blueprint.task]
    graph = GraphBuilder()
    task.add_onnx_operators(graph, network, "image")
    model = graph.build_model(
        helper.make_tensor_value_info("image", TensorProto.UINT8, ["N", "H", "W", 3]),
        task.describe_onnx_output(network.blueprint),
    )
    helper.set_model_props(model, serialize_metadata(metadata))
    return bytes(model.SerializeToString())


def subgraph_to_onnx(network: Network, input_id: str, nodes: Sequence[Node]) -> bytes:
    """Return a model of only `nodes`, for timing. Its float input "image" replaces `input_id`."""
    shapes = network.blueprint.shapes
    graph = GraphBuilder()
    graph.add("Identity", add_nodes(graph, network, nodes, {input_id: "image"}))
    model = graph.build_model(
        helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, *shapes[input_id]]),
        helper.make_tensor_value_info("result", TensorProto.FLOAT, [1, *shapes[nodes[-1].id]]),
    )
    return bytes(model.SerializeToString())
