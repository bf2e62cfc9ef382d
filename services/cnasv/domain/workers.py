"""The registry of workers and their devices."""

from collections import defaultdict

from sqlalchemy import delete, exists, select, update
from sqlalchemy.orm import Session

from cnasv import schemas
from cnasv.domain import leases
from cnasv.domain.garbage import RETENTION_SECONDS
from cnasv.domain.imports import IMPORT_LEASES
from cnasv.domain.leases import JOB_LEASES
from cnasv.domain.users import Caller
from cnasv.errors import NotFoundError
from cnasv.infra.database import Now, acquire_transaction_lock
from cnasv.infra.tables import Device, Job, Json, Lease, User, Worker


def register_worker(
    session: Session, worker: Worker, devices: list[Device], lease_seconds: float
) -> None:
    """Register a worker, and requeue any work that its previous process held.

    A worker that was draining is still draining.
    """
    deregister_worker(session, worker.name)
    session.execute(delete(Device).where(Device.worker_name == worker.name))
    worker.cooldown_until = 0
    session.merge(worker)
    session.flush()
    for device in devices:
        session.merge(device)
    renew_worker(session, worker.name, lease_seconds)


def renew_worker(session: Session, name: str, lease_seconds: float) -> bool:
    """Mark a worker as alive for `lease_seconds`. Return False if it is not registered."""
    statement = update(Worker).where(Worker.name == name)
    statement = statement.values(alive_until=Now() + lease_seconds)
    return session.scalar(statement.returning(Worker.name)) is not None


def get_live_names(session: Session) -> list[str]:
    """Return the names of the workers that are online."""
    return list(session.scalars(select(Worker.name).where(Worker.alive_until > Now())))


def record_device_readings(session: Session, readings: list[Json]) -> None:
    """Update each device's utilisation, memory use and obstacle."""
    session.execute(update(Device), readings)


def deregister_worker(session: Session, name: str) -> None:
    """Mark a worker as offline, and requeue its jobs and imports."""
    acquire_transaction_lock(session, "scheduling")
    renew_worker(session, name, -1)
    JOB_LEASES.release_worker(session, name)
    IMPORT_LEASES.release_worker(session, name)


def set_draining(session: Session, name: str, draining: bool) -> None:
    """Start or stop draining a worker."""
    if (worker := session.get(Worker, name)) is None:
        raise NotFoundError("worker", name)
    worker.draining = draining


def delete_stale_workers(session: Session) -> None:
    """Delete the workers that have no lease and have been offline for `RETENTION_SECONDS`."""
    has_lease = exists().where(Device.worker_name == Worker.name, Lease.device_id == Device.id)
    stale_query = select(Worker.name).where(
        Worker.alive_until < Now() - RETENTION_SECONDS, ~has_lease
    )
    for name in session.scalars(stale_query).all():
        session.execute(delete(Device).where(Device.worker_name == name))
        session.execute(delete(Worker).where(Worker.name == name))


def list_workers(session: Session, caller: Caller) -> list[schemas.Worker]:
    """Return all workers and devices, with only the job ids that the caller may see."""
    device_query = (
        select(Device, leases.OBSTACLE, Job.id, User)
        .join_from(Device, Worker)
        .outerjoin(Lease, Lease.device_id == Device.id)
        .outerjoin(Job, Job.id == Lease.job_id)
        .outerjoin(User, User.id == Job.owner_id)
    )
    devices = defaultdict(list)
    for device, obstacle, job_id, user in session.execute(device_query.order_by(Device.id)):
        device_view = schemas.Device.model_validate(device)
        devices[device.worker_name].append(device_view)
        device_view.obstacle = obstacle
        if user:
            device_view.user = user.name
            device_view.job_id = job_id if caller.can_access(user.id) else None
    workers = session.execute(select(Worker, Worker.alive_until > Now()).order_by(Worker.name))
    return [
        schemas.Worker(
            name=worker.name,
            alive=alive,
            draining=worker.draining,
            networked=worker.networked,
            horovod=worker.horovod,
            devices=devices[worker.name],
        )
        for worker, alive in workers
    ]
