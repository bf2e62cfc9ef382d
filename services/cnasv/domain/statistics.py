"""Aggregate counts for operators. None identifies a user, a job or a machine."""

from collections import Counter
from dataclasses import dataclass

from sqlalchemy import case, exists, func, select
from sqlalchemy.orm import Session

from cnasv.domain.leases import OBSTACLE
from cnasv.infra.database import Now
from cnasv.infra.tables import Dataset, Device, Job, Lease, Worker


@dataclass(frozen=True)
class ClusterStatistics:
    """Counts by state, and how long the oldest queued job has waited."""

    jobs: Counter[str]
    datasets: Counter[str]
    workers: Counter[str]
    devices: Counter[str]
    longest_wait_seconds: float


def collect_statistics(session: Session) -> ClusterStatistics:
    """Return the current counts."""
    is_leased = exists().where(Lease.device_id == Device.id)
    device_state = case((is_leased, "leased"), (OBSTACLE.is_(None), "free"), else_="unavailable")
    is_alive = Worker.alive_until > Now()
    worker_state = case((~is_alive, "offline"), (Worker.draining, "draining"), else_="alive")
    job_query = select(Job.state, func.count()).group_by(Job.state)
    dataset_query = (
        select(Dataset.state, func.count()).where(~Dataset.deleted).group_by(Dataset.state)
    )
    wait_query = select(Now() - func.min(Job.changed_at)).where(Job.state == "queued")
    return ClusterStatistics(
        jobs=Counter(dict(session.execute(job_query).all())),
        datasets=Counter(dict(session.execute(dataset_query).all())),
        workers=Counter(session.scalars(select(worker_state))),
        devices=Counter(session.scalars(select(device_state).join_from(Device, Worker))),
        longest_wait_seconds=session.scalar(wait_query) or 0,
    )
