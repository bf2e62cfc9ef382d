"""Import attempts, which are leased to workers as job attempts are."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from sqlalchemy import ColumnElement, select, update
from sqlalchemy.orm import Session

from cnasv.domain import garbage
from cnasv.domain.import_scheduling import (
    IS_IMPORTING,
    NOT_SCHEDULED,
    REJECTED_BY,
    is_rejected_by_all,
)
from cnasv.domain.lease_lifecycle import LeaseLifecycle, count_failure
from cnasv.failures import STORE_FULL, AttemptFailure
from cnasv.infra.database import Now
from cnasv.infra.tables import Dataset, Json

UNASSIGNED: Json = {"worker_name": None, "claimed": False, "waiting": None}
"""Clears a lease. `expires_at` stays: it tells the scheduler when the owner was last served."""


@dataclass(frozen=True)
class ImportAttempt:
    """One attempt at an import. Once it has lost its lease, its updates have no effect."""

    dataset_id: str
    number: int

    @property
    def prefix(self) -> str:
        """The key prefix under which only this attempt writes."""
        return f"datasets/{self.dataset_id}/import-{self.number}"

    def claim(self, session: Session) -> Dataset | None:
        """Claim the lease. Return None if the queue message is a duplicate or is stale."""
        if not self._update(session, ~Dataset.claimed, claimed=True, waiting=None):
            return None
        return session.get_one(Dataset, self.dataset_id)

    def renew(
        self, session: Session, lease_seconds: float, done: float, waiting: str | None = None
    ) -> bool:
        """Extend the lease and record progress. Return False if the lease is lost."""
        return self._update(session, expires_at=Now() + lease_seconds, done=done, waiting=waiting)

    def succeed(self, session: Session, files: list[str], report: Json) -> bool:
        """Publish the packed dataset's `files`. Return False if the lease is lost."""
        results = {"prefix": self.prefix, "files": files, "report": report}
        return self._update(session, state="ready", done=1, **results, **UNASSIGNED)

    def release(self, session: Session, failure: AttemptFailure | None = None) -> None:
        """End the attempt without a result. The import is retried unless `failure` is final."""
        garbage.enqueue_prefixes(session, f"datasets/{self.dataset_id}", late_writers=True)
        if failure and self._record_failure(session, failure):
            error_values: Json = {
                "error": failure.sanitized_message,
                "fault": failure.fault,
                "question": failure.question and asdict(failure.question),
            }
            self._update(session, state="failed", **error_values, **UNASSIGNED)
        else:
            self._update(session, done=0, **UNASSIGNED | {"waiting": NOT_SCHEDULED})

    def _record_failure(self, session: Session, failure: AttemptFailure) -> bool:
        """Count a failure of a claimed attempt, and return whether it is final."""
        if not self._update(session, Dataset.claimed.is_(True), done=0):  # Also locks the row.
            return False
        dataset = session.get_one(Dataset, self.dataset_id, populate_existing=True)
        if failure.cause == "disk_space":
            assert dataset.worker_name
            rejected_by = [*(getattr(dataset, REJECTED_BY.key) or []), dataset.worker_name]
            self._update(session, **{REJECTED_BY.key: rejected_by})
            return is_rejected_by_all(session, rejected_by)
        if failure.cause == "memory":  # Unlike a job, an import has no batch size to halve.
            failure = replace(failure, cause="error")
        failure_count = count_failure(dataset, failure)
        self._update(session, **failure_count.values)
        # Decoding everything again would not make the result fit in the store.
        return failure_count.is_final or failure == STORE_FULL

    def _update(self, session: Session, *conditions: ColumnElement[bool], **values: Any) -> bool:
        """Update the dataset if this attempt holds its lease, and return whether it did."""
        statement = update(Dataset).where(
            Dataset.id == self.dataset_id,
            Dataset.attempt == self.number,
            Dataset.worker_name.is_not(None),
            *conditions,
        )
        return session.scalar(statement.values(**values).returning(Dataset.id)) is not None


IMPORT_LEASES = LeaseLifecycle(
    active_leases=select(Dataset.worker_name, Dataset.id, Dataset.attempt).where(
        IS_IMPORTING, Dataset.worker_name.is_not(None)
    ),
    worker_name=Dataset.worker_name,
    claimed=Dataset.claimed,
    expires_at=Dataset.expires_at,
    create_attempt=ImportAttempt,
)
