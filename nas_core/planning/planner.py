"""Makes a job's plan from its dataset report, its options and the device profile."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from nas_core.core.errors import InputError
from nas_core.networks.blueprint import Blueprint
from nas_core.networks.resnet import ResNet
from nas_core.planning.context import PlanningContext
from nas_core.planning.presets import plan_preset
from nas_core.planning.pretrained import RECOMMENDED_MODEL
from nas_core.planning.registry import get_strategy_planner
from nas_core.planning.sources import select_model_source
from nas_core.planning.sources.base import ModelSource
from nas_core.planning.sources.resnet import ResNetSource, should_recommend_pretraining
from nas_core.planning.strategy import StrategyPlan
from nas_core.planning.tasks import get_task_rules
from nas_core.schema.constraints import Constraints
from nas_core.schema.options import JobOptions, Metric
from nas_core.schema.plan import COMPARISON_RUN_COUNT, Baseline, DeviceProfile, Plan
from nas_core.schema.reports import DatasetReport
from nas_core.schema.strategies import (
    BASELINE_STRATEGY,
    STRATEGY_SPECIFIC_OPTIONS,
    get_strategy_spec,
)

MAX_RESERVE_FRACTION = 0.8
NEGLIGIBLE_RESERVE_SECONDS = 5.0
MAX_FLIP_TTA_RESERVE_FRACTION = 0.25
"""If export takes more of the budget, evaluating every image twice costs more than it gains."""

FLIP_TEST_FRACTIONS = (0.13, 0.26, 0.4)
FLIP_MIN_EPOCHS = 2
MAX_FITNESS_PIXELS = 100_000_000

SATURATING_EPOCHS = 1000
"""More epochs than this no longer improve a network."""
MIN_COMPARISON_SECONDS = 900
MIN_COMPARISON_BUDGET_PER_EXPORT = 100
"""A comparison is added by default only if the budget is this multiple of one export's time."""

_NOMINAL_PROFILE = DeviceProfile("float32", 1e10, 32)


def make_plan(
    data: DatasetReport,
    options: JobOptions,
    profile: DeviceProfile,
    spent_seconds: float | Callable[[], float] = 0,
    source: ModelSource | None = None,
) -> Plan:
    """Plan a job, or raise `InputError` if its options cannot be met.

    `spent_seconds` is the part of a time budget that is already used. Pass a function if the
    profile's measurements take time. `source` is required only for a pretrained model.
    """
    for name, message in get_task_rules(data.task).rejected_options.items():
        if getattr(options, name):
            raise InputError(message)
    source = source or select_model_source(options)
    profile = profile.scale_to_devices(options.devices)
    constraints = Constraints(
        options.max_params,
        options.max_latency_ms,
        options.latency_scale,
        profile.measure_latency_ms,
    )
    context = PlanningContext(data, options, profile, constraints, 0, options.steps or 0)
    export_seconds = 0.0
    if options.seconds is not None:
        get_spent_seconds = spent_seconds if callable(spent_seconds) else lambda: spent_seconds
        if profile.estimate_export_seconds:
            # The export time depends on the network, whose size depends on the time that remains.
            # A draft that reserves nothing breaks this cycle.
            draft, _ = _plan_main_run(_fit_to_budget(context, get_spent_seconds(), 0), source, 0)
            options, export_seconds = _estimate_export(
                options, draft, profile.estimate_export_seconds
            )
            context = replace(context, options=options)
        context = _fit_to_budget(context, get_spent_seconds(), export_seconds)
    plan, comparison_context = _plan_main_run(context, source, export_seconds)
    if comparison_context:
        plan = _add_baseline(plan, comparison_context)
    return replace(
        plan,
        total_length=options.seconds or plan.total_length,
        reserve_seconds=export_seconds * (COMPARISON_RUN_COUNT if plan.baseline else 1),
        max_latency_ms=options.max_latency_ms,
        latency_scale=options.latency_scale,
    )


def check_feasible(data: DatasetReport, options: JobOptions, resnet: ResNet | None = None) -> None:
    """Raise the `InputError` that planning would raise on any device.

    `resnet` is the model that `pretrained` names. Without it, such a job's limit goes unchecked.
    """
    if options.pretrained and not resnet:
        options = replace(options, max_params=None)
    make_plan(data, options, _NOMINAL_PROFILE, source=ResNetSource(resnet) if resnet else None)


def _estimate_export(
    options: JobOptions, draft: Plan, estimate_seconds: Callable[[Plan], float]
) -> tuple[JobOptions, float]:
    """Return one network's export time, and `options` with default flip TTA off if it is slow."""
    seconds = estimate_seconds(draft)
    is_slow = seconds > MAX_FLIP_TTA_RESERVE_FRACTION * (options.seconds or 0)
    if is_slow and draft.flip_tta and not options.both_ways:
        return replace(options, both_ways=False), estimate_seconds(replace(draft, flip_tta=False))
    return options, seconds


def _fit_to_budget(
    context: PlanningContext, spent_seconds: float, export_seconds: float
) -> PlanningContext:
    """Return the context for the training time that remains of a time budget."""
    data = context.data
    budget_seconds = context.options.seconds or 0
    reserve = export_seconds * (COMPARISON_RUN_COUNT if context.options.compare else 1)
    if reserve > max(MAX_RESERVE_FRACTION * budget_seconds, NEGLIGIBLE_RESERVE_SECONDS):
        image_count = data.splits["val"] + data.splits["test"] + data.unlabelled
        raise InputError(
            f"Evaluating this network on {image_count:,} validation and "
            f"test images takes about {reserve:,.0f} s here, which leaves no time to train. "
            f"Give a budget of at least {math.ceil(2 * reserve)}s."
        )
    length = max(1.0, budget_seconds - spent_seconds - export_seconds)
    return replace(context, start=spent_seconds, length=length)


def _plan_main_run(
    context: PlanningContext, source: ModelSource, export_seconds: float
) -> tuple[Plan, PlanningContext | None]:
    """Plan the search and its final training.

    In a comparison they get a third of the time, and the context of all three runs is returned too.
    """
    if not context.options.compare:
        plan = _plan_run(context, source)
        if not _should_compare_by_default(context, plan, export_seconds):
            return plan, None
    extra_export_seconds = (COMPARISON_RUN_COUNT - 1) * export_seconds
    context = replace(context, length=max(1.0, context.length - extra_export_seconds))
    return _plan_run(context.take_fraction(1 / COMPARISON_RUN_COUNT), source), context


def _should_compare_by_default(context: PlanningContext, plan: Plan, export_seconds: float) -> bool:
    """Return whether a third of the budget would give as good a model as all of it."""
    options = context.options
    if options.compare is not None or options.seconds is None or options.pretrained:
        return False
    if not get_strategy_planner(plan.strategy).compares_by_default:
        return False
    epochs = context.estimate_workload(
        plan.initial_blueprint.image, plan.initial_blueprint.multiply_adds
    ).epochs
    min_seconds = max(MIN_COMPARISON_SECONDS, MIN_COMPARISON_BUDGET_PER_EXPORT * export_seconds)
    return epochs >= COMPARISON_RUN_COUNT * SATURATING_EPOCHS and options.seconds >= min_seconds


def _add_baseline(plan: Plan, context: PlanningContext) -> Plan:
    """Add the baseline of a comparison, and extend `plan` to the end of `context`."""
    accepted_options = get_strategy_spec(BASELINE_STRATEGY).options
    rejected_options = [name for name in STRATEGY_SPECIFIC_OPTIONS if name not in accepted_options]
    cleared: dict[str, Any] = dict.fromkeys([*rejected_options, "architecture", "pretrained"])
    options = replace(context.options, strategy=BASELINE_STRATEGY, **cleared)
    run_context = replace(context.take_fraction(1 / COMPARISON_RUN_COUNT), options=options)
    planner = get_strategy_planner(BASELINE_STRATEGY)
    baseline = planner.plan_strategy(run_context, select_model_source(options))
    reason = "The baseline and a random network each train for as long, and the best is delivered."
    return replace(
        plan,
        total_length=context.get_position(1),
        baseline=Baseline(baseline.network, replace(baseline.final, length=run_context.length)),
        reasons=(*plan.reasons, reason),
    )


def _plan_run(context: PlanningContext, source: ModelSource) -> Plan:
    """Plan one search and final training that fill `context`."""
    options = context.options
    metric = _choose_metric(context)
    if options.preset:
        return plan_preset(context, source, metric)
    strategy_plan = get_strategy_planner(options.effective_strategy).plan_strategy(context, source)
    reasons = list(strategy_plan.reasons)
    if not options.pretrained and should_recommend_pretraining(context):
        reasons.append(
            f"If these are photographs, so few will give a better model with pretrained "
            f"{RECOMMENDED_MODEL}, which has 11 million parameters and is a download of 47 MB."
        )
    flip_test_positions: tuple[float, ...] = ()
    if options.flip is None and strategy_plan.workload.epochs >= FLIP_MIN_EPOCHS:
        get_position = strategy_plan.final_context.get_position
        flip_test_positions = tuple(map(get_position, FLIP_TEST_FRACTIONS))
    may_flip = bool(options.flip or flip_test_positions)
    uses_flip_tta = may_flip and _should_use_flip_tta(context, strategy_plan.network)
    if uses_flip_tta:
        reasons.append(
            "If it trains with horizontal flips, the model uses flip test-time augmentation, "
            "which doubles its latency. Turn both_ways off for the faster model."
        )
    return Plan(
        strategy=options.effective_strategy,
        metric=metric,
        seed=options.seed,
        unit="steps" if context.is_measured_in_steps else "seconds",
        total_length=context.get_position(1),
        estimated_seconds=options.seconds,
        initial_blueprint=strategy_plan.network,
        max_params=options.max_params,
        pretrained=options.pretrained,
        precision=context.profile.precision,
        flip=bool(options.flip),
        flip_test_positions=flip_test_positions,
        flip_tta=uses_flip_tta,
        fitness_image_count=_count_fitness_images(context, strategy_plan),
        final=strategy_plan.final,
        reasons=tuple(reasons),
        **strategy_plan.plan_fields,
    )


def _choose_metric(context: PlanningContext) -> Metric:
    rules = context.task_rules
    requested = context.options.metric
    if requested is None:
        is_imbalanced = rules.is_imbalanced(context.data)
        return rules.imbalanced_metric if is_imbalanced else rules.default_metric
    if requested not in (rules.default_metric, rules.imbalanced_metric):
        raise InputError(
            f"For {context.data.task}, metric is {rules.default_metric} or "
            f"{rules.imbalanced_metric}, not {requested}."
        )
    return requested


def _should_use_flip_tta(context: PlanningContext, network: Blueprint) -> bool:
    is_requested = context.options.both_ways
    if is_requested is None:
        planner = get_strategy_planner(context.options.effective_strategy)
        is_requested = planner.uses_flip_tta_by_default
    return (
        is_requested
        and context.task_rules.supports_flip_tta
        and context.constraints.allows(network.with_flip_tta())
    )


def _count_fitness_images(context: PlanningContext, strategy_plan: StrategyPlan) -> int:
    network = strategy_plan.network
    rules = context.task_rules
    pixels_per_image = math.prod(rules.get_read_size(context.data, network.image))
    budgeted_count = strategy_plan.fitness_input_count * math.prod(network.size) / pixels_per_image
    image_count = max(rules.min_fitness_images, budgeted_count)
    return round(min(image_count, MAX_FITNESS_PIXELS / pixels_per_image))
