"""Routes that submit, inspect and control jobs, and stream their events."""

import json
import random
import re
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import fields, replace
from functools import partial
from typing import Annotated

from fastapi import Header, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.sse import EventSourceResponse, ServerSentEvent
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from cnasv.domain import control, datasets, events, jobs, sessions, users
from cnasv.errors import ConflictError
from cnasv.gateway.auth import BackendsDep, Caller
from cnasv.gateway.bundles import Bundle
from cnasv.gateway.event_poller import EventPoller
from cnasv.gateway.routes.common import Limit, Offset, VisibleJob, create_api_router
from cnasv.infra import tables
from cnasv.infra.backends import Backends
from cnasv.schemas import Job, JobChange, JobRequest
from nas_core.core.errors import InputError
from nas_core.networks.resnet import ResNet
from nas_core.planning.pretrained import find_local_weights, read_resnet
from nas_core.schema.bundle import ARCHITECTURE_FILE
from nas_core.schema.options import JobOptions

REAUTHENTICATION_SECONDS_RANGE = 10, 60

router = create_api_router("jobs")


@router.post("/jobs", status_code=201)
def submit_job(
    request: JobRequest,
    backends: BackendsDep,
    caller: Caller,
    idempotency_key: Annotated[str | None, Header(min_length=1, max_length=255)] = None,
) -> Job:
    """Queue a job. A repeated request with the same `Idempotency-Key` returns the same job."""
    options = JobOptions(
        **{field.name: getattr(request, field.name) for field in fields(JobOptions)}
    )
    options = _resolve_architecture(options, backends, caller)
    resnet = _find_pretrained_model(options, backends)

    def insert_job() -> Job:
        with backends.transaction() as session:
            dataset = datasets.get_dataset(session, caller, request.dataset_id)
            job = jobs.submit_job(
                session, caller, dataset, options, idempotency_key, request.name, resnet
            )
            return Job.model_validate(job)

    try:
        return insert_job()
    except IntegrityError:  # A concurrent, identical request has just inserted the idempotency key.
        return insert_job()


def _find_pretrained_model(options: JobOptions, backends: Backends) -> ResNet | None:
    """Return the job's pretrained model if this machine has it. Otherwise a worker checks it."""
    if not options.pretrained:
        return None
    with suppress(InputError):
        if weights := find_local_weights(options.pretrained, backends.settings.pretrained_dir):
            return read_resnet(weights)
    return None


def _resolve_architecture(
    options: JobOptions, backends: Backends, caller: users.Caller
) -> JobOptions:
    """If `options.architecture` is a job id, replace it with that job's blueprint."""
    name = options.architecture
    if not isinstance(name, str) or not re.fullmatch("[0-9a-f]{12}", name):
        return options
    with backends.transaction() as session:
        source_job = jobs.get_job(session, caller, name)
    # A preview may contain candidate layers that are later removed.
    if source_job.state != "succeeded":
        raise ConflictError(f"Job {name} has no result: it is in state {source_job.state}.")
    return replace(
        options,
        architecture=json.loads(Bundle.from_job(backends, source_job).read(ARCHITECTURE_FILE)),
    )


@router.get("/jobs")
def list_jobs(
    backends: BackendsDep, caller: Caller, limit: Limit = 100, offset: Offset = 0
) -> list[Job]:
    """List the caller's jobs, newest first. Admins see everyone's."""
    with backends.transaction() as session:
        return [Job.model_validate(job) for job in jobs.list_jobs(session, caller, limit, offset)]


@router.get("/jobs/{job_id}")
def get_job(job: VisibleJob) -> Job:
    """Return a job and its current state."""
    return Job.model_validate(job)


@router.patch("/jobs/{job_id}")
def change_job(job: VisibleJob, change: JobChange, backends: BackendsDep, caller: Caller) -> Job:
    """Change the budget, priority or name. A new budget rescales the remaining schedules."""
    action = partial(control.update_job, change=change, by_admin=caller.admin)
    return _apply_action(backends, caller, job, action)


@router.delete("/jobs/{job_id}", status_code=204)
def delete_job(job: VisibleJob, backends: BackendsDep) -> None:
    """Delete the job with its model, checkpoint and events. Cancel a running job first."""
    with backends.transaction() as session:
        control.delete_job(session, job.id)


@router.post("/jobs/{job_id}/pause")
def pause_job(job: VisibleJob, backends: BackendsDep, caller: Caller) -> Job:
    """Checkpoint the job and free its devices."""
    return _apply_action(backends, caller, job, control.pause_job)


@router.post("/jobs/{job_id}/resume")
def resume_job(job: VisibleJob, backends: BackendsDep, caller: Caller) -> Job:
    """Queue a paused or failed job, to continue from its checkpoint."""
    return _apply_action(backends, caller, job, control.resume_job)


@router.post("/jobs/{job_id}/cancel")
def cancel_job(job: VisibleJob, backends: BackendsDep, caller: Caller) -> Job:
    """Stop the job permanently, without a model."""
    return _apply_action(backends, caller, job, control.cancel_job)


@router.post("/jobs/{job_id}/finish")
def finish_job(job: VisibleJob, backends: BackendsDep, caller: Caller) -> Job:
    """End the search, anneal the best network for up to a minute, and export it."""
    return _apply_action(backends, caller, job, control.finish_job)


def _apply_action(
    backends: Backends,
    caller: users.Caller,
    job: tables.Job,
    action: Callable[[Session, str], None],
) -> Job:
    with backends.transaction() as session:
        action(session, job.id)
        return Job.model_validate(jobs.get_job(session, caller, job.id))


@router.get("/jobs/{job_id}/events", response_class=EventSourceResponse)
async def stream_events(
    job: VisibleJob,
    backends: BackendsDep,
    caller: Caller,
    request: Request,
    last_event_id: Annotated[int, Header(ge=0, le=2**31 - 1)] = 0,
) -> AsyncIterator[ServerSentEvent]:
    """Stream the job's events from the start, or after `Last-Event-ID`, until it ends."""

    def is_still_authenticated() -> bool:
        with backends.transaction() as session:
            return sessions.is_still_authenticated(session, caller)

    checked_at = time.monotonic()
    event_poller: EventPoller = request.app.state.event_poller
    last_sent_id = min(last_event_id, job.event_count)
    page, is_final = await run_in_threadpool(event_poller.read_page, (job.id, last_sent_id))
    while True:
        # With jitter, so that streams that opened together do not query together.
        if time.monotonic() - checked_at > random.uniform(*REAUTHENTICATION_SECONDS_RANGE):
            checked_at = time.monotonic()
            if not await run_in_threadpool(is_still_authenticated):
                return
        for event in page:
            last_sent_id = event.id
            yield ServerSentEvent(id=str(event.id), data=event.body)
        if is_final:
            return
        if len(page) == events.PAGE_SIZE:
            page, is_final = await run_in_threadpool(event_poller.read_page, (job.id, last_sent_id))
        else:
            page, is_final = await event_poller.wait_for_page((job.id, last_sent_id))
