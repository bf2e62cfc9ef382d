"""Finds a model's worst predictions by comparing those in its bundle with the test labels."""

import json
from typing import BinaryIO
from zipfile import ZipFile

from nas_core.core.serialization import from_json
from nas_core.data.packed import MANIFEST_FILE_NAME, PACKED_FORMAT, Manifest
from nas_core.inference.metadata import create_metadata
from nas_core.inference.tasks import create_inference_task
from nas_core.inference.tasks.base import ErrorAnalysis


def analyze_errors(
    manifest_file: BinaryIO, test_archive_file: BinaryIO, predictions_file: BinaryIO
) -> ErrorAnalysis:
    """Return the worst predictions, with thumbnails. The model itself is not loaded.

    The first two arguments are the packed dataset's `manifest.json` and `test.zip`, and the third
    is the bundle's `predictions.csv` or `predictions.zip`. Archives must be seekable.
    """
    manifest = from_json(
        Manifest, PACKED_FORMAT.upgrade(json.load(manifest_file)), MANIFEST_FILE_NAME
    )
    task = create_inference_task(create_metadata(manifest))
    with ZipFile(test_archive_file) as test_archive:
        return task.analyze_errors(predictions_file, manifest, test_archive)
