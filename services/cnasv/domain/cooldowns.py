"""Cooldowns: a worker that is alive but cannot run work gets none for a while, so others do."""

from sqlalchemy import ColumnElement, update
from sqlalchemy.orm import Session

from cnasv.infra.database import Now
from cnasv.infra.tables import Worker

DISK_FULL = "on a worker whose disk is full"
STORE_UNREACHABLE = "on a worker that cannot reach the object store"
STORE_FULL = "on a worker that found the object store full"
QUEUE_UNREACHABLE = "on a worker that cannot reach the job queue"

IN_COOLDOWN = Worker.cooldown_until > Now()


def start_cooldown(
    session: Session, worker_filter: ColumnElement[bool], reason: str, duration_seconds: float
) -> None:
    """Assign no work to the matching workers for `duration_seconds`. Users see `reason`."""
    session.execute(
        update(Worker)
        .where(worker_filter)
        .values(cooldown_reason=reason, cooldown_until=Now() + duration_seconds)
    )
