"""The registry of each task's metrics."""

from nas_core.metrics.tasks import classification, segmentation
from nas_core.metrics.tasks.base import TaskMetrics
from nas_core.networks.tasks import TaskName
from nas_core.schema.options import Metric

TASK_METRICS: dict[TaskName, TaskMetrics] = {
    "classification": classification.METRICS,
    "segmentation": segmentation.METRICS,
}


def find_task_metrics(metric: Metric) -> TaskMetrics:
    """Return the entry of the task that defines `metric`."""
    [task_metrics] = (entry for entry in TASK_METRICS.values() if metric in entry.names)
    return task_metrics
