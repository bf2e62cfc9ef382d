"""Sets up and completes the last trials: the search's winner, then any reference models."""

from dataclasses import replace
from random import Random
from typing import get_args

from nas_core.nn.network import Network
from nas_core.nn.weights import write_tensors
from nas_core.runner.context import JobContext
from nas_core.runner.export_estimate import estimate_export_seconds
from nas_core.runner.periodic_validation import Snapshot
from nas_core.runner.state import CompletedRun, FinalTrainingState
from nas_core.schema.plan import COMPARISON_RUN_COUNT
from nas_core.schema.reports import ComparedModelName, TaskScore
from nas_core.search.strategy import Strategy
from nas_core.training.trial import Trial
from nas_core.training.validator import Validator

MIN_FINAL_SECONDS = 1.0
_RUN_NAMES = get_args(ComparedModelName)


def start_final_training(context: JobContext, winner: Network) -> tuple[Trial, FinalTrainingState]:
    """Return the winner's trial, with all the time that reference models and export leave."""
    plan = context.plan
    clock = context.clock
    holdout_score = context.components.validator.compute_score(winner) if plan.holdout else None
    reserve_seconds = plan.reserve_seconds
    if plan.unit == "seconds" and winner.blueprint != plan.initial_blueprint:
        local_seconds = estimate_export_seconds(
            winner, context.components.environment.dataset, plan
        )
        planned_seconds = plan.reserve_seconds / (COMPARISON_RUN_COUNT if plan.baseline else 1)
        reserve_seconds += context.process_group.broadcast_object(local_seconds) - planned_seconds
    clock.synchronize()
    reference_length = 0.0
    if plan.baseline:
        reference_length = (COMPARISON_RUN_COUNT - 1) * (plan.baseline.stage.length or 0)
    stage = plan.final
    if stage.length is None:
        extra_reserve = (reserve_seconds - plan.reserve_seconds) * clock.rate
        length = plan.get_remaining_length(clock.spent) - reference_length - extra_reserve
        min_length = MIN_FINAL_SECONDS * clock.rate if plan.unit == "seconds" else 1
        stage = replace(stage, length=max(min_length, length))
    final = FinalTrainingState(
        holdout_score, reserve_seconds, clock.steps, clock.seconds, reference_length
    )
    return Trial(winner, stage, plan.precision, context.process_group), final


def complete_run(
    context: JobContext, final: FinalTrainingState, network: Network, snapshot: Snapshot | None
) -> Network:
    """Validate and store `network`, or `snapshot` if that scores higher. Return the stored one."""
    validator = context.components.validator
    files_directory = context.checkpoint_store.files_directory
    network = _enable_flip_tta_if_allowed(context, network)
    alternative = None
    # A network that trained on the validation images has no comparable fitness.
    if snapshot and not final.holdout_score:  # noqa: SIM102
        if snapshot.fitness > validator.compute_fitness(network):
            device = context.components.environment.device
            alternative = snapshot.load_network(files_directory).to(device)
            alternative = _enable_flip_tta_if_allowed(context, alternative)
    score = final.holdout_score or _calibrate_and_validate(validator, network)
    snapshot_step = None
    if snapshot and alternative:
        alternative_score = _calibrate_and_validate(validator, alternative)
        metric = context.plan.metric
        is_better = getattr(alternative_score, metric) > getattr(score, metric)
        if is_better or context.process_group.broadcast_object(network.has_diverged()):
            network = alternative
            score = alternative_score
            snapshot_step = snapshot.step
    name = _RUN_NAMES[len(final.completed_runs)]
    run = CompletedRun(name, network.blueprint, score, snapshot_step)
    final.completed_runs.append(run)
    write_tensors(files_directory / run.file_name, network.weights())
    return network


def start_reference_training(
    context: JobContext, final: FinalTrainingState, strategy: Strategy
) -> Trial | None:
    """Return the trial of the baseline, then of the random network, and then None."""
    plan = context.plan
    completed_count = len(final.completed_runs)
    if not plan.baseline or completed_count == COMPARISON_RUN_COUNT or final.is_cooling_down:
        return None
    blueprint = plan.baseline.network
    stage = plan.baseline.stage
    if _RUN_NAMES[completed_count] == "random":
        winner = final.completed_runs[0].blueprint.with_flip_tta(False)
        rng = Random(f"rival {plan.seed}")
        blueprint, stage = strategy.sample_random_reference(winner, stage, rng)
    final.reference_length -= stage.length or 0
    network = context.components.network_factory.build_untrained_network(blueprint)
    return Trial(network, stage, plan.precision, context.process_group)


def _enable_flip_tta_if_allowed(context: JobContext, network: Network) -> Network:
    is_requested = context.plan.flip_tta and context.trainer.flip
    if is_requested and context.constraints.allows(network.blueprint.with_flip_tta()):
        return network.with_flip_tta()
    return network


def _calibrate_and_validate(validator: Validator, network: Network) -> TaskScore:
    validator.set_input_size(network.blueprint)
    validator.calibrate(network)
    return validator.compute_score(network)
