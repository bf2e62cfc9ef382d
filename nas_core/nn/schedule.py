"""Schedules a forward pass: which nodes it computes, in what order, and which are fused."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field

from nas_core.networks import operations as ops
from nas_core.networks.blueprint import Blueprint, Node
from nas_core.networks.primitives import NONE_PRIMITIVE
from nas_core.nn.mixing import Mixing, get_active_paths, has_weights_for_all_paths

NETWORK_INPUT = ""
"""Stands for the network's input among node ids, none of which is empty."""


@dataclass
class Step:
    """One unit of execution in a forward pass."""

    nodes: list[Node]
    """One node, or several convolutions that run as a single wider one."""
    inputs: tuple[str, ...]
    needs_gradient: bool
    epilogues: list[list[str]] = field(default_factory=list)
    """For each input of a `Mixed` node, the ids of the nodes between it and the sum."""
    fused_depthwise: str | None = None
    """The id of the depthwise convolution that runs as part of this pointwise one."""
    freed_outputs: list[str] = field(default_factory=list)
    """The ids of the outputs whose last consumer this step is."""


def build_schedule(
    blueprint: Blueprint,
    output_id: str,
    mixing: Mixing | None,
    *,
    by_level: bool,
    merge: bool,
    fuse: bool,
) -> list[list[Step]]:
    """Return the steps that compute `output_id`, in groups of mutually independent ones.

    `by_level` groups the steps by their depth in the graph. Otherwise each is a group of its own,
    in the blueprint's order, which keeps a CPU's caches warm. `merge` joins convolutions of equal
    geometry on the same input. `fuse` moves the norm at the end of a weighted path into the `Mixed`
    node and, if every path runs, fuses separable convolutions to save memory.
    """
    steps: dict[Hashable, Step] = {}
    for step in _list_required_steps(blueprint, output_id, mixing, fuse):
        key = (merge and _get_merge_key(step)) or step.nodes[0].id
        if key in steps:
            steps[key].nodes += step.nodes
        else:
            steps[key] = step
    groups = defaultdict(list)
    levels = {NETWORK_INPUT: 0}
    for index, step in enumerate(steps.values()):
        level = 1 + max(levels[source] for source in step.inputs)
        levels.update({node.id: level for node in step.nodes})
        groups[level if by_level else index].append(step)
    ordered = [groups[key] for key in sorted(groups)]
    last_consumers = {source: step for group in ordered for step in group for source in step.inputs}
    for source, step in last_consumers.items():
        step.freed_outputs.append(source)
    return ordered


def _list_required_steps(
    blueprint: Blueprint, output_id: str, mixing: Mixing | None, fuse: bool
) -> list[Step]:
    """Walk back from `output_id`, and return a step for each node that it depends on."""
    needs_gradient = {output_id: True}
    fuse_separable = bool(fuse and mixing and has_weights_for_all_paths(blueprint, mixing))
    steps = []
    for node in reversed(blueprint.nodes):
        if node.id not in needs_gradient:
            continue
        sources = [(source, False) for source in node.inputs or (NETWORK_INPUT,)]  # (id, detached)
        epilogues: list[list[str]] = []
        fused_depthwise = None
        if fuse_separable and _ends_separable_convolution(blueprint, node):
            fused_depthwise = node.inputs[0]
            sources = [(blueprint.by_id[fused_depthwise].inputs[0], False)]
        elif isinstance(node.operation, ops.Add) and mixing:
            sources = [(source, False) for source in _list_summands(blueprint, node, mixing)]
        elif isinstance(node.operation, ops.Mixed):
            if mixing is None:
                raise ValueError("mixing is required for a supernet, got None")
            sources = []
            for path in get_active_paths(node, mixing):
                source = node.inputs[path.choice]
                is_fusable = fuse and path.weight is not None and not path.detached
                epilogue = _find_epilogue(blueprint, source) if is_fusable else []
                if epilogue:
                    source = blueprint.by_id[epilogue[0]].inputs[0]
                epilogues.append(epilogue)
                sources.append((source, path.detached))
        for source, is_detached in sources:
            propagates_gradient = needs_gradient[node.id] and not is_detached
            needs_gradient[source] = needs_gradient.get(source, False) or propagates_gradient
        inputs = tuple(source for source, _ in sources)
        steps.append(Step([node], inputs, needs_gradient[node.id], epilogues, fused_depthwise))
    return steps[::-1]


def _ends_separable_convolution(blueprint: Blueprint, node: Node) -> bool:
    """Return whether `node` is a pointwise convolution after a depthwise one of stride 1."""
    channels = blueprint.shapes[node.id].channels
    if node.operation != ops.Conv(channels, 1):
        return False
    match blueprint.get_exclusive_producer(node):
        case ops.Conv(stride=1, transposed=False) as producer if producer.kernel > 1:
            [input_shape] = blueprint.get_input_shapes(blueprint.by_id[node.inputs[0]])
            return producer.groups == producer.channels == input_shape.channels
    return False


def _find_epilogue(blueprint: Blueprint, last_id: str) -> list[str]:
    """Return a path's final norm, and any ReLU after it, if they have no other consumer."""
    node = blueprint.by_id[last_id]
    if blueprint.consumer_counts[last_id] > 1:
        return []
    if isinstance(node.operation, ops.Relu):
        follows_norm = isinstance(blueprint.get_exclusive_producer(node), ops.Norm)
        return [node.inputs[0], last_id] if follows_norm else []
    return [last_id] if isinstance(node.operation, ops.Norm) else []


def _list_summands(blueprint: Blueprint, addition: Node, mixing: Mixing) -> list[str]:
    """Omit the edges that have no paths or are all zeros, but keep at least one term."""
    present = [
        source for source in addition.inputs if not _has_no_paths(blueprint.by_id[source], mixing)
    ]
    nonzero = [source for source in present if not _is_all_zeros(blueprint.by_id[source], mixing)]
    return nonzero or present[:1]


def _has_no_paths(node: Node, mixing: Mixing) -> bool:
    return isinstance(node.operation, ops.Mixed) and not get_active_paths(node, mixing)


def _is_all_zeros(node: Node, mixing: Mixing) -> bool:
    if not isinstance(node.operation, ops.Mixed):
        return False
    return node.operation.choices[get_active_paths(node, mixing)[0].choice] == NONE_PRIMITIVE


def _get_merge_key(step: Step) -> Hashable:
    """Return a key that is equal for convolutions that can be merged, or None."""
    if step.fused_depthwise:
        return None
    match operation := step.nodes[0].operation:
        case ops.Conv(groups=1, transposed=False, reads_even_pixels=False):
            geometry = operation.kernel, operation.stride, operation.dilation
        case ops.ConvBnRelu():
            geometry = 3, operation.stride, 1
        case _:
            return None
    return step.inputs, geometry, step.needs_gradient
