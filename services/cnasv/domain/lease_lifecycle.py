"""The lease lifecycle that job attempts and import attempts share.

The monitor grants a lease, and notifies the worker until it claims the lease. The worker then
renews it periodically. The attempt ends when it succeeds or is released: by its worker, by the
monitor after the lease expires, or when the worker deregisters.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from sqlalchemy import ColumnElement, Select
from sqlalchemy.orm import InstrumentedAttribute, Session

from cnasv.domain import cooldowns
from cnasv.failures import LEASE_EXPIRED, AttemptFailure
from cnasv.infra.database import Now
from cnasv.infra.tables import Dataset, Job, Worker


class LeasedAttempt(Protocol):
    """An attempt at a job or an import."""

    def release(self, session: Session, failure: AttemptFailure | None = None) -> None:
        """End the attempt without a result. It has no effect once the lease is lost."""


class ActiveLease(NamedTuple):
    """One worker's lease on an attempt."""

    worker_name: str
    subject_id: str
    """The id of the job or the dataset."""
    attempt_number: int


class FailureCount(NamedTuple):
    """The result of counting one more failure against a job or a dataset."""

    values: dict[str, int]
    """The new counter value, by attribute name."""
    is_final: bool
    """The retry limit is reached."""


def count_failure(row: Job | Dataset, failure: AttemptFailure) -> FailureCount:
    """Add `failure` to the matching counter of `row`, without modifying `row`."""
    failure_count = getattr(row, failure.counter_name) + 1
    return FailureCount({failure.counter_name: failure_count}, failure_count >= failure.max_count)


@dataclass(frozen=True, kw_only=True, eq=False)
class LeaseLifecycle:
    """Finds, expires and releases one kind of lease, given the columns that store it."""

    active_leases: Select[Any, str, int]
    """Selects the fields of `ActiveLease` for every lease of this kind."""
    worker_name: InstrumentedAttribute[Any]
    claimed: InstrumentedAttribute[bool]
    expires_at: InstrumentedAttribute[Any]
    create_attempt: Callable[[str, int], LeasedAttempt]
    confirm_expired: Callable[[Session, str], bool] = lambda session, subject_id: True
    """Called just before an expired attempt is released. Returning False keeps the attempt."""

    def list_unclaimed(self, session: Session) -> list[ActiveLease]:
        """Return the leases that their workers have not claimed yet."""
        return self._list_leases(session, ~self.claimed)

    def release_expired(self, session: Session, cooldown_seconds: float) -> None:
        """Release every attempt with an expired lease.

        A worker that never claimed its lease is not receiving messages, and gets a cooldown.
        """
        is_expired = self.expires_at < Now()
        never_claimed = self.active_leases.where(is_expired, ~self.claimed)
        is_unreachable = Worker.name.in_(never_claimed.with_only_columns(self.worker_name))
        cooldowns.start_cooldown(
            session, is_unreachable, cooldowns.QUEUE_UNREACHABLE, cooldown_seconds
        )
        for _, subject_id, attempt_number in self._list_leases(session, is_expired):
            if self.confirm_expired(session, subject_id):
                self.create_attempt(subject_id, attempt_number).release(session, LEASE_EXPIRED)

    def release_worker(self, session: Session, worker_name: str) -> None:
        """Release every attempt on a worker, without counting a failure."""
        leases = self._list_leases(session, self.worker_name == worker_name)
        for _, subject_id, attempt_number in leases:
            self.create_attempt(subject_id, attempt_number).release(session)

    def _list_leases(self, session: Session, condition: ColumnElement[bool]) -> list[ActiveLease]:
        # A job has one row per device, and so may have several on one worker.
        rows = session.execute(self.active_leases.where(condition).distinct())
        return [ActiveLease(*row) for row in rows]
