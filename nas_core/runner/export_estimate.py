"""Estimates the time of a job's finalization from a sample, so that the plan can reserve it."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from nas_core.data.packed import TEST_ARCHIVE_NAME, PackedDataset
from nas_core.data.sources import open_source
from nas_core.export.bundle import LATENCY_SECONDS, get_verification_image_count
from nas_core.export.onnx_graph import to_onnx
from nas_core.inference.evaluation import evaluate_test_files
from nas_core.inference.latency import MIN_RUN_COUNT
from nas_core.inference.metadata import create_metadata
from nas_core.inference.predictor import Predictor
from nas_core.nn.inputs import autocast
from nas_core.nn.network import Network
from nas_core.planning.registry import get_strategy_planner
from nas_core.planning.tasks import get_read_size
from nas_core.schema.plan import Plan
from nas_core.training.tasks import get_training_task
from nas_core.training.validator import get_evaluation_batch_size

MIN_SAMPLE_SECONDS = 0.1
MIN_SAMPLE_SIZE = 4
"""The first image also initializes the kernels, so several are timed."""
SLOW_SAMPLE_SECONDS = 1.0
"""A sample that takes this long is not enlarged, even if it has a single image."""
TYPICAL_PARETO_FRONT_SIZE = 6
"""Finalization also measures the latency of the non-dominated candidates."""
SAFETY_FACTOR = 1.25
"""A small sample runs faster per image, and ending early costs less than ending late."""


def estimate_export_seconds(network: Network, data: PackedDataset, plan: Plan) -> float:
    """Return the time for the last validation, the export and the test. No score is kept."""
    if plan.flip_tta:
        network = network.with_flip_tta()
    image_count = 4 * get_verification_image_count(data)
    if not plan.holdout:
        validation_count = len(data.rows["val"])
        image_count += validation_count
        if get_training_task(data.report.task).validator_type.calibrates:
            image_count += min(validation_count, plan.fitness_image_count)
    profiled_count = 1
    if get_strategy_planner(plan.strategy).produces_candidates(plan):
        profiled_count += TYPICAL_PARETO_FRONT_SIZE
    validation_seconds = image_count * _measure_seconds_per_image(network, data, plan)
    onnx_seconds = _estimate_onnx_seconds(network, data, profiled_count)
    return SAFETY_FACTOR * (validation_seconds + onnx_seconds)


@torch.no_grad()
def _measure_seconds_per_image(network: Network, data: PackedDataset, plan: Plan) -> float:
    device = next(network.parameters()).device
    size = get_read_size(data.report, network.blueprint.image)
    batch_size = max(1, get_evaluation_batch_size(size, device) // 8)
    inputs = torch.zeros(batch_size, *size, 3, device=device).permute(0, 3, 1, 2)
    durations = []
    for _ in range(2):  # The first pass initializes the kernels.
        start = time.monotonic()
        with autocast(device, plan.precision):
            network.eval().predict_logits(inputs).argmax(1).cpu()
        durations.append(time.monotonic() - start)
    return min(durations) / batch_size


def _estimate_onnx_seconds(network: Network, data: PackedDataset, profiled_count: int) -> float:
    """Include the export and latency measurement of `profiled_count` networks."""
    test_names = data.manifest.test_images
    start = time.monotonic()
    predictor = Predictor(to_onnx(network, create_metadata(data.manifest)), torch.get_num_threads())
    with (
        open_source(data.directory / TEST_ARCHIVE_NAME) as source,
        TemporaryDirectory() as directory,
    ):
        setup_seconds = time.monotonic() - start
        sample: list[str] = []
        sample_seconds = 0.0
        while len(sample) < len(test_names):
            is_small = len(sample) < MIN_SAMPLE_SIZE
            if sample_seconds >= (SLOW_SAMPLE_SECONDS if is_small else MIN_SAMPLE_SECONDS):
                break
            sample = test_names[:: max(1, len(test_names) // (4 * len(sample) + 1))]
            start = time.monotonic()
            evaluate_test_files(predictor, data, source, sample, Path(directory))
            sample_seconds = time.monotonic() - start
    run_count = len(test_names) + profiled_count * MIN_RUN_COUNT
    inference_seconds = run_count * sample_seconds / len(sample)
    return (2 + profiled_count) * setup_seconds + LATENCY_SECONDS + inference_seconds
