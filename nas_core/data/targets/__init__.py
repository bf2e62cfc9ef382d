"""Reads a packed dataset's training targets. Each task has one module and one registry entry."""

from collections.abc import Callable

from nas_core.data.decoding import Pixels, Size
from nas_core.data.shards import ShardReader
from nas_core.data.splits import Indices
from nas_core.data.targets import classification, segmentation
from nas_core.networks.tasks import TaskName

Targets = Indices | Pixels
"""An array whose first axis is the row."""

TARGET_READERS: dict[TaskName, Callable[[ShardReader, Indices, Size], Targets]] = {
    "classification": classification.read_targets,
    "segmentation": segmentation.read_targets,
}
