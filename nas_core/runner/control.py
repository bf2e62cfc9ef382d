"""How a caller observes and controls a job, and how the ranks agree on its requests."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from nas_core.distributed.process_group import ProcessGroup
from nas_core.schema.events import Event, EventSink
from nas_core.training.budget_clock import BudgetClock

CHECKPOINT_SECONDS = 30


@dataclass(frozen=True)
class Watcher:
    """A job's callbacks. Each is called on the training thread."""

    on_event: EventSink = lambda event: None
    on_checkpoint: Callable[[Path], None] = lambda directory: None
    on_pulse: Callable[[float], None] = lambda silence_seconds: None
    """The heartbeat, after every batch. It gets the seconds of any long operation that follows."""
    on_preview: Callable[[Path], None] | None = None
    """Gets a bundle of the best network so far. The directory exists until two more are written."""
    wants_stop: Callable[[], bool] = lambda: False
    """Whether to write a checkpoint and raise `JobStoppedError`."""
    wants_finish: Callable[[], bool] = lambda: False
    """Whether to end training early, and export the best network so far."""
    wanted_budget: Callable[[], float | None] = lambda: None
    """The budget in seconds, if it is no longer the one in the job's options."""
    checkpoint_seconds: float = CHECKPOINT_SECONDS


class EventDispatcher:
    """Sends every event to each of its sinks, in order."""

    def __init__(self, sinks: Iterable[EventSink]) -> None:
        self._sinks = tuple(sinks)

    def __call__(self, event: Event) -> None:
        for sink in self._sinks:
            sink(event)


class JobControl:
    """The watcher's requests, identical on all ranks.

    Any rank can stop the job. Only the leader's other requests count.
    """

    def __init__(
        self,
        watcher: Watcher,
        clock: BudgetClock,
        process_group: ProcessGroup,
        budget_seconds: float | None,
    ) -> None:
        self._watcher = watcher
        self._clock = clock
        self._is_leader = process_group.is_leader
        self._last_checkpoint_seconds: float | None = None
        self.should_stop = False
        self.should_finish = False
        self.should_checkpoint = False
        self.requested_budget_seconds = budget_seconds

    def poll_finish_request(self) -> bool:
        """Return whether a finish is requested, without waiting for a step. All ranks call it."""
        is_requested = self._watcher.wants_finish()
        [request_count] = self._clock.synchronize(is_requested and self._is_leader)
        return self.should_finish or bool(request_count)

    def synchronize_requests(self) -> None:
        """Poll the watcher, and share its requests and the clock in one allreduce."""
        watcher = self._watcher
        now = self._clock.local_seconds
        if self._last_checkpoint_seconds is None or self.should_checkpoint:
            self._last_checkpoint_seconds = now
        leader_requests = (
            now - self._last_checkpoint_seconds >= watcher.checkpoint_seconds,
            watcher.wants_finish(),
            watcher.wanted_budget() or 0,
        )
        stop, checkpoint, finish, budget_seconds = self._clock.synchronize(
            watcher.wants_stop(), *(leader_requests if self._is_leader else (0, 0, 0))
        )
        self.should_stop = bool(stop)
        self.should_checkpoint = bool(stop or checkpoint)
        self.should_finish = self.should_finish or bool(finish)
        self.requested_budget_seconds = budget_seconds or self.requested_budget_seconds
