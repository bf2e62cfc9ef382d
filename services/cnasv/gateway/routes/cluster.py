"""Routes for workers and the queue."""

from typing import Annotated

from fastapi import Path

from cnasv.domain import queue, workers
from cnasv.gateway.auth import BackendsDep, Caller
from cnasv.gateway.routes.common import Limit, create_api_router
from cnasv.schemas import WORKER_PATTERN, QueueEntry, Worker

WorkerName = Annotated[str, Path(pattern=WORKER_PATTERN)]

router = create_api_router("cluster")


@router.get("/workers")
def list_workers(backends: BackendsDep, caller: Caller) -> list[Worker]:
    """List the workers, their devices, and who has leased each device."""
    with backends.transaction() as session:
        return workers.list_workers(session, caller)


@router.post("/workers/{name}/drain", status_code=204)
def drain_worker(name: WorkerName, backends: BackendsDep, caller: Caller) -> None:
    """Checkpoint and requeue the worker's jobs, and assign it no more work. Admins only."""
    caller.require_admin()
    with backends.transaction() as session:
        workers.set_draining(session, name, True)


@router.post("/workers/{name}/undrain", status_code=204)
def undrain_worker(name: WorkerName, backends: BackendsDep, caller: Caller) -> None:
    """Let a drained worker take work again. Admins only."""
    caller.require_admin()
    with backends.transaction() as session:
        workers.set_draining(session, name, False)


@router.get("/queue")
def get_queue(backends: BackendsDep, caller: Caller, limit: Limit = 100) -> list[QueueEntry]:
    """List all users' running jobs, then the first `limit` queued ones in expected order."""
    with backends.transaction() as session:
        return queue.list_queue(session, caller, limit)
