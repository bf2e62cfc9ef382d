"""The interface that each task implements for prediction, evaluation and error analysis."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, ClassVar, NamedTuple
from zipfile import ZipFile

import numpy as np
from numpy.typing import NDArray

from nas_core.core.serialization import JsonObject
from nas_core.data.decoding import Pixels, Size
from nas_core.schema.bundle import ModelMetadata
from nas_core.schema.reports import TaskScore

if TYPE_CHECKING:
    from nas_core.data.packed import Manifest
    from nas_core.data.sources import Source
    from nas_core.metrics.tasks.base import PerImageResults

Probabilities = NDArray[np.float32]
RunModel = Callable[[Pixels], Probabilities]
"""Runs the ONNX model on uint8 RGB images, shaped [N, H, W, 3]."""


class DecodedImage(NamedTuple):
    """An image file's name and its uint8 RGB pixels, shaped [H, W, 3]."""

    file: str
    pixels: Pixels


class Evaluation(NamedTuple):
    """A model's results on the labelled test images."""

    score: TaskScore
    outcomes: "PerImageResults"
    """For the paired bootstrap against another model."""


class ErrorAnalysis(NamedTuple):
    """The test images that a model predicted worst."""

    worst_predictions: list[JsonObject]
    """The worst first. Each task defines the keys. Images are `data:` URLs."""
    examined_count: int
    """How many test images were compared. A task may examine only a sample."""
    class_colours: list[str]
    """Each class's colour as `#rrggbb`, if the images show classes by colour."""


class InferenceTask[TaskPrediction](ABC):
    """A task's rules for using a model with `metadata`. `TaskPrediction` is one image's result."""

    activations_grow_with_input: ClassVar[bool]
    """If so, a session that has predicted a large image keeps a large memory arena."""

    def __init__(self, metadata: ModelMetadata) -> None:
        self.metadata = metadata

    def get_max_decoded_side(self) -> int | None:
        """Return the length that longer sides are shrunk to while decoding, if any."""
        return None

    @abstractmethod
    def get_batch_size(self, image_size: Size) -> int:
        """Return the maximum number of images of `image_size` in one batch."""

    @abstractmethod
    def predict_batch(
        self, run_model: RunModel, batch: Sequence[DecodedImage]
    ) -> list[TaskPrediction]:
        """Predict images that all have the same size."""

    @abstractmethod
    def serialize_prediction(self, prediction: TaskPrediction) -> JsonObject:
        """Return a prediction as JSON values, as the service's API responds with it."""

    @abstractmethod
    def check_output_directory(self, output_directory: Path, image_names: Iterable[str]) -> None:
        """Raise `InputError` if the outputs for `image_names` would overwrite unrelated files."""

    @abstractmethod
    def write_outputs(self, output_directory: Path, predictions: Iterable[TaskPrediction]) -> Path:
        """Write `predictions.csv` and any per-image files. Return the path to show to the user."""

    @abstractmethod
    def evaluate(
        self,
        predictions: Iterable[TaskPrediction],
        manifest: "Manifest",
        test_files: "Source",
        bundle_directory: Path,
    ) -> Evaluation:
        """Score the predictions of labelled test images, and write all of them to the bundle."""

    @abstractmethod
    def analyze_errors(
        self, predictions_file: BinaryIO, manifest: "Manifest", test_archive: ZipFile
    ) -> ErrorAnalysis:
        """Find the worst predictions in the file that `evaluate` wrote."""
