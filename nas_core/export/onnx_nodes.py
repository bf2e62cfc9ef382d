"""The ONNX form of each operation, with batch norms folded into the preceding convolutions.

Each `add_` function appends operators to `graph`, and returns the name of their result.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, assert_never, cast

import numpy as np
import torch
from torch import Tensor

from nas_core.core.onnx_builder import GraphBuilder, int64_array
from nas_core.networks import operations as ops
from nas_core.networks.blueprint import Blueprint, Node
from nas_core.nn.network import Network
from nas_core.nn.norms import NORM_EPSILON

StateDict = dict[str, Tensor]


class ChannelAffine(NamedTuple):
    """A per-channel affine transform, to which a norm reduces in evaluation mode."""

    scale: Tensor
    shift: Tensor


def add_normalization(graph: GraphBuilder, network: Network, pixels: str) -> str:
    """Add the blueprint's first node: normalization by the training images' mean and std."""
    state = network.layers_by_id[network.blueprint.nodes[0].id].state_dict()
    return graph.add("Div", graph.add("Sub", pixels, state["mean"]), state["deviation"])


def add_network_body(graph: GraphBuilder, network: Network, normalized: str) -> str:
    """Add all nodes after the first, from the `normalized` pixels to the logits."""
    input_node, *body = network.blueprint.nodes
    return add_nodes(graph, network, body, {input_node.id: normalized})


def add_nodes(
    graph: GraphBuilder, network: Network, nodes: Sequence[Node], input_names: Mapping[str, str]
) -> str:
    """Add `nodes`. `input_names` maps the ids of the earlier nodes that they read to ONNX names."""
    blueprint = network.blueprint
    norm_id_by_conv_id = {
        node.inputs[0]: node.id
        for node in nodes
        if isinstance(node.operation, ops.Norm)
        and not node.operation.groups
        and isinstance(blueprint.get_exclusive_producer(node), ops.Conv)
    }
    fused_input_ids = {node.id: _find_fusable_inputs(blueprint, node) for node in nodes}
    # These nodes add no operators of their own, and pass their input on.
    folded_ids = set(norm_id_by_conv_id.values()).union(*fused_input_ids.values())
    names = dict(input_names)
    for node in nodes:
        inputs = [names[input_id] for input_id in node.inputs]
        state = network.layers_by_id[node.id].state_dict()
        if node.id in folded_ids:
            output = inputs[0]
        elif fused_input_ids[node.id]:
            output = _add_fused_merge(graph, network, node, fused_input_ids[node.id], inputs)
        elif isinstance(node.operation, ops.Conv) and node.id in norm_id_by_conv_id:
            affine = _compute_affine(network.layers_by_id[norm_id_by_conv_id[node.id]].state_dict())
            output = _add_conv(graph, node.operation, inputs[0], state["conv.weight"], affine)
        else:
            channel_count = blueprint.shapes[node.id].channels
            output = _add_operation(graph, node.operation, inputs, state, channel_count)
        names[node.id] = output
    return names[nodes[-1].id]


def _find_fusable_inputs(blueprint: Blueprint, merge: Node) -> tuple[str, ...]:
    """Return the ids of the conv-BN-ReLU blocks that `_add_fused_merge` can fuse with `merge`.

    They are the parallel branches of a concatenation, or the gated input of an addition.
    """
    if isinstance(merge.operation, ops.Concat):
        block_ids = merge.inputs
    elif merge.operation == ops.Add(gated=True):
        block_ids = merge.inputs[1:]
    else:
        return ()
    geometries = set()
    for block_id in block_ids:
        block = blueprint.by_id[block_id]
        if (
            not isinstance(block.operation, ops.ConvBnRelu)
            or blueprint.consumer_counts[block_id] > 1
        ):
            return ()
        geometries.add((block.inputs, block.operation.pool, block.operation.stride))
    return block_ids if len(geometries) == 1 else ()


def _add_fused_merge(
    graph: GraphBuilder, network: Network, merge: Node, block_ids: Sequence[str], inputs: list[str]
) -> str:
    """Add concatenated branches as one convolution, or fold a gate into its block's norm."""
    operation = cast(ops.ConvBnRelu, network.blueprint.by_id[block_ids[0]].operation)
    block_states = [network.layers_by_id[block_id].state_dict() for block_id in block_ids]
    state = {
        key: torch.cat([block_state[key] for block_state in block_states])
        for key, tensor in block_states[0].items()
        if tensor.ndim
    }
    if isinstance(merge.operation, ops.Concat):
        return _add_conv_bn_relu(graph, operation, inputs[0], state)
    gate = network.layers_by_id[merge.id].state_dict()["gate"]
    state |= {key: gate.abs() * state[key] for key in ("norm.weight", "norm.bias")}
    residual = _add_conv_bn_relu(graph, operation, inputs[1], state)
    return graph.add("Sub" if gate < 0 else "Add", inputs[0], residual)


def _add_operation(
    graph: GraphBuilder,
    operation: ops.Operation,
    inputs: list[str],
    state: StateDict,
    channel_count: int,
) -> str:
    x = inputs[0]
    match operation:
        case ops.Image() | ops.Mixed():
            raise ValueError(f"A node of kind {operation.kind!r} cannot be exported")
        case ops.Whiten():
            x = graph.add("Conv", x, state["conv.weight"], strides=[operation.stride] * 2)
            return graph.add("Relu", x)
        case ops.ConvBnRelu():
            return _add_conv_bn_relu(graph, operation, x, state)
        case ops.MaxPool():
            return _add_max_pool_2x2(graph, x)
        case ops.DropBlock() | ops.DropPath():
            return x
        case ops.Add():
            for addend in inputs[1:]:
                gated = graph.add("Mul", addend, state["gate"]) if operation.gated else addend
                x = graph.add("Add", x, gated)
            return x
        case ops.Concat():
            return graph.add("Concat", *inputs, axis=1)
        case ops.GlobalPool():
            operator = "GlobalMaxPool" if operation.reduce == "max" else "GlobalAveragePool"
            return graph.add(operator, x)
        case ops.Linear():
            if operation.per_pixel:
                return _add_pointwise_conv(graph, x, state["weight"], state["bias"])
            x = graph.add("Flatten", x)
            return graph.add("Gemm", x, state["weight"], state["bias"], transB=1)
        case ops.Conv():
            return _add_conv(graph, operation, x, state["conv.weight"])
        case ops.Norm():
            if operation.groups:
                x = _add_group_norm(graph, x, operation.groups)
            if operation.groups and not operation.affine:
                return x
            affine = _compute_affine(state)
            x = graph.add("Mul", x, affine.scale.view(-1, 1, 1))
            return graph.add("Add", x, affine.shift.view(-1, 1, 1))
        case ops.Relu():
            return graph.add("Relu", x)
        case ops.Pool():
            return graph.add(
                "MaxPool" if operation.reduce == "max" else "AveragePool",
                x,
                kernel_shape=[operation.kernel] * 2,
                strides=[operation.stride] * 2,
                # With an odd side, the last window includes padding, which averages exclude.
                pads=[(operation.kernel - 1) // 2] * 2 + [1, 1],
            )
        case ops.SqueezeExcite():
            return _add_squeeze_excite(graph, x, state)
        case ops.Shuffle():
            permutation = np.arange(channel_count).reshape(operation.groups, -1).T.ravel()
            return graph.add("Gather", x, permutation, axis=1)
        case ops.Shift():
            x = graph.add("Pad", x, int64_array(0, 0, 0, 0, 0, 0, 1, 1), mode="constant")
            return _add_slice(graph, x, starts=(1, 1), ends=(2**31, 2**31), axes=(2, 3))
        case ops.Upsample():
            return graph.add(
                "Resize",
                x,
                "",
                np.array([1, 1, 2, 2], np.float32),
                mode="nearest",
                coordinate_transformation_mode="asymmetric",
                nearest_mode="floor",
            )
        case ops.ChannelSlice():
            return _add_slice(graph, x, starts=[operation.start], ends=[operation.stop], axes=[1])
        case ops.Zero():
            x = graph.add("MaxPool", x, kernel_shape=[1, 1], strides=[operation.stride] * 2)
            return graph.add("Sub", x, x)
        case _:
            assert_never(operation)


def _compute_affine(norm_state: StateDict) -> ChannelAffine:
    """Return a batch norm's whole transform, or the part of a group norm after normalizing."""
    if "running_var" not in norm_state:
        return ChannelAffine(norm_state["weight"], norm_state["bias"])
    scale = norm_state.get("weight", 1) / (norm_state["running_var"] + NORM_EPSILON).sqrt()
    return ChannelAffine(scale, norm_state.get("bias", 0) - scale * norm_state["running_mean"])


def _add_conv(
    graph: GraphBuilder,
    operation: ops.Conv,
    x: str,
    weight: Tensor,
    affine: ChannelAffine | None = None,
) -> str:
    """Add a convolution, with any following `affine` folded into its weight and bias."""
    attributes = {
        "strides": [operation.stride] * 2,
        "pads": [operation.padding] * 4,
        "dilations": [operation.dilation] * 2,
        "group": operation.groups,
    }
    bias = [affine.shift] if affine else []
    if not operation.transposed:
        if affine:
            weight = weight * affine.scale.view(-1, 1, 1, 1)
        return graph.add("Conv", x, weight, *bias, **attributes)
    if affine:  # The unflattened weight is shaped [group, input, output, height, width].
        scale = affine.scale.view(operation.groups, 1, -1, 1, 1)
        weight = (weight.unflatten(0, (operation.groups, -1)) * scale).flatten(0, 1)
    output_padding = [operation.stride - 1] * 2
    return graph.add("ConvTranspose", x, weight, *bias, output_padding=output_padding, **attributes)


def _add_conv_bn_relu(
    graph: GraphBuilder, operation: ops.ConvBnRelu, x: str, state: StateDict
) -> str:
    affine = _compute_affine({key.removeprefix("norm."): tensor for key, tensor in state.items()})
    conv = ops.Conv(operation.channels, 3, operation.stride)
    if operation.pool and (affine.scale < 0).any():
        # Max pooling commutes only with a positive scale, so the sign is applied after it.
        x = _add_conv(graph, conv, x, state["conv.weight"] * affine.scale.abs().view(-1, 1, 1, 1))
        x = graph.add("Mul", _add_max_pool_2x2(graph, x), affine.scale.sign().view(-1, 1, 1))
        return graph.add("Relu", graph.add("Add", x, affine.shift.view(-1, 1, 1)))
    x = graph.add("Relu", _add_conv(graph, conv, x, state["conv.weight"], affine))
    return _add_max_pool_2x2(graph, x) if operation.pool else x


def _add_squeeze_excite(graph: GraphBuilder, x: str, state: StateDict) -> str:
    means = graph.add("GlobalAveragePool", x)
    hidden = _add_pointwise_conv(graph, means, state["squeeze.weight"], state["squeeze.bias"])
    hidden = graph.add("Relu", hidden)
    gates = _add_pointwise_conv(graph, hidden, state["expand.weight"], state["expand.bias"])
    return graph.add("Mul", x, graph.add("Sigmoid", gates))


def _add_max_pool_2x2(graph: GraphBuilder, x: str) -> str:
    return graph.add("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])


def _add_pointwise_conv(graph: GraphBuilder, x: str, weight: Tensor, bias: Tensor) -> str:
    return graph.add("Conv", x, weight[:, :, None, None], bias)


def _add_slice(
    graph: GraphBuilder, x: str, starts: Sequence[int], ends: Sequence[int], axes: Sequence[int]
) -> str:
    return graph.add("Slice", x, int64_array(*starts), int64_array(*ends), int64_array(*axes))


def _add_group_norm(graph: GraphBuilder, x: str, group_count: int) -> str:
    """Add a group norm without its affine transform, as an instance norm over the groups."""
    grouped = graph.add("Reshape", x, int64_array(0, group_count, -1))
    scale = torch.ones(group_count)
    bias = torch.zeros(group_count)
    normalized = graph.add("InstanceNormalization", grouped, scale, bias, epsilon=NORM_EPSILON)
    return graph.add("Reshape", normalized, graph.add("Shape", x))
