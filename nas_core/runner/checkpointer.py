"""Saves a job's whole state to a checkpoint, and restores it."""

from typing import Any

from nas_core.core.serialization import from_json, to_json
from nas_core.runner.context import JobContext
from nas_core.runner.periodic_validation import PeriodicValidator
from nas_core.runner.state import FinalTrainingState, JobPhase, JobState
from nas_core.search.strategy import Strategy
from nas_core.training.trial import Trial


class JobCheckpointer:
    """Defines the top-level keys of a checkpoint. All ranks call its methods together."""

    def __init__(
        self,
        context: JobContext,
        state: JobState,
        strategy: Strategy,
        periodic_validator: PeriodicValidator,
        identity: str,
    ) -> None:
        self._context = context
        self._state = state
        self._strategy = strategy
        self._periodic_validator = periodic_validator
        self._identity = identity

    def save(self, trial: Trial) -> None:
        """Write a checkpoint in the middle of `trial`, and pass it to the watcher."""
        context = self._context
        final = self._state.final
        context.trainer.broadcast_state(trial)
        if self._is_training_final_network() and trial.network.has_diverged():
            # The previous checkpoint must not be replaced by this one.
            raise FloatingPointError("Training diverged: the weights contain NaN or infinity.")
        rank_state = {"trainer": context.trainer.state_dict(), "trial": trial.state_dict()}
        rank_states = (
            context.process_group.all_gather_object(rank_state)
            if trial.stage.is_per_rank
            else [rank_state]
        )
        if not context.process_group.is_leader:
            return
        checkpoint = {
            "identity": self._identity,
            "plan": to_json(context.plan),
            "budget": self._state.budget_seconds,
            "meter": context.clock.state_dict(),
            "strategy": self._strategy.state_dict(),
            "glances": self._periodic_validator.state_dict(),
            "ranks": rank_states,
            "final": final and to_json(final),
        }
        if final:
            file_names = [run.file_name for run in final.completed_runs]
        else:
            file_names = self._strategy.list_files()
        file_names = [*file_names, *self._periodic_validator.list_files()]
        context.watcher.on_checkpoint(context.checkpoint_store.save(checkpoint, file_names))

    def restore(self, checkpoint: dict[str, Any]) -> None:
        """Load `checkpoint` into the job's state and its collaborators."""
        context = self._context
        state = self._state
        rank_states = checkpoint["ranks"]
        rank_state = rank_states[context.process_group.rank % len(rank_states)]
        self._strategy.load_state_dict(checkpoint["strategy"])
        state.trial = Trial.from_state_dict(
            rank_state["trial"],
            context.plan.precision,
            context.components.environment.device,
            context.process_group,
        )
        state.budget_seconds = checkpoint["budget"]
        if checkpoint["final"]:  # The phase follows from it, and is not stored.
            state.final = from_json(FinalTrainingState, checkpoint["final"], "final")
            state.phase = JobPhase.COMPARISON if state.final.completed_runs else JobPhase.TRAINING
        self._periodic_validator.load_state_dict(checkpoint["glances"])
        # Building networks draws random numbers, so the generators are restored after that.
        context.trainer.load_state_dict(rank_state["trainer"])
        context.clock.load_state_dict(checkpoint["meter"])

    def _is_training_final_network(self) -> bool:
        if self._state.phase is JobPhase.SEARCH:
            return self._strategy.trains_final_network
        return self._state.phase is JobPhase.TRAINING
