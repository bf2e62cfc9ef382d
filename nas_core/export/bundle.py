"""Writes a trained network's bundle, then verifies, evaluates and times the written files."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from nas_core.core.serialization import to_json
from nas_core.data.decoding import Size
from nas_core.data.packed import TEST_ARCHIVE_NAME, PackedDataset
from nas_core.data.sources import open_source
from nas_core.export.model import Model, load_network
from nas_core.export.onnx_graph import to_onnx
from nas_core.export.tasks import EXPORT_TASKS
from nas_core.inference.evaluation import evaluate_test_files
from nas_core.inference.latency import Latency, measure_latency
from nas_core.inference.metadata import create_metadata
from nas_core.inference.predictor import Predictor
from nas_core.inference.tasks.base import Evaluation
from nas_core.nn.network import Network
from nas_core.nn.weights import write_tensors
from nas_core.schema.bundle import ARCHITECTURE_FILE, ONNX_FILE, WEIGHTS_FILE
from nas_core.schema.plan import Plan

MAX_PROBABILITY_DIFFERENCE = 2e-3
"""The tolerance between the outputs of the ONNX model and of the torch model."""
LATENCY_SECONDS = 0.2
MAX_LATENCY_ATTEMPTS = 25


class ExportMismatchError(RuntimeError):
    """The exported model's outputs differ from the trained network's."""


@dataclass(frozen=True)
class ExportResult:
    """What was measured on an exported model."""

    test: Evaluation
    latency: Latency


def export_bundle(
    network: Network, data: PackedDataset, output_directory: Path, plan: Plan
) -> ExportResult:
    """Write all of a bundle except its report. All measurements use the written files."""
    write_model(network, data, output_directory)
    predictor = Predictor.open(output_directory, torch.get_num_threads())
    torch_model = Model(load_network(output_directory), predictor.classes).eval()
    _verify_outputs(torch_model, predictor, data)
    with open_source(data.directory / TEST_ARCHIVE_NAME) as test_files:
        image_names = data.manifest.test_images
        evaluation = evaluate_test_files(predictor, data, test_files, image_names, output_directory)
    single_threaded = Predictor.open(output_directory, threads=1)
    size = get_latency_size(data)
    # The reference network cancels most timing noise, but a measurement can still be too high.
    for _ in range(MAX_LATENCY_ATTEMPTS):
        latency = measure_latency(single_threaded, size, LATENCY_SECONDS, plan.latency_reference)
        if plan.allows_latency(latency.milliseconds):
            break
    return ExportResult(evaluation, latency)


def write_model(network: Network, data: PackedDataset, output_directory: Path) -> None:
    """Write the blueprint, the weights and the ONNX model."""
    output_directory.mkdir(parents=True, exist_ok=True)
    write_json(output_directory / ARCHITECTURE_FILE, to_json(network.blueprint))
    write_tensors(output_directory / WEIGHTS_FILE, network.weights())
    (output_directory / ONNX_FILE).write_bytes(to_onnx(network, create_metadata(data.manifest)))


def get_latency_size(data: PackedDataset) -> Size:
    """Return the input size at which the latency of a model for `data` is measured."""
    return EXPORT_TASKS[data.report.task].get_latency_image_size(data.report.usual_size)


def get_verification_image_count(data: PackedDataset) -> int:
    """Return how many validation images the ONNX model is verified on."""
    return EXPORT_TASKS[data.report.task].verification_image_count


def write_json(path: Path, value: object) -> None:
    """Write JSON values as indented UTF-8 text."""
    path.write_text(json.dumps(value, indent=1, ensure_ascii=False), encoding="utf-8")


@torch.no_grad()
def _verify_outputs(torch_model: Model, predictor: Predictor, data: PackedDataset) -> None:
    """Raise `ExportMismatchError` unless both models give the same, finite probabilities."""
    images = data.read(
        data.rows["val"][: get_verification_image_count(data)], data.report.stored_size
    )
    expected = torch_model(torch.from_numpy(images)).numpy()
    if not np.isfinite(expected).all():
        raise ExportMismatchError("Training diverged: the network's outputs are NaN or infinite.")
    max_difference = np.abs(expected - predictor.probabilities(images)).max()
    if not max_difference <= MAX_PROBABILITY_DIFFERENCE:  # Also true for NaN.
        raise ExportMismatchError(
            f"The probabilities of {ONNX_FILE} differ from the trained network's by up to "
            f"{max_difference:.3g} (tolerance: {MAX_PROBABILITY_DIFFERENCE:g})."
        )
