"""Stops unpromising candidates early, by their loss on the same few training batches.

The loss varies more between ordinary batches than between candidates.
"""

from typing import Any

import torch

from nas_core.training.batch_norm import iterate_fixed_batches
from nas_core.training.components import TrainingComponents
from nas_core.training.trial import Trial

HISTORY_LENGTH = 9
MIN_HISTORY_LENGTH = 3
PROMISING_FRACTION = 1 / 3
FIXED_BATCH_COUNT = 3


class EarlyStopper:
    """Compares each trial once with the most recent trials."""

    def __init__(self) -> None:
        self._recent_losses: list[float] = []
        self.has_checked_trial = False

    def start_next_trial(self) -> None:
        """Reset `has_checked_trial`."""
        self.has_checked_trial = False

    def should_stop_trial(self, loss: float) -> bool:
        """Record `loss`, and return whether it is outside the best third of the recent ones."""
        history = self._recent_losses[-HISTORY_LENGTH:]
        self._recent_losses = [*history, loss]
        self.has_checked_trial = True
        if len(history) < MIN_HISTORY_LENGTH:
            return False
        better_count = sum(other < loss for other in history)
        return better_count > PROMISING_FRACTION * len(history)

    def state_dict(self) -> dict[str, Any]:
        """Return the recent losses and whether the current trial was checked, for a checkpoint."""
        losses = torch.tensor(self._recent_losses, dtype=torch.float64)
        return {"earlier": losses, "judged": self.has_checked_trial}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the state that `state_dict` returned."""
        self._recent_losses = state["earlier"].tolist()
        self.has_checked_trial = state["judged"]


def compute_fixed_batch_loss(trial: Trial, components: TrainingComponents) -> float:
    """Return the trial's loss on the batches that all trials are compared on."""
    batches = iterate_fixed_batches(trial, components, FIXED_BATCH_COUNT)
    return components.objective.compute_mean_loss(trial.network, batches)
