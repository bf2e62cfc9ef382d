"""What a task supplies to the metrics that are common to all tasks."""

from collections.abc import Callable
from typing import NamedTuple

from nas_core.data.splits import Indices
from nas_core.schema.options import Metric

PerImageResults = Indices
"""One entry per image along the first axis. Each task defines the other axes."""


class TaskMetrics(NamedTuple):
    """A task's entry in the registry."""

    names: tuple[Metric, ...]
    """The task's metrics. No two tasks share a name."""
    compute_weighted_metric: Callable[[PerImageResults, Indices, Metric], float]
    """Takes the results, how many times each image counts, and one of `names`."""
