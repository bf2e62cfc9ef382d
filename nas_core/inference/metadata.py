"""Creates `ModelMetadata`, and converts it to and from an ONNX model's metadata properties."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, get_args

from nas_core.core.errors import InputError
from nas_core.core.serialization import JsonObject, to_json
from nas_core.networks.tasks import TaskName
from nas_core.schema.bundle import ModelMetadata
from nas_core.schema.reports import BUNDLE_FORMAT

if TYPE_CHECKING:
    from nas_core.data.packed import Manifest


def create_metadata(manifest: "Manifest") -> ModelMetadata:
    """Return the metadata of every model that is trained on the dataset of `manifest`."""
    return ModelMetadata(
        task=manifest.report.task,
        classes=manifest.report.classes,
        deep_range=manifest.deep_range,
        mask_values=manifest.mask_values,
    )


def serialize_metadata(metadata: ModelMetadata) -> dict[str, str]:
    """Return the ONNX metadata properties: one JSON string per field."""
    return {key: json.dumps(value) for key, value in to_json(metadata).items()}


def parse_metadata(properties: Mapping[str, str]) -> ModelMetadata:
    """Invert `serialize_metadata`, and upgrade the result to the current format version.

    Raises `KeyError` if a field is missing, and `InputError` if one is invalid. This avoids
    `from_json`, because importing pydantic would add about 0.1 s to `cnasv predict`.
    """
    stored: JsonObject = {"version": json.loads(properties["version"])}
    for key, text in properties.items():
        with suppress(ValueError):  # Other tools, such as quantizers, add plain-text properties.
            stored[key] = json.loads(text)
    values = BUNDLE_FORMAT.upgrade(stored)
    if values["task"] not in get_args(TaskName):
        raise _make_field_error(values, "task", f"one of {', '.join(get_args(TaskName))}")
    if not _is_list_of(values["classes"], str):
        raise _make_field_error(values, "classes", "a list of strings")
    if not _is_list_of(values["deep_range"], int, float) or len(values["deep_range"]) != 2:
        raise _make_field_error(values, "deep_range", "a list of two numbers")
    if not _is_list_of(values["mask_values"], int):
        raise _make_field_error(values, "mask_values", "a list of integers")
    low, high = values["deep_range"]
    return ModelMetadata(
        task=values["task"],
        classes=values["classes"],
        deep_range=(float(low), float(high)),
        mask_values=values["mask_values"],
    )


def _is_list_of(value: Any, *item_types: type) -> bool:
    return isinstance(value, list) and all(type(item) in item_types for item in value)


def _make_field_error(values: JsonObject, key: str, expected: str) -> InputError:
    return InputError(f"The model's metadata.{key} must be {expected}, got {values[key]!r:.60}.")
