"""Inference for classification: one probability per class, stored as a CSV table."""

import heapq
import math
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO
from zipfile import ZipFile

import numpy as np

from nas_core.core.serialization import JsonObject
from nas_core.data.decoding import Size
from nas_core.inference.csv_tables import (
    escape_cell,
    iterate_table_rows,
    open_table_writer,
    unescape_name,
)
from nas_core.inference.tasks.base import (
    DecodedImage,
    ErrorAnalysis,
    Evaluation,
    InferenceTask,
    Probabilities,
    RunModel,
)
from nas_core.inference.thumbnails import encode_thumbnail
from nas_core.schema.bundle import PREDICTIONS_FILE
from nas_core.schema.plan import MAX_INPUT_SIDE

if TYPE_CHECKING:
    from nas_core.data.packed import Manifest
    from nas_core.data.sources import Source

MAX_BATCH_SIZE = 64
MAX_BATCH_PIXELS = 1 << 20
MAX_PROBABILITY_COLUMN_COUNT = 1000
"""With more classes than this, a table has only the `TOP_K` most probable of each image."""
TOP_K = 5
WORST_PREDICTION_COUNT = 24
THUMBNAIL_SIDE = 192


@dataclass(frozen=True)
class Prediction:
    """A classifier's result for one image."""

    file: str
    probabilities: Probabilities


class ClassificationInference(InferenceTask[Prediction]):
    """Predicts images in batches. The model resizes each of them to its own input size."""

    activations_grow_with_input = False

    def get_max_decoded_side(self) -> int | None:
        """Shrink a very large image while decoding it, since the model would shrink it anyway."""
        return MAX_INPUT_SIDE

    def get_batch_size(self, image_size: Size) -> int:
        return min(MAX_BATCH_SIZE, math.ceil(MAX_BATCH_PIXELS / math.prod(image_size)))

    def predict_batch(self, run_model: RunModel, batch: Sequence[DecodedImage]) -> list[Prediction]:
        files, images = zip(*batch, strict=True)
        return list(map(Prediction, files, run_model(np.stack(images))))

    def serialize_prediction(self, prediction: Prediction) -> JsonObject:
        classes = self.metadata.classes
        return {
            "label": classes[prediction.probabilities.argmax()],
            "probabilities": dict(zip(classes, prediction.probabilities.tolist(), strict=True)),
        }

    def check_output_directory(self, output_directory: Path, image_names: Iterable[str]) -> None:
        """Accept any directory: the only output is `predictions.csv`, which may be replaced."""

    def write_outputs(self, output_directory: Path, predictions: Iterable[Prediction]) -> Path:
        path = output_directory / PREDICTIONS_FILE
        write_label_table(path, self.metadata.classes, predictions)
        return path

    def evaluate(
        self,
        predictions: Iterable[Prediction],
        manifest: "Manifest",
        test_files: "Source",
        bundle_directory: Path,
    ) -> Evaluation:
        from nas_core.metrics.tasks.classification import score_labels  # Prediction needs none.

        true_labels: list[int] = []
        predicted_labels: list[int] = []

        def record_labels() -> Iterator[Prediction]:
            for prediction in predictions:
                if prediction.file in manifest.test_labels:
                    true_labels.append(manifest.test_labels[prediction.file])
                    predicted_labels.append(int(prediction.probabilities.argmax()))
                yield prediction

        self.write_outputs(bundle_directory, record_labels())
        score = score_labels(
            np.array(true_labels),
            np.array(predicted_labels),
            self.metadata.classes,
            manifest.report.split_origins["test"],
        )
        return Evaluation(score, np.array([true_labels, predicted_labels]).T)

    def analyze_errors(
        self, predictions_file: BinaryIO, manifest: "Manifest", test_archive: ZipFile
    ) -> ErrorAnalysis:
        """Return the misclassified images with the highest predicted probability."""
        classes = self.metadata.classes
        true_labels = manifest.test_labels
        rows = read_label_table(predictions_file, classes, set(manifest.test_images))
        errors = (
            (probability, file, label)
            for file, label, probability in rows
            if file in true_labels and true_labels[file] != label
        )
        worst_predictions = [
            {
                "file": file,
                "image": encode_thumbnail(
                    test_archive.read(file), self.metadata.deep_range, THUMBNAIL_SIDE
                ),
                "truth": classes[true_labels[file]],
                "predicted": classes[label],
                "probability": probability,
            }
            for probability, file, label in heapq.nlargest(WORST_PREDICTION_COUNT, errors)
        ]
        return ErrorAnalysis(worst_predictions, len(true_labels), class_colours=[])


def write_label_table(path: Path, classes: list[str], predictions: Iterable[Prediction]) -> None:
    """Write one CSV row per image: its top class, then all probabilities or the next classes."""
    labels = [escape_cell(name) for name in classes]
    has_all_classes = len(classes) <= MAX_PROBABILITY_COLUMN_COUNT
    header = ["file", "label", "probability"]
    if has_all_classes:
        header += [f"p({name})" for name in classes]
    else:
        for rank in range(2, TOP_K + 1):
            header += [f"label_{rank}", f"probability_{rank}"]
    with open_table_writer(path, header) as write_row:
        for prediction in predictions:
            probabilities = prediction.probabilities
            row = [escape_cell(prediction.file)]
            for index in _rank_classes(probabilities, 1 if has_all_classes else TOP_K):
                row += [labels[index], f"{probabilities[index]:.6f}"]
            if has_all_classes:
                row += [f"{probability:.6f}" for probability in probabilities.tolist()]
            write_row(row)


def read_label_table(
    table: BinaryIO, classes: list[str], image_names: Container[str]
) -> Iterator[tuple[str, int, float]]:
    """Yield each row of `write_label_table` as (image name, top class index, probability)."""
    class_indices = {name: index for index, name in enumerate(classes)}
    for file_cell, label_cell, probability_cell, *_ in iterate_table_rows(table):
        label = class_indices[unescape_name(label_cell, class_indices)]
        yield unescape_name(file_cell, image_names), label, float(probability_cell)


def _rank_classes(probabilities: Probabilities, count: int) -> Iterator[int]:
    """Yield the `count` most probable classes. Ties go to the lower index, as in scoring."""
    remaining = probabilities.copy()
    for _ in range(count):
        index = int(remaining.argmax())
        remaining[index] = -1
        yield index
