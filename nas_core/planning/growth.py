"""Plans `auto`: one learning-rate schedule, along which the resolution and the network grow."""

from dataclasses import replace
from typing import NamedTuple

from nas_core.networks.blueprint import Blueprint
from nas_core.planning.context import PlanningContext
from nas_core.planning.sources.base import ModelSource
from nas_core.planning.sources.scratch import select_backbone
from nas_core.planning.strategy import StrategyPlan, StrategyPlanner, plan_training
from nas_core.schema.plan import GrowthStage, Plan, Stage

INITIAL_MACS_FACTOR = 0.85
FINAL_MACS_FACTOR = 1.25
"""The initial and the grown network's multiply-adds, relative to the `baseline` network's."""
MIN_STEPS_TO_GROW = 1500
"""Candidate layers cannot be ranked after fewer than about a hundred steps of training."""
MAX_RESIZING_EPOCHS = 150
"""With more epochs, data is scarcer than compute, so images are never downscaled."""
MIN_RESIZED_SIDE = 48
"""Downscaling images of 32 pixels gained nothing."""
DEFAULT_SEARCH_FRACTION = 0.6
MIN_STEPS_PER_STAGE = 10
GROWTH_FITNESS_DIVISOR = 3
"""Growth also evaluates every candidate layer, so each evaluation uses fewer images."""


class _StageTemplate(NamedTuple):
    end: float
    """As a fraction of the search."""
    input_fraction: float
    adds_layers: bool


_STAGE_TEMPLATES = (
    _StageTemplate(0.5, 0.75, False),
    _StageTemplate(0.6, 0.75, True),
    _StageTemplate(1.0, 0.875, False),
)


class GrowthPlanner(StrategyPlanner):
    """Adds progressive resizing and network growth to plain training, where each is worthwhile."""

    uses_flip_tta_by_default = True
    compares_by_default = True

    def plan_strategy(self, context: PlanningContext, source: ModelSource) -> StrategyPlan:
        if not source.supports_growth:
            return super().plan_strategy(context, source)
        network = source.build_blueprint(context)
        skip_reason = _find_reason_not_to_grow(context, network)
        max_macs = None
        if not skip_reason:
            initial_macs = INITIAL_MACS_FACTOR * context.target_macs
            network = select_backbone(context, initial_macs, shallow=True)
            max_macs = round(FINAL_MACS_FACTOR * max(context.target_macs, network.multiply_adds))
        plan = plan_training(context, source, network)
        if max_macs:
            input_count = plan.fitness_input_count / GROWTH_FITNESS_DIVISOR
            plan = replace(plan, fitness_input_count=input_count)
        resizes = _should_resize(context, plan)
        has_enough_steps = plan.workload.step_count >= MIN_STEPS_PER_STAGE * len(_STAGE_TEMPLATES)
        if has_enough_steps and (resizes or max_macs):
            return _split_schedule(context, plan, resizes, max_macs)
        reason = f"Architecture search skipped: {skip_reason or 'there are too few steps'}."
        return replace(plan, reasons=(*plan.reasons, reason))

    def produces_candidates(self, plan: Plan) -> bool:
        return any(stage.max_multiply_adds for stage in plan.growth_stages)


def _find_reason_not_to_grow(context: PlanningContext, baseline: Blueprint) -> str | None:
    if baseline != select_backbone(context.without_constraints(), context.target_macs):
        return "max_params or max_latency_ms already limits the network's size"
    workload = context.estimate_workload(baseline.image, baseline.multiply_adds)
    if workload.step_count < MIN_STEPS_TO_GROW:
        return f"{int(workload.step_count):,} steps is below the minimum of {MIN_STEPS_TO_GROW:,}"
    min_epochs = context.task_rules.min_epochs_to_grow
    if workload.epochs < min_epochs and not context.options.search_share:
        return f"{workload.epochs:.1f} epochs is below the minimum of {min_epochs}"
    return None


def _should_resize(context: PlanningContext, plan: StrategyPlan) -> bool:
    smallest_side = _STAGE_TEMPLATES[0].input_fraction * min(plan.network.size)
    return (
        context.task_rules.trains_on_whole_images
        and plan.workload.epochs <= MAX_RESIZING_EPOCHS
        and smallest_side >= MIN_RESIZED_SIDE
    )


def _split_schedule(
    context: PlanningContext, plan: StrategyPlan, resizes: bool, max_macs: int | None
) -> StrategyPlan:
    """Move the first part of the final training's schedule into growth stages."""
    search_fraction = context.options.search_share or DEFAULT_SEARCH_FRACTION
    recipe = plan.final.recipe
    stages = []
    start = 0.0
    for template in _STAGE_TEMPLATES:
        end = search_fraction * template.end
        stage = Stage(
            replace(recipe, schedule_interval=(start, end)),
            context.get_duration(end - start),
            plan.final.batch_size,
            resolution_scale=template.input_fraction if resizes else 1.0,
        )
        stages.append(GrowthStage(stage, max_macs if template.adds_layers else None))
        start = end
    techniques = []
    if resizes:
        techniques.append(
            f"trains on smaller images for the first {search_fraction:.0%} of its time"
        )
    if max_macs:
        techniques.append("tries new layers, keeping those with the best loss reduction per cost")
    return replace(
        plan,
        final=replace(plan.final, recipe=replace(recipe, schedule_interval=(search_fraction, 1.0))),
        reasons=(*plan.reasons, f"It {' and '.join(techniques)}."),
        plan_fields={"growth_stages": tuple(stages)},
    )
