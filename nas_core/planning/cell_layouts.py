"""Chooses the layouts that the cells of a search may be stacked into for final training."""

from itertools import dropwhile
from random import Random

from nas_core.networks.blueprint import Blueprint
from nas_core.networks.cells import Layout, Space, build_cell_network
from nas_core.networks.genotypes import find_largest_genotype, sample_genotype
from nas_core.networks.spaces import SpaceDescription
from nas_core.planning.context import PlanningContext
from nas_core.planning.sizing import MIN_EFFICIENT_WIDTH, estimate_training_cost


def build_typical_network(layout: Layout, class_count: int, space: Space) -> Blueprint:
    """Return the network of median training cost among three with random cells."""
    genotypes = [sample_genotype(space, layout.kinds, Random(seed)) for seed in range(3)]
    networks = [build_cell_network(layout, class_count, genotype) for genotype in genotypes]
    return sorted(networks, key=estimate_training_cost)[1]


def build_heaviest_network(layout: Layout, class_count: int, space: Space) -> Blueprint:
    """Return the network with the most parameters that a search of `space` can find."""
    genotype = find_largest_genotype(space, layout.kinds, layout.channels)
    return build_cell_network(layout, class_count, genotype)


def list_feasible_layouts(
    context: PlanningContext, space: Space, description: SpaceDescription
) -> tuple[list[Layout], int]:
    """Return the layouts within the budget, largest first, and the index of the first safe one.

    A safe layout is within the constraints even with the heaviest cells.
    """
    class_count = context.class_count
    constraints = context.constraints
    layouts = _list_layouts_within_budget(context, space, description)
    smallest = layouts[-1]
    constraints.require(
        build_heaviest_network(smallest, class_count, space),
        "the smallest network of these cells, at their heaviest,",
    )

    def rejects_typical_cells(layout: Layout) -> bool:
        if layout == smallest:
            return False
        return not constraints.allows(build_typical_network(layout, class_count, space))

    # The first layout determines the recipe, so typical cells must fit in it.
    if constraints.max_params or constraints.max_latency_ms:
        layouts = list(dropwhile(rejects_typical_cells, layouts))
    for index, layout in enumerate(layouts[:-1]):
        if constraints.allows(build_heaviest_network(layout, class_count, space)):
            return layouts, index
    return layouts, len(layouts) - 1


def _list_layouts_within_budget(
    context: PlanningContext, space: Space, description: SpaceDescription
) -> list[Layout]:
    all_layouts = context.task_rules.iterate_cell_layouts(
        context.data, context.target_macs, context.options, description
    )
    *larger_layouts, smallest = dict.fromkeys(all_layouts)
    layouts = [smallest]
    for layout in reversed(larger_layouts):
        cost = estimate_training_cost(build_typical_network(layout, context.class_count, space))
        is_wide_enough = description.channels or layouts[0].channels >= MIN_EFFICIENT_WIDTH
        if cost > context.target_macs and is_wide_enough:
            break
        layouts.insert(0, layout)
    return layouts
