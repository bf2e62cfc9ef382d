"""Score each classifier with and without horizontal-flip test-time augmentation (TTA)."""

import argparse
import json
from pathlib import Path

from benchmarks.accuracy import score_onnx_model
from nas_core.export.model import load_network
from nas_core.export.onnx_graph import to_onnx
from nas_core.inference.predictor import Predictor
from nas_core.nn.network import Network


def score_bundle(bundle: Path, dataset: Path, flip_tta: bool) -> float:
    """Export the bundle's weights with or without TTA, and return their test accuracy."""
    trained_network = load_network(bundle)
    network = Network(trained_network.blueprint.with_flip_tta(flip_tta), trained_network.weights())
    return score_onnx_model(to_onnx(network, Predictor.open(bundle).metadata), dataset)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("bundles", type=Path, nargs="+")
    arguments = parser.parse_args()
    for bundle in arguments.bundles:
        row = {
            "run": bundle.name,
            "once": score_bundle(bundle, arguments.dataset, flip_tta=False),
            "both_ways": score_bundle(bundle, arguments.dataset, flip_tta=True),
        }
        print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
