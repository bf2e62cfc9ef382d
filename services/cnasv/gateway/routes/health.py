"""The routes that need no token. They identify no user, job or machine."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import get_args

from fastapi import APIRouter, Response
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from sqlalchemy import select

from cnasv.domain import statistics
from cnasv.gateway.auth import BackendsDep
from cnasv.schemas import DatasetState, JobState

router = APIRouter(tags=["cluster"])


@router.get("/healthz")
def check_health(backends: BackendsDep) -> dict[str, str]:
    """Report success if the database responds."""
    with backends.transaction() as session:
        session.execute(select(1))
    return {"status": "ok"}


@router.get("/metrics", response_class=Response)
def get_metrics(backends: BackendsDep) -> Response:
    """Return the cluster's metrics in Prometheus's text format."""
    registry = CollectorRegistry()
    with backends.transaction() as session:
        registry.register(_StatisticsCollector(statistics.collect_statistics(session)))
    ProcessCollector(registry=registry)
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)


class _StatisticsCollector(Collector):
    def __init__(self, counts: statistics.ClusterStatistics) -> None:
        self._counts = counts

    def collect(self) -> Iterator[GaugeMetricFamily]:
        counts = self._counts
        yield _make_state_gauge("jobs", counts.jobs, get_args(JobState))
        yield _make_state_gauge("datasets", counts.datasets, get_args(DatasetState))
        yield _make_state_gauge("workers", counts.workers, ("alive", "draining", "offline"))
        yield _make_state_gauge("devices", counts.devices, ("free", "leased", "unavailable"))
        description = "How long the oldest queued job has waited."
        yield GaugeMetricFamily(
            "cnasv_longest_wait_seconds", description, counts.longest_wait_seconds
        )


def _make_state_gauge(
    resource_name: str, counts: Counter[str], states: Iterable[str]
) -> GaugeMetricFamily:
    gauge = GaugeMetricFamily(
        f"cnasv_{resource_name}", f"The {resource_name} in each state.", labels=["state"]
    )
    for state in states:
        gauge.add_metric([state], counts[state])
    return gauge
