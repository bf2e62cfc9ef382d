"""A bundle's file names, and the metadata of its ONNX model."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nas_core.core.errors import InputError
from nas_core.networks.tasks import TaskName
from nas_core.schema.reports import BUNDLE_FORMAT

ONNX_FILE = "model.onnx"
WEIGHTS_FILE = "model.safetensors"
ARCHITECTURE_FILE = "architecture.json"
REPORT_FILE = "report.json"
REPORT_PAGE_FILE = "report.html"
PREDICTIONS_FILE = "predictions.csv"
MASK_ARCHIVE_FILE = "predictions.zip"
BUNDLE_FILES = (
    ONNX_FILE,
    WEIGHTS_FILE,
    ARCHITECTURE_FILE,
    PREDICTIONS_FILE,
    MASK_ARCHIVE_FILE,
    REPORT_PAGE_FILE,
    REPORT_FILE,
)
"""A bundle has one of the two prediction files, and `report.html` only if it was downloaded from
a gateway. `report.json` is always written last."""


@dataclass(frozen=True, kw_only=True)
class ModelMetadata:
    """The metadata properties of `model.onnx`. Each field is stored as a JSON string."""

    version: int = BUNDLE_FORMAT.version
    task: TaskName
    classes: list[str]
    deep_range: tuple[float, float]
    """The range of 16-bit pixel values that is scaled to 0 to 255."""
    mask_values: list[int]
    """For segmentation, each class's pixel value in the training masks."""


def get_bundle_file(bundle: str | Path, name: str) -> Path:
    """Return the path of the file `name` in `bundle`. Raise `InputError` if it does not exist."""
    path = Path(bundle) / name
    if not path.is_file():
        raise InputError(f"{bundle} is not a model directory: it has no {name}.")
    return path


def read_report(bundle: str | Path) -> dict[str, Any]:
    """Return a bundle's `report.json`, upgraded to the current format version."""
    return BUNDLE_FORMAT.upgrade(json.loads(get_bundle_file(bundle, REPORT_FILE).read_bytes()))


def require_no_bundle(output_directory: Path) -> None:
    """Raise `InputError` unless a bundle can be written without overwriting any file."""
    if output_directory.exists() and not output_directory.is_dir():
        raise InputError(f"The output path must be a directory, but {output_directory} is a file.")
    for name in BUNDLE_FILES:
        if (output_directory / name).exists():
            raise InputError(
                f"{output_directory} already holds {name}. Choose another output directory."
            )


def contains_preview(directory: Path) -> bool:
    """Return whether `directory` has the report of a preview."""
    with suppress(OSError, ValueError, AttributeError):
        return json.loads((directory / REPORT_FILE).read_bytes()).get("preview") is True
    return False
