"""Plans `proxyless`, whose supernet is the final network with every candidate operation."""

from nas_core.networks.cells import Layout
from nas_core.networks.spaces import SpaceDescription
from nas_core.planning.cells import ALPHA_FROZEN_FRACTION, CellSearchPlanner, SupernetConfig
from nas_core.planning.context import PlanningContext
from nas_core.planning.sizing import MIN_EFFICIENT_WIDTH
from nas_core.schema.plan import AlphaRecipe

ALPHA_STEP_INTERVAL = 5
ALPHA_RATE_FACTOR = 3
"""A step updates only two of an edge's operations, so it needs a higher learning rate."""
ALPHA_BETAS = (0.0, 0.999)


class ProxylessPlanner(CellSearchPlanner):
    """Searches at the final network's size, so that the network inherits the weights."""

    default_search_fraction = 0.4
    alpha_data_fraction = 0.2
    alpha_step_cost = 1.7
    alpha_step_interval = ALPHA_STEP_INTERVAL
    runs_single_path = True

    def trim_layouts(
        self, context: PlanningContext, layouts: list[Layout], safe_index: int
    ) -> list[Layout]:
        return layouts[safe_index:]  # The size is fixed before the cells are known.

    def list_supernets(
        self, context: PlanningContext, layouts: list[Layout], description: SpaceDescription
    ) -> list[SupernetConfig]:
        min_channels = min(layouts[0].channels, MIN_EFFICIENT_WIDTH)
        return [
            SupernetConfig(layout, batch_size)
            for layout in layouts
            if layout.channels >= min_channels
            for batch_size in context.task_rules.single_path_batch_sizes
        ]

    def get_default_supernet(self, configs: list[SupernetConfig]) -> SupernetConfig:
        return configs[1]  # The largest layout, with the second largest batch size.

    def match_layouts_to_supernet(
        self, context: PlanningContext, layouts: list[Layout], supernet: Layout
    ) -> list[Layout]:
        if context.options.max_latency_ms:  # Smaller layouts are fallbacks for slow cells.
            return layouts[layouts.index(supernet) :]
        return [supernet]

    def make_alpha_recipe(self, context: PlanningContext, learning_rate: float) -> AlphaRecipe:
        return AlphaRecipe(
            learning_rate=ALPHA_RATE_FACTOR * learning_rate,
            betas=ALPHA_BETAS,
            frozen_fraction=ALPHA_FROZEN_FRACTION,
        )
