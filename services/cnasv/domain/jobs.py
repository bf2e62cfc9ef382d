"""Submits and looks up jobs, and holds the only function that changes a job's state."""

import hashlib
import json
import logging
from dataclasses import asdict
from typing import Any

from sqlalchemy import ColumnElement, delete, select, update
from sqlalchemy.orm import Session

from cnasv.domain import datasets, events, garbage, users
from cnasv.domain.users import Caller
from cnasv.errors import NotFoundError
from cnasv.infra.database import Now
from cnasv.infra.tables import Dataset, Job, Lease
from cnasv.schemas import TERMINAL_STATES, JobState, StateChanged
from nas_core.core.errors import InputError
from nas_core.core.serialization import from_json
from nas_core.networks.resnet import ResNet
from nas_core.planning.planner import check_feasible
from nas_core.schema.options import JobOptions
from nas_core.schema.reports import DatasetReport

log = logging.getLogger(__name__)


def transition_job(
    session: Session,
    job_id: str,
    *conditions: ColumnElement[bool],
    to: JobState,
    reason: str | None = None,
    **values: Any,
) -> bool:
    """Move a job to the state `to` and record the event, if `conditions` hold.

    Returns whether they held. `values` updates other columns. Any state but `running` frees the
    job's devices.
    """
    if (job := lock_job(session, Job.id == job_id, *conditions)) is None:
        return False
    if job.state == "running":
        users.add_usage(session, job.owner_id, job.devices * (Now() - job.changed_at))
    if to != "running":
        session.execute(delete(Lease).where(Lease.job_id == job_id))
        garbage.enqueue_prefixes(session, f"jobs/{job_id}", late_writers=job.state == "running")
    if to in TERMINAL_STATES:
        values["finishing"] = False
    if to in ("succeeded", "cancelled"):  # A failed job can still be resumed.
        values |= {"checkpoint": None, "seconds_left": None}
    values |= {"state": to, "request": None, "waiting": None, "changed_at": Now()}
    session.execute(update(Job).where(Job.id == job_id).values(**values))
    events.store_state_change(session, job_id, StateChanged(to, reason))
    log.info("A job is %s", to, extra={"job": job_id, "attempt": job.attempt, "reason": reason})
    return True


def submit_job(
    session: Session,
    caller: Caller,
    dataset: Dataset,
    options: JobOptions,
    idempotency_key: str | None = None,
    name: str | None = None,
    resnet: ResNet | None = None,
) -> Job:
    """Queue a job, which may have to wait for its dataset's import.

    A repeated request with the same `idempotency_key` returns the existing job. `resnet` is the
    model that the option `pretrained` names, if the caller has it.
    """
    explicit_options = {
        option: value for option, value in asdict(options).items() if value is not None
    }
    digest = hashlib.sha256(
        json.dumps([dataset.id, explicit_options], sort_keys=True).encode()
    ).hexdigest()
    existing_query = select(Job).where(
        Job.owner_id == caller.id, Job.idempotency_key == idempotency_key
    )
    if idempotency_key and (existing_job := session.scalar(existing_query)):
        if existing_job.request_digest != digest:
            raise InputError("This Idempotency-Key was already used for a different job.")
        return existing_job
    if dataset.report:  # Before the lock, which on SQLite blocks every other writer.
        check_feasible(from_json(DatasetReport, dataset.report, "report"), options, resnet)
    dataset = datasets.lock_dataset(session, dataset.id)
    if dataset.deleted:
        raise NotFoundError("dataset", dataset.id)
    if dataset.state == "failed":
        raise InputError(f"The dataset could not be imported: {dataset.error}")
    job = Job(
        owner_id=caller.id,
        dataset_id=dataset.id,
        name=name,
        idempotency_key=idempotency_key,
        request_digest=digest,
        options=asdict(options),
        priority=options.priority,
        priority_by_admin=caller.admin,
        devices=options.devices,
        seconds_left=options.seconds,
    )
    session.add(job)
    session.flush()
    events.store_state_change(session, job.id, StateChanged("queued"))
    return get_job(session, caller, job.id)


def get_job(session: Session, caller: Caller, job_id: str) -> Job:
    """Return a job. Raise `NotFoundError` unless it exists and the caller may see it."""
    query = select(Job).where(Job.id == job_id, caller.visibility_filter(Job.owner_id))
    if (job := session.scalar(query.execution_options(populate_existing=True))) is None:
        raise NotFoundError("job", job_id)
    return job


def list_jobs(session: Session, caller: Caller, limit: int, offset: int) -> list[Job]:
    """Return a page of the jobs that the caller may see, newest first."""
    query = (
        select(Job)
        .where(caller.visibility_filter(Job.owner_id))
        .order_by(Job.created_at.desc(), Job.id)
    )
    return list(session.scalars(query.limit(limit).offset(offset)))


def lock_job(session: Session, *conditions: ColumnElement[bool]) -> Job | None:
    """Return the job that meets `conditions`, locked until the transaction ends.

    It is an update because SQLite has no SELECT FOR UPDATE.
    """
    lock = update(Job).where(*conditions).values(attempt=Job.attempt).returning(Job.id)
    job_id = session.scalar(lock)
    return session.get(Job, job_id, populate_existing=True) if job_id else None


def fail_jobs_with_failed_dataset(session: Session) -> None:
    """Fail every queued or paused job whose dataset's import has failed."""
    is_waiting = Job.state.in_(["queued", "paused"])
    query = select(Job.id, Dataset.error, Dataset.fault).join_from(Job, Dataset)
    rows = session.execute(query.where(is_waiting, Dataset.state == "failed")).all()
    for job_id, import_error, fault in rows:
        error = f"The dataset could not be imported: {import_error}"
        transition_job(
            session, job_id, is_waiting, to="failed", reason=error, error=error, fault=fault
        )
