"""The collaborators of a running job on one rank."""

from dataclasses import dataclass

from nas_core.distributed.process_group import ProcessGroup
from nas_core.networks.blueprint import Blueprint
from nas_core.runner.control import JobControl, Watcher
from nas_core.schema.constraints import Constraints, LatencyFunction
from nas_core.schema.events import EventSink
from nas_core.schema.plan import Plan
from nas_core.training.budget_clock import BudgetClock
from nas_core.training.checkpoints import CheckpointStore
from nas_core.training.components import TrainingComponents
from nas_core.training.trainer import Trainer


@dataclass(frozen=True, kw_only=True)
class JobContext:
    """Created once per job and rank. The mutable state is in `JobState`."""

    components: TrainingComponents
    trainer: Trainer
    clock: BudgetClock
    control: JobControl
    watcher: Watcher
    emit: EventSink
    checkpoint_store: CheckpointStore
    latency_profiler: LatencyFunction
    """The job's one profiler. Only the leader calls it directly."""

    @property
    def plan(self) -> Plan:
        """The job's plan."""
        return self.components.environment.plan

    @property
    def process_group(self) -> ProcessGroup:
        """The ranks that run the job."""
        return self.components.environment.process_group

    @property
    def constraints(self) -> Constraints:
        """All ranks must check a network together; see `measure_latency_ms`."""
        return self.plan.get_constraints(self.measure_latency_ms)

    def measure_latency_ms(self, blueprint: Blueprint) -> float:
        """Return the leader's measurement on every rank. All ranks call it together."""
        local_ms = self.latency_profiler(blueprint) if self.process_group.is_leader else None
        milliseconds: float = self.process_group.broadcast_object(local_ms)
        return milliseconds
