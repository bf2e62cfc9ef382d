"""Polls for new events on behalf of all streams, so that more streams add no queries."""

import asyncio
import logging
from collections.abc import Collection

from fastapi.concurrency import run_in_threadpool

from cnasv.domain import events
from cnasv.infra.backends import Backends
from cnasv.infra.tables import Event

POLL_SECONDS = 0.25

Cursor = tuple[str, int]
"""A job's id, and the id of the last event that a stream has sent."""
Page = tuple[list[Event], bool]
"""Events, and whether they are the job's final ones."""

log = logging.getLogger(__name__)


class EventPoller:
    """Delivers pages of events to the streams that wait for them."""

    def __init__(self, backends: Backends) -> None:
        self._backends = backends
        self._waiters: dict[asyncio.Future[Page], Cursor] = {}

    def read_page(self, cursor: Cursor) -> Page:
        """Return the events after `cursor`, without waiting."""
        with self._backends.transaction() as session:
            return events.read_page(session, *cursor)

    async def wait_for_page(self, cursor: Cursor) -> Page:
        """Wait for events after `cursor`, even through a database outage."""
        future = asyncio.Future[Page]()
        self._waiters[future] = cursor
        try:
            return await future
        finally:
            del self._waiters[future]

    async def poll(self) -> None:
        """Query the database periodically, and wake the streams that have new events."""
        while True:
            await asyncio.sleep(POLL_SECONDS)
            if cursors := set(self._waiters.values()):
                pages = await run_in_threadpool(self._read_new_pages, cursors)
                for future, cursor in self._waiters.items():
                    if cursor in pages and not future.done():
                        future.set_result(pages[cursor])

    def _read_new_pages(self, cursors: Collection[Cursor]) -> dict[Cursor, Page]:
        try:
            with self._backends.transaction() as session:
                last_event_ids = events.get_last_event_ids(
                    session, {job_id for job_id, _ in cursors}
                )
                return {
                    (job_id, after_id): events.read_page(session, job_id, after_id)
                    for job_id, after_id in cursors
                    if last_event_ids.get(job_id) != after_id
                }
        except Exception as error:
            log.warning("Failed to poll for new events", extra={"error": str(error)})
            return {}
