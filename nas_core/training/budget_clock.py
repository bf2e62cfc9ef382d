"""Tracks how much of a job's budget is spent. This one value drives every schedule."""

import time
from typing import Literal

import torch

from nas_core.distributed.process_group import SINGLE_PROCESS, ProcessGroup


class BudgetClock:
    """Counts steps and seconds, and maps them to a position in the plan."""

    def __init__(
        self,
        unit: Literal["seconds", "steps"],
        start_time: float,
        process_group: ProcessGroup = SINGLE_PROCESS,
    ) -> None:
        """`start_time` is a value of `time.monotonic`."""
        self.unit = unit
        self.steps = 0
        self.seconds = 0.0
        """By the leader's clock, at the last call of `synchronize`."""
        self.rate = 1.0
        """The plan's units per real unit."""
        self._offset = 0.0
        self._start_time = start_time
        self._process_group = process_group

    @property
    def local_seconds(self) -> float:
        """By this rank's clock. Nothing that the ranks must agree on may depend on it."""
        return time.monotonic() - self._start_time

    @property
    def elapsed(self) -> float:
        """The real seconds or steps, according to `unit`."""
        return self.seconds if self.unit == "seconds" else self.steps

    @property
    def spent(self) -> float:
        """The position in the plan, which differs from `elapsed` after `rescale`."""
        return self._offset + self.rate * self.elapsed

    def synchronize(self, *values: float) -> list[float]:
        """Set `seconds` from the leader's clock. Return `values` summed in the same allreduce."""
        leader_seconds = self.local_seconds if self._process_group.is_leader else 0.0
        buffer = torch.tensor([leader_seconds, *values], dtype=torch.float64)
        self._process_group.all_reduce_sum(buffer)
        self.seconds, *sums = buffer.tolist()
        return sums

    def rescale(self, planned_length: float, real_length: float) -> None:
        """Make the next `planned_length` of every schedule take `real_length`."""
        if planned_length > 0:
            spent = self.spent
            self.rate = planned_length / real_length
            self._offset = spent - self.rate * self.elapsed

    def state_dict(self) -> dict[str, float]:
        """Return the elapsed seconds and steps, and the rescaling, for a checkpoint."""
        return {
            "seconds": self.seconds,
            "steps": self.steps,
            "rate": self.rate,
            "offset": self._offset,
        }

    def load_state_dict(self, state: dict[str, float]) -> None:
        """Restore the state that `state_dict` returned."""
        self.seconds = state["seconds"]
        self.steps = int(state["steps"])
        self.rate = state["rate"]
        self._offset = state["offset"]
        self._start_time = time.monotonic() - self.seconds
