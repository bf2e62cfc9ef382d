"""The state of a running job, apart from that of its strategy and its trainer."""

from dataclasses import dataclass, field
from enum import Enum

from nas_core.core.serialization import stored_as
from nas_core.networks.blueprint import Blueprint
from nas_core.schema.reports import ComparedModelName, TaskScore
from nas_core.training.trial import Trial


class JobPhase(Enum):
    """The phases of a job, in order. The values are the names in phase events."""

    SEARCH = "search"
    TRAINING = "training"
    """The final training of the search's winner."""
    COMPARISON = "comparison"
    """The training of one reference model. It occurs twice, or not at all."""
    EXPORT = "export"


@dataclass(frozen=True)
class CompletedRun:
    """A fully trained network. Its weights are in a file, for checkpoints to link to."""

    name: ComparedModelName
    blueprint: Blueprint
    validation: TaskScore
    snapshot_step: int | None = None
    """Set if an earlier snapshot replaced the final weights."""

    @property
    def file_name(self) -> str:
        """The name of the checkpoint file with the run's final weights."""
        return f"finished-{self.name}.safetensors"


@stored_as(
    holdout_score="validation",
    reserve_seconds="reserve",
    reference_length="rivals_length",
    completed_runs="done",
    is_cooling_down="cooling",
)
@dataclass
class FinalTrainingState:
    """The progress of the training and comparison phases."""

    holdout_score: TaskScore | None
    """The winner's score beforehand. Set only if final training uses the validation images."""
    reserve_seconds: float
    """For finalization."""
    first_step: int
    first_second: float
    reference_length: float
    """Reserved for the reference models that have not started yet, in the plan's unit."""
    completed_runs: list[CompletedRun] = field(default_factory=list)
    is_cooling_down: bool = False
    """Whether the rest of the schedule was compressed, after a request to finish."""
    images_per_second: float = 0.0
    """Of the winner's training."""


@dataclass
class JobState:
    """What the state machine and its helpers share."""

    budget_seconds: float | None
    """The budget that the schedule is currently scaled to."""
    phase: JobPhase = JobPhase.SEARCH
    trial: Trial | None = None
    """The trial in progress."""
    final: FinalTrainingState | None = None
    """None during the search."""
