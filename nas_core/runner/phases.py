"""A job's state machine: search, training, comparison, export. It can resume at any step."""

from typing import Any

from nas_core.nn.network import Network
from nas_core.nn.weights import read_tensors
from nas_core.runner.checkpointer import JobCheckpointer
from nas_core.runner.context import JobContext
from nas_core.runner.final_training import (
    complete_run,
    start_final_training,
    start_reference_training,
)
from nas_core.runner.finalization import TrainedModel, TrainingResult
from nas_core.runner.periodic_validation import PeriodicValidator, Snapshot
from nas_core.runner.state import FinalTrainingState, JobPhase, JobState
from nas_core.runner.trial_runner import TrialRunner
from nas_core.schema import events
from nas_core.search.registry import get_strategy_class
from nas_core.search.strategy import SearchContext
from nas_core.training.trial import Trial


class JobRunner:
    """Runs the phases that all ranks take part in. Each phase's method returns the next phase."""

    def __init__(self, context: JobContext, identity: str) -> None:
        """`identity` is stored in checkpoints, to recognize the job that they belong to."""
        self._context = context
        self._state = JobState(context.control.requested_budget_seconds)
        search_context = SearchContext(
            context.plan,
            context.components,
            context.trainer,
            context.checkpoint_store.files_directory,
            context.emit,
            context.measure_latency_ms,
        )
        self._strategy = get_strategy_class(context.plan.strategy)(search_context)
        self._periodic_validator = PeriodicValidator(context)
        self._checkpointer = JobCheckpointer(
            context, self._state, self._strategy, self._periodic_validator, identity
        )
        self._trial_runner = TrialRunner(
            context, self._state, self._strategy, self._periodic_validator, self._checkpointer
        )

    def resume(self, checkpoint: dict[str, Any]) -> None:
        """Restore the state in `checkpoint`, from which `train` continues."""
        self._checkpointer.restore(checkpoint)
        self._context.emit(events.Resumed(self._context.clock.steps))

    def train(self) -> TrainingResult:
        """Run until the export phase, which only the leader carries out."""
        context = self._context
        context.emit(events.Planned(context.plan))
        context.clock.synchronize()
        self._trial_runner.reset_progress()
        handlers = {
            JobPhase.SEARCH: self._run_search,
            JobPhase.TRAINING: self._train_winner,
            JobPhase.COMPARISON: self._train_reference_model,
        }
        while self._state.phase is not JobPhase.EXPORT:
            self._state.phase = handlers[self._state.phase]()
        self._emit_phase()
        context.process_group.destroy_group()
        return self._collect_result()

    def _run_search(self) -> JobPhase:
        state = self._state
        if self._strategy.has_search_phase:
            self._emit_phase()
        while trial := state.trial or self._propose_trial():
            state.trial = trial
            self._trial_runner.run(trial)
            self._strategy.record(trial.network)
            self._context.checkpoint_store.delete_files_except(
                [*self._strategy.list_files(), *self._periodic_validator.list_files()]
            )
            state.trial = None
        winner = self._strategy.build_winner()
        state.trial, state.final = start_final_training(self._context, winner)
        return JobPhase.TRAINING

    def _propose_trial(self) -> Trial | None:
        context = self._context
        context.clock.synchronize()
        if context.control.should_finish:
            return None
        proposal = self._strategy.propose(context.clock.spent)
        return Trial(*proposal, context.plan.precision, context.process_group) if proposal else None

    def _train_winner(self) -> JobPhase:
        clock = self._context.clock
        trial, final = self._get_final_trial()
        self._emit_phase()
        self._context.emit(events.BestNetworkChanged(trial.network.blueprint))
        self._run_final_trial(trial)
        steps_per_second = (clock.steps - final.first_step) / (clock.seconds - final.first_second)
        batch_size = self._context.trainer.get_global_batch_size(trial)
        final.images_per_second = steps_per_second * batch_size
        return self._complete_final_trial(self._periodic_validator.snapshot)

    def _train_reference_model(self) -> JobPhase:
        trial, _ = self._get_final_trial()
        self._emit_phase()
        self._run_final_trial(trial)
        if self._context.control.should_finish or trial.network.has_diverged():
            return JobPhase.EXPORT  # An unfinished or diverged reference model proves nothing.
        return self._complete_final_trial(snapshot=None)

    def _get_final_trial(self) -> tuple[Trial, FinalTrainingState]:
        assert self._state.trial and self._state.final
        return self._state.trial, self._state.final

    def _run_final_trial(self, trial: Trial) -> None:
        context = self._context
        splits = context.components.environment.splits
        context.trainer.set_train_rows(
            splits.all_rows if context.plan.holdout else splits.train_rows
        )
        context.components.validator.set_input_size(trial.network.blueprint)
        self._trial_runner.run(trial)

    def _complete_final_trial(self, snapshot: Snapshot | None) -> JobPhase:
        context = self._context
        trial, final = self._get_final_trial()
        network = complete_run(context, final, trial.network, snapshot)
        self._state.trial = None
        if not context.control.should_finish:
            self._state.trial = start_reference_training(context, final, self._strategy)
        if not self._state.trial:
            return JobPhase.EXPORT
        # The reference models may take hours and the job may fail meanwhile, so offer a preview.
        self._periodic_validator.validate(network)
        return JobPhase.COMPARISON

    def _emit_phase(self) -> None:
        self._context.emit(events.Phase(self._state.phase.value))

    def _collect_result(self) -> TrainingResult:
        context = self._context
        final = self._state.final
        assert final
        models = []
        for run in final.completed_runs:
            weights = read_tensors(context.checkpoint_store.files_directory / run.file_name)
            network = Network(run.blueprint, weights)
            models.append(TrainedModel(run.name, network, run.validation, run.snapshot_step))
        return TrainingResult(
            context=context,
            models=models,
            search_result=self._strategy.get_result(),
            images_per_second=final.images_per_second,
            budget_changed=self._state.budget_seconds not in (None, context.plan.total_length),
            finished_early=context.control.should_finish or final.is_cooling_down,
        )
