"""The Pareto front of a job's networks over validation score, parameter count and latency."""

from collections.abc import Callable, Sequence
from operator import le

from nas_core.networks.blueprint import Blueprint
from nas_core.schema.reports import Candidate, ParetoPoint

MAX_PROFILED_CANDIDATES = 12


def find_pareto_front(
    trained_points: list[ParetoPoint],
    candidates: Sequence[tuple[Candidate, Blueprint]],
    measure_latency_ms: Callable[[Blueprint], float],
) -> list[ParetoPoint]:
    """Return the non-dominated networks, by increasing parameter count.

    To save time, a candidate's latency is measured only if it is non-dominated with its
    multiply-adds as a proxy for latency.
    """
    scored = [(candidate, blueprint) for candidate, blueprint in candidates if candidate.is_scored]
    proxy_costs = [
        (-candidate.fitness, candidate.parameters, candidate.multiply_adds)
        for candidate, _ in scored
    ]
    shortlist = sorted(find_non_dominated(proxy_costs), key=proxy_costs.__getitem__)
    points = list(trained_points)
    for index in shortlist[:MAX_PROFILED_CANDIDATES]:
        candidate, blueprint = scored[index]
        points.append(
            ParetoPoint(
                name=f"candidate {candidate.id}",
                score=candidate.fitness,
                parameters=candidate.parameters,
                latency_ms=measure_latency_ms(blueprint),
            )
        )
    costs = [(-point.score, point.parameters, point.latency_ms) for point in points]
    non_dominated = [points[index] for index in find_non_dominated(costs)]
    return sorted(non_dominated, key=lambda point: point.parameters)


def find_non_dominated(costs: Sequence[tuple[float, ...]]) -> list[int]:
    """Return the indices of the cost vectors that no other one dominates. Lower is better."""
    return [
        index
        for index, cost in enumerate(costs)
        if not any(other != cost and all(map(le, other, cost)) for other in costs)
    ]
