"""Options that resolve ambiguities in a dataset's layout."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, get_args

from nas_core.core.errors import InputError
from nas_core.core.serialization import format_unknown_name, from_json, lowercase_choices
from nas_core.data.patterns import NamePattern
from nas_core.networks.tasks import TaskName

NONE = "none"
"""The option value that disables automatic detection."""
MAX_VALUE_LENGTH = 1000

_TASK_BY_OPTION: dict[str, TaskName] = {
    "label_column": "classification",
    "class_pattern": "classification",
    "mask_folder": "segmentation",
    "mask_pattern": "segmentation",
}
"""The options that apply to only one task, and so imply it."""


def _define_option(description: str) -> Any:
    return field(default=None, metadata={"description": description})


@dataclass(frozen=True, kw_only=True)
class ImportOptions:
    """How to read a dataset. Whatever is not set is detected."""

    task: TaskName | None = _define_option("The task, if the dataset has labels for several.")  # noqa: RUF009
    image_folder: str | None = _define_option("The directory of the images, by name or path.")
    mask_folder: str | None = _define_option("The directory of the masks, by name or path.")
    mask_pattern: str | None = _define_option(
        "How a mask is named, with {} for its image's name: {}_mask, or {}_mask* to merge several."
    )
    label_file: str | None = _define_option(
        "The table, COCO file or list of class names to read, by name or path, or none."
    )
    label_column: str | None = _define_option("The table's class column, by header or number.")
    group_column: str | None = _define_option(
        "The table's column of groups that must stay in one split, such as patients, or none."
    )
    class_pattern: str | None = _define_option(
        "Captures the class from a file name: {} is the class, # a number, * anything, as in {}_#."
    )
    group_pattern: str | None = _define_option(
        "Captures from a file name the group that must stay in one split. Same syntax as "
        "class_pattern."
    )
    ignore_values: str | None = _define_option(
        "Comma-separated mask values, #rrggbb colours or class names to ignore, or none."
    )

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is None:
                continue
            if not isinstance(value, str) or not 0 < len(value.strip()) <= MAX_VALUE_LENGTH:
                raise InputError(
                    f"{name} must be text of 1 to {MAX_VALUE_LENGTH:,} characters, "
                    f"got {value!r:.60}."
                )
            if name.endswith("_pattern"):
                NamePattern(value, name)
        if self.task not in (None, *get_args(TaskName)):
            raise InputError(format_unknown_name("task", str(self.task), list(get_args(TaskName))))
        implied_tasks = self._get_implied_tasks()
        if len(implied_tasks) > 1:
            conflicts = (f"{name} selects {task}" for task, name in sorted(implied_tasks.items()))
            raise InputError(f"{', and '.join(conflicts)}. Remove one of these options.")

    def _get_implied_tasks(self) -> dict[TaskName, str]:
        """Return each task that the options imply, with the name of an option that implies it."""
        tasks = {task: name for name, task in _TASK_BY_OPTION.items() if getattr(self, name)}
        if self.task:
            tasks[self.task] = "task"
        return tasks

    @property
    def requested_task(self) -> TaskName | None:
        """`task`, or the task that another option implies."""
        return next(iter(self._get_implied_tasks()), None)

    @property
    def ignored_values(self) -> set[str]:
        """The entries of `ignore_values`, case-folded."""
        # A space separates numbers, but is part of a name.
        entries = re.split(r"[,;]|(?<=\d)\s(?=\d)", (self.ignore_values or "").casefold())
        return {entry.strip() for entry in entries} - {""}


def read_import_options(values: Mapping[str, Any]) -> ImportOptions:
    """Validate options from user input: keyword arguments, flags or a form."""
    known_names = [option.name for option in fields(ImportOptions)]
    for name in values:
        if name not in known_names:
            raise InputError(format_unknown_name("option", name, known_names))
    texts = {name: _convert_to_text(value) for name, value in values.items()}
    return from_json(ImportOptions, lowercase_choices(ImportOptions, texts), "options")


def _convert_to_text(value: Any) -> Any:
    """Convert a column number or a list of values to its command-line form."""
    if isinstance(value, list | tuple):
        return ",".join(map(str, value)) or NONE
    return str(value) if type(value) is int else value
