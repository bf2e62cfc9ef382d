"""Channel groups: the channels of different nodes that can only be resized together.

Everything here is derived from the operations' channel rules. A resize is planned on the
blueprint as a `ChannelRemap`, which `nn.channel_remapping` then applies to the weights.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nas_core.networks.blueprint import Blueprint
from nas_core.networks.channel_rules import AxisRole, ChannelRule
from nas_core.networks.operations import Operation

IntArray = NDArray[np.int64]

NEW_CHANNEL = -1
"""The source index of a channel that did not exist before."""


@dataclass(frozen=True, eq=False)
class ChannelGroup:
    """The channels that have the same producers, such as a ResNet stage's residual stream."""

    labels: IntArray
    """The channels' labels in the `ChannelGraph`, sorted."""
    producers: tuple[str, ...]
    """The ids of the nodes that create them. Additions tie the channels of several nodes."""
    is_resizable: bool


class TensorSlice(NamedTuple):
    """The part of a weight tensor that belongs to a channel group."""

    name: str
    """The tensor's key in `Network.weights`."""
    axis: int
    role: AxisRole
    indices: IntArray
    """The group's indices along `axis`."""
    labels: IntArray
    """The channel label at each of `indices`."""


@dataclass(frozen=True, eq=False)
class ChannelRemap:
    """A planned change of channels."""

    sources: Mapping[str, IntArray]
    """For each changed output, by node id: the old index of each channel, or `NEW_CHANNEL`."""
    operations: Mapping[str, Operation]
    """For each node that must now compute other channels, by id: its resized operation."""
    rules: Mapping[str, ChannelRule]
    """For each node whose input or output changes, by id: its rule before the change."""


class ChannelGraph:
    """Labels every channel of a blueprint, so that coupled channels have the same label."""

    def __init__(self, blueprint: Blueprint) -> None:
        self.blueprint = blueprint
        self.rules = {
            node.id: node.operation.get_channel_rule(blueprint.get_input_shapes(node))
            for node in blueprint.nodes
        }
        self.labels = self._label_channels()
        """The label of each channel of each node's output, by node id."""

    def _label_channels(self) -> dict[str, IntArray]:
        labels: dict[str, IntArray] = {}
        parents: list[int] = []  # A union-find forest over the labels.

        def find_root(label: int) -> int:
            while parents[label] != label:
                label = parents[label]
            return label

        for node in self.blueprint.nodes:
            inputs = [labels[source] for source in node.inputs]
            match self.rules[node.id].mapping:
                case "new":
                    channel_count = self.blueprint.shapes[node.id].channels
                    labels[node.id] = len(parents) + np.arange(channel_count)
                    parents += labels[node.id].tolist()
                case "concat":
                    labels[node.id] = np.concatenate(inputs)
                case "identity":
                    labels[node.id] = inputs[0]
                    for other in inputs[1:]:
                        for first, second in zip(inputs[0].tolist(), other.tolist(), strict=True):
                            parents[find_root(second)] = find_root(first)
        roots = np.array([find_root(label) for label in range(len(parents))])
        return {node_id: roots[node_labels] for node_id, node_labels in labels.items()}

    def find_groups(self) -> list[ChannelGroup]:
        """Partition all channels into groups, in the order of their first producers."""
        producers: dict[int, list[str]] = defaultdict(list)
        fixed_labels: set[int] = set()
        for node in self.blueprint.nodes:
            rule = self.rules[node.id]
            if rule.mapping == "new":
                for label in np.unique(self.labels[node.id]).tolist():
                    producers[label].append(node.id)
            if rule.fixed_outputs:
                fixed_labels.update(self.labels[node.id].tolist())
            if rule.fixed_inputs:
                for source in node.inputs:
                    fixed_labels.update(self.labels[source].tolist())
        members: dict[tuple[tuple[str, ...], bool], list[int]] = defaultdict(list)
        for label, node_ids in producers.items():
            members[tuple(node_ids), label not in fixed_labels].append(label)
        return [
            ChannelGroup(np.array(sorted(labels)), node_ids, is_resizable)
            for (node_ids, is_resizable), labels in members.items()
        ]

    def list_tensor_slices(self, group: ChannelGroup) -> list[TensorSlice]:
        """Return every part of a weight tensor that is indexed by the channels of `group`."""
        slices = []
        for node in self.blueprint.nodes:
            for tensor, axis, role in self.rules[node.id].axes:
                if role not in ("input", "output"):
                    continue
                labels = self.labels[node.id if role == "output" else node.inputs[0]]
                indices = np.flatnonzero(np.isin(labels, group.labels))
                if len(indices):
                    name = f"{node.id}.{tensor}"
                    slices.append(TensorSlice(name, axis, role, indices, labels[indices]))
        return slices

    def duplicate_channels(self, labels: IntArray) -> ChannelRemap | None:
        """Plan to copy the channels with `labels`. Return None if one of them is fixed.

        Each copy directly follows its original, which keeps the inputs of additions aligned.
        """
        return self._repeat_channels(labels, 2)

    def remove_channels(self, labels: IntArray) -> ChannelRemap | None:
        """Plan to remove the channels with `labels`.

        Return None if one of them is fixed, or if a node would have no channels left.
        """
        return self._repeat_channels(labels, 0)

    def _repeat_channels(self, labels: IntArray, repeat_count: int) -> ChannelRemap | None:
        sources = {}
        for node_id, node_labels in self.labels.items():
            is_selected = np.isin(node_labels, labels)
            if is_selected.any():
                repeats = np.where(is_selected, repeat_count, 1)
                sources[node_id] = np.arange(len(node_labels)).repeat(repeats)
        return self._make_remap(sources, list(sources))

    def prepend_channels(self, node_id: str, channel_count: int) -> ChannelRemap | None:
        """Plan for the consumers of a node to get `channel_count` new channels before its own.

        The node itself does not change: the caller concatenates the new channels. Return None if
        they would reach a fixed input, or an addition, whose other inputs lack them.
        """
        shapes = self.blueprint.shapes
        new_channels = np.full(channel_count, NEW_CHANNEL)
        sources = {node_id: np.concatenate([new_channels, np.arange(shapes[node_id].channels)])}
        for node in self.blueprint.nodes:
            mapping = self.rules[node.id].mapping
            if mapping == "new" or sources.keys().isdisjoint(node.inputs):
                continue
            if mapping == "identity" and len(node.inputs) > 1:
                return None
            parts = []
            offset = 0
            for input_id in node.inputs:
                indices = sources.get(input_id, np.arange(shapes[input_id].channels))
                parts.append(np.where(indices == NEW_CHANNEL, NEW_CHANNEL, indices + offset))
                offset += shapes[input_id].channels
            sources[node.id] = np.concatenate(parts)
        return self._make_remap(sources, [other for other in sources if other != node_id])

    def _make_remap(
        self, sources: dict[str, IntArray], resized_ids: list[str]
    ) -> ChannelRemap | None:
        operations: dict[str, Operation] = {}
        for node_id in resized_ids:
            channel_count = len(sources[node_id])
            if self.rules[node_id].fixed_outputs or channel_count == 0:
                return None
            operation = self.blueprint.by_id[node_id].operation
            operations[node_id] = operation.with_channels(channel_count)
        rules = {}
        for node in self.blueprint.nodes:
            has_changed_input = not sources.keys().isdisjoint(node.inputs)
            if has_changed_input and self.rules[node.id].fixed_inputs:
                return None
            if has_changed_input or node.id in operations:
                rules[node.id] = self.rules[node.id]
        return ChannelRemap(sources, operations, rules)
