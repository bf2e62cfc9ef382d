"""Buffers an attempt's events, and resends them through the log queue until they are stored."""

import threading
import time

from sqlalchemy.orm import Session

from cnasv.domain import events
from cnasv.domain.attempts import Attempt
from cnasv.infra.queues import Queues
from cnasv.infra.tables import Json

RESEND_SECONDS = 3.0
MAX_EVENTS_PER_MESSAGE = 200


class Outbox:
    """The events of one attempt that are not yet in the database. It is thread-safe."""

    def __init__(self, queues: Queues, attempt: Attempt) -> None:
        self._queues = queues
        self._attempt = attempt
        self._lock = threading.Lock()
        self._pending: list[Json] = []
        self._stored_count = 0
        self._sent_count = 0
        self._last_acknowledged_at = time.monotonic()

    def add(self, body: Json) -> None:
        """Append an event."""
        with self._lock:
            if not self._pending:
                self._last_acknowledged_at = time.monotonic()
            self._pending.append(body)

    def acknowledge(self, stored_count: int) -> None:
        """Discard the events that are among the first `stored_count` of the attempt."""
        with self._lock:
            if stored_count > self._stored_count:
                del self._pending[: stored_count - self._stored_count]
                self._stored_count = stored_count
                self._last_acknowledged_at = time.monotonic()

    def publish(self) -> None:
        """Send new events. After `RESEND_SECONDS` without an acknowledgement, resend all."""
        with self._lock:
            if time.monotonic() - self._last_acknowledged_at > RESEND_SECONDS:
                self._sent_count = self._stored_count
                self._last_acknowledged_at = time.monotonic()
            first_index = max(self._sent_count, self._stored_count)
            bodies = self._pending[first_index - self._stored_count :][:MAX_EVENTS_PER_MESSAGE]
            self._sent_count = first_index + len(bodies)
        if bodies:
            job_id = self._attempt.job_id
            attempt = self._attempt.number
            self._queues.publish_log(
                {"job_id": job_id, "attempt": attempt, "first": first_index, "bodies": bodies}
            )

    def flush_to_database(self, session: Session) -> None:
        """Store the pending events directly.

        Call it in the attempt's last transaction, so that the final state is the last event stored.
        """
        with self._lock:
            first_index = self._stored_count
            bodies = list(self._pending)
        events.store_attempt_events(
            session, self._attempt.job_id, self._attempt.number, first_index, bodies
        )
