"""Aggregates steps into a progress event about once a second."""

import math

from torch import Tensor

from nas_core.schema.events import Progress
from nas_core.training.budget_clock import BudgetClock

INTERVAL_GROWTH_SECONDS = 600
"""After this long, the interval between events grows with the job's age, to bound the history."""


class ProgressTracker:
    """Accumulates the loss and the step count between events."""

    def __init__(self, clock: BudgetClock) -> None:
        self._clock = clock
        self._last_event_seconds = clock.seconds
        self._interval_seconds = 0.0
        self._step_count = 0
        self._loss_sum: Tensor | float = 0.0
        self._completed_fraction = 0.0

    def record_step(self, loss: Tensor, remaining: float, batch_size: int) -> Progress | None:
        """Return an event if one is due. `remaining` is in the clock's unit.

        The loss stays on its device until then, to avoid synchronizing with a GPU.
        """
        clock = self._clock
        self._loss_sum = self._loss_sum + loss
        self._step_count += 1
        elapsed_seconds = clock.seconds - self._last_event_seconds
        if elapsed_seconds <= self._interval_seconds:
            return None
        mean_loss = float(self._loss_sum) / self._step_count
        steps_per_second = self._step_count / elapsed_seconds
        self._last_event_seconds = clock.seconds
        self._interval_seconds = max(1.0, clock.seconds / INTERVAL_GROWTH_SECONDS)
        self._step_count = 0
        self._loss_sum = 0.0
        completed_fraction = clock.elapsed / (clock.elapsed + remaining)
        self._completed_fraction = max(self._completed_fraction, completed_fraction)
        return Progress(
            step=clock.steps,
            done=self._completed_fraction,
            seconds_left=remaining / steps_per_second if clock.unit == "steps" else remaining,
            loss=mean_loss if math.isfinite(mean_loss) else None,
            images_per_second=steps_per_second * batch_size,
        )
