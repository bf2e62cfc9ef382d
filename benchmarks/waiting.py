"""Measure user-facing latency in seconds, excluding training: commands, startup and prediction.

DATASET has test/CLASS/ directories, as CIFAR-10 does.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import onnxruntime
from PIL import Image

from nas_core import import_dataset

CNASV_COMMAND = [sys.executable, "-m", "cnasv"]
BUDGET_SECONDS = 20


def measure_seconds(function: Callable[[], object], repeat_count: int = 1) -> float:
    """Return the median wall-clock time of `repeat_count` calls of `function`."""
    timings = []
    for _ in range(repeat_count):
        start = time.monotonic()
        function()
        timings.append(time.monotonic() - start)
    return round(median(timings), 2)


def time_command(*arguments: object, repeat_count: int = 1, **environment: str) -> float:
    """Return the median seconds of a `cnasv` command, with additional environment variables."""
    argv = [*CNASV_COMMAND, *map(str, arguments)]
    environment = os.environ | environment
    return measure_seconds(
        lambda: subprocess.run(argv, env=environment, check=True, capture_output=True), repeat_count
    )


def time_service_commands(home: Path) -> dict[str, float]:
    """Time `cnasv up` until it prints its link, and the commands that query the service."""
    argv = [*CNASV_COMMAND, "up", "--home", str(home), "--port", "0"]
    start = time.monotonic()
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as service:
        try:
            link = service.stdout.readline().split()[-1]
            results = {"up": round(time.monotonic() - start, 2)}
            return results | {
                name: time_command(name, repeat_count=5, CNASV_URL=link)
                for name in ("jobs", "datasets", "workers")
            }
        finally:
            service.terminate()


def time_prediction(
    model_directory: Path, image_directory: Path, output_directory: Path
) -> dict[str, float]:
    """Time `cnasv predict`, and as lower bounds decoding and inference in plain loops."""
    files = sorted(image_directory.glob("*/*"))
    decoded = []
    session = onnxruntime.InferenceSession(model_directory / "model.onnx")
    decoding_seconds = measure_seconds(
        lambda: decoded.extend(np.asarray(Image.open(path).convert("RGB")) for path in files)
    )
    batches = np.array_split(np.stack(decoded), len(files) // 64)
    return {
        "predict": time_command(
            "predict", model_directory, image_directory, "--out", output_directory, repeat_count=3
        ),
        "predict one": time_command(
            "predict", model_directory, files[0], "--out", output_directory, repeat_count=3
        ),
        "bare decoding": decoding_seconds,
        "bare model": measure_seconds(
            lambda: [session.run(None, {"image": batch}) for batch in batches]
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument(
        "--model", type=Path, help="The bundle to predict with. Default: train a small model."
    )
    arguments = parser.parse_args()
    with TemporaryDirectory() as directory_name:
        temporary_directory = Path(directory_name)
        dataset = arguments.dataset
        results = {"--help": time_command("--help", repeat_count=5)} | time_service_commands(
            temporary_directory / "home"
        )
        results["import"] = measure_seconds(
            lambda: import_dataset(dataset, temporary_directory / "packed")
        )
        run_seconds = time_command(
            "run", dataset, "--out", temporary_directory / "model", "--budget", f"{BUDGET_SECONDS}s"
        )
        overhead_seconds = run_seconds - results["import"] - BUDGET_SECONDS
        results["run, beyond import and budget"] = round(overhead_seconds, 2)
        model_directory = arguments.model or temporary_directory / "model"
        results |= time_prediction(
            model_directory, dataset / "test", temporary_directory / "predictions"
        )
    print(json.dumps(results))


if __name__ == "__main__":
    main()
