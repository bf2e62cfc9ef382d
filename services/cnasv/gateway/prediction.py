"""Runs a request's prediction with bounded pixels, concurrency and memory.

A large image is predicted in a subprocess. ONNX Runtime's arena and the C allocator keep what
they once needed, so only a process's exit returns that memory. If memory runs out, the kernel
also kills that process and not the gateway.
"""

import shutil
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

import anyio
from anyio import to_thread
from starlette.requests import ClientDisconnect

from cnasv.errors import ServiceError
from cnasv.gateway import inference
from cnasv.gateway.bundles import Bundle
from cnasv.gateway.inference import AnyPrediction
from cnasv.gateway.limiters import CapacityLimiters
from nas_core.core.errors import InputError
from nas_core.data.decoding import UnreadableImageError, read_header
from nas_core.inference.predictor import Predictor
from nas_core.schema.bundle import ONNX_FILE

MAX_PIXELS = 8192 * 8192
MAX_SIDE = 65_535
"""JPEG's limit. Time and memory also grow with the row count, however narrow the rows are."""
MAX_IN_PROCESS_PIXELS = 1024 * 1024
SUBPROCESS_TIMEOUT_SECONDS = 600.0


async def run_prediction(
    bundle: Bundle,
    name: str,
    file: IO[bytes],
    limiters: CapacityLimiters,
    is_disconnected: Callable[[], Awaitable[bool]],
) -> AnyPrediction:
    """Predict the image in `file`. Error messages call it `name`."""
    try:
        async with limiters.small_prediction:
            pixel_count = await to_thread.run_sync(_count_pixels, file)
            if pixel_count <= MAX_IN_PROCESS_PIXELS:
                return await to_thread.run_sync(_predict_in_process, bundle, file)
        async with limiters.large_prediction:
            if await is_disconnected():
                raise ClientDisconnect
            return await _predict_in_subprocess(bundle, file)
    except UnreadableImageError as error:
        raise InputError(f"{name}: {error}.") from None


def _count_pixels(file: IO[bytes]) -> int:
    """Read only the image's header, and raise `UnreadableImageError` if it exceeds the limits."""
    height, width = read_header(file.read()).size
    file.seek(0)
    if height * width > MAX_PIXELS or max(height, width) > MAX_SIDE:
        raise UnreadableImageError(
            f"{width:,}×{height:,} pixels exceeds the limit of {MAX_PIXELS:,} in total and "
            f"{MAX_SIDE:,} per side. Download the model and use `cnasv predict`"
        )
    return height * width


def _predict_in_process(bundle: Bundle, file: IO[bytes]) -> AnyPrediction:
    predictor = bundle.get_predictor()
    if predictor.task.activations_grow_with_input:
        # The cached session's memory arena would keep the activations of this image.
        predictor = Predictor(bundle.read(ONNX_FILE), threads=1)
    return inference.predict_image(predictor, file.read())


async def _predict_in_subprocess(bundle: Bundle, file: IO[bytes]) -> AnyPrediction:
    with TemporaryDirectory(prefix="cnasv-predict-") as directory:
        paths = await to_thread.run_sync(_write_inputs, bundle, file, Path(directory))
        command = [sys.executable, "-P", "-m", inference.__name__, *map(str, paths)]
        try:
            with anyio.fail_after(SUBPROCESS_TIMEOUT_SECONDS):
                process = await anyio.run_process(command, stderr=None, check=False)
        except TimeoutError:
            raise InputError(
                f"The prediction exceeded the timeout of {SUBPROCESS_TIMEOUT_SECONDS:g} s. "
                "Download the model and use `cnasv predict`."
            ) from None
    if process.returncode == inference.UNREADABLE_EXIT_CODE:
        raise UnreadableImageError(process.stdout.decode())
    if process.returncode != 0:
        raise ServiceError(
            f"The prediction process ended with exit code {process.returncode}. "
            "The gateway's machine may be out of memory."
        )
    return inference.PREDICTION_ADAPTER.validate_json(process.stdout)


def _write_inputs(bundle: Bundle, file: IO[bytes], directory: Path) -> tuple[Path, Path]:
    model_path = directory / "model"
    image_path = directory / "image"
    bundle.copy_model(model_path)
    with image_path.open("wb") as image_file:
        shutil.copyfileobj(file, image_file)
    return model_path, image_path
