"""Lists the running and queued jobs for any user."""

from itertools import islice

from sqlalchemy import select
from sqlalchemy.orm import Session

from cnasv.domain.leases import IS_LEASED, PENDING_REQUESTS, get_fair_share_state
from cnasv.domain.scheduling import Request
from cnasv.domain.users import Caller
from cnasv.infra.tables import Job
from cnasv.schemas import QueueEntry


def list_queue(session: Session, caller: Caller, limit: int) -> list[QueueEntry]:
    """Return the jobs that have devices, then up to `limit` queued ones in their expected order."""
    job_ids = list(session.scalars(select(Job.id).where(IS_LEASED).order_by(Job.changed_at)))
    requests = [Request(*row) for row in session.execute(PENDING_REQUESTS)]
    fair_share = get_fair_share_state(session)
    for request in islice(fair_share.iter_in_order(requests), limit):
        fair_share.device_counts[request.owner_id] += request.device_count
        job_ids.append(request.id)
    query = select(Job).where(Job.id.in_(job_ids), Job.state.in_(["queued", "running"]))
    jobs_by_id = {job.id: job for job in session.scalars(query)}
    entries = []
    for job_id in dict.fromkeys(job_ids):
        if job := jobs_by_id.get(job_id):
            entry = QueueEntry.model_validate(job)
            entry.job_id = job.id if caller.can_access(job.owner_id) else None
            entries.append(entry)
    return entries
