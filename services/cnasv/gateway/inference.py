"""Predicts one image. As a program, it takes MODEL_PATH and IMAGE_PATH and prints JSON."""

import sys
from pathlib import Path

from pydantic import TypeAdapter

from cnasv.schemas import MaskPrediction, Prediction
from nas_core.data.decoding import UnreadableImageError
from nas_core.inference.predictor import Predictor
from nas_core.schema.reports import SkippedFile

UNREADABLE_EXIT_CODE = 3
"""The program's standard output is then the reason."""

AnyPrediction = Prediction | MaskPrediction
PREDICTION_ADAPTER = TypeAdapter[AnyPrediction](AnyPrediction)


def predict_image(predictor: Predictor, content: bytes) -> AnyPrediction:
    """Predict one encoded image. Raises `UnreadableImageError` if `content` cannot be decoded."""
    [outcome] = predictor.predict_files([("image", content)])
    if isinstance(outcome, SkippedFile):
        raise UnreadableImageError(outcome.reason)
    return PREDICTION_ADAPTER.validate_python(predictor.task.serialize_prediction(outcome))


def main(model_path: str, image_path: str) -> None:
    """Predict the image file with the ONNX model, and write the JSON to standard output."""
    predictor = Predictor(Path(model_path).read_bytes(), threads=1)
    try:
        prediction = predict_image(predictor, Path(image_path).read_bytes())
    except UnreadableImageError as error:
        sys.stdout.buffer.write(str(error).encode())
        sys.exit(UNREADABLE_EXIT_CODE)
    sys.stdout.buffer.write(prediction.model_dump_json().encode())


if __name__ == "__main__":
    main(*sys.argv[1:])
