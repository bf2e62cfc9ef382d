"""The registry of tasks that a network can be built for."""

from typing import Literal

from nas_core.networks.operations import Operation
from nas_core.networks.tasks.base import NetworkTask
from nas_core.networks.tasks.classification import ClassificationNetworks
from nas_core.networks.tasks.segmentation import SegmentationNetworks

TaskName = Literal["classification", "segmentation"]

NETWORK_TASKS: dict[TaskName, NetworkTask] = {
    "classification": ClassificationNetworks(),
    "segmentation": SegmentationNetworks(),
}


def find_task_by_head(head: Operation) -> TaskName:
    """Return the task of a network whose last operation is `head`."""
    return next(name for name, task in NETWORK_TASKS.items() if task.owns_head(head))


def find_task_by_backbone(backbone: str) -> TaskName:
    """Return the task of a cell network with `backbone`."""
    return next(name for name, task in NETWORK_TASKS.items() if backbone in task.backbones)
