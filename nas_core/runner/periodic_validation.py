"""Validates the network in training periodically, and keeps and previews the best so far."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nas_core.core.serialization import from_json, to_json
from nas_core.networks.blueprint import Blueprint
from nas_core.nn.network import Network
from nas_core.nn.weights import read_tensors, write_tensors
from nas_core.runner.context import JobContext
from nas_core.runner.previews import write_preview
from nas_core.schema.events import Validated
from nas_core.training.batch_norm import make_recalibrated_copy
from nas_core.training.trial import Trial

FIRST_INTERVAL_FRACTION = 0.14
LATER_INTERVAL_FRACTION = 0.19
END_FRACTION = 0.95
"""Of the job: when the first validation is due, the interval of later ones, and when they end."""
MAX_FIRST_INTERVAL = {"seconds": 200, "steps": 2000}
MAX_LATER_INTERVAL = {"seconds": 1800, "steps": 18_000}
"""By the plan's unit. A snapshot may be delivered, so a job in steps must not read the clock."""


@dataclass(frozen=True)
class Snapshot:
    """The best network validated so far. Its weights are in a file, for checkpoints to link to."""

    blueprint: Blueprint
    step: int
    fitness: float

    @property
    def file_name(self) -> str:
        """The name of the checkpoint file with the snapshot's weights."""
        return f"snapshot-{self.step}.safetensors"

    def load_network(self, directory: Path) -> Network:
        """Return the network, on the CPU."""
        return Network(self.blueprint, read_tensors(directory / self.file_name))


class PeriodicValidator:
    """All ranks call its methods together. They change no weights and draw no random numbers."""

    def __init__(self, context: JobContext) -> None:
        self._context = context
        self._files_directory = context.checkpoint_store.files_directory
        self._due_fraction = FIRST_INTERVAL_FRACTION
        self._due_elapsed: float = MAX_FIRST_INTERVAL[context.clock.unit]
        self._best_fitness = -1.0
        self.snapshot: Snapshot | None = None

    def validate_if_due(self, trial: Trial) -> None:
        """Validate a copy of the trial's network if due, and keep it if it is the best so far."""
        clock = self._context.clock
        fraction = clock.spent / self._context.plan.total_length
        if trial.network.blueprint.is_supernet:  # The network after it will need time to learn.
            self._due_fraction = fraction + FIRST_INTERVAL_FRACTION
            self._due_elapsed = clock.elapsed + MAX_FIRST_INTERVAL[clock.unit]
        is_due = self._due_fraction <= fraction < END_FRACTION or clock.elapsed >= self._due_elapsed
        if not is_due or trial.stage.is_per_rank:
            return
        self._due_fraction = fraction + LATER_INTERVAL_FRACTION
        self._due_elapsed = clock.elapsed + MAX_LATER_INTERVAL[clock.unit]
        network = make_recalibrated_copy(trial, self._context.components)
        if self.validate(network):
            for name in self.list_files():
                (self._files_directory / name).unlink()
            self.snapshot = Snapshot(network.blueprint, clock.steps, self._best_fitness)
            write_tensors(self._files_directory / self.snapshot.file_name, network.weights())

    def validate(self, network: Network) -> bool:
        """Validate `network`. If it is the best within the limits, preview it and return True."""
        context = self._context
        fitness = context.components.validator.compute_fitness(network)
        context.emit(Validated(context.clock.steps, fitness))
        if fitness <= self._best_fitness:
            return False
        if context.process_group.broadcast_object(network.has_diverged()):
            return False
        # A network with candidate layers can exceed the limits.
        if not context.constraints.without_margin().allows(network.blueprint):
            return False
        self._best_fitness = fitness
        if context.process_group.is_leader and context.watcher.on_preview:
            previews_directory = self._files_directory.with_name("previews")
            context.watcher.on_preview(write_preview(context, network, fitness, previews_directory))
        return True

    def list_files(self) -> list[str]:
        """Return the names of the files that a checkpoint must include."""
        return [self.snapshot.file_name] if self.snapshot else []

    def state_dict(self) -> dict[str, Any]:
        """Return the validation schedule, the best fitness and the snapshot, for a checkpoint."""
        return {
            "share": self._due_fraction,
            "seconds": self._due_elapsed,
            "best": self._best_fitness,
            "snapshot": self.snapshot and to_json(self.snapshot),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the state that `state_dict` returned."""
        self._due_fraction = state["share"]
        self._due_elapsed = state["seconds"]
        self._best_fitness = state["best"]
        snapshot = state["snapshot"]
        self.snapshot = snapshot and from_json(Snapshot, snapshot, "snapshot")
