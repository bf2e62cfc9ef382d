"""Reads a job's whole event history, with progress events downsampled for charts."""

from dataclasses import asdict

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from cnasv.infra.tables import Event, Job, Json
from nas_core.schema.events import Progress

MAX_PROGRESS_POINTS = 2000


def read_downsampled_events(session: Session, job: Job, after: int = 0) -> list[Json]:
    """Return the events from the id `after` to `job.event_count`, in order.

    If there are more than `MAX_PROGRESS_POINTS`, adjacent progress events are averaged.
    """
    in_range = Event.job_id == job.id, Event.id > after, Event.id <= job.event_count
    is_progress = Event.body["kind"].as_string() == Progress.kind
    event_query = select(Event.id, Event.body).where(*in_range)
    if (event_count := job.event_count - after) <= MAX_PROGRESS_POINTS:
        return [body for _, body in session.execute(event_query.order_by(Event.id))]
    bodies_by_id = {row.id: row.body for row in session.execute(event_query.where(~is_progress))}
    bucket_query = select(
        func.max(Event.id),
        func.max(Event.body["step"].as_float()),
        func.max(Event.body["done"].as_float()),
        func.min(Event.body["seconds_left"].as_float()),
        func.avg(Event.body["loss"].as_float()),
        func.avg(Event.body["images_per_second"].as_float()),
    )
    # An attempt may repeat the previous attempt's steps, so no bucket spans two attempts.
    bucket_key = Event.attempt, Event.id // (event_count // MAX_PROGRESS_POINTS + 1)
    rows = session.execute(bucket_query.where(*in_range, is_progress).group_by(*bucket_key))
    for event_id, step, done, seconds_left, loss, images_per_second in rows:
        bodies_by_id[event_id] = asdict(
            Progress(int(step), done, seconds_left, loss, images_per_second)
        )
    return [bodies_by_id[event_id] for event_id in sorted(bodies_by_id)]
