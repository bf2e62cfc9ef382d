"""Runs a trial, and handles everything that happens between its steps."""

from contextlib import closing

from nas_core.core.errors import JobStoppedError
from nas_core.runner.checkpointer import JobCheckpointer
from nas_core.runner.context import JobContext
from nas_core.runner.periodic_validation import PeriodicValidator
from nas_core.runner.schedule import ScheduleController
from nas_core.runner.state import JobPhase, JobState
from nas_core.search.strategy import Strategy
from nas_core.training.progress import ProgressTracker
from nas_core.training.speedups import tune_speedups
from nas_core.training.trial import Trial


class TrialRunner:
    """Adds heartbeats, requests, validation, progress and checkpoints to the training loop."""

    def __init__(
        self,
        context: JobContext,
        state: JobState,
        strategy: Strategy,
        periodic_validator: PeriodicValidator,
        checkpointer: JobCheckpointer,
    ) -> None:
        self._context = context
        self._state = state
        self._strategy = strategy
        self._periodic_validator = periodic_validator
        self._checkpointer = checkpointer
        self._schedule = ScheduleController(context, state)
        self.reset_progress()

    def reset_progress(self) -> None:
        """Start a new series of progress events from the clock's current time."""
        self._progress = ProgressTracker(self._context.clock)

    def run(self, trial: Trial) -> None:
        """Train `trial` until it ends or is cut short. A stop request raises `JobStoppedError`."""
        context = self._context
        control = context.control
        trainer = context.trainer
        phase = self._state.phase
        batch_size = trainer.get_global_batch_size(trial)
        if context.plan.unit == "seconds" and not control.poll_finish_request():
            tune_speedups(trial, trainer, self._strategy.has_static_graph(trial))
        run_step = self._strategy.step if phase is JobPhase.SEARCH else None
        steps = trainer.iterate_steps(trial, run_step, control.synchronize_requests)
        with closing(steps):
            for loss in steps:
                context.watcher.on_pulse(0)
                if self._schedule.apply_requests():
                    self.reset_progress()
                if self._should_validate():
                    self._periodic_validator.validate_if_due(trial)
                remaining = self._schedule.estimate_remaining()
                if progress := self._progress.record_step(loss, remaining, batch_size):
                    context.emit(progress)
                if control.should_checkpoint:
                    self._checkpointer.save(trial)
                if control.should_stop:
                    # This is also a barrier: no rank exits before the checkpoint is written.
                    context.process_group.destroy_group()
                    raise JobStoppedError
                if control.should_finish and phase is not JobPhase.TRAINING:
                    return  # Only the winner is worth a cooldown.

    def _should_validate(self) -> bool:
        final = self._state.final
        if final is None:
            return True
        trains_on_validation_images = final.holdout_score is not None
        is_winner = self._state.phase is JobPhase.TRAINING
        return is_winner and not trains_on_validation_images and not final.is_cooling_down
