"""Turns the trained networks into a bundle and its report. Only the leader does this."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from nas_core.core.serialization import to_json
from nas_core.export.bundle import ExportResult, export_bundle, write_json
from nas_core.metrics.comparison import compare_models, compute_difference_interval
from nas_core.metrics.pareto import find_pareto_front
from nas_core.nn.network import Network
from nas_core.runner.context import JobContext
from nas_core.schema.bundle import REPORT_FILE
from nas_core.schema.options import Metric
from nas_core.schema.reports import (
    ComparedModel,
    ComparedModelName,
    JobReport,
    ParetoPoint,
    TaskScore,
)
from nas_core.search.strategy import SearchResult
from nas_core.training.device_profile import get_device_name
from nas_core.training.memory import get_peak_memory_mb


@dataclass(frozen=True)
class TrainedModel:
    """The search's winner or a reference model, after its final training."""

    name: ComparedModelName
    network: Network
    validation: TaskScore
    snapshot_step: int | None


@dataclass(frozen=True, kw_only=True)
class TrainingResult:
    """The outcome of all phases before export."""

    context: JobContext
    models: list[TrainedModel]
    """The search's winner, followed by any reference models."""
    search_result: SearchResult
    images_per_second: float
    budget_changed: bool
    finished_early: bool


def finalize_job(result: TrainingResult, output_directory: Path) -> JobReport:
    """Export the model with the best validation score, test all models, and write the report."""
    context = result.context
    environment = context.components.environment
    plan = context.plan
    search_result = result.search_result
    # The selection is made before any model is evaluated on the test split.
    selected = max(result.models, key=lambda model: getattr(model.validation, plan.metric))
    exports = {}
    for model in result.models:
        with TemporaryDirectory() as temporary_directory:
            directory = output_directory if model is selected else Path(temporary_directory)
            exports[model.name] = export_bundle(model.network, environment.dataset, directory, plan)
    latency = exports[selected.name].latency
    if not plan.allows_latency(latency.milliseconds):
        raise RuntimeError(
            f"The model now takes {plan.latency_scale * latency.milliseconds:.3g} ms, which is "
            f"over max_latency_ms ({plan.max_latency_ms:g}). It was within the limit when selected."
        )
    winner = result.models[0]
    compared_models = [
        _make_compared_model(model, winner, exports, plan.metric) for model in result.models
    ]
    candidates = list(zip(search_result.candidates, search_result.blueprints, strict=True))
    tradeoffs = [_make_tradeoff(model) for model in compared_models]
    pareto_front = find_pareto_front(tradeoffs, candidates, context.latency_profiler)
    report = JobReport(
        task=environment.dataset.report.task,
        classes=environment.dataset.report.classes,
        strategy=plan.strategy,
        seed=plan.seed,
        seconds=context.clock.local_seconds,
        steps=context.clock.steps,
        device=get_device_name(environment.device),
        images_per_second=result.images_per_second,
        peak_memory_mb=get_peak_memory_mb(environment.device),
        flipped=context.trainer.flip,
        parameters=selected.network.blueprint.parameters,
        multiply_adds=selected.network.blueprint.multiply_adds,
        latency_ms=latency.milliseconds,
        latency_processor=latency.processor,
        latency_image_size=latency.image_size,
        validation=selected.validation,
        snapshot_step=selected.snapshot_step,
        validated="before final training" if plan.holdout else "delivered model",
        test=exports[selected.name].test.score,
        candidates=search_result.candidates,
        winner=search_result.winner_id,
        cells=search_result.cells,
        devices=context.process_group.world_size,
        collectives=context.process_group.collectives,
        batch_halvings=environment.oom_retry_count,
        finished_early=result.finished_early,
        front=pareto_front,
        comparison=compare_models(
            compared_models, selected.name, equal_budgets=not result.budget_changed
        ),
        plan=plan,
    )
    write_json(output_directory / REPORT_FILE, to_json(report))
    return report


def _make_compared_model(
    model: TrainedModel,
    winner: TrainedModel,
    exports: dict[ComparedModelName, ExportResult],
    metric: Metric,
) -> ComparedModel:
    """Compare `model` with the search's `winner` on the test split."""
    test = exports[model.name].test
    winner_test = exports[winner.name].test
    interval = 0.0, 0.0
    if model is not winner:
        interval = compute_difference_interval(winner_test.outcomes, test.outcomes, metric)
    return ComparedModel(
        name=model.name,
        parameters=model.network.blueprint.parameters,
        latency_ms=exports[model.name].latency.milliseconds,
        validation=getattr(model.validation, metric),
        test=getattr(test.score, metric),
        behind=getattr(winner_test.score, metric) - getattr(test.score, metric),
        interval=interval,
        same_network=model.network.blueprint.signature == winner.network.blueprint.signature,
    )


def _make_tradeoff(model: ComparedModel) -> ParetoPoint:
    return ParetoPoint(
        name=model.name,
        score=model.validation,
        parameters=model.parameters,
        latency_ms=model.latency_ms,
    )
