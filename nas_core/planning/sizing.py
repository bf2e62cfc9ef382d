"""Task-independent helpers that size networks and their inputs."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence

from nas_core.data.decoding import Size
from nas_core.networks import operations as ops
from nas_core.networks.blueprint import Blueprint
from nas_core.schema.plan import MAX_INPUT_SIDE

MIN_WIDTH = 2
MIN_EFFICIENT_WIDTH = 16
"""On a CPU, narrower layers are no faster: batch norm then takes several times as long. Only a
limit on parameters or latency selects them."""
MIN_INPUT_SIDE = 8
ACTIVATION_COST = 50
DEPTHWISE_ACTIVATION_COST = 250
"""The memory traffic of one output value, in equivalent multiply-adds."""


def estimate_training_cost(network: Blueprint) -> float:
    """Return the multiply-adds plus an equivalent for memory traffic, which slows thin layers."""
    total = float(network.multiply_adds)
    for node in network.nodes:
        channels, height, width = network.shapes[node.id]
        is_depthwise = isinstance(node.operation, ops.Conv) and node.operation.groups == channels
        value_cost = DEPTHWISE_ACTIVATION_COST if is_depthwise else ACTIVATION_COST
        total += channels * height * width * value_cost
    return total


def get_equivalent_side(size: Size) -> float:
    """Return the side of a square with the area of `size`."""
    return math.sqrt(math.prod(size))


def scale_to_side(size: Size, side: float, allow_upscaling: bool = False) -> Size:
    """Scale `size` to the area of a square of `side`, keeping its aspect ratio."""
    max_factor = math.inf if allow_upscaling else 1.0
    factor = min(max_factor, side / (size[0] * size[1]) ** 0.5)
    height, width = (
        min(MAX_INPUT_SIDE, max(MIN_INPUT_SIDE, round(length * factor))) for length in size
    )
    return height, width


def find_largest(
    networks: Sequence[Blueprint], is_allowed: Callable[[Blueprint], bool]
) -> Blueprint:
    """Return the last allowed of `networks`, which are in ascending order, or else the first.

    It uses binary search, because `is_allowed` may measure latency.
    """
    if is_allowed(networks[-1]):
        return networks[-1]
    first_rejected = bisect_left(networks, True, key=lambda network: not is_allowed(network))
    return networks[max(0, first_rejected - 1)]
