"""Run `cnasv run` for each strategy, and score model.onnx independently on the raw test files.

Scoring uses none of the project's code. Finished runs in OUT are reused, so it is resumable.
DATASET has test/CLASS/ directories, or test/ and testannot/ as CamVid does.
Other flags are passed to `cnasv run`.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Sequence
from itertools import product
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image

from nas_core.schema.strategies import BUILT_IN_STRATEGIES

BUDGET_FRACTIONS = {"random": 0.7}
"""For parity, `random` gets only the fraction that a cell search has for final training."""


def score_onnx_model(model: Path | bytes, dataset: Path) -> float:
    """Return the model's test accuracy, or its mean IoU if the dataset has masks."""
    session = onnxruntime.InferenceSession(model)
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])

    def predict_labels(path: Path) -> np.ndarray:
        image = np.asarray(Image.open(path).convert("RGB"))[None]
        return session.run(None, {"image": image})[0][0].argmax(0)

    if not (dataset / "testannot").exists():
        paths = sorted(dataset.glob("test/*/*"))
        return float(np.mean([classes[predict_labels(path)] == path.parent.name for path in paths]))
    class_count = len(classes)
    confusion = np.zeros(class_count**2)
    for path in dataset.glob("test/*"):
        true_mask = np.asarray(Image.open(dataset / "testannot" / f"{path.stem}.png")).astype(int)
        pair_indices = true_mask * class_count + predict_labels(path)
        confusion += np.bincount(pair_indices[true_mask < class_count], minlength=class_count**2)
    confusion = confusion.reshape(class_count, class_count)
    intersections = confusion.diagonal()
    unions = confusion.sum(0) + confusion.sum(1) - intersections
    return float(np.mean(intersections / unions))


def run_and_score(
    dataset: Path,
    output_directory: Path,
    strategy: str,
    seconds: float,
    seed: int,
    flags: Sequence[str] = (),
) -> dict[str, object]:
    """Run one job in a subdirectory of `output_directory`, and return its result row."""
    name_parts = [strategy, f"{seconds:.0f}s", str(seed), *(flag.strip("-") for flag in flags)]
    output_directory /= "-".join(name_parts)
    seconds *= BUDGET_FRACTIONS.get(strategy, 1)
    options = [
        "--out",
        str(output_directory),
        "--strategy",
        strategy,
        "--budget",
        f"{seconds:.0f}s",
    ]
    command = [
        sys.executable,
        "-m",
        "cnasv",
        "run",
        str(dataset),
        *options,
        "--seed",
        str(seed),
        *flags,
    ]
    subprocess.run(command, check=True, stdout=sys.stderr)
    report = json.loads((output_directory / "report.json").read_bytes())
    report_keys = "seconds", "parameters", "latency_ms", "peak_memory_mb", "flipped", "device"
    return {
        "run": output_directory.name,
        "raw_test_score": score_onnx_model(output_directory / "model.onnx", dataset),
        "reported_test_score": report["test"].get("miou") or report["test"]["accuracy"],
        "individuals": len(report["candidates"]),
        "crossovers": sum(candidate["origin"] == "crossover" for candidate in report["candidates"]),
        "architecture_steps": (report["cells"] or {}).get("architecture_steps"),
        "precision": report["plan"]["precision"],
        **{name: report[name] for name in report_keys},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--strategies", nargs="+", default=BUILT_IN_STRATEGIES)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    arguments, flags = parser.parse_known_args()
    for strategy, seed in product(arguments.strategies, arguments.seeds):
        row = run_and_score(
            arguments.dataset, arguments.out, strategy, arguments.seconds, seed, flags
        )
        print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
