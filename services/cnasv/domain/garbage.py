"""The garbage-collection queue: key prefixes that may contain unreferenced objects.

Only queued prefixes are collected, never the whole store. A service that is given another's bucket,
or whose database is being restored, must not delete objects that it does not know.
"""

from sqlalchemy import delete, insert, select, update
from sqlalchemy.orm import Session

from cnasv.infra.database import Now
from cnasv.infra.tables import Dataset, GarbagePrefix, Job, Part, generate_id

LATE_WRITER_SECONDS = 3600
"""How long an attempt that has lost its lease may still be writing."""
RETENTION_SECONDS = 7 * 86400
"""How long an unfinished upload, a failed job's checkpoint and an offline worker are kept."""


def enqueue_prefixes(
    session: Session, *prefixes: str, immediately: bool = True, late_writers: bool = False
) -> None:
    """Queue `prefixes` for collection: now, after `LATE_WRITER_SECONDS`, or both."""
    delays = []
    if immediately:
        delays.append(0)
    if late_writers:
        delays.append(LATE_WRITER_SECONDS)
    now = session.execute(select(Now())).scalar_one()
    rows = [
        {"id": generate_id(), "prefix": prefix, "due_at": now + delay}
        for prefix in prefixes
        for delay in delays
    ]
    if rows:
        session.execute(insert(GarbagePrefix), rows)


def expire_abandoned(session: Session) -> None:
    """Drop unused parts and failed jobs' checkpoints after `RETENTION_SECONDS`."""
    cutoff = Now() - RETENTION_SECONDS
    delete_unused_parts = delete(Part).where(Part.dataset_id.is_(None), Part.created_at < cutoff)
    enqueue_prefixes(session, *session.scalars(delete_unused_parts.returning(Part.prefix)))
    is_expired = Job.state == "failed", Job.changed_at < cutoff, Job.checkpoint.is_not(None)
    drop_checkpoints = update(Job).where(*is_expired).values(checkpoint=None).returning(Job.id)
    enqueue_prefixes(session, *(f"jobs/{job_id}" for job_id in session.scalars(drop_checkpoints)))


def list_due_prefixes(session: Session, limit: int) -> list[GarbagePrefix]:
    """Return up to `limit` entries that are due, oldest first."""
    query = (
        select(GarbagePrefix).where(GarbagePrefix.due_at <= Now()).order_by(GarbagePrefix.due_at)
    )
    return list(session.scalars(query.limit(limit)))


def dequeue_prefix(session: Session, entry: GarbagePrefix) -> None:
    """Remove an entry whose prefix has been collected."""
    session.execute(delete(GarbagePrefix).where(GarbagePrefix.id == entry.id))


def get_referenced_prefixes(session: Session, prefix: str) -> list[str] | None:
    """Return the keys and key prefixes to keep under `prefix`, or None if its owner is deleted."""
    kind, owner_id = prefix.split("/")
    if kind == "parts":
        in_use = session.scalar(select(Part.id).where(Part.prefix == prefix).limit(1))
        return [prefix] if in_use else None
    if kind == "jobs":
        if (job := session.get(Job, owner_id)) is None:
            return None
        referenced = [file["key"] for file in (job.bundle or {}).values()]
        if job.checkpoint:
            referenced += job.checkpoint["keys"].values()
        if job.state == "running":
            referenced.append(f"{prefix}/attempt-{job.attempt}/")
        return referenced
    # The dataset's row is read first, so that a concurrent publication shows in one of the reads.
    dataset = session.get_one(Dataset, owner_id)
    sharing_query = select(Dataset.prefix).where(Dataset.prefix.startswith(f"{prefix}/"))
    referenced = [f"{published}/" for published in session.scalars(sharing_query)]
    if dataset.worker_name is not None:
        referenced.append(f"{prefix}/import-{dataset.attempt}/")
    return None if dataset.deleted and not referenced else referenced
