"""Runs an exported model on image files with ONNX Runtime. All prediction goes through it."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from nas_core.core.errors import InputError
from nas_core.data.decoding import Pixels, UnreadableImageError, decode_pixels
from nas_core.data.prefetch import map_files
from nas_core.inference.metadata import parse_metadata
from nas_core.inference.session import open_session
from nas_core.inference.tasks import create_inference_task
from nas_core.inference.tasks.base import DecodedImage, Probabilities
from nas_core.inference.tasks.segmentation import segment_image
from nas_core.schema.bundle import ONNX_FILE, get_bundle_file
from nas_core.schema.reports import SkippedFile

DECODING_THREADS = max(1, min((os.cpu_count() or 1) // 2, 4))


class Predictor:
    """An exported model of any task. `task` serializes and writes its predictions."""

    def __init__(self, model: bytes, threads: int = 0) -> None:
        """Load the content of `model.onnx`. `threads=0` means one thread per core."""
        self._session = open_session(model, threads)
        self.metadata = parse_metadata(self._session.get_modelmeta().custom_metadata_map)
        self.classes = self.metadata.classes
        self.task = create_inference_task(self.metadata)

    @classmethod
    def open(cls, bundle: str | Path, threads: int = 0) -> "Predictor":
        """Load the model in the directory `bundle`. Raise `InputError` if it is not valid."""
        path = get_bundle_file(bundle, ONNX_FILE)
        try:
            return cls(path.read_bytes(), threads)
        except InputError:
            raise
        except Exception as error:  # ONNX Runtime's errors have no other common base class.
            raise InputError(f"{path} is damaged, or was not exported by CNASV.") from error

    def probabilities(self, images: Pixels) -> Probabilities:
        """Run the model on uint8 RGB images, [N, H, W, 3].

        The result is shaped [N, classes], or for segmentation [N, classes, H, W].
        """
        result: Probabilities = self._session.run(None, {"image": images})[0]
        return result

    def segment(self, image: Pixels) -> tuple[Pixels, float]:
        """Return a segmentation model's mask for one image, and the mask's mean probability."""
        return segment_image(self.probabilities, image)

    def predict_files(self, files: Iterable[tuple[str, bytes]]) -> Iterator[Any]:
        """Yield the prediction for each (name, content), or `SkippedFile` if it is unreadable.

        No image is resized to fit a batch: only consecutive images of equal size share one.
        """
        batch: list[DecodedImage] = []
        for image in map_files(self._decode_file, files, DECODING_THREADS):
            if isinstance(image, SkippedFile):
                yield image
                continue
            if batch and batch[0].pixels.shape != image.pixels.shape:
                yield from self.task.predict_batch(self.probabilities, batch)
                batch = []
            batch.append(image)
            if len(batch) >= self.task.get_batch_size(image.pixels.shape[:2]):
                yield from self.task.predict_batch(self.probabilities, batch)
                batch = []
        if batch:
            yield from self.task.predict_batch(self.probabilities, batch)

    def _decode_file(self, file: str, content: bytes) -> DecodedImage | SkippedFile:
        try:
            max_side = self.task.get_max_decoded_side()
            return DecodedImage(file, decode_pixels(content, self.metadata.deep_range, max_side))
        except UnreadableImageError as error:
            return SkippedFile(file, str(error))
