"""Rescales a running job's schedule when its budget changes or it must finish early."""

from nas_core.runner.context import JobContext
from nas_core.runner.state import JobState

COOLDOWN_FRACTION = 0.1
MAX_COOLDOWN_SECONDS = 60.0
"""A job that must finish early runs through the rest of its schedule in this fraction of its
elapsed time. Weights taken at a high learning rate would score many points worse."""


class ScheduleController:
    """Applies length-changing requests to the clock, which every schedule follows."""

    def __init__(self, context: JobContext, state: JobState) -> None:
        self._context = context
        self._state = state

    def estimate_remaining(self) -> float:
        """Return the real seconds or steps until the job ends, including finalization."""
        return self._get_planned_remainder() / self._context.clock.rate + self._get_reserve()

    def apply_requests(self) -> bool:
        """Start the cooldown or apply a new budget, if requested. Return whether it did."""
        clock = self._context.clock
        control = self._context.control
        final = self._state.final
        requested_seconds = control.requested_budget_seconds
        if final and final.is_cooling_down:
            return False
        if final and control.should_finish:
            final.is_cooling_down = True
            final.reference_length = 0
            fraction = min(COOLDOWN_FRACTION, MAX_COOLDOWN_SECONDS / clock.seconds)
            real_length = min(fraction * clock.elapsed, self._get_planned_remainder() / clock.rate)
        elif requested_seconds and requested_seconds != self._state.budget_seconds:
            self._state.budget_seconds = requested_seconds
            real_length = requested_seconds - self._get_reserve() - clock.seconds
        else:
            return False
        clock.rescale(self._get_planned_remainder(), max(1.0, real_length))
        return True

    def _get_reserve(self) -> float:
        final = self._state.final
        return final.reserve_seconds if final else self._context.plan.reserve_seconds

    def _get_planned_remainder(self) -> float:
        """Return the length until training ends, in the plan's units."""
        final = self._state.final
        trial = self._state.trial
        if final and trial:
            return max(0.0, trial.length - trial.elapsed) + final.reference_length
        return self._context.plan.get_remaining_length(self._context.clock.spent)
