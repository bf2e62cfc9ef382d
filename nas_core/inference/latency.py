"""A model's latency: ONNX Runtime's median CPU time for one image on one thread.

CPU time excludes the periods in which other processes run. It still grows when the processor
itself slows down, as under a busy hyperthread or hypervisor; a `LatencyReference` cancels that.
"""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version

import numpy as np

from nas_core.core.machine import get_processor_name, record_measurement
from nas_core.data.decoding import Size
from nas_core.inference.predictor import Predictor
from nas_core.schema.plan import LatencyReference

WARM_UP_RUNS = 2
"""Untimed runs, which allocate ONNX Runtime's buffers."""
MIN_SAMPLE_COUNT = 3
MIN_RUN_COUNT = WARM_UP_RUNS + MIN_SAMPLE_COUNT
SAMPLE_SECONDS = 0.001
CALIBRATION_SECONDS = 0.2

Workload = Callable[[], object]


@dataclass(frozen=True)
class Latency:
    """A model's latency for one image of `image_size`, on one thread of `processor`."""

    milliseconds: float
    processor: str
    image_size: Size


def measure_latency(
    predictor: Predictor,
    image_size: Size,
    seconds: float,
    reference: LatencyReference | None = None,
) -> Latency:
    """Time `predictor`, which must use one thread, for about `seconds`.

    With a `reference`, the reference network is timed in alternation with the model, and the
    result is the model's latency at the speed at which `reference` was measured.
    """
    image = np.random.default_rng(0).integers(0, 256, (1, *image_size, 3), np.uint8)
    run_model = partial(predictor.probabilities, image)
    if reference is None:
        return Latency(measure_median_ms(run_model, seconds), get_processor_name(), image_size)
    samples = _collect_samples([run_model, _load_reference_network()], seconds)
    ratio = statistics.median(model_ms / reference_ms for model_ms, reference_ms in samples)
    return Latency(ratio * reference.milliseconds, reference.processor, image_size)


def calibrate_reference() -> LatencyReference:
    """Time the reference network, and return its median over this machine's recent jobs."""
    milliseconds = measure_median_ms(_load_reference_network(), CALIBRATION_SECONDS)
    processor = get_processor_name()
    history = record_measurement(["latency", processor, version("onnxruntime")], milliseconds)
    return LatencyReference(statistics.median_low(history), processor)


def measure_median_ms(workload: Workload, seconds: float) -> float:
    """Run `workload` for about `seconds`, and return its median CPU time per run."""
    return statistics.median(sample for [sample] in _collect_samples([workload], seconds))


def _collect_samples(workloads: Sequence[Workload], seconds: float) -> list[list[float]]:
    """Return rows of milliseconds per run, with one column per workload."""
    for workload in workloads:
        for _ in range(WARM_UP_RUNS):
            workload()
    samples: list[list[float]] = []
    deadline = time.thread_time() + seconds
    while len(samples) < MIN_SAMPLE_COUNT or time.thread_time() < deadline:
        samples.append([_measure_mean_ms(workload) for workload in workloads])
    return samples


def _measure_mean_ms(workload: Workload) -> float:
    """Repeat `workload` until the clock has advanced, however coarse its resolution."""
    start = time.thread_time()
    run_count = 0
    while (elapsed := time.thread_time() - start) < SAMPLE_SECONDS or not run_count:
        workload()
        run_count += 1
    return 1000 * elapsed / run_count


def _load_reference_network() -> Workload:
    from nas_core.inference.reference_network import load_reference_network  # It imports onnx.

    return load_reference_network()
