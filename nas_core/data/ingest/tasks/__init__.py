"""The task-specific part of an import. Each task has one module and one registry entry."""

from nas_core.data.ingest.tasks.base import TaskImporter
from nas_core.data.ingest.tasks.classification import ClassificationImporter
from nas_core.data.ingest.tasks.segmentation import SegmentationImporter
from nas_core.networks.tasks import TaskName

TASK_IMPORTERS: dict[TaskName, type[TaskImporter]] = {
    "classification": ClassificationImporter,
    "segmentation": SegmentationImporter,
}
