"""Function-preserving mutations: EENA's five, and squeeze-and-excitation.

A mutation is first planned on the blueprint alone, which is cheap, so that one that exceeds a
limit is rejected before any weights are copied. Checkpoints store only a mutation's type, target
and seed, so the random draws and the blueprint that they give must never change.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from random import Random

import torch
from torch import Tensor

from nas_core.networks import operations as ops
from nas_core.networks.backbones import round_channels
from nas_core.networks.blueprint import Blueprint, Node
from nas_core.networks.channels import ChannelGraph, ChannelRemap
from nas_core.nn.channel_remapping import remap_weights
from nas_core.nn.network import Network, Weights
from nas_core.nn.norms import NORM_EPSILON
from nas_core.schema.reports import Mutation, MutationType

WIDEN_FRACTIONS = (0.25, 0.5, 1.0)
"""The fractions of a node's channels that `widen` may duplicate."""
_EENA_MUTATIONS: tuple[MutationType, ...] = ("widen", "branch", "insert", "shortcut", "dense")


@dataclass(frozen=True)
class _Edit:
    """A mutation of one node: the child's blueprint, and how its weights differ.

    By default the child has the parent's tensors, and newly initialized ones for new nodes.
    """

    blueprint: Blueprint
    remap: ChannelRemap | None = None
    make_weights: Callable[[Network, Tensor], Weights] | None = None
    """Returns further tensors of the child, given the parent and a batch of images."""


@dataclass(frozen=True)
class _EditRequest:
    """The arguments of a function that plans an `_Edit`."""

    blueprint: Blueprint
    target: Node
    new_id: str
    """The id of the node that the edit adds, if any."""
    new_group: str
    rng: Random


def sample_mutation(blueprint: Blueprint, serial: int, rng: Random) -> Mutation:
    """Sample a type and a target uniformly. `mutate_blueprint` tells whether they are valid."""
    target = rng.choice(list_mutation_targets(blueprint))
    return Mutation(serial, rng.choice(_EENA_MUTATIONS), target, rng.getrandbits(32))


def list_mutation_targets(blueprint: Blueprint) -> list[str]:
    """Return the sorted ids of the nodes that can mutate, with only the first of each group."""
    targets: dict[str, str] = {}
    for node in blueprint.nodes:
        if _is_mutable(blueprint, node):
            targets.setdefault(node.group or node.id, node.id)
    return sorted(targets.values())


def mutate_blueprint(blueprint: Blueprint, mutation: Mutation) -> Blueprint | None:
    """Return the child's blueprint, or None if the target is missing or the mutation invalid."""
    edits = _plan_edits(blueprint, mutation)
    return edits[-1].blueprint if edits else None


@torch.no_grad()
def mutate_network(network: Network, mutation: Mutation, sample: Tensor) -> Network:
    """Return a child with the same outputs as `network`. `sample` is a batch of training images."""
    edits = _plan_edits(network.blueprint, mutation)
    if not edits:
        raise ValueError(f"{mutation} does not apply to this network")
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(mutation.seed)
        for edit in edits:
            network = _build_child(network, edit, sample)
    return network


def _build_child(parent: Network, edit: _Edit, sample: Tensor) -> Network:
    child = Network(edit.blueprint).to(sample.device, sample.dtype)
    initial_weights = child.weights()
    parent_weights = parent.weights()
    weights = initial_weights | parent_weights
    if edit.remap:
        weights |= remap_weights(parent.blueprint, edit.remap, parent_weights, initial_weights)
    if edit.make_weights:
        weights |= edit.make_weights(parent, sample)
    child.load_weights(weights)
    return child


def _is_mutable(blueprint: Blueprint, node: Node) -> bool:
    """Return whether `node` produces its own channels and is allowed to change them."""
    if isinstance(node.operation, ops.ConvBnRelu):
        return bool(node.group)
    rule = node.operation.get_channel_rule(blueprint.get_input_shapes(node))
    return rule.mapping == "new" and not rule.fixed_outputs


def _plan_edits(blueprint: Blueprint, mutation: Mutation) -> list[_Edit]:
    if mutation.target not in blueprint.by_id:
        return []
    rng = Random(mutation.seed)
    new_group = f"m{mutation.serial}"
    edits = _plan_group_edits(blueprint, mutation.type, mutation.target, new_group, rng)
    if mutation.type != "branch" or not edits:
        return edits
    # A branch alone adds no capacity, so one of its halves always gets a second mutation.
    branched = edits[-1].blueprint
    half_id = rng.choice([mutation.target, f"{new_group}_0"])
    second_types = [kind for kind in _EENA_MUTATIONS if kind != "branch"]
    for second_type in rng.sample(second_types, len(second_types)):
        second_edits = _plan_group_edits(branched, second_type, half_id, f"{new_group}b", rng)
        if second_edits and all(map(_resizes_only_fused_layers, second_edits)):
            return edits + second_edits
    return []


def _resizes_only_fused_layers(edit: _Edit) -> bool:
    """Return whether `edit` resizes no tensors except those of `ConvBnRelu` nodes and the head.

    A branch's second mutation is not stored: it is the first, in a seeded order, that passes this
    check. Relaxing the check would change the blueprints that stored branches replay to.
    """
    return edit.remap is None or all(
        isinstance(edit.blueprint.by_id[node_id].operation, ops.ConvBnRelu | ops.Linear)
        for node_id, rule in edit.remap.rules.items()
        if rule.axes
    )


def _plan_group_edits(
    blueprint: Blueprint, mutation_type: MutationType, target_id: str, new_group: str, rng: Random
) -> list[_Edit]:
    """Plan the same edit for every node in the target's group, or none if one is invalid."""
    seed = rng.getrandbits(32)
    group = blueprint.by_id[target_id].group
    node_ids = (
        [node.id for node in blueprint.nodes if node.group == group] if group else [target_id]
    )
    edits = []
    for index, node_id in enumerate(node_ids):
        target = blueprint.by_id[node_id]
        request = _EditRequest(blueprint, target, f"{new_group}_{index}", new_group, Random(seed))
        edit = _EDIT_PLANNERS[mutation_type](request)
        if edit is None:
            return []
        edits.append(edit)
        blueprint = edit.blueprint
    return edits


def _find_block_output(request: _EditRequest) -> Node:
    """Return the node after which new layers go: the target, or a `Conv` target's norm and ReLU."""
    blueprint = request.blueprint
    output = request.target
    if isinstance(output.operation, ops.Conv):
        for node in blueprint.nodes:
            is_only_consumer = (
                node.inputs == (output.id,) and blueprint.consumer_counts[output.id] == 1
            )
            if is_only_consumer and isinstance(node.operation, ops.Norm | ops.Relu):
                output = node
    return output


def _make_layer_after(source: Node, request: _EditRequest) -> Node:
    """Return a new `ConvBnRelu` node that preserves the shape of `source`."""
    layer = ops.ConvBnRelu(request.blueprint.shapes[source.id].channels)
    return Node(request.new_id, layer, (source.id,), request.new_group)


def _plan_widen(request: _EditRequest) -> _Edit | None:
    """Duplicate some of the target's channels, in every node of their channel groups."""
    graph = ChannelGraph(request.blueprint)
    labels = graph.labels[request.target.id]
    fraction = request.rng.choice(WIDEN_FRACTIONS)
    copy_count = min(len(labels), round_channels(len(labels) * fraction))
    remap = graph.duplicate_channels(labels[request.rng.sample(range(len(labels)), copy_count)])
    if remap is None:
        return None
    return _Edit(request.blueprint.with_operations(remap.operations), remap)


def _plan_branch(request: _EditRequest) -> _Edit | None:
    """Split the target into two nodes with half of the channels each, and concatenate them."""
    blueprint = request.blueprint
    target = request.target
    channel_count = blueprint.shapes[target.id].channels
    split_index = channel_count // 2
    if split_index == 0 or not _is_mutable(blueprint, target):
        return None
    first = replace(target, operation=target.operation.with_channels(split_index))
    second_operation = target.operation.with_channels(channel_count - split_index)
    second = Node(request.new_id, second_operation, target.inputs, request.new_group)
    concat = Node(f"{second.id}_join", ops.Concat(), (first.id, second.id))
    rule = target.operation.get_channel_rule(blueprint.get_input_shapes(target))

    def split_weights(parent: Network, sample: Tensor) -> Weights:
        tensors = parent.layers_by_id[target.id].state_dict()
        weights = {}
        for name, axis, role in rule.axes:
            if role == "output":
                halves = tensors[name].tensor_split([split_index], dim=axis)
                weights[f"{first.id}.{name}"], weights[f"{second.id}.{name}"] = halves
        return weights

    child = blueprint.replace_node(target.id, [first, second, concat])
    return _Edit(child, make_weights=split_weights)


def _plan_insert(request: _EditRequest) -> _Edit | None:
    """Add a layer that is initialized to the identity."""
    source = _find_block_output(request)
    if not isinstance(source.operation, ops.ConvBnRelu | ops.Relu):
        return None  # The new layer's ReLU is the identity only for non-negative inputs.
    layer = _make_layer_after(source, request)

    def make_identity_weights(parent: Network, sample: Tensor) -> Weights:
        # An affine transform that inverts the normalization of these activations makes the norm
        # the identity in training mode too.
        activations = parent.eval()(sample, until=source.id)
        variance, mean = torch.var_mean(activations, dim=(0, 2, 3))
        kernel = torch.nn.init.dirac_(mean.new_empty(len(mean), len(mean), 3, 3))
        return {
            f"{layer.id}.conv.weight": kernel,
            f"{layer.id}.norm.running_mean": mean,
            f"{layer.id}.norm.running_var": variance,
            f"{layer.id}.norm.weight": (variance + NORM_EPSILON).sqrt(),
            f"{layer.id}.norm.bias": mean,
        }

    child = request.blueprint.replace_node(source.id, [source, layer])
    return _Edit(child, make_weights=make_identity_weights)


def _plan_shortcut(request: _EditRequest) -> _Edit:
    """Add a gated residual convolution."""
    source = _find_block_output(request)
    return _add_gated_residual(request.blueprint, source, _make_layer_after(source, request))


def _plan_excite(request: _EditRequest) -> _Edit:
    """Add a gated residual squeeze-and-excitation layer."""
    source = _find_block_output(request)
    layer = Node(request.new_id, ops.SqueezeExcite(), (source.id,))
    return _add_gated_residual(request.blueprint, source, layer)


def _add_gated_residual(blueprint: Blueprint, source: Node, layer: Node) -> _Edit:
    # The gate is initially zero. The paper's all-zero kernel would never receive a gradient.
    addition = Node(f"{layer.id}_join", ops.Add(gated=True), (source.id, layer.id))
    return _Edit(blueprint.replace_node(source.id, [source, layer, addition]))


def _plan_dense(request: _EditRequest) -> _Edit | None:
    """Concatenate a new layer's output, which the consumers initially weight by zero."""
    blueprint = request.blueprint
    source = _find_block_output(request)
    remap = ChannelGraph(blueprint).prepend_channels(
        source.id, blueprint.shapes[source.id].channels
    )
    if remap is None:
        return None
    layer = _make_layer_after(source, request)
    concat = Node(f"{layer.id}_join", ops.Concat(), (layer.id, source.id))
    child = blueprint.replace_node(source.id, [source, layer, concat], remap.operations)
    return _Edit(child, remap)


_EDIT_PLANNERS: dict[MutationType, Callable[[_EditRequest], _Edit | None]] = {
    "widen": _plan_widen,
    "branch": _plan_branch,
    "insert": _plan_insert,
    "shortcut": _plan_shortcut,
    "dense": _plan_dense,
    "excite": _plan_excite,
}
