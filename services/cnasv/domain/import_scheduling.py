"""Assigns pending imports to workers, round-robin by user, and records why the others wait."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched

from sqlalchemy import case, exists, func, select, update
from sqlalchemy.orm import Session

from cnasv.domain import cooldowns
from cnasv.infra.database import MAX_IDS_PER_STATEMENT, Now
from cnasv.infra.tables import Dataset, Worker

IS_IMPORTING = Dataset.state == "importing"
REJECTED_BY = Dataset.files
"""Until an import succeeds, this column lists the workers whose disks were too small for it."""
NOT_SCHEDULED = "Waiting for the monitor to assign the import to a worker."

_USABLE_WORKER = (Worker.alive_until > Now()) & ~Worker.draining
_PENDING = IS_IMPORTING & Dataset.worker_name.is_(None)
_NOT_CLAIMED = "The import is assigned to a worker that has not started it yet."
_NO_WORKER_HAS_SPACE = (
    "No worker has enough free disk space for this import. Free some, then import it again."
)
_WORKER_OBSTACLE = case(
    (Worker.alive_until <= Now(), "offline"),
    (Worker.draining, "draining"),
    (exists().where(IS_IMPORTING, Dataset.worker_name == Worker.name), "busy"),
    (cooldowns.IN_COOLDOWN, Worker.cooldown_reason),
)
_REASONS = {
    "busy": "Waiting for another import to finish.",
    cooldowns.DISK_FULL: "Waiting for free space on a worker's disk.",
    cooldowns.STORE_FULL: "Waiting for free space in the object store.",
    cooldowns.STORE_UNREACHABLE: "Waiting for a worker that can reach the object store.",
    cooldowns.QUEUE_UNREACHABLE: "Waiting for a worker that can reach the job queue.",
    "draining": "Waiting for a worker: all that are online are draining.",
}
"""By worker obstacle. The first that applies to any worker is shown."""
_NO_WORKER_ONLINE = "Waiting for a worker: none is online."


@dataclass(frozen=True)
class _PendingImport:
    id: str
    owner_id: str
    waiting: str | None
    rejected_by: list[str] | None


def assign_imports(session: Session, lease_seconds: float) -> None:
    """Lease pending imports, one per worker, because an import uses all of its cores."""
    query = select(Dataset.id, Dataset.owner_id, Dataset.waiting, REJECTED_BY).where(_PENDING)
    pending = [_PendingImport(*row) for row in session.execute(query.order_by(Dataset.created_at))]
    if not pending:
        return
    obstacles = dict(session.execute(select(Worker.name, _WORKER_OBSTACLE)).all())
    changed_ids = defaultdict(list)
    for request in _order_round_robin(session, pending):
        rejected_by = request.rejected_by or []
        candidates = {name: value for name, value in obstacles.items() if name not in rejected_by}
        idle_name = next((name for name, value in candidates.items() if value is None), None)
        if idle_name:
            _grant_lease(session, request.id, idle_name, lease_seconds)
            obstacles[idle_name] = "busy"
        elif rejected_by and is_rejected_by_all(session, rejected_by):
            error_values = {"error": _NO_WORKER_HAS_SPACE, "fault": "service", "waiting": None}
            statement = update(Dataset).where(Dataset.id == request.id, _PENDING)
            session.execute(statement.values(state="failed", **error_values))
        else:
            reasons = (text for key, text in _REASONS.items() if key in candidates.values())
            reason = next(reasons, _NO_WORKER_ONLINE)
            if reason != request.waiting:
                changed_ids[reason].append(request.id)
    for reason, dataset_ids in changed_ids.items():
        for batch in batched(dataset_ids, MAX_IDS_PER_STATEMENT):
            statement = update(Dataset).where(Dataset.id.in_(batch), _PENDING)
            session.connection().execute(statement.values(waiting=reason))


def _order_round_robin(session: Session, pending: Sequence[_PendingImport]) -> list[_PendingImport]:
    """Order round-robin by owner: fewest running imports first, then least recently served."""
    query = select(Dataset.owner_id, func.count(Dataset.worker_name), func.max(Dataset.expires_at))
    query = query.where(Dataset.owner_id.in_({request.owner_id for request in pending}))
    positions = Counter[str]()
    last_served = {}
    for owner_id, running_count, expires_at in session.execute(query.group_by(Dataset.owner_id)):
        positions[owner_id] = running_count
        last_served[owner_id] = expires_at or 0.0
    keys = {}
    for request in pending:
        keys[request.id] = positions[request.owner_id], last_served[request.owner_id]
        positions[request.owner_id] += 1
    return sorted(pending, key=lambda request: keys[request.id])


def _grant_lease(session: Session, dataset_id: str, worker_name: str, lease_seconds: float) -> None:
    session.execute(
        update(Dataset)
        .where(Dataset.id == dataset_id, _PENDING)
        .values(
            worker_name=worker_name,
            attempt=Dataset.attempt + 1,
            expires_at=Now() + lease_seconds,
            waiting=_NOT_CLAIMED,
        )
    )


def is_rejected_by_all(session: Session, rejected_by: list[str]) -> bool:
    """Return whether there are usable workers, and each of them is in `rejected_by`."""
    usable_names = set(session.scalars(select(Worker.name).where(_USABLE_WORKER)))
    return bool(usable_names) and usable_names.issubset(rejected_by)
