"""Compares the searched network with reference networks, and states the result in words."""

import numpy as np

from nas_core.metrics.intervals import BOOTSTRAP_SAMPLE_COUNT, compute_percentile_interval
from nas_core.metrics.tasks import find_task_metrics
from nas_core.metrics.tasks.base import PerImageResults
from nas_core.schema.options import Metric
from nas_core.schema.reports import ComparedModel, ComparedModelName, Comparison

_DISPLAY_NAMES: dict[ComparedModelName, str] = {
    "search": "the searched network",
    "baseline": "the baseline",
    "random": "the random network",
}


def compute_difference_interval(
    first: PerImageResults, second: PerImageResults, metric: Metric
) -> tuple[float, float]:
    """Return a 95% confidence interval for `metric` of `first` minus that of `second`.

    It is a paired bootstrap: both models are scored on the same resampled images.
    """
    compute_metric = find_task_metrics(metric).compute_weighted_metric
    rng = np.random.default_rng(0)
    image_count = len(first)
    differences = []
    for _ in range(BOOTSTRAP_SAMPLE_COUNT):
        weights = np.bincount(rng.choice(image_count, image_count), minlength=image_count)
        differences.append(
            compute_metric(first, weights, metric) - compute_metric(second, weights, metric)
        )
    return compute_percentile_interval(differences)


def compare_models(
    models: list[ComparedModel], delivered: ComparedModelName, equal_budgets: bool = True
) -> Comparison:
    """Return the report's comparison. The first of `models` is the searched network.

    `equal_budgets` is whether all of them had the same training budget.
    """
    if len(models) == 1:
        return Comparison(
            verdict="No comparison was made, so the effect of the architecture search is unknown. "
            "Run with --compare to measure it."
        )
    selection = (
        f"The delivered model is {_DISPLAY_NAMES[delivered]}, "
        "which has the highest validation score."
    )
    if equal_budgets:
        sentences = [
            *map(_describe_difference, models[1:]),
            selection,
            "Each network was trained once, so the intervals exclude the variance between seeds.",
        ]
    else:
        sentences = [
            "The budget was changed during the job, so the networks had unequal training times, "
            "and their scores do not measure the effect of the architecture search.",
            selection,
        ]
    return Comparison(verdict=" ".join(sentences), delivered=delivered, entrants=models)


def _describe_difference(reference: ComparedModel) -> str:
    low, high = reference.interval
    name = _DISPLAY_NAMES[reference.name]
    statistics = (
        f"{100 * reference.behind:+.1f} points, "
        f"95% confidence interval {100 * low:+.1f} to {100 * high:+.1f}"
    )
    if reference.same_network:
        return (
            f"The searched network has the same architecture as {name}, "
            f"so their difference is due to the random seed ({statistics})."
        )
    if low <= 0 <= high:
        return (
            "There is no significant difference between the searched network and "
            f"{name} ({statistics})."
        )
    direction = "higher" if low > 0 else "lower"
    return f"The searched network scored {direction} than {name} ({statistics})."
