"""Applies a planned change of channels to a network's weights."""

from collections.abc import Mapping

import torch
from torch import Tensor

from nas_core.networks.blueprint import Blueprint, Node
from nas_core.networks.channel_rules import TensorAxis
from nas_core.networks.channels import NEW_CHANNEL, ChannelRemap

DUPLICATE_NOISE = 0.05
"""The largest relative deviation from an even split of a weight between a channel and its copy."""


@torch.no_grad()
def remap_weights(
    blueprint: Blueprint,
    remap: ChannelRemap,
    weights: Mapping[str, Tensor],
    initial_weights: Mapping[str, Tensor],
) -> dict[str, Tensor]:
    """Return the tensors that `remap` changes, by name.

    `blueprint` and `weights` are from before the change, and `initial_weights` are those of a
    newly built network after it. Duplicated and new channels preserve the network's function.
    """
    remapped = {}
    for node_id, rule in remap.rules.items():
        for tensor_name in dict.fromkeys(axis.tensor for axis in rule.axes):
            name = f"{node_id}.{tensor_name}"
            old, initial = weights[name], initial_weights[name]
            sources = {
                axis: _get_sources(blueprint.by_id[node_id], axis, remap, old, initial)
                for axis in rule.axes
                if axis.tensor == tensor_name
            }
            changed = {axis: indices for axis, indices in sources.items() if indices is not None}
            if changed:
                remapped[name] = _remap_tensor(old.cpu(), initial.cpu(), changed).to(old.device)
    return remapped


def _get_sources(
    node: Node, axis: TensorAxis, remap: ChannelRemap, old: Tensor, initial: Tensor
) -> Tensor | None:
    """Return the old index of each slice along `axis`, or None if the axis does not change."""
    if axis.role == "output":
        return torch.tensor(remap.sources[node.id]) if node.id in remap.operations else None
    if axis.role == "input":
        input_id = node.inputs[0]
        return torch.tensor(remap.sources[input_id]) if input_id in remap.sources else None
    # Hidden units are appended, or dropped from the end.
    indices = torch.arange(initial.shape[axis.axis])
    return indices.where(indices < old.shape[axis.axis], NEW_CHANNEL)


def _remap_tensor(tensor: Tensor, initial: Tensor, sources: dict[TensorAxis, Tensor]) -> Tensor:
    for (_, axis, _), indices in sources.items():
        tensor = tensor.index_select(axis, indices.clamp(min=0))
    for (_, axis, role), indices in sources.items():
        if role in ("output", "hidden_output"):
            is_new = indices == NEW_CHANNEL
            tensor.movedim(axis, 0)[is_new] = initial.movedim(axis, 0)[is_new]
    for (_, axis, role), indices in sources.items():
        if role in ("input", "hidden_input"):
            _preserve_sum(tensor.movedim(axis, 1), indices)
    return tensor


def _preserve_sum(weight: Tensor, sources: Tensor) -> None:
    """Zero the weights of new inputs, along axis 1, and split those of duplicated ones, in place.

    The split is uneven, so that a channel and its copy get different gradients.
    """
    is_new = sources == NEW_CHANNEL
    weight[:, is_new] = 0
    is_copy = (sources[1:] == sources[:-1]) & ~is_new[1:]
    originals = is_copy.nonzero().flatten()
    copies = originals + 1
    noise = DUPLICATE_NOISE * torch.rand_like(weight[:, copies])
    weight[:, originals] *= (1 - noise) / 2
    weight[:, copies] *= (1 + noise) / 2
