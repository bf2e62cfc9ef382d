"""The updates that workers make to a job. An attempt that has lost its leases changes nothing."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, delete, exists, select, update
from sqlalchemy.orm import Session

from cnasv.domain import jobs
from cnasv.domain.lease_lifecycle import count_failure
from cnasv.domain.lost_progress import find_lost_progress
from cnasv.failures import AttemptFailure
from cnasv.infra.database import Now
from cnasv.infra.tables import Dataset, Device, Job, Json, Lease, Worker
from cnasv.schemas import DeviceKind, Outcome
from nas_core.schema.reports import Collectives

DISABLE_NCCL = "disable_nccl"
"""The key in `Job.rendezvous` that persists across attempts. If set, the ranks use Gloo."""
_NCCL_FALLBACK = "NCCL may be the cause, so this job now uses Gloo, which is slower between GPUs."


def is_nccl_disabled(job: Job) -> bool:
    """Return whether an earlier failure has switched the job to Gloo."""
    return bool(job.rendezvous and job.rendezvous.get(DISABLE_NCCL))


@dataclass(frozen=True)
class Assignment:
    """One worker's part of an attempt."""

    job: Job
    dataset: Dataset
    devices: dict[int, Device]
    """By rank."""
    collectives: Collectives


@dataclass(frozen=True)
class LeaseStatus:
    """What a worker learns about its job when it renews its leases."""

    request: str | None
    finishing: bool
    budget: str | None
    stored_event_count: int
    rendezvous: Json | None
    draining: bool
    all_ready: bool


@dataclass(frozen=True)
class Attempt:
    """One attempt at a job. Every update is conditional on `number` being the current attempt."""

    job_id: str
    number: int

    @property
    def prefix(self) -> str:
        """The key prefix under which only this attempt writes, so that it overwrites nothing."""
        return f"jobs/{self.job_id}/attempt-{self.number}"

    @property
    def _running_filter(self) -> ColumnElement[bool]:
        return (Job.id == self.job_id) & (Job.attempt == self.number) & (Job.state == "running")

    @property
    def _lease_filter(self) -> ColumnElement[bool]:
        return (Lease.job_id == self.job_id) & (Lease.attempt == self.number)

    def _filter_leases_by_worker(self, worker_name: str) -> ColumnElement[bool]:
        devices = select(Device.id).where(Device.worker_name == worker_name)
        return self._lease_filter & Lease.device_id.in_(devices)

    def claim(self, session: Session, worker_name: str) -> Assignment | None:
        """Claim a worker's leases. Return None if the queue message is a duplicate or is stale."""
        job = jobs.lock_job(session, Job.id == self.job_id)
        statement = update(Lease).where(self._filter_leases_by_worker(worker_name), ~Lease.claimed)
        claimed_rows = session.execute(
            statement.values(claimed=True).returning(Lease.rank, Lease.device_id)
        )
        devices = {
            rank: session.get_one(Device, device_id) for rank, device_id in claimed_rows.all()
        }
        if job is None or not devices:
            return None
        jobs.transition_job(session, job.id, Job.state == "queued", to="running", attempt_events=0)
        horovod_flags = (
            select(Worker.horovod).join_from(Lease, Device).join(Worker).where(self._lease_filter)
        )
        collectives: Collectives = (
            "horovod" if all(session.scalars(horovod_flags).all()) else "torch"
        )
        return Assignment(job, session.get_one(Dataset, job.dataset_id), devices, collectives)

    def renew(self, session: Session, worker_name: str, lease_seconds: float) -> LeaseStatus | None:
        """Extend a worker's leases, and return the job's status. Return None if they are lost."""
        statement = update(Lease).where(self._filter_leases_by_worker(worker_name))
        session.execute(statement.values(expires_at=Now() + lease_seconds))
        status_query = select(
            Job.request,
            Job.finishing,
            Job.options["budget"].as_string(),
            Job.attempt_events,
            Job.rendezvous,
            exists().where(Worker.name == worker_name, Worker.draining),
            ~exists().where(self._lease_filter, ~Lease.ready),
        )
        row = session.execute(status_query.where(self._running_filter)).first()
        return LeaseStatus(*row) if row else None

    def report_ready(self, session: Session, worker_name: str) -> None:
        """Record that a worker has downloaded the dataset."""
        session.execute(
            update(Lease).where(self._filter_leases_by_worker(worker_name)).values(ready=True)
        )

    def publish_rendezvous(self, session: Session, rendezvous: Json) -> None:
        """Merge `rendezvous` into the job's row, for the other workers to read."""
        if job := jobs.lock_job(session, self._running_filter):
            job.rendezvous = (job.rendezvous or {}) | rendezvous

    def free_devices(self, session: Session, worker_name: str) -> None:
        """Delete one worker's leases. The worker of rank 0 continues, and ends the attempt."""
        session.execute(delete(Lease).where(self._filter_leases_by_worker(worker_name)))

    def publish_checkpoint(self, session: Session, pointer: Json, kind: DeviceKind) -> bool:
        """Point the job to a checkpoint, and reset its failure counts.

        Returns False if the attempt is no longer running.
        """
        statement = update(Job).where(self._running_filter)
        statement = statement.values(
            checkpoint=pointer, device_kind=kind, error_count=0, interruption_count=0
        )
        return session.scalar(statement.returning(Job.id)) is not None

    def publish_preview(self, session: Session, bundle: Json) -> bool:
        """Point the job to a preview. Return False if the attempt is no longer running."""
        statement = update(Job).where(self._running_filter).values(bundle=bundle)
        return session.scalar(statement.returning(Job.id)) is not None

    def succeed(self, session: Session, bundle: Json, outcome: Outcome) -> bool:
        """Publish the final bundle. Return False if the attempt is no longer running."""
        results: Json = {"bundle": bundle, "outcome": outcome.model_dump(), "done": 1}
        return jobs.transition_job(
            session, self.job_id, self._running_filter, to="succeeded", **results
        )

    def release(
        self,
        session: Session,
        failure: AttemptFailure | None = None,
        checkpoint_error: str | None = None,
    ) -> None:
        """End the attempt without a model. The job is cancelled, paused, requeued or failed.

        `checkpoint_error` says why the latest checkpoint is not in the store, if it is not.
        """
        job = jobs.lock_job(session, Job.id == self.job_id)
        if job is None or not session.scalar(select(exists().where(self._lease_filter))):
            return
        if job.request == "cancel":
            jobs.transition_job(session, job.id, to="cancelled")
            return
        sentences = [failure.sanitized_message] if failure else []
        values: dict[str, Any] = {"rendezvous": None}
        if job.state != "running":  # A failure counts only against an attempt that was claimed.
            failure = None
        if is_nccl_disabled(job):
            values["rendezvous"] = {DISABLE_NCCL: True}
        elif failure and failure.suspects_nccl and self._has_unproven_nccl(session, job):
            values["rendezvous"] = {DISABLE_NCCL: True}
            sentences.append(_NCCL_FALLBACK)
        if failure:
            failure_count = count_failure(job, failure)
            if failure_count.is_final:
                message = failure.sanitized_message
                values |= {"reason": message, "error": message, "fault": failure.fault}
                jobs.transition_job(session, job.id, to="failed", **values)
                return
            values |= failure_count.values
            if failure.cause == "memory":
                values["oom_retry_count"] = job.oom_retry_count + 1
        lost_progress = find_lost_progress(session, job)
        if checkpoint_error:
            sentences.append(checkpoint_error)
        if lost_progress:
            sentences.append(lost_progress.message)
            values["done"] = lost_progress.done
        reason = " ".join(sentences) or None
        if job.request == "pause":
            if lost_progress or checkpoint_error:  # Shown in the job's state until it is resumed.
                values |= {"error": reason, "fault": "service"}
            jobs.transition_job(session, job.id, to="paused", reason=reason, **values)
        else:
            jobs.transition_job(session, job.id, to="queued", reason=reason, **values)

    def _has_unproven_nccl(self, session: Session, job: Job) -> bool:
        """Return whether this attempt spans GPUs and has stored no checkpoint.

        After a checkpoint NCCL is known to work, and its error more likely means a dead peer.
        """
        keys = job.checkpoint["keys"].values() if job.checkpoint else ()
        if job.devices == 1 or any(key.startswith(f"{self.prefix}/") for key in keys):
            return False
        kind_query = select(Device.kind).join_from(Lease, Device).where(self._lease_filter)
        return session.scalar(kind_query.limit(1)) == "gpu"
