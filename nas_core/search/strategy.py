"""The interface between a job and its search strategy."""

from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import Any, ClassVar

from torch import Tensor

from nas_core.networks.blueprint import Blueprint
from nas_core.networks.operations import ConvBnRelu
from nas_core.nn.network import Network
from nas_core.schema.constraints import Constraints, LatencyFunction
from nas_core.schema.events import EventSink
from nas_core.schema.plan import Plan, Stage
from nas_core.schema.reports import Candidate, CellSearchReport
from nas_core.search.mutations import mutate_blueprint, sample_mutation
from nas_core.training.components import TrainingComponents
from nas_core.training.trainer import Trainer
from nas_core.training.trial import Trial

REFERENCE_MUTATION_DRAWS = 30
MAX_REFERENCE_MACS_FACTOR = 1.2


@dataclass(frozen=True)
class SearchContext:
    """What the job provides to its strategy."""

    plan: Plan
    components: TrainingComponents
    trainer: Trainer
    files_directory: Path
    """For write-once files that belong to checkpoints; see `Strategy.list_files`."""
    emit: EventSink
    measure_latency_ms: LatencyFunction | None = None

    @property
    def constraints(self) -> Constraints:
        """All ranks must check a network together, because the leader broadcasts its latency."""
        return self.plan.get_constraints(self.measure_latency_ms)


@dataclass(frozen=True)
class SearchResult:
    """The search's results, for the report."""

    candidates: list[Candidate] = field(default_factory=list)
    winner_id: int | None = None
    cells: CellSearchReport | None = None
    blueprints: list[Blueprint] = field(default_factory=list)
    """One for each candidate."""


class Strategy:
    """Proposes the networks to train. The job runs the clock and the checkpoints.

    The base class does not search: the plan's network goes straight to final training.
    """

    trains_final_network: ClassVar[bool] = False
    """Whether the search trains the one network that final training continues. Its divergence
    then fails the job, whereas a diverged candidate is merely discarded."""

    def __init__(self, context: SearchContext) -> None:
        self.context = context

    @property
    def has_search_phase(self) -> bool:
        """Whether the job reports a search phase."""
        return False

    def propose(self, spent: float) -> tuple[Network, Stage] | None:
        """Return the next network to train, or None once the search is over."""
        return None

    def step(self, trial: Trial, progress: float) -> Tensor:
        """Run one step of the proposed network at `progress`, from 0 to 1. Return its loss."""
        return self.context.trainer.run_train_step(trial, progress)

    def has_static_graph(self, trial: Trial) -> bool:
        """Return whether every step of `trial` runs the same operations, as CUDA graphs require."""
        return not trial.network.blueprint.is_supernet

    def record(self, network: Network) -> None:
        """Receive the proposed network after its training."""

    def build_winner(self) -> Network:
        """Return the network for final training."""
        return self.context.components.network_factory.build_initial_network()

    def sample_random_reference(
        self, winner: Blueprint, baseline_stage: Stage, rng: Random
    ) -> tuple[Blueprint, Stage]:
        """Return a comparison's random network, which costs about as much as `winner`.

        The stage to train it with has the length of `baseline_stage`.
        """
        reference = self.context.plan.initial_blueprint
        if not any(node.group and isinstance(node.operation, ConvBnRelu) for node in winner.nodes):
            return reference, baseline_stage
        max_macs = MAX_REFERENCE_MACS_FACTOR * winner.multiply_adds
        for serial in range(REFERENCE_MUTATION_DRAWS):
            mutant = mutate_blueprint(reference, sample_mutation(reference, serial, rng))
            if not mutant or mutant.multiply_adds > max_macs:
                continue
            if self.context.constraints.allows(mutant):
                reference = mutant
                if reference.multiply_adds >= winner.multiply_adds:
                    break
        return reference, baseline_stage

    def get_result(self) -> SearchResult:
        """Return what the search found."""
        return SearchResult()

    def list_files(self) -> list[str]:
        """Return the names in the context's `files_directory` that are still needed."""
        return []

    def state_dict(self) -> dict[str, Any]:
        """Return the state to checkpoint, as JSON values and tensors."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the state that `state_dict` returned."""
