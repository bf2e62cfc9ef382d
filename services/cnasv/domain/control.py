"""Pauses, resumes, cancels, finishes, updates and deletes jobs. Repeating a request is safe.

For a running job, these only record a request. Its worker stops it and makes the transition.
"""

from dataclasses import asdict, replace

from sqlalchemy import delete as delete_from
from sqlalchemy import exists, select
from sqlalchemy.orm import Session

from cnasv.domain import datasets, garbage, jobs
from cnasv.errors import ConflictError, NotFoundError
from cnasv.infra.tables import Event, Job, Lease
from cnasv.schemas import TERMINAL_STATES, JobChange
from nas_core.schema.options import JobOptions


def pause_job(session: Session, job_id: str) -> None:
    """Pause a queued job, or ask a running one to checkpoint and pause."""
    job = _lock_job_for_action(session, job_id, "pause", "queued", "running", "paused")
    if job.state == "running":
        job.request = "pause"
    elif job.state == "queued":
        jobs.transition_job(session, job_id, to="paused")


def resume_job(session: Session, job_id: str) -> None:
    """Requeue a paused or failed job from its last checkpoint, or withdraw a pause request."""
    job = _lock_job_for_action(session, job_id, "resume", "queued", "running", "paused", "failed")
    if job.state == "running":
        if job.request == "pause":
            job.request = None
    elif job.state != "queued":
        dataset = datasets.lock_dataset(session, job.dataset_id)
        if dataset.state == "failed":
            raise ConflictError(f"Cannot resume job {job_id} without its dataset: {dataset.error}")
        jobs.transition_job(
            session,
            job_id,
            to="queued",
            error=None,
            fault=None,
            error_count=0,
            interruption_count=0,
        )


def cancel_job(session: Session, job_id: str) -> None:
    """Cancel a queued or paused job, or ask a running one to stop."""
    job = _lock_job_for_action(
        session, job_id, "cancel", "queued", "running", "paused", "cancelled"
    )
    if job.state == "running":
        job.request = "cancel"
    elif job.state != "cancelled":
        jobs.transition_job(session, job_id, to="cancelled", error=None, fault=None)


def finish_job(session: Session, job_id: str) -> None:
    """Ask a job to deliver its best network so far, and resume it if it is paused."""
    job = _lock_job_for_action(
        session, job_id, "finish", "queued", "running", "paused", "succeeded"
    )
    if job.state == "succeeded":
        return
    if job.state != "running" and not job.checkpoint:
        raise ConflictError(
            f"Cannot finish job {job_id}: it has not trained yet. Cancel it instead."
        )
    job.finishing = True
    session.flush()
    resume_job(session, job_id)


def update_job(session: Session, job_id: str, change: JobChange, by_admin: bool = False) -> None:
    """Change a job's budget, priority or name. After it ends, only the name can change."""
    option_changes = change.model_dump(exclude_none=True, exclude={"name"})
    allowed_states = ["queued", "running", "paused"]
    if not option_changes:
        allowed_states += TERMINAL_STATES
    job = _lock_job_for_action(session, job_id, "change", *allowed_states)
    old_options = JobOptions(**job.options)
    if change.budget is not None and (old_options.seconds is None or job.finishing):
        obstacle = "finishing" if job.finishing else "limited by steps or epochs"
        raise ConflictError(f"Cannot change the budget of job {job_id}: it is {obstacle}.")
    new_options = replace(old_options, **option_changes)
    # An owner who sends an admin's priority again, unchanged, keeps it.
    if change.priority is not None and (by_admin or change.priority != job.priority):
        job.priority_by_admin = by_admin
    job.options = asdict(new_options)
    job.priority = new_options.priority
    job.name = change.name or job.name
    if old_options.seconds and new_options.seconds and job.seconds_left is not None:
        job.seconds_left = max(0, job.seconds_left + new_options.seconds - old_options.seconds)
        # A backfilled job got its reserved devices only for its original budget.
        backfill_query = select(exists().where(Lease.job_id == job_id, Lease.borrowed))
        if new_options.seconds > old_options.seconds and session.scalar(backfill_query):
            if job.state == "running":
                job.request = job.request or "requeue"
            else:
                session.flush()
                jobs.transition_job(session, job_id, to="queued")


def delete_job(session: Session, job_id: str) -> None:
    """Delete a job that is not running, and queue its objects for garbage collection."""
    _lock_job_for_action(session, job_id, "delete", "queued", "paused", *TERMINAL_STATES)
    for table in (Lease, Event):
        session.execute(delete_from(table).where(table.job_id == job_id))
    session.execute(delete_from(Job).where(Job.id == job_id))
    garbage.enqueue_prefixes(session, f"jobs/{job_id}")


def _lock_job_for_action(session: Session, job_id: str, action: str, *allowed_states: str) -> Job:
    """Lock and return the job. Raise `ConflictError` unless its state allows `action`."""
    if (job := jobs.lock_job(session, Job.id == job_id)) is None:
        raise NotFoundError("job", job_id)
    if job.request == "cancel" and action != "cancel":
        raise ConflictError(f"Cannot {action} job {job_id}: it is being cancelled.")
    if job.state not in allowed_states:
        raise ConflictError(f"Cannot {action} job {job_id}: it is in state {job.state}.")
    return job
