"""Terminates a rank that is alive but makes no progress, such as one blocked on a hung peer."""

import faulthandler
import threading
import time
from collections import deque

from cnasv.failures import AttemptFailure
from cnasv.worker.child import ParentConnection

STEP_WINDOW_SIZE = 20
SLOW_STEP_FACTOR = 5
"""The timeout is at least this multiple of the longest of the last `STEP_WINDOW_SIZE` steps."""
STARTUP_FACTOR = 10
"""Multiplies the timeout during planning, when no step has been timed yet."""
EXPORT_FACTOR = 100


class Watchdog:
    """Fails the attempt if `record_progress` is not called within the current timeout."""

    def __init__(self, parent: ParentConnection, stall_seconds: float) -> None:
        self._parent = parent
        self._stall_seconds = stall_seconds
        self._started_at = time.monotonic()
        self._last_progress_at = self._started_at
        self._step_seconds = deque[float](maxlen=STEP_WINDOW_SIZE)
        self._timeout_seconds = STARTUP_FACTOR * stall_seconds
        self._is_exporting = False
        threading.Thread(target=self._exit_on_timeout, name="watchdog", daemon=True).start()

    def record_progress(self, expected_idle_seconds: float = 0) -> None:
        """Restart the timer, with a timeout of at least `expected_idle_seconds`."""
        previous_progress_at = self._last_progress_at
        self._last_progress_at = time.monotonic()
        self._step_seconds.append(self._last_progress_at - previous_progress_at)
        if not self._is_exporting:
            slow_step_timeout = SLOW_STEP_FACTOR * max(self._step_seconds)
            self._timeout_seconds = max(
                self._stall_seconds, expected_idle_seconds, slow_step_timeout
            )

    def extend_timeout_for_export(self) -> None:
        """Allow for scoring the exported model, which can take as long as training did.

        That phase does not call `record_progress`.
        """
        self._is_exporting = True
        elapsed_seconds = time.monotonic() - self._started_at
        self._timeout_seconds = max(EXPORT_FACTOR * self._stall_seconds, elapsed_seconds)

    def _exit_on_timeout(self) -> None:
        while (idle_seconds := time.monotonic() - self._last_progress_at) < self._timeout_seconds:
            time.sleep(1)
        faulthandler.dump_traceback()
        message = (
            f"The job made no progress for {idle_seconds:,.0f} s "
            f"(timeout: {self._timeout_seconds:,.0f} s)."
        )
        failure = AttemptFailure(message, "interruption", suspects_nccl=not self._is_exporting)
        self._parent.exit("failed", failure)
