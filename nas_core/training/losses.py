"""The training loss, as a sum of named terms."""

from collections.abc import Mapping
from functools import reduce
from operator import add
from typing import Protocol

from torch import Tensor

from nas_core.training.objective import Objective, TrainingBatch

TASK_LOSS = "task"
"""The name of the term that every trial has. Progress events report only this term."""


class LossTerm(Protocol):
    """One summand of the loss. It may be captured in a CUDA graph, so it must not synchronize."""

    def __call__(self, objective: Objective, batch: TrainingBatch, logits: Tensor) -> Tensor:
        """Return the weighted term, given the network's `logits` for `batch`."""


def compute_task_loss(objective: Objective, batch: TrainingBatch, logits: Tensor) -> Tensor:
    """Return the task's criterion on the network's main head."""
    return objective.apply_criterion(logits, batch.targets)


def sum_losses(losses: Mapping[str, Tensor]) -> Tensor:
    """Return the sum of the terms. Unlike `sum`, it launches no kernel for a single term."""
    return reduce(add, losses.values())
