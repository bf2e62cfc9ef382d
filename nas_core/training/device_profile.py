"""Selects the device and the precision, and measures training speed."""

import math
import re
import time
from collections.abc import Sequence
from functools import cache

import torch

from nas_core.core.machine import get_processor_name, record_measurement
from nas_core.networks.backbones import build_whitened_convnet
from nas_core.networks.blueprint import Blueprint
from nas_core.nn.inputs import autocast
from nas_core.nn.mixing import make_profiling_mixing
from nas_core.nn.network import Network
from nas_core.schema.plan import DeviceProfile, Precision, Recipe, Stage
from nas_core.training.cuda_graphs import WARM_UP_RUNS
from nas_core.training.memory import is_out_of_memory
from nas_core.training.trial import Trial

PROFILING_BUDGET_FRACTION = 1 / 400
MAX_PROFILING_SECONDS = 2.0
BENCHMARK_STEP_COUNT = 12
SUPERNET_STEP_COUNT = 3


def get_default_device() -> torch.device:
    """Return the first GPU if it is usable, otherwise the CPU."""
    return torch.device("cuda" if 0 in list_usable_gpus() else "cpu")


def list_usable_gpus() -> list[int]:
    """Return the indices of the GPUs that torch has kernels for. It reports older ones too."""
    architectures = re.findall(r"_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    capabilities = [(int(major), int(minor)) for major, minor in architectures]
    min_capability = min(capabilities, default=(0, 0))
    indices = range(torch.cuda.device_count() if torch.cuda.is_available() else 0)
    return [index for index in indices if torch.cuda.get_device_capability(index) >= min_capability]


def get_device_name(device: torch.device) -> str:
    """Return the model name of the GPU or the processor."""
    return torch.cuda.get_device_name(device) if device.type == "cuda" else get_processor_name()


def profile_device(device: torch.device, budget_seconds: float | None) -> DeviceProfile:
    """Time training at each precision that the device supports, and return the fastest.

    Without a budget nothing is timed, and a CPU uses float32, so that runs are reproducible.
    """
    is_cuda = device.type == "cuda"
    precisions: list[Precision] = ["float32"]
    if _supports_bfloat16(device):
        precisions.append("bfloat16")
    min_batch_size = 256 if is_cuda else 32
    if budget_seconds is None:
        return DeviceProfile(precisions[-1] if is_cuda else "float32", 0, min_batch_size)
    network = build_whitened_convnet((32, 32), 10, 96 if is_cuda else 32)
    batch_size = 2 * min_batch_size
    step_seconds = dict.fromkeys(precisions, math.inf)
    # A shared processor is slow at times, which would change the planned network between runs.
    duration = min(MAX_PROFILING_SECONDS, PROFILING_BUDGET_FRACTION * budget_seconds)
    deadline = time.perf_counter() + duration
    while math.inf in step_seconds.values() or time.perf_counter() < deadline:
        for precision in precisions:
            seconds = _time_step(
                device, precision, BENCHMARK_STEP_COUNT, network, batch_size, False
            )
            step_seconds[precision] = min(step_seconds[precision], seconds)
    device_name = get_device_name(device)
    speeds: dict[Precision, float] = {}
    slowdowns: dict[Precision, float] = {}
    for precision in precisions:
        current_speed = batch_size * network.multiply_adds / step_seconds[precision]
        key = ["training", device_name, torch.get_num_threads(), torch.__version__, precision]
        # Load only ever slows a device, so the best recent speed is the one without it.
        speeds[precision] = max(record_measurement(key, current_speed))
        slowdowns[precision] = speeds[precision] / current_speed
    fastest = max(speeds, key=speeds.__getitem__)

    @cache
    def measure_step_seconds(blueprint: Blueprint, batch_size: int, single_path: bool) -> float:
        """Return the step time without the current load, or infinity if memory runs out."""
        try:
            seconds = _time_step(
                device, fastest, SUPERNET_STEP_COUNT, blueprint, batch_size, single_path
            )
        except Exception as error:
            if is_out_of_memory(error):
                return math.inf
            raise
        return seconds / slowdowns[fastest]

    return DeviceProfile(fastest, speeds[fastest], min_batch_size, measure_step_seconds)


def _supports_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(
        torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )


def _time_step(
    device: torch.device,
    precision: Precision,
    step_count: int,
    blueprint: Blueprint,
    batch_size: int,
    single_path: bool,
) -> float:
    """Return the seconds of the fastest of `step_count` training steps on random inputs."""
    network = Network(blueprint).to(device)
    inputs = torch.rand(batch_size, *blueprint.size, 3, device=device).permute(0, 3, 1, 2) * 255
    mixing = make_profiling_mixing(blueprint, device, single_path)
    recipe = Recipe(optimizer="muon", learning_rate=0.01, weight_decay=0)
    trial = Trial(network, Stage(recipe, 1, batch_size), precision)

    def compute_gradients() -> Sequence[torch.Tensor | None]:
        with autocast(device, precision):
            loss = network(inputs, mixing).float().square().mean()
        return trial.compute_gradients(loss)

    use_cuda_graph = device.type == "cuda" and not single_path
    if use_cuda_graph:
        step_count += WARM_UP_RUNS
    durations = []
    for _ in range(step_count):
        start = time.perf_counter()
        gradients = trial.graph_cache.run("step" if use_cuda_graph else None, compute_gradients, [])
        if mixing:  # With hundreds of small filters, the optimizer is a large part of a step.
            trial.apply_gradients(gradients, 0, use_cuda_graph)
        inputs[0, 0, 0, 0].item()  # Synchronizes with a GPU.
        durations.append(time.perf_counter() - start)
    return min(durations)
