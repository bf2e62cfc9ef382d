"""Finds the training that an attempt did after the job's last stored checkpoint."""

from dataclasses import dataclass

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from cnasv.infra.tables import Event, Job, Json
from nas_core.schema.events import Progress


@dataclass(frozen=True)
class LostProgress:
    """Training that must be repeated, and the message that tells the user."""

    message: str
    done: float
    """The completed fraction of the job at the checkpoint that it will resume from."""


def find_lost_progress(session: Session, job: Job) -> LostProgress | None:
    """Compare the current attempt's last progress event with the job's checkpoint.

    It reads only stored state, so it also covers a worker that died without reporting.
    """
    latest = _get_last_progress(session, job, Event.attempt == job.attempt)
    if latest is None:
        return None
    # Progress is reported about once a second, so the step is a lower bound.
    reached = f"Training had reached at least step {latest['step']:,}"
    if job.checkpoint is None:
        return LostProgress(f"{reached} with no stored checkpoint, so all of it is lost.", 0.0)
    checkpoint_step = job.checkpoint.get("step")
    if checkpoint_step is None:  # Release 0.1.0 stored it, so it is from an earlier attempt.
        return LostProgress(f"{reached}; what followed the last checkpoint is lost.", job.done)
    if checkpoint_step >= latest["step"]:
        return None
    saved = _get_last_progress(session, job, Event.body["step"].as_float() <= checkpoint_step)
    message = f"{reached}; what followed the checkpoint at step {checkpoint_step:,} is lost."
    return LostProgress(message, saved["done"] if saved else 0.0)


def _get_last_progress(session: Session, job: Job, condition: ColumnElement[bool]) -> Json | None:
    is_progress = Event.body["kind"].as_string() == Progress.kind
    query = select(Event.body).where(Event.job_id == job.id, is_progress, condition)
    return session.scalar(query.order_by(Event.id.desc()).limit(1))
