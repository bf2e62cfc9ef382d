"""The Celery worker. Its tasks only supervise subprocesses, so threads are enough."""

import signal
import threading
from typing import Any

from celery import signals
from filelock import FileLock, Timeout

from cnasv.domain import workers
from cnasv.domain.attempts import Attempt
from cnasv.domain.imports import ImportAttempt
from cnasv.errors import ServiceError
from cnasv.infra.backends import Backends
from cnasv.infra.home import make_private_directory
from cnasv.infra.periodic import run_periodically
from cnasv.infra.queues import get_worker_queue_name
from cnasv.worker import imports, supervisor
from cnasv.worker.context import WorkerContext
from cnasv.worker.orphans import LOCK_FILE
from nas_core.core.errors import InputError


def run_worker(backends: Backends) -> None:
    """Run until SIGTERM or SIGINT, at which running jobs checkpoint and are requeued."""
    settings = backends.settings
    name = backends.settings.get_worker_name()
    worker_directory = make_private_directory(settings.home / "workers") / name
    try:
        lock = FileLock(worker_directory / LOCK_FILE).acquire(timeout=5)
    except Timeout:
        raise InputError(f"A worker named {name} is already running in {settings.home}.") from None
    context = WorkerContext(backends, worker_directory)
    celery = backends.queues.celery

    def import_dataset(dataset_id: str, attempt: int) -> None:
        if not context.shutting_down.is_set():
            imports.run_import(context, ImportAttempt(dataset_id, attempt))

    def run_job(job_id: str, attempt: int) -> None:
        if not context.shutting_down.is_set():
            supervisor.run_job(context, Attempt(job_id, attempt))

    class Worker(celery.Worker):  # type: ignore[name-defined, misc]
        def stop(self, *arguments: Any, **options: Any) -> None:
            # `stop` waits for running jobs, even after an error in Celery.
            context.shutting_down.set()
            super().stop(*arguments, **options)

    def on_shutdown(**_: object) -> None:
        stop_requested.set()
        context.shutting_down.set()

    stop_requested = threading.Event()
    previous_sighup_handler = signal.getsignal(signal.SIGHUP)
    for task in (import_dataset, run_job):
        celery.task(task, name=task.__name__)
    signals.worker_shutting_down.connect(on_shutdown, weak=False)
    # Celery restarts the worker on SIGHUP, even under nohup.
    signals.worker_ready.connect(
        lambda **_: signal.signal(signal.SIGHUP, previous_sighup_handler), weak=False
    )
    # Otherwise Celery installs its own log format.
    signals.setup_logging.connect(lambda **_: None, weak=False)
    backends.queues.declare(get_worker_queue_name(name))
    context.register()
    with (
        lock,
        run_periodically("status reporting", context.report_status, settings.lease_seconds / 4),
        run_periodically("cache cleanup", context.clean_caches, settings.lease_seconds / 2),
    ):
        Worker(
            hostname=name,
            queues=[get_worker_queue_name(name)],
            pool_cls="threads",
            # Two per device and two for imports: one running attempt, and one that is exiting.
            concurrency=2 * len(context.inventory.devices) + 2,
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
            quiet=True,
        ).start()
    with backends.transaction() as session:
        workers.deregister_worker(session, name)
    if not stop_requested.is_set():
        raise ServiceError(
            "The worker lost its connection to the queue. See the log for the cause."
        )
