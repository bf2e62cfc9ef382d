"""Presets: the published settings of papers, as fixed plans.

They are defined in epochs. With `budget` or `steps`, every schedule is rescaled to fit.
"""

import math
from dataclasses import replace

from nas_core.core.errors import InputError
from nas_core.planning.context import PlanningContext
from nas_core.planning.presets.base import Preset, PublishedSettings
from nas_core.planning.presets.cells import CnasvPreset, DartsPreset
from nas_core.planning.presets.eena import EenaPreset
from nas_core.planning.sizing import estimate_training_cost
from nas_core.planning.sources.base import ModelSource
from nas_core.schema.options import Metric, PresetName
from nas_core.schema.plan import Plan, Stage

ALWAYS_ALLOWED_STEP_SECONDS = 4.0
MIN_STEP_COUNT = 20

_PRESETS: dict[PresetName, Preset] = {
    "eena-paper": EenaPreset(),
    "cnasv-paper": CnasvPreset(),
    "darts-paper": DartsPreset(),
}


def plan_preset(context: PlanningContext, source: ModelSource, metric: Metric) -> Plan:
    """Return the plan of the job's preset. A `context.length` of 0 means the published length."""
    data = context.data
    options = context.options
    profile = context.profile
    settings = _load_settings(context, source)
    final_steps = settings.final.length
    assert final_steps is not None
    search_cost = settings.search_steps * settings.search_step_cost
    final_cost = final_steps * settings.final.batch_size * estimate_training_cost(settings.network)
    total_steps = settings.search_steps + final_steps
    total_cost = search_cost + final_cost
    if context.is_measured_in_steps:
        search_fraction = settings.search_steps / total_steps
    else:
        search_fraction = search_cost / total_cost
    has_budget = context.length > 0
    if not has_budget:
        context = replace(context, length=round(total_steps))
    if not context.is_measured_in_steps and profile.measure_step_seconds:
        _require_time_for_steps(context, settings.search_step_cost + final_cost / final_steps)

    def scale_stage(stage: Stage) -> Stage:
        length = search_fraction * context.length * (stage.length or 0) / settings.search_steps
        return replace(
            stage, length=max(1, round(length)) if context.is_measured_in_steps else length
        )

    published_seconds = total_cost / profile.macs_per_second if profile.macs_per_second else None
    reasons = [f"The published settings of {options.preset}."]
    if published_seconds:
        hours = published_seconds / 3600
        reasons.append(
            f"In full they take about {hours:,.1f} hours here{settings.estimate_caveat}."
        )
    if has_budget:
        reasons.append("Every schedule is rescaled to fit the budget.")
    if settings.selects_by_fitness:
        fitness_image_count = data.splits["train"] + data.splits["val"]
    else:
        fitness_image_count = context.task_rules.min_fitness_images
    search_end = context.get_position(search_fraction) if has_budget else None
    return Plan(
        strategy=options.effective_strategy,
        metric=metric,
        seed=options.seed,
        unit="steps" if context.is_measured_in_steps else "seconds",
        total_length=context.get_position(1),
        estimated_seconds=options.seconds if has_budget else published_seconds,
        initial_blueprint=settings.network,
        max_params=options.max_params,
        precision=profile.precision,
        flip=options.flip is not False,
        holdout=settings.holdout,
        fitness_image_count=fitness_image_count,
        final=replace(settings.final, length=None if has_budget else round(final_steps)),
        reasons=tuple(reasons),
        **settings.get_plan_fields(scale_stage, search_end),
    )


def _load_settings(context: PlanningContext, source: ModelSource) -> PublishedSettings:
    name = context.options.preset
    assert name
    preset = _PRESETS[name]
    if context.data.task not in preset.tasks:
        raise InputError(
            f"The preset {name} is for {' or '.join(preset.tasks)}, not for {context.data.task}."
        )
    settings = preset.make_settings(context)
    if context.options.architecture is None:
        return settings
    return PublishedSettings(network=source.build_blueprint(context), final=settings.final)


def _require_time_for_steps(context: PlanningContext, step_cost: float) -> None:
    """A preset's batch sizes are fixed, and a job cannot stop in the middle of a step."""
    seconds = step_cost / context.profile.macs_per_second
    if seconds > max(ALWAYS_ALLOWED_STEP_SECONDS, context.length / MIN_STEP_COUNT):
        raise InputError(
            f"One step of this preset takes about {seconds:,.0f} s here. Give a budget of at least "
            f"{math.ceil((MIN_STEP_COUNT + 2) * seconds)}s, or omit the preset."
        )
