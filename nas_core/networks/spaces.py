"""Parses the `space` option: the name of a published search space, or a description of one."""

from dataclasses import dataclass
from typing import Any, get_args

from nas_core.core.errors import InputError
from nas_core.core.serialization import format_unknown_name, from_json, lowercase_choices
from nas_core.networks.cells import Backbone, Space, Stem, make_cell_sequence
from nas_core.networks.primitives import NONE_PRIMITIVE, EdgeForm, get_primitive
from nas_core.networks.tasks import NETWORK_TASKS, TaskName

NAMED_SPACES = {
    "cnasv": (
        *(NONE_PRIMITIVE, "identity", "cweight", "conv", "dil_conv", "dep_conv"),
        *("shuffle_conv", "avg_pool", "max_pool"),
    ),
    "darts": (NONE_PRIMITIVE, "max3", "avg3", "skip", "sep3", "sep5", "dil3", "dil5"),
}
_ALLOWED_RANGES = {"nodes": range(1, 9), "cells": range(1, 41), "channels": range(4, 513, 4)}


@dataclass(frozen=True)
class SpaceDescription:
    """The `space` option. The planner chooses the fields that are None."""

    operations: str | tuple[str, ...] = "cnasv"
    nodes: int | None = None
    cells: int | tuple[EdgeForm, ...] | None = None
    """A classifier's number of cells, or their kinds; a segmenter's number of Down cells."""
    channels: int | None = None
    backbone: Backbone | None = None
    stem: Stem | None = None

    @property
    def cell_kinds(self) -> tuple[EdgeForm, ...] | None:
        """The kind of each of a classifier's cells."""
        return make_cell_sequence(self.cells) if isinstance(self.cells, int) else self.cells


def parse_space(
    option: str | dict[str, Any] | None, task_name: TaskName
) -> tuple[Space, SpaceDescription]:
    """Validate the `space` option for a task, and return the search space and its description."""
    task = NETWORK_TASKS[task_name]
    values = option if isinstance(option, dict) else {"operations": option or "cnasv"}
    description = from_json(SpaceDescription, lowercase_choices(SpaceDescription, values), "space")
    _validate_ranges(description)
    if description.backbone and description.backbone not in task.backbones:
        raise InputError(
            f"space.backbone {description.backbone!r} is not for {task_name}. "
            f"Choose from: {', '.join(task.backbones)}."
        )
    task.validate_space(description.cells, description.stem)
    choices = _group_by_edge_form(description.operations)
    # Every kind of cell has normal edges, and by default there are Down cells.
    required_forms = {"normal", *task.list_cell_kinds(description.cell_kinds or ("down",))}
    for form, names in choices.items():
        if form in required_forms and not set(names) - {NONE_PRIMITIVE}:
            raise InputError(
                f"None of space.operations can be on {form!r} edges, which this {task_name} "
                "network needs. Add one such as 'conv'."
            )
    node_count = description.nodes or task.default_node_count
    return Space(choices["normal"], choices["down"], choices["up"], node_count), description


def _group_by_edge_form(operations: str | tuple[str, ...]) -> dict[EdgeForm, tuple[str, ...]]:
    if isinstance(operations, str):
        if operations.lower() not in NAMED_SPACES:
            raise InputError(format_unknown_name("space", operations, list(NAMED_SPACES)))
        operations = NAMED_SPACES[operations.lower()]
    supported_forms = {name: get_primitive(name).forms for name in operations}
    choices = {
        form: tuple(name for name, forms in supported_forms.items() if form in forms)
        for form in get_args(EdgeForm)
    }
    if "skip" not in operations:  # Only DARTS allows `none` on a Down edge.
        choices["down"] = tuple(name for name in choices["down"] if name != NONE_PRIMITIVE)
    return choices


def _validate_ranges(description: SpaceDescription) -> None:
    for name, allowed in _ALLOWED_RANGES.items():
        value = getattr(description, name)
        if isinstance(value, tuple):
            value = len(value)
        if value is not None and value not in allowed:
            step = f" in steps of {allowed.step}" if allowed.step > 1 else ""
            raise InputError(
                f"space.{name} must be from {allowed[0]} to {allowed[-1]}{step}, got {value}."
            )
