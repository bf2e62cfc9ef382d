"""Leases devices to jobs. The table's primary key allows at most one lease per device."""

from collections import Counter, defaultdict
from itertools import batched

from sqlalchemy import case, exists, func, insert, select, update
from sqlalchemy.orm import Session

from cnasv.domain import cooldowns, jobs, users
from cnasv.domain.attempts import DISABLE_NCCL, Attempt
from cnasv.domain.lease_lifecycle import LeaseLifecycle
from cnasv.domain.scheduling import DeviceOffer, FairShareState, Request, Schedule
from cnasv.infra.database import MAX_IDS_PER_STATEMENT, Now, acquire_transaction_lock
from cnasv.infra.tables import Dataset, Device, Job, Lease, Worker

IS_LEASED = exists().where(Lease.job_id == Job.id)
PENDING_REQUESTS = select(
    Job.id,
    Job.owner_id,
    Job.devices,
    Job.priority,
    Job.created_at,
    Job.seconds_left,
    Job.device_kind,
    Job.priority_by_admin,
).where(Job.state == "queued", ~IS_LEASED)
"""Selects the fields of `Request` for each queued job that has no lease."""
OBSTACLE = case(
    (Worker.alive_until <= Now(), "offline"),
    (Worker.draining, "draining"),
    (cooldowns.IN_COOLDOWN, Worker.cooldown_reason),
    else_=Device.obstacle,
)
"""Why a device cannot be leased, or NULL if it can."""
_DEVICE_OFFERS = (
    select(
        Device.id,
        Worker.name,
        Device.kind,
        Worker.networked,
        OBSTACLE,
        case((Job.id.is_not(None), func.coalesce(Job.seconds_left, 0))),
    )
    .join_from(Device, Worker)
    .outerjoin(Lease, Lease.device_id == Device.id)
    .outerjoin(Job, Job.id == Lease.job_id)
    .order_by(Device.id)
)
_IMPORT_REASONS = (
    select(Job.id, Dataset.waiting)
    .join_from(Job, Dataset)
    .where(Job.state == "queued", Dataset.state == "importing")
    .where(Dataset.worker_name.is_(None), Dataset.waiting.is_not(None))
)
_HAS_PENDING_WORK = select(
    exists().where(Job.state == "queued")
    | exists().where(~Lease.claimed)
    | exists().where(Dataset.state == "importing")
)


def has_pending_work(session: Session) -> bool:
    """Return whether a job is queued, a lease is unclaimed, or an import is unfinished."""
    return bool(session.scalar(_HAS_PENDING_WORK))


def grant_leases(session: Session, lease_seconds: float) -> None:
    """Lease each queued job all of its devices, or else record why it waits."""
    acquire_transaction_lock(session, "scheduling")
    rows = session.execute(
        PENDING_REQUESTS.add_columns(Job.waiting, Dataset.state).join(Dataset)
    ).all()
    requests = [Request(*row[:-2]) for row in rows if row.state == "ready"]
    offers = [DeviceOffer(*row) for row in session.execute(_DEVICE_OFFERS)]
    schedule = Schedule(requests, offers, get_fair_share_state(session))
    _begin_attempts(session, schedule, lease_seconds)
    import_reasons = dict(session.execute(_IMPORT_REASONS).all())
    job_ids_by_reason = defaultdict(list)
    for row in rows:
        reason = schedule.reasons.get(row.id, "The dataset is still being imported.")
        if row.id in import_reasons:
            reason = f"The dataset's import has not started. {import_reasons[row.id]}"
        if row.id not in schedule.grants and reason != row.waiting:
            job_ids_by_reason[reason].append(row.id)
    for reason, job_ids in job_ids_by_reason.items():
        for batch in batched(job_ids, MAX_IDS_PER_STATEMENT):
            statement = (
                update(Job).where(Job.id.in_(batch), Job.state == "queued").values(waiting=reason)
            )
            session.connection().execute(statement)


def _begin_attempts(session: Session, schedule: Schedule, lease_seconds: float) -> None:
    for batch in batched(schedule.grants, MAX_IDS_PER_STATEMENT):
        statement = update(Job).where(Job.id.in_(batch), Job.state == "queued")
        # Clears the endpoint, but keeps a fallback to Gloo.
        rendezvous = case((Job.rendezvous[DISABLE_NCCL].as_boolean(), Job.rendezvous))
        statement = statement.values(attempt=Job.attempt + 1, waiting=None, rendezvous=rendezvous)
        started_rows = session.connection().execute(statement.returning(Job.id, Job.attempt, Now()))
        leases = [
            {
                "device_id": device_id,
                "job_id": job_id,
                "attempt": attempt,
                "rank": rank,
                "borrowed": job_id in schedule.backfilled_job_ids,
                "expires_at": now + lease_seconds,
            }
            for job_id, attempt, now in started_rows
            for rank, device_id in enumerate(schedule.grants[job_id])
        ]
        if leases:
            session.execute(insert(Lease), leases)


def get_fair_share_state(session: Session) -> FairShareState:
    """Return each user's leased device count and recent usage."""
    count_query = select(Job.owner_id, func.count()).join_from(Lease, Job).group_by(Job.owner_id)
    counts = Counter(dict(session.execute(count_query).all()))
    return FairShareState(counts, users.get_recent_usage(session))


def _lock_job_if_expired(session: Session, job_id: str) -> bool:
    has_expired_lease = IS_LEASED.where(Lease.expires_at < Now())
    return jobs.lock_job(session, Job.id == job_id, has_expired_lease) is not None


JOB_LEASES = LeaseLifecycle(
    active_leases=select(Device.worker_name, Lease.job_id, Lease.attempt).join_from(Lease, Device),
    worker_name=Device.worker_name,
    claimed=Lease.claimed,
    expires_at=Lease.expires_at,
    create_attempt=Attempt,
    confirm_expired=_lock_job_if_expired,
)
