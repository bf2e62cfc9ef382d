"""The default source: the task's backbone, sized to the budget, with random weights."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

from nas_core.networks.blueprint import Blueprint
from nas_core.networks.operations import Image
from nas_core.planning.context import PlanningContext
from nas_core.planning.sizing import MIN_EFFICIENT_WIDTH, MIN_WIDTH, find_largest
from nas_core.planning.sources.base import ModelSource
from nas_core.planning.tasks.base import BackboneConfig

WIDTHS = (MIN_WIDTH, 4, 6, 8, 12, 16, 20, 26, 32, 40, 48, 56, 64, 80, 96, 128)
DEEP_MIN_WIDTH = 64
DROP_BLOCK_MIN_EPOCHS = 150
LEAN_WIDTHS = tuple(sorted({*WIDTHS, 10, 14, 18, 22, 24, 28, 30, 36}))
"""More closely spaced: unused latency, unlike unused compute, does not buy more training steps."""
LEAN_MACS_RATIO = 0.8
"""Each lean network has about this fraction of the next one's multiply-adds."""
LEAN_LEVEL_COUNT = 36


class ScratchSource(ModelSource):
    """The largest backbone that the budget and the constraints allow."""

    supports_growth = True

    def build_blueprint(self, context: PlanningContext, size_fraction: float = 1) -> Blueprint:
        return select_backbone(context, size_fraction * context.target_macs, size_fraction)


def select_backbone(
    context: PlanningContext,
    max_macs: float,
    constraint_fraction: float = 1,
    shallow: bool = False,
) -> Blueprint:
    """Return the largest backbone within `max_macs` and `constraint_fraction` of the constraints.

    If none is that small, return the smallest, provided that it is within the full constraints.
    """
    rules = context.task_rules
    target_image = rules.choose_input(context.data, context.target_macs, context.options)
    epochs = context.estimate_workload(target_image, context.target_macs).epochs
    drop_block = epochs >= DROP_BLOCK_MIN_EPOCHS
    networks = _list_backbones(context, max_macs, drop_block, shallow)
    constraints = context.constraints.scale(constraint_fraction)
    fits_max_params = replace(constraints, max_latency_ms=None).allows
    preferred = find_largest(networks, fits_max_params)
    if constraints.max_latency_ms and not (context.options.width or constraints.allows(preferred)):
        lean_networks = _list_lean_backbones(context, max_macs, drop_block, fits_max_params)
        get_cost = rules.get_relative_image_cost
        max_lean_cost = get_cost(lean_networks[-1])
        slower_networks = [network for network in networks if get_cost(network) > max_lean_cost]
        networks = lean_networks + slower_networks
    context.constraints.require(networks[0], "the smallest network for this dataset")
    return find_largest(networks, constraints.allows)


def _list_backbones(
    context: PlanningContext, max_macs: float, drop_block: bool, shallow: bool
) -> list[Blueprint]:
    """Return the backbones from the smallest possible to the widest within `max_macs`."""
    rules = context.task_rules
    options = context.options
    image = rules.choose_input(context.data, max_macs, options)

    def build_network(width: int) -> Blueprint:
        deep = width >= DEEP_MIN_WIDTH and not shallow
        config = BackboneConfig(width, deep, drop_block)
        return rules.build_backbone(image, context.class_count, config)

    if options.width:
        return [build_network(options.width)]
    smallest = rules.build_smallest_backbone(image, context.class_count, options, lean=False)
    return [smallest, *_list_within_macs(max_macs, build_network, WIDTHS)]


def _list_lean_backbones(
    context: PlanningContext,
    max_macs: float,
    drop_block: bool,
    fits_max_params: Callable[[Blueprint], bool],
) -> list[Blueprint]:
    """Return low-latency backbones, fastest first. Their resolution shrinks with their width."""
    rules = context.task_rules
    options = context.options

    @cache
    def build_network(image: Image, width: int) -> Blueprint:
        config = BackboneConfig(width, drop_block=drop_block, lean=True)
        return rules.build_backbone(image, context.class_count, config)

    networks: list[Blueprint] = []
    # Levels are powers of the ratio, so a slightly different budget yields the same networks.
    first_level = math.floor(math.log(max_macs, LEAN_MACS_RATIO))
    for level in reversed(range(first_level, first_level + LEAN_LEVEL_COUNT)):
        level_macs = min(max_macs, LEAN_MACS_RATIO**level)
        image = rules.choose_input(context.data, level_macs, options)
        within_macs = _list_within_macs(level_macs, partial(build_network, image), LEAN_WIDTHS)
        allowed = list(filter(fits_max_params, within_macs))
        if networks:
            previous_macs = LEAN_MACS_RATIO * level_macs
            larger = [network for network in allowed if network.multiply_adds > previous_macs]
            networks += larger or allowed[-1:]
        else:
            smallest = rules.build_smallest_backbone(image, context.class_count, options, lean=True)
            networks = [smallest, *allowed]
    networks_by_signature = {network.signature: network for network in networks}
    return sorted(networks_by_signature.values(), key=rules.get_relative_image_cost)


def _list_within_macs(
    max_macs: float, build_network: Callable[[int], Blueprint], widths: Sequence[int]
) -> list[Blueprint]:
    networks = []
    for width in widths:
        network = build_network(width)
        if network.multiply_adds > max_macs and width > MIN_EFFICIENT_WIDTH:
            break
        networks.append(network)
    return networks
