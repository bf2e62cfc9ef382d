"""The registry of each task's pre- and post-processing."""

from nas_core.export.tasks.base import ExportTask
from nas_core.export.tasks.classification import ClassificationExport
from nas_core.export.tasks.segmentation import SegmentationExport
from nas_core.networks.tasks import TaskName

EXPORT_TASKS: dict[TaskName, ExportTask] = {
    "classification": ClassificationExport(),
    "segmentation": SegmentationExport(),
}
