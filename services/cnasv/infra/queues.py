"""The task queues and the log queue.

Either may lose or duplicate a message. The database is the source of truth.
"""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from queue import Empty
from typing import Any, Literal

from celery import Celery
from kombu.transport import TRANSPORT_ALIASES

from nas_core.core.errors import InputError

TaskName = Literal["import_dataset", "run_job"]

LOG_QUEUE = "cnasv.log"
TRANSPORT_ALIASES["sqla"] = "cnasv.infra.sqlite_transport:Transport"
_TIMEOUT_SECONDS = 5
_CELERY_OVERRIDES = (
    *("CELERY_BROKER_URL", "CELERY_BROKER_READ_URL", "CELERY_BROKER_WRITE_URL"),
    "CELERY_RESULT_BACKEND",
)
"""These override Celery's explicit configuration, and may be set for another program."""
# By default, a worker would wait two hours on a connection that the server dropped.
_KEEPALIVE = {
    getattr(socket, name): value
    for name, value in {"TCP_KEEPIDLE": 5, "TCP_KEEPINTVL": 2, "TCP_KEEPCNT": 3}.items()
    if hasattr(socket, name)
}


class Queues:
    """The Celery application, and the log queue on the same broker."""

    def __init__(self, url: str) -> None:
        if not url.startswith(("redis://", "rediss://", "sqla+sqlite://")):
            raise InputError("CNASV_BROKER_URL must start with redis:// or rediss://.")
        for name in _CELERY_OVERRIDES:
            os.environ.pop(name, None)
        self.celery = Celery("cnasv", broker=_require_tls_verification(url), set_as_current=False)
        self.celery.conf.update(
            accept_content=["json"],
            task_ignore_result=True,
            # Messages are acknowledged early and resent by the monitor. A late acknowledgement
            # would start a long job again once Redis's visibility timeout passed.
            task_acks_late=False,
            task_publish_retry=False,
            worker_enable_remote_control=False,
            worker_hijack_root_logger=False,
            worker_redirect_stdouts=False,
            broker_connection_retry_on_startup=True,
            broker_connection_max_retries=None,
            # For a Redis that is full, or was demoted to a replica.
            broker_channel_error_retry=True,
            broker_transport_options={
                "socket_timeout": _TIMEOUT_SECONDS,
                "socket_connect_timeout": _TIMEOUT_SECONDS,
                "socket_keepalive": True,
                "socket_keepalive_options": _KEEPALIVE,
            },
        )

    def declare(self, queue: str) -> None:
        """Create `queue` if it does not exist."""
        with self._open_queue(queue):
            pass

    def send_task(
        self, worker_name: str, task_name: TaskName, subject_id: str, attempt: int
    ) -> None:
        """Tell a worker to claim an attempt at the job or dataset `subject_id`."""
        with self._acquire_connection() as connection:
            queue = get_worker_queue_name(worker_name)
            self.celery.send_task(
                task_name, (subject_id, attempt), queue=queue, connection=connection
            )

    def publish_log(self, message: dict[str, Any]) -> None:
        """Append `message` to the log queue."""
        with self._open_queue(LOG_QUEUE) as queue:
            queue.put(message)

    def receive_logs(self, max_count: int) -> list[dict[str, Any]]:
        """Remove and return up to `max_count` messages of the log queue, without blocking."""
        messages: list[dict[str, Any]] = []
        with self._open_queue(LOG_QUEUE) as queue, suppress(Empty):
            while len(messages) < max_count:
                messages.append(queue.get_nowait().payload)
        return messages

    @contextmanager
    def _acquire_connection(self) -> Iterator[Any]:
        with self.celery.pool.acquire(block=True) as connection:
            try:
                # By default, kombu retries the connection forever.
                yield connection.ensure_connection(max_retries=0)
            except Exception:
                connection.collect()  # Discards the connection, so that the next caller reconnects.
                raise

    @contextmanager
    def _open_queue(self, name: str) -> Iterator[Any]:
        with (
            self._acquire_connection() as connection,
            connection.SimpleQueue(name, no_ack=True) as queue,
        ):
            yield queue


def _require_tls_verification(url: str) -> str:
    """Add certificate verification to a TLS URL. By default, kombu accepts any certificate."""
    if not url.startswith("rediss://") or "ssl_cert_reqs=" in url:
        return url
    return f"{url}{'&' if '?' in url else '?'}ssl_cert_reqs=required"


def get_worker_queue_name(worker_name: str) -> str:
    """Return the name of the task queue that only this worker consumes."""
    return f"cnasv.worker.{worker_name}"
