"""Inference for segmentation: one class per pixel, stored as a PNG mask per image."""

import csv
import heapq
import io
import math
import shutil
from base64 import b64encode
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO
from zipfile import ZipFile

import numpy as np
from PIL import Image

from nas_core.core.errors import InputError
from nas_core.core.serialization import JsonObject
from nas_core.data.decoding import VOID, Pixels, Size
from nas_core.data.large_images import PIXEL_BUDGET
from nas_core.data.mask_codes import decode_mask
from nas_core.data.output_directory import create_temporary_directory
from nas_core.data.strips import count_values, iterate_strips
from nas_core.inference.csv_tables import escape_cell, open_table_writer
from nas_core.inference.mask_png import MaskDecoder, encode_mask_png, get_mask_name, open_png
from nas_core.inference.tasks.base import (
    DecodedImage,
    ErrorAnalysis,
    Evaluation,
    InferenceTask,
    RunModel,
)
from nas_core.inference.thumbnails import encode_overlay, encode_thumbnail, fit_thumbnail_size
from nas_core.inference.tiling import split_axis
from nas_core.schema.bundle import MASK_ARCHIVE_FILE, PREDICTIONS_FILE, ModelMetadata

if TYPE_CHECKING:
    from nas_core.data.packed import Manifest
    from nas_core.data.sources import Source

WORST_PREDICTION_COUNT = 6
THUMBNAIL_SIDE = 480
MAX_EXAMINED_MASKS = 250
MAX_EXAMINED_PIXELS = 50_000_000
"""A request waits for error analysis, so beyond these limits it samples evenly spaced images."""
_ERROR_PALETTE = bytes([0, 0, 0, 255, 59, 92])
"""RGB for 0, a correct pixel, and for 1, an incorrect one."""


@dataclass(frozen=True)
class MaskPrediction:
    """A segmentation model's result for one image."""

    file: str
    mask: Pixels
    """Each pixel's class index."""
    probability: float
    """The predicted class's probability, averaged over the pixels."""


class SegmentationInference(InferenceTask[MaskPrediction]):
    """Predicts one image at a time, at its own size."""

    activations_grow_with_input = True

    def get_batch_size(self, image_size: Size) -> int:
        return 1

    def predict_batch(
        self, run_model: RunModel, batch: Sequence[DecodedImage]
    ) -> list[MaskPrediction]:
        return [MaskPrediction(file, *segment_image(run_model, pixels)) for file, pixels in batch]

    def serialize_prediction(self, prediction: MaskPrediction) -> JsonObject:
        fractions = compute_class_fractions(prediction.mask, self.metadata)
        return {
            "mask_png": b64encode(encode_mask_png(prediction.mask, self.metadata)).decode(),
            "probability": prediction.probability,
            "shares": dict(zip(self.metadata.classes, fractions, strict=True)),
        }

    def check_output_directory(self, output_directory: Path, image_names: Iterable[str]) -> None:
        """Allow replacing only the masks that the directory's `predictions.csv` lists."""
        table_path = output_directory / PREDICTIONS_FILE
        table = table_path.read_bytes().decode(errors="replace") if table_path.exists() else ""
        listed_names = {row.get("mask") for row in csv.DictReader(io.StringIO(table, newline=""))}
        for name in map(get_mask_name, image_names):
            path = output_directory / name
            if escape_cell(name) not in listed_names and path.exists():
                raise InputError(
                    f"A predicted mask would overwrite {path}. Choose another directory for --out."
                )

    def write_outputs(self, output_directory: Path, predictions: Iterable[MaskPrediction]) -> Path:
        # The masks are moved into place only after the table that lists them is complete.
        # Otherwise `check_output_directory` would reject the masks of an interrupted run.
        with create_temporary_directory(output_directory, ".partial-") as staging_directory:
            mask_names: list[str] = []

            def stage_mask(name: str, content: bytes) -> None:
                (staging_directory / str(len(mask_names))).write_bytes(content)
                mask_names.append(name)

            write_masks(output_directory / PREDICTIONS_FILE, self.metadata, predictions, stage_mask)
            for index, name in enumerate(mask_names):
                (output_directory / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(staging_directory / str(index), output_directory / name)
        return output_directory

    def evaluate(
        self,
        predictions: Iterable[MaskPrediction],
        manifest: "Manifest",
        test_files: "Source",
        bundle_directory: Path,
    ) -> Evaluation:
        from nas_core.metrics.tasks import segmentation as metrics  # Prediction needs none.

        class_count = len(self.metadata.classes)
        accumulator = metrics.ConfusionAccumulator()

        def add_confusion(true_png: bytes, predicted_mask: Pixels) -> None:
            confusion = np.zeros((class_count, class_count), np.int64)
            for rows, strip in decode_mask(true_png).iterate_codes():
                confusion += metrics.compute_mask_confusion(
                    strip, predicted_mask[rows], class_count
                )
            accumulator.add(confusion)

        def record_confusions() -> Iterator[MaskPrediction]:
            for prediction in predictions:
                if true_mask_name := manifest.test_masks.get(prediction.file):
                    add_confusion(test_files.read_bytes(true_mask_name), prediction.mask)
                yield prediction

        table_path = bundle_directory / PREDICTIONS_FILE
        with ZipFile(bundle_directory / MASK_ARCHIVE_FILE, "w") as archive:
            write_masks(table_path, self.metadata, record_confusions(), archive.writestr)
        table_path.unlink()  # A bundle keeps only the masks.
        score = accumulator.score(self.metadata.classes, manifest.report.split_origins["test"])
        return Evaluation(score, np.array(accumulator.per_image_counts))

    def analyze_errors(
        self, predictions_file: BinaryIO, manifest: "Manifest", test_archive: ZipFile
    ) -> ErrorAnalysis:
        """Return the images with the highest fraction of misclassified pixels."""
        decoder = MaskDecoder(self.metadata)
        files = _sample_test_images(manifest)
        with ZipFile(predictions_file) as predicted_archive:

            def read_masks(file: str) -> tuple[bytes, bytes]:
                true_png = test_archive.read(manifest.test_masks[file])
                return true_png, predicted_archive.read(get_mask_name(file))

            error_rates = [
                (_compute_error_rate(*read_masks(file), decoder), file) for file in files
            ]
            worst_predictions = [
                {
                    "file": file,
                    "image": encode_thumbnail(
                        test_archive.read(file), self.metadata.deep_range, THUMBNAIL_SIDE
                    ),
                    **_encode_overlays(*read_masks(file), decoder),
                    "wrong_share": error_rate,
                }
                for error_rate, file in heapq.nlargest(WORST_PREDICTION_COUNT, error_rates)
            ]
        class_colours = [f"#{colour.tobytes().hex()}" for colour in decoder.class_colours]
        return ErrorAnalysis(worst_predictions, len(files), class_colours)


def segment_image(run_model: RunModel, image: Pixels) -> tuple[Pixels, float]:
    """Return an image's mask and its mean probability. A large image is predicted in tiles."""
    mask = np.empty(image.shape[:2], np.uint8)
    probability_sum = 0.0
    for rows, columns in product(split_axis(image.shape[0]), split_axis(image.shape[1])):
        tile = np.ascontiguousarray(image[None, rows.input, columns.input])
        probabilities = run_model(tile)[0, :, rows.output_in_tile, columns.output_in_tile]
        max_probabilities = probabilities.max(axis=0)
        tile_mask = mask[rows.output, columns.output]
        # Faster than argmax, which would first move the classes to the last axis.
        for index in reversed(range(len(probabilities))):
            np.copyto(tile_mask, index, "unsafe", where=probabilities[index] == max_probabilities)
        probability_sum += float(max_probabilities.sum(dtype=np.float64))
    return mask, probability_sum / mask.size


def compute_class_fractions(mask: Pixels, metadata: ModelMetadata) -> list[float]:
    """Return the fraction of the pixels of `mask` that each class has."""
    fractions: list[float] = (count_values(mask)[: len(metadata.classes)] / mask.size).tolist()
    return fractions


def write_masks(
    table_path: Path,
    metadata: ModelMetadata,
    predictions: Iterable[MaskPrediction],
    save_mask: Callable[[str, bytes], object],
) -> None:
    """Call `save_mask` with each mask's name and PNG content, and list them in a CSV table."""
    used_names: set[str] = set()
    header = ["file", "mask", "probability", *(f"share({name})" for name in metadata.classes)]
    with open_table_writer(table_path, header) as write_row:
        for prediction in predictions:
            name = get_mask_name(prediction.file)
            while name.casefold() in used_names:
                name = f"{name}.png"
            used_names.add(name.casefold())
            save_mask(name, encode_mask_png(prediction.mask, metadata))
            numbers = [prediction.probability, *compute_class_fractions(prediction.mask, metadata)]
            cells = [f"{number:.6f}" for number in numbers]
            write_row([escape_cell(prediction.file), escape_cell(name), *cells])


def _sample_test_images(manifest: "Manifest") -> list[str]:
    """Return the labelled test images that error analysis examines."""
    image_pixel_count = math.prod(manifest.report.usual_size)
    max_image_count = min(MAX_EXAMINED_MASKS, MAX_EXAMINED_PIXELS / image_pixel_count)
    # If a.jpg and a.png both exist, the archive does not record which mask belongs to which.
    name_counts = Counter(get_mask_name(file).casefold() for file in manifest.test_images)
    files = [
        file for file in manifest.test_masks if name_counts[get_mask_name(file).casefold()] == 1
    ]
    return files[:: math.ceil(len(manifest.test_masks) / max_image_count)]


def _compute_error_rate(true_png: bytes, predicted_png: bytes, decoder: MaskDecoder) -> float:
    """Return the fraction of the non-void pixels that are misclassified."""
    true_image = open_png(true_png)
    predicted_image = open_png(predicted_png)
    error_count = 0
    labelled_count = 0
    size = (true_image.height, true_image.width)
    with PIXEL_BUDGET.reserve(size), closing(true_image), closing(predicted_image):
        strips = zip(iterate_strips(true_image), iterate_strips(predicted_image), strict=True)
        for (_, true_strip), (_, predicted_strip) in strips:
            true_mask = np.asarray(true_strip)
            errors = _find_errors(true_mask, decoder.decode(predicted_strip))
            error_count += int(np.count_nonzero(errors))
            labelled_count += int(np.count_nonzero(true_mask != VOID))
    return error_count / max(1, labelled_count)


def _encode_overlays(true_png: bytes, predicted_png: bytes, decoder: MaskDecoder) -> dict[str, str]:
    """Return thumbnails of the true mask, the predicted mask and their difference."""
    true_mask = np.asarray(_read_mask_thumbnail(true_png))
    predicted_mask = decoder.decode(_read_mask_thumbnail(predicted_png))
    errors = _find_errors(true_mask, predicted_mask)
    palette = decoder.class_colours.tobytes()
    return {
        "truth": encode_overlay(true_mask, palette, transparent_value=VOID),
        "predicted": encode_overlay(predicted_mask, palette, transparent_value=VOID),
        "errors": encode_overlay(errors, _ERROR_PALETTE, transparent_value=0),
    }


def _find_errors(true_mask: Pixels, predicted_mask: Pixels) -> Pixels:
    """Return 1 for each misclassified pixel that is not void, and 0 for the others."""
    errors: Pixels = ((true_mask != predicted_mask) & (true_mask != VOID)).view(np.uint8)
    return errors


def _read_mask_thumbnail(png: bytes) -> Image.Image:
    image = open_png(png)
    size = (image.height, image.width)
    height, width = fit_thumbnail_size(size, THUMBNAIL_SIDE)
    with PIXEL_BUDGET.reserve(size), closing(image):
        return image.resize((width, height), Image.Resampling.NEAREST)
