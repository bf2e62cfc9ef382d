"""The layout-independent description of a dataset, which every layout reader returns."""

from dataclasses import dataclass, field
from functools import cached_property

from nas_core.data.sources import Source
from nas_core.networks.tasks import TaskName
from nas_core.schema.reports import Split

# Skip reasons that the user requested, or that have a warning of their own.
DUPLICATE_REASON = "a duplicate"
IGNORED_CLASS_REASON = "in an ignored class"
UNUSED_MASK_REASON = "a mask, which classification does not use"
OUTSIDE_IMAGE_FOLDER_REASON = "outside image_folder"


@dataclass(slots=True)
class Example:
    """A labelled image file."""

    file: str
    split: Split | None = None
    """None if the dataset does not declare it, which counts as training."""
    label: str | None = None
    masks: tuple[str, ...] = ()
    """Mask files. Several are merged into one."""
    group: str | None = None
    """A generated split never separates the examples of one group."""


@dataclass(frozen=True)
class LabelMapEntry:
    """A class's name, with its value, its colour, both or neither."""

    name: str
    value: int | None = None
    """None in a plain list, where the entry's index is its value."""
    colour: tuple[int, ...] | None = None


@dataclass(frozen=True)
class LabelMap:
    """The names of classes that are stored as numbers or colours."""

    origin: str
    entries: tuple[LabelMapEntry, ...]

    @cached_property
    def names_by_value(self) -> dict[int, str]:
        """The class name of each value."""
        return {
            index if entry.value is None else entry.value: entry.name
            for index, entry in enumerate(self.entries)
        }


@dataclass(kw_only=True)
class DatasetDescription:
    """A dataset's files and labels before decoding. Later stages append to its diagnostics."""

    source: Source
    task: TaskName
    layout: str
    """Sentences for the report that explain how the files were interpreted."""
    examples: list[Example]
    unlabelled: list[str] = field(default_factory=list)
    label_map: LabelMap | None = None
    metadata_files: set[str] = field(default_factory=set)
    """Tables and other files that were used. Every unused file is reported as skipped."""
    skip_reasons: dict[str, str] = field(default_factory=dict)
    """By file: why it is unused, if that is known."""
    warnings: list[str] = field(default_factory=list)

    def get_class_name(self, label: str) -> str:
        """Return the label map's name for a numeric label, or else the label itself."""
        if not self.label_map or not label.isdecimal() or len(label) > 9:
            return label
        return self.label_map.names_by_value.get(int(label), label)
