"""An imported dataset on disk.

manifest.json   the report, and the metadata for reading the other files
rows.npz        the label and group of every row, and the rows of train and val
shard-N.rgb     raw pixels at the stored size, with rows in a shuffled order
shard-N.mask    for segmentation, the class index of each of those pixels
test.zip        the original test image files, on which the exported model is evaluated, and for
                segmentation a PNG of class indices for each
sample-N.jpg    the report's thumbnails
"""

import json
from dataclasses import dataclass, field
from pathlib import Path

from nas_core.core.serialization import Format, from_json, to_json
from nas_core.data.decoding import Pixels, Size, ValueRange
from nas_core.data.shards import IMAGE_COLUMN, ShardReader
from nas_core.data.splits import Indices
from nas_core.data.targets import TARGET_READERS, Targets
from nas_core.schema.reports import DatasetReport

PACKED_FORMAT = Format("packed dataset")
MANIFEST_FILE_NAME = "manifest.json"
TEST_ARCHIVE_NAME = "test.zip"


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """The metadata of a packed dataset."""

    version: int = PACKED_FORMAT.version
    report: DatasetReport
    digest: str
    """A hash of the pixels, labels and splits: equal for two imports that train identically."""
    rows_per_shard: int
    deep_range: ValueRange
    """The values of 16-bit and float images that map to 0 and 255."""
    test_labels: dict[str, int] = field(default_factory=dict)
    """For classification, each test image's class index."""
    test_masks: dict[str, str] = field(default_factory=dict)
    """For segmentation, the file in the test archive that has each test image's class indices."""
    unlabelled: list[str] = field(default_factory=list)
    mask_values: list[int] = field(default_factory=list)
    """For segmentation, each class's code in the user's masks (see `mask_codes`)."""

    @property
    def test_images(self) -> list[str]:
        """All images to predict, the labelled ones first."""
        return [*self.test_labels, *self.test_masks, *self.unlabelled]

    def save(self, directory: Path) -> None:
        """Write the manifest into `directory`."""
        (directory / MANIFEST_FILE_NAME).write_text(json.dumps(to_json(self)))


class PackedDataset(ShardReader):
    """Reads the images and targets of an imported dataset."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        stored = json.loads((directory / MANIFEST_FILE_NAME).read_text())
        self.manifest = from_json(Manifest, PACKED_FORMAT.upgrade(stored), MANIFEST_FILE_NAME)
        self.report = self.manifest.report
        super().__init__(directory, self.report.stored_size, self.manifest.rows_per_shard)

    def read(self, rows: Indices, size: Size) -> Pixels:
        """Return the images of sorted `rows`, resized to `size`."""
        return self.read_pixels(IMAGE_COLUMN, rows, size)

    def read_targets(self, rows: Indices, size: Size) -> Targets:
        """Return the task's targets of sorted `rows`, for images of `size`."""
        return TARGET_READERS[self.report.task](self, rows, size)

    def read_examples(self, rows: Indices, size: Size) -> tuple[Pixels, Targets]:
        """Return the images and the targets of sorted `rows`."""
        targets = self.read_targets(rows, size)
        return self.read(rows, size), targets
