"""Parameter types, dependencies and the router factory that the routes share."""

from typing import Annotated

from fastapi import APIRouter, Depends, Path, Query

from cnasv.domain import jobs
from cnasv.gateway.auth import AuthenticatedRoute, BackendsDep, Caller
from cnasv.gateway.problems import MEDIA_TYPE
from cnasv.infra import tables
from cnasv.schemas import ID_PATTERN, Problem

Id = Annotated[str, Path(pattern=ID_PATTERN)]
Limit = Annotated[int, Query(ge=1, le=1000)]
Offset = Annotated[int, Query(ge=0, le=2**31 - 1)]


def create_api_router(tag: str) -> APIRouter:
    """Return a router under `/api/v1` whose routes all require authentication."""
    content = {MEDIA_TYPE: {"schema": Problem.model_json_schema()}}
    return APIRouter(
        prefix="/api/v1",
        tags=[tag],
        route_class=AuthenticatedRoute,
        responses={"4XX": {"description": "Client error", "content": content}},
    )


def _get_visible_job(job_id: Id, backends: BackendsDep, caller: Caller) -> tables.Job:
    with backends.transaction() as session:
        return jobs.get_job(session, caller, job_id)


VisibleJob = Annotated[tables.Job, Depends(_get_visible_job)]
