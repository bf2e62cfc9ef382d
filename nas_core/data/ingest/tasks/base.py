"""The interface between the import pipeline and a task."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import ClassVar

from nas_core.data.ingest.decoded_dataset import DecodedDataset
from nas_core.data.ingest.description import DatasetDescription
from nas_core.data.ingest.image_statistics import ImageStatistics
from nas_core.data.ingest.parallel import ProgressCallback
from nas_core.data.options import ImportOptions


class TaskImporter(ABC):
    """Decodes the images and targets of one dataset."""

    validates_label_map: ClassVar[bool]
    """Whether the label map decides what the targets mean, so that an invalid one is an error."""
    infers_groups_from_directories: ClassVar[bool]
    """Whether numbered directories may be groups, such as patients, rather than classes."""

    def __init__(
        self, description: DatasetDescription, statistics: ImageStatistics, options: ImportOptions
    ) -> None:
        self._description = description
        self._statistics = statistics
        self._options = options

    @staticmethod
    @abstractmethod
    def drop_ignored_examples(description: DatasetDescription, options: ImportOptions) -> None:
        """Remove the examples that `ignore_values` excludes, before splits and groups are read."""

    @abstractmethod
    def decode(self, directory: Path | None, on_progress: ProgressCallback) -> DecodedDataset:
        """Decode every example, and write its shards into `directory` if that is given."""
