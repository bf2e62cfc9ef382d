"""The registry of per-task planning rules."""

from nas_core.data.decoding import Size
from nas_core.networks.operations import Image
from nas_core.networks.tasks import TaskName
from nas_core.planning.tasks.base import TaskRules
from nas_core.planning.tasks.classification import ClassificationRules
from nas_core.planning.tasks.segmentation import SegmentationRules
from nas_core.schema.reports import DatasetReport

_RULES: dict[TaskName, TaskRules] = {
    "classification": ClassificationRules(),
    "segmentation": SegmentationRules(),
}


def get_task_rules(task: TaskName) -> TaskRules:
    """Return the planning rules of `task`."""
    return _RULES[task]


def get_read_size(data: DatasetReport, image: Image) -> Size:
    """Return the size at which stored rows are read for a network with the input `image`."""
    return _RULES[data.task].get_read_size(data, image)
