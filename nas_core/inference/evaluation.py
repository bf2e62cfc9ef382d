"""Evaluates an exported model on the test files as they were uploaded."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nas_core.data.packed import PackedDataset
from nas_core.data.sources import Source
from nas_core.inference.predictor import Predictor
from nas_core.inference.tasks.base import Evaluation
from nas_core.schema.reports import SkippedFile


def evaluate_test_files(
    predictor: Predictor,
    data: PackedDataset,
    test_files: Source,
    image_names: list[str],
    bundle_directory: Path,
) -> Evaluation:
    """Score the test images `image_names`, and write their predictions to `bundle_directory`.

    Unlabelled images are predicted too, and are excluded from the score.
    """

    def iterate_predictions() -> Iterator[Any]:
        for result in predictor.predict_files(test_files.read_files(image_names)):
            if isinstance(result, SkippedFile):
                raise RuntimeError(
                    f"The imported test image {result.file!r} cannot be read: {result.reason}."
                )
            yield result

    predictions = iterate_predictions()
    return predictor.task.evaluate(predictions, data.manifest, test_files, bundle_directory)
