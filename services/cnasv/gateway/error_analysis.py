"""Runs error analysis on a dataset and a bundle in the object store."""

import io

from cnasv.gateway.mistakes import Mistakes
from cnasv.infra.store import ObjectStore
from nas_core.data.packed import MANIFEST_FILE_NAME, TEST_ARCHIVE_NAME
from nas_core.inference.error_analysis import analyze_errors


def find_mistakes(store: ObjectStore, dataset_prefix: str, predictions_key: str) -> Mistakes:
    """Return the worst predictions in the object `predictions_key`, as the API's response."""
    manifest_file = io.BytesIO(store.read(f"{dataset_prefix}/{MANIFEST_FILE_NAME}"))
    with (
        store.open(f"{dataset_prefix}/{TEST_ARCHIVE_NAME}") as test_archive_file,
        store.open(predictions_key) as predictions_file,
    ):
        analysis = analyze_errors(manifest_file, test_archive_file, predictions_file)
    return Mistakes.model_validate(
        {
            "worst": analysis.worst_predictions,
            "examined": analysis.examined_count,
            "colours": analysis.class_colours,
        }
    )
