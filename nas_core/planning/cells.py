"""Plans a cell search: first the final network, and then the supernet."""

import math
from dataclasses import replace
from typing import ClassVar, NamedTuple

from nas_core.networks.cells import Layout, Space, build_cell_network, make_cell_sequence
from nas_core.networks.spaces import SpaceDescription, parse_space
from nas_core.planning.cell_layouts import build_typical_network, list_feasible_layouts
from nas_core.planning.context import PlanningContext, Workload
from nas_core.planning.recipes import make_recipe
from nas_core.planning.sizing import estimate_training_cost
from nas_core.planning.sources.base import ModelSource
from nas_core.planning.strategy import StrategyPlan, StrategyPlanner, plan_training
from nas_core.schema.plan import AlphaRecipe, CellPlan, Stage

MIN_ALPHA_STEPS = 300
ALPHA_STEP_MARGIN = 1.3
ALPHA_RATE_SUM = 3.0
"""Adam moves α by about its learning rate per step. The sum over the search is held constant."""
MIN_ALPHA_RATE = 3e-4
MAX_ALPHA_RATE = 0.03
ALPHA_FROZEN_FRACTION = 0.3
BETA_DECAY = 0.5
SECOND_ORDER_STEP_COST = 3.5
"""Of one second-order step of α, in weight steps."""
INITIAL_TIMING_CORRECTION = 0.7
"""The assumed ratio of measured to predicted step time, until a supernet has been timed."""
MAX_SKIP_CONNECTIONS = 2
MIN_BATCH_NORM_SIZE = 4
"""A supernet with smaller batches uses group norm."""
MIN_SUPERNET_SIDE = 16
MAX_FINAL_COST_FACTOR = 1.4
"""Of the compute-optimal training cost, for found cells that are heavier than typical ones."""


class SupernetConfig(NamedTuple):
    """A supernet that the planner considers."""

    layout: Layout
    local_batch_size: int


class CellSearchPlanner(StrategyPlanner):
    """Plans `darts` and plug-in strategies. The other cell searches override parts of it."""

    default_search_fraction: ClassVar[float] = 0.3
    alpha_data_fraction: ClassVar[float] = 0.5
    alpha_step_cost: ClassVar[float] = 0.8
    """Of one step of α, in weight steps."""
    alpha_step_interval: ClassVar[int] = 1
    """The weight steps per step of α."""
    runs_single_path: ClassVar[bool] = False

    def plan_strategy(self, context: PlanningContext, source: ModelSource) -> StrategyPlan:
        space, description = parse_space(context.options.space, context.data.task)
        search_fraction = context.options.search_share or self.default_search_fraction
        final_context = context.skip_fraction(search_fraction)
        layouts, safe_index = list_feasible_layouts(final_context, space, description)
        layouts = self.trim_layouts(context, layouts, safe_index)
        configs = self.list_supernets(context, layouts, description)
        config, alpha_steps = self._select_supernet(context, search_fraction, configs, space)
        layouts = self.match_layouts_to_supernet(context, layouts, config.layout)
        search_stage = self._make_search_stage(context, search_fraction, config, alpha_steps)
        alpha_rate = min(MAX_ALPHA_RATE, max(MIN_ALPHA_RATE, ALPHA_RATE_SUM / max(1, alpha_steps)))
        settings = CellPlan(
            space=space,
            supernet=config.layout,
            search=search_stage,
            alpha=self.make_alpha_recipe(context, alpha_rate),
            alpha_data_fraction=self.alpha_data_fraction,
            max_skip_connections=MAX_SKIP_CONNECTIONS,
            final_layouts=tuple(layouts),
            max_training_cost=MAX_FINAL_COST_FACTOR * final_context.target_macs,
        )
        typical = build_typical_network(layouts[0], context.class_count, space)
        cost = estimate_training_cost(typical)
        plan = plan_training(final_context, source, typical, cost, "A typical result has")
        reasons = (self.describe_search(settings, alpha_steps), *plan.reasons)
        return replace(plan, reasons=reasons, plan_fields={"cells": settings})

    def trim_layouts(
        self, context: PlanningContext, layouts: list[Layout], safe_index: int
    ) -> list[Layout]:
        """Drop the layouts that final training will not use. See `list_feasible_layouts`."""
        # The slowest genotype is unknown, so a latency limit keeps every smaller layout.
        return layouts if context.constraints.max_latency_ms else layouts[: safe_index + 2]

    def list_supernets(
        self, context: PlanningContext, layouts: list[Layout], description: SpaceDescription
    ) -> list[SupernetConfig]:
        """Return the possible supernets, largest first. None exceeds the final network."""
        final = layouts[0]
        configs = []
        for size in context.task_rules.supernet_sizes:
            depth = min(size.cell_count, final.depth)
            multiple = context.task_rules.get_cell_input_multiple(depth)
            height = _reduce_side(final.image.height, size.input_fraction, multiple)
            width = _reduce_side(final.image.width, size.input_fraction, multiple)
            if isinstance(description.cells, tuple):
                cells = final.cells
            else:
                cells = make_cell_sequence(min(size.cell_count, len(final.cells)))
            layout = replace(
                final,
                image=replace(final.image, height=height, width=width),
                channels=min(size.channels, final.channels),
                cells=cells,
                depth=depth,
                widening=1.0,
                affine=False,
                group_norm=size.batch_size < MIN_BATCH_NORM_SIZE,
                partial_channels=bool(context.options.partial_channels),
            )
            configs.append(SupernetConfig(layout, size.batch_size))
        return configs

    def get_default_supernet(self, configs: list[SupernetConfig]) -> SupernetConfig:
        """Return the supernet of a job that is planned without timing."""
        return configs[len(configs) // 2]

    def match_layouts_to_supernet(
        self, context: PlanningContext, layouts: list[Layout], supernet: Layout
    ) -> list[Layout]:
        """Return the final layouts that remain possible once `supernet` is chosen."""
        return layouts

    def make_alpha_recipe(self, context: PlanningContext, learning_rate: float) -> AlphaRecipe:
        """Return the hyperparameters for α."""
        return AlphaRecipe(
            learning_rate=learning_rate,
            frozen_fraction=ALPHA_FROZEN_FRACTION,
            beta_decay=BETA_DECAY,
            second_order=bool(context.options.second_order),
        )

    def describe_search(self, settings: CellPlan, alpha_steps: float) -> str:
        """Return a sentence for the plan's `reasons`."""
        supernet = settings.supernet
        cell_count = len(supernet.cells) or 2 * supernet.depth + 1
        reason = (
            f"The supernet has {cell_count} cells of {supernet.channels} channels at "
            f"{supernet.image.width}×{supernet.image.height} pixels, "
            f"in batches of {settings.search.batch_size}."
        )
        if alpha_steps < MIN_ALPHA_STEPS:
            reason += (
                f" The budget allows only about {alpha_steps:,.0f} architecture steps, where "
                f"{MIN_ALPHA_STEPS} are needed, so its cells will be little better than random."
            )
        return reason

    def _select_supernet(
        self,
        context: PlanningContext,
        search_fraction: float,
        configs: list[SupernetConfig],
        space: Space,
    ) -> tuple[SupernetConfig, float]:
        """Return the first config that gives α enough steps, or the last, and that step count."""
        profile = context.profile
        length = search_fraction * context.length
        weight_steps_per_alpha_step = self.alpha_step_interval / (1 - ALPHA_FROZEN_FRACTION)
        if context.is_measured_in_steps or not search_fraction or not profile.measure_step_seconds:
            return self.get_default_supernet(configs), length / weight_steps_per_alpha_step
        alpha_cost = (
            SECOND_ORDER_STEP_COST if context.options.second_order else self.alpha_step_cost
        )
        cycle_cost = weight_steps_per_alpha_step + alpha_cost
        path_fraction = 1 / len(space.normal) if self.runs_single_path else 1
        correction = INITIAL_TIMING_CORRECTION
        for config in configs:
            supernet = build_cell_network(config.layout, context.class_count, space)
            image_cost = path_fraction * estimate_training_cost(supernet)
            step_cost = image_cost * config.local_batch_size * profile.device_count
            predicted_seconds = step_cost / profile.macs_per_second
            predicted_steps = length / (cycle_cost * predicted_seconds * correction)
            if predicted_steps < MIN_ALPHA_STEPS and config != configs[-1]:
                continue  # It is clearly too large, and even timing it would cost too much.
            measured_seconds = profile.measure_step_seconds(
                supernet, config.local_batch_size, self.runs_single_path
            )
            alpha_steps = length / (cycle_cost * measured_seconds)
            if alpha_steps >= ALPHA_STEP_MARGIN * MIN_ALPHA_STEPS:
                break
            if math.isfinite(measured_seconds):  # It is infinite if the step ran out of memory.
                correction = measured_seconds / predicted_seconds
        return config, alpha_steps

    def _make_search_stage(
        self,
        context: PlanningContext,
        search_fraction: float,
        config: SupernetConfig,
        alpha_steps: float,
    ) -> Stage:
        batch_size = config.local_batch_size * context.profile.device_count
        step_count = alpha_steps / (1 - ALPHA_FROZEN_FRACTION) * self.alpha_step_interval
        workload = Workload(max(1, step_count) * batch_size, batch_size, epochs=1)
        recipe = make_recipe(context, config.layout.image, workload)
        if context.options.second_order:  # Its virtual step is an SGD step.
            recipe = replace(
                recipe,
                optimizer="sgd",
                learning_rate=0.05,
                weight_decay=3e-4,
                max_gradient_norm=5.0,
            )
        length = context.get_duration(search_fraction) if search_fraction else 0
        return Stage(recipe, length, batch_size)


class OneShotPlanner(CellSearchPlanner):
    """Plans `oneshot`, which has no gradient steps of α."""

    alpha_step_cost = 0.0


class RandomCellsPlanner(CellSearchPlanner):
    """Plans `random`, whose supernet only defines the cell kinds and is never trained."""

    default_search_fraction = 0.0

    def list_supernets(
        self, context: PlanningContext, layouts: list[Layout], description: SpaceDescription
    ) -> list[SupernetConfig]:
        return [SupernetConfig(replace(layouts[0], affine=False), local_batch_size=2)]

    def describe_search(self, settings: CellPlan, alpha_steps: float) -> str:
        return "The cells are drawn at random."


def _reduce_side(side: int, fraction: float, multiple: int) -> int:
    """Return `fraction` of `side`, rounded up to a multiple of `multiple`."""
    reduced = min(side, max(MIN_SUPERNET_SIDE, round(side * fraction)))
    return multiple * math.ceil(reduced / multiple)
