"""kombu's SQLAlchemy transport, made cheap enough to poll beside a training job."""

import json
import time
from queue import Empty
from typing import Any

from kombu.transport import sqlalchemy as kombu_sqlalchemy
from sqlalchemy import Engine, text

from cnasv.infra.database import make_engine

POLL_SECONDS = 0.2
_POP_OLDEST_MESSAGE = text(
    "DELETE FROM kombu_message WHERE id = ("
    " SELECT min(message.id) FROM kombu_message AS message"
    " JOIN kombu_queue AS queue ON queue.id = message.queue_id WHERE queue.name = :queue"
    ") RETURNING payload"
)


class Channel(kombu_sqlalchemy.Channel):
    """A channel that receives a message with a single statement."""

    def _engine_from_config(self) -> Engine:
        return make_engine(self.connection.client.hostname)

    def _get(self, queue: str, timeout: float | None = None) -> Any:
        """Pop the oldest message. kombu's version runs two ORM queries, and never deletes rows."""
        with self.session.get_bind().begin() as connection:
            payload = connection.scalar(_POP_OLDEST_MESSAGE, {"queue": queue})
        if payload is None:
            raise Empty
        return json.loads(payload)


class Transport(kombu_sqlalchemy.Transport):
    """A transport that polls once per call."""

    Channel = Channel

    def drain_events(self, connection: Any, *_: Any, **__: Any) -> None:
        """Poll once. Otherwise Celery's shutdown waits for two timeouts of two seconds."""
        try:
            super().drain_events(connection, timeout=0)  # type: ignore[no-untyped-call]
        except TimeoutError:
            time.sleep(POLL_SECONDS)
            raise
