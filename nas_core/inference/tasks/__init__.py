"""The registry of each task's prediction, output files, evaluation and error analysis."""

from collections.abc import Callable
from typing import Any

from nas_core.inference.tasks.base import InferenceTask
from nas_core.inference.tasks.classification import ClassificationInference
from nas_core.inference.tasks.segmentation import SegmentationInference
from nas_core.networks.tasks import TaskName
from nas_core.schema.bundle import ModelMetadata

INFERENCE_TASKS: dict[TaskName, Callable[[ModelMetadata], InferenceTask[Any]]] = {
    "classification": ClassificationInference,
    "segmentation": SegmentationInference,
}


def create_inference_task(metadata: ModelMetadata) -> InferenceTask[Any]:
    """Return the rules for using a model with `metadata`."""
    return INFERENCE_TASKS[metadata.task](metadata)
