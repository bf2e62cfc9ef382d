"""How a supernet's `Mixed` nodes weight their choices in one forward pass."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from nas_core.networks.blueprint import Blueprint, Node
from nas_core.networks.operations import Mixed
from nas_core.networks.primitives import NONE_PRIMITIVE


class Path(NamedTuple):
    """One choice of a `Mixed` node that a forward pass computes."""

    choice: int
    weight: Tensor | None = None
    """A scalar on the network's device. None means 1, and skips the multiplication."""
    detached: bool = False
    """Whether it is computed without autograd, so that only `weight` gets a gradient."""


Mixing = Mapping[str, Sequence[Path]]
"""The paths of each group. Other choices are not computed. An edge without paths is omitted from
its node's sum, so each node needs at least one edge that has some."""

Epilogue = Sequence[nn.Module]
"""The last layers of a path, if they are fused into the weighted sum: a norm and any ReLU."""


def get_active_paths(node: Node, mixing: Mixing) -> Sequence[Path]:
    """Return the paths to compute. `none` adds zeros, so it is included only if it is alone."""
    choices = cast(Mixed, node.operation).choices
    paths = mixing[cast(str, node.group)]
    return [path for path in paths if choices[path.choice] != NONE_PRIMITIVE] or paths[:1]


def has_weights_for_all_paths(blueprint: Blueprint, mixing: Mixing) -> bool:
    """Return whether every choice is weighted, so that passes differ only in their weights."""
    for node in blueprint.nodes:
        if isinstance(node.operation, Mixed):
            weighted_choices = [
                path.choice
                for path in mixing[cast(str, node.group)]
                if path.weight is not None and not path.detached
            ]
            if weighted_choices != list(range(len(node.inputs))):
                return False
    return True


def sum_paths(
    paths: Sequence[Path], outputs: Sequence[Tensor], epilogues: Sequence[Epilogue]
) -> Tensor:
    """Return the weighted sum of the paths' outputs, each after its epilogue."""
    total = None
    for index, (path, output, epilogue) in enumerate(zip(paths, outputs, epilogues, strict=True)):
        x, weight = _apply_epilogue(epilogue, output, path.weight)
        if path.detached:
            x = x.detach()
        # The first term may be another node's output, so the first addition is not in place.
        if total is None:
            total = x if weight is None else x * weight
        elif weight is None:
            total = total + x if index == 1 else total.add_(x)
        else:
            total = total.addcmul(x, weight) if index == 1 else total.addcmul_(x, weight)
    assert total is not None
    return total


def _apply_epilogue(
    epilogue: Epilogue, x: Tensor, weight: Tensor | None
) -> tuple[Tensor, Tensor | None]:
    """Return the output, and `weight` unless it was folded into the norm.

    Folding saves one pass over the tensor in each direction, and the norm's output need not be
    saved for the backward pass. Only a positive weight commutes with a ReLU.
    """
    for layer in epilogue:
        if layer is epilogue[0] and weight is not None and (len(epilogue) == 1 or weight > 0):
            x = layer(x, weight)
            weight = None
        else:
            x = layer(x)
    return x, weight


def make_profiling_mixing(
    blueprint: Blueprint, device: torch.device, single_path: bool = False
) -> Mixing:
    """Return a mixing for timing: all choices at equal weights, or one per group in rotation."""
    choice_counts = {
        str(node.group): len(node.inputs)
        for node in blueprint.nodes
        if isinstance(node.operation, Mixed)
    }
    if single_path:
        return {
            group: [Path(index % choice_count)]
            for index, (group, choice_count) in enumerate(choice_counts.items())
        }
    weight = torch.tensor(0.2, device=device)
    return {
        group: [Path(choice, weight) for choice in range(choice_count)]
        for group, choice_count in choice_counts.items()
    }
