"""The registry of each task's objective and validator."""

from typing import NamedTuple

from nas_core.networks.tasks import TaskName
from nas_core.training.objective import Objective
from nas_core.training.tasks.classification import ClassificationObjective, ClassificationValidator
from nas_core.training.tasks.segmentation import SegmentationObjective, SegmentationValidator
from nas_core.training.validator import Validator


class TrainingTask(NamedTuple):
    """The classes that implement a task."""

    objective_type: type[Objective]
    validator_type: type[Validator]


_TASKS: dict[TaskName, TrainingTask] = {
    "classification": TrainingTask(ClassificationObjective, ClassificationValidator),
    "segmentation": TrainingTask(SegmentationObjective, SegmentationValidator),
}


def get_training_task(task: TaskName) -> TrainingTask:
    """Return the classes that implement `task`."""
    return _TASKS[task]
