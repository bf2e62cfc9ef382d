"""The names and units with which the command line describes each task and metric."""

from typing import NamedTuple

METRIC_LABELS = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "miou": "mIoU",
    "foreground_iou": "foreground IoU",
}


class TaskDisplay(NamedTuple):
    """How one task's datasets and results are printed."""

    headline_metric: str
    """The test metric that has a confidence interval and a majority-class baseline."""
    class_count_heading: str
    """The heading of a split's per-class counts, with the placeholder `split`."""


TASK_DISPLAYS = {
    "classification": TaskDisplay(headline_metric="accuracy", class_count_heading="{split}"),
    "segmentation": TaskDisplay(headline_metric="miou", class_count_heading="{split} pixels"),
}
