"""Routes for a job's event history and its worst test predictions."""

from typing import Any

from anyio import to_thread
from pydantic import BaseModel

from cnasv.domain.history import read_downsampled_events
from cnasv.gateway.auth import BackendsDep
from cnasv.gateway.bundles import Bundle
from cnasv.gateway.limiters import Limiters
from cnasv.gateway.mistakes import Mistakes
from cnasv.gateway.routes.common import Offset, VisibleJob, create_api_router

router = create_api_router("jobs")


class History(BaseModel):
    """A job's events so far, and the id to continue from."""

    events: list[dict[str, Any]]
    last_event_id: int


@router.get("/jobs/{job_id}/history")
def get_history(job: VisibleJob, backends: BackendsDep, after: Offset = 0) -> History:
    """Return the events after the id `after` in one response.

    Continue from `last_event_id`. Beyond 2,000 events, adjacent `progress` events are averaged.
    """
    with backends.transaction() as session:
        return History(
            events=read_downsampled_events(session, job, after), last_event_id=job.event_count
        )


@router.get("/jobs/{job_id}/mistakes")
async def get_mistakes(job: VisibleJob, backends: BackendsDep, limiters: Limiters) -> Mistakes:
    """Return the worst-predicted test images, as thumbnails in `data:` URLs."""
    return await to_thread.run_sync(
        Bundle.from_job(backends, job).get_mistakes, limiter=limiters.test_images
    )
