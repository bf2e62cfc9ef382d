"""The monitor's periodic tasks. All of their state can be rebuilt from the database."""

import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from cnasv.domain import events, garbage, jobs, leases, workers
from cnasv.domain.import_scheduling import assign_imports
from cnasv.domain.imports import IMPORT_LEASES
from cnasv.domain.lease_lifecycle import ActiveLease, LeaseLifecycle
from cnasv.infra.backends import Backends
from cnasv.infra.database import acquire_transaction_lock
from cnasv.infra.periodic import run_periodically
from cnasv.infra.queues import TaskName
from cnasv.monitor.garbage_collector import collect_garbage

POLL_SECONDS = 0.4
RESEND_SECONDS = 2.0
HOUSEKEEPING_SECONDS = 2.0
RETENTION_CHECK_SECONDS = 600
MAX_LOGS_PER_POLL = 500

_LEASES_BY_TASK: dict[TaskName, LeaseLifecycle] = {
    "import_dataset": IMPORT_LEASES,
    "run_job": leases.JOB_LEASES,
}


class Monitor:
    """Schedules jobs and imports, expires their leases, stores events and collects garbage."""

    def __init__(self, backends: Backends) -> None:
        self._backends = backends
        self._queues = backends.queues
        self._lease_seconds = backends.settings.lease_seconds
        self._sent_at: dict[tuple[TaskName, ActiveLease], float] = {}
        self._last_housekeeping = 0.0
        self._healthy_since = 0.0
        self._last_retention_check = 0.0

    def run(self, stop: threading.Event) -> None:
        """Run until `stop` is set.

        Each task has its own thread, so a hung server blocks only the tasks that use it.
        """
        tasks: dict[str, tuple[Callable[[], None], float]] = {
            "event storage": (self.store_logs, POLL_SECONDS),
            "scheduling": (self.schedule_work, POLL_SECONDS),
            "housekeeping": (self.run_housekeeping, HOUSEKEEPING_SECONDS),
            "garbage collection": (partial(collect_garbage, self._backends), HOUSEKEEPING_SECONDS),
        }
        with ExitStack() as stack:
            for name, (task, interval_seconds) in tasks.items():
                stack.enter_context(
                    run_periodically(name, task, interval_seconds, join_on_exit=False)
                )
            stop.wait()

    def store_logs(self) -> None:
        """Move job events from the log queue into the database."""
        for message in self._queues.receive_logs(MAX_LOGS_PER_POLL):
            with self._backends.transaction() as session:
                events.store_attempt_events(
                    session,
                    message["job_id"],
                    message["attempt"],
                    message["first"],
                    message["bodies"],
                )

    def run_housekeeping(self) -> None:
        """Release expired leases, and delete whatever is past its retention period."""
        # The wall clock advances while the machine is suspended, as the database's clock does.
        now = time.time()
        max_gap_seconds = max(1.75 * HOUSEKEEPING_SECONDS, self._lease_seconds / 2)
        if abs(now - self._last_housekeeping) > max_gap_seconds:
            self._healthy_since = now
        with self._backends.transaction() as session:
            acquire_transaction_lock(session, "scheduling")
            jobs.fail_jobs_with_failed_dataset(session)
            # After an outage, workers get a whole lease period to renew their leases.
            if self._lease_seconds <= now - self._healthy_since:
                leases.JOB_LEASES.release_expired(session, self._lease_seconds)
                IMPORT_LEASES.release_expired(session, self._lease_seconds)
                if now - self._last_retention_check > RETENTION_CHECK_SECONDS:
                    acquire_transaction_lock(session, "uploads")
                    garbage.expire_abandoned(session)
                    workers.delete_stale_workers(session)
                    self._last_retention_check = now
        self._last_housekeeping = now
        self._backends.settings.touch_health_file("monitor")

    def schedule_work(self) -> None:
        """Grant leases, and notify each worker periodically until it claims its lease."""
        with self._backends.transaction() as session:
            # Most calls return here, which matters on a machine whose cores are all training.
            if not leases.has_pending_work(session):
                return
            leases.grant_leases(session, self._lease_seconds)
            assign_imports(session, self._lease_seconds)
            unclaimed = [
                (task_name, lease)
                for task_name, lifecycle in _LEASES_BY_TASK.items()
                for lease in lifecycle.list_unclaimed(session)
            ]
        self._sent_at = {key: self._sent_at.get(key, -RESEND_SECONDS) for key in unclaimed}
        for (task_name, lease), sent_at in self._sent_at.items():
            if time.monotonic() - sent_at >= RESEND_SECONDS:
                self._queues.send_task(
                    lease.worker_name, task_name, lease.subject_id, lease.attempt_number
                )
                self._sent_at[task_name, lease] = time.monotonic()
