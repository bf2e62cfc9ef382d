"""Stores and reads job events. A counter on the job's row makes their ids commit in order."""

from collections.abc import Collection, Sequence
from dataclasses import asdict

from sqlalchemy import insert, select, update
from sqlalchemy.orm import Session

from cnasv.infra.tables import Event, Job, Json
from cnasv.schemas import TERMINAL_STATES, StateChanged

PAGE_SIZE = 1000


def store_attempt_events(
    session: Session, job_id: str, attempt: int, first_index: int, bodies: Sequence[Json]
) -> None:
    """Store an attempt's events exactly once and in order.

    `first_index` is the position of `bodies[0]` among the attempt's events. Duplicates are dropped.
    So are events after a gap, which the worker will resend.
    """
    is_current = (Job.id == job_id, Job.attempt == attempt, Job.state == "running")
    # An update rather than a select, to lock the row until the counter is incremented.
    lock_statement = (
        update(Job).where(*is_current).values(attempt=attempt).returning(Job.attempt_events)
    )
    stored_count = session.scalar(lock_statement)
    if stored_count is None or first_index > stored_count:
        return
    new_bodies = bodies[stored_count - first_index :]
    if not new_bodies:
        return
    changes: Json = {"attempt_events": stored_count + len(new_bodies)}
    if progress_bodies := [body for body in new_bodies if body["kind"] == "progress"]:
        changes |= {name: progress_bodies[-1][name] for name in ("done", "seconds_left")}
    _append_events(session, job_id, new_bodies, changes)


def store_state_change(session: Session, job_id: str, change: StateChanged) -> None:
    """Append the event for a state transition."""
    _append_events(session, job_id, [asdict(change)], {})


def _append_events(session: Session, job_id: str, bodies: Sequence[Json], changes: Json) -> None:
    statement = update(Job).where(Job.id == job_id)
    statement = statement.values(event_count=Job.event_count + len(bodies), **changes)
    last_id, attempt = session.execute(statement.returning(Job.event_count, Job.attempt)).one()
    rows = [
        {"job_id": job_id, "id": event_id, "attempt": attempt, "body": body}
        for event_id, body in enumerate(bodies, last_id - len(bodies) + 1)
    ]
    session.execute(insert(Event), rows)


def read_page(session: Session, job_id: str, after_id: int) -> tuple[list[Event], bool]:
    """Return the events after `after_id`, and whether they are the job's final ones.

    They are final if the job has ended or been deleted.
    """
    job = session.execute(select(Job.state, Job.event_count).filter_by(id=job_id)).first()
    if job is None:
        return [], True
    query = select(Event).where(Event.job_id == job_id, Event.id > after_id).order_by(Event.id)
    page = list(session.scalars(query.limit(PAGE_SIZE)))
    return page, job.state in TERMINAL_STATES and (
        page[-1].id if page else after_id
    ) >= job.event_count


def get_last_event_ids(session: Session, job_ids: Collection[str]) -> dict[str, int]:
    """Return the id of each job's most recent event."""
    rows = session.execute(select(Job.id, Job.event_count).where(Job.id.in_(job_ids)))
    return {row.id: row.event_count for row in rows}
