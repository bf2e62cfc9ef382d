"""Time training steps in the jobs' training loop, on random images."""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np
import torch
from PIL import Image

from nas_core import import_dataset
from nas_core.data.packed import PackedDataset
from nas_core.schema.plan import Plan
from nas_core.search.registry import get_strategy_class
from nas_core.search.strategy import SearchContext
from nas_core.training.budget_clock import BudgetClock
from nas_core.training.components import build_components
from nas_core.training.device_profile import get_default_device
from nas_core.training.environment import Environment
from nas_core.training.memory import get_peak_memory_mb, retain_freed_memory
from nas_core.training.trainer import Trainer
from nas_core.training.trial import Trial

CLASS_COUNT = 10


def create_noise_dataset(
    directory: Path, image_count: int, with_masks: bool = False
) -> PackedDataset:
    """Import random images in ten classes: 32×32 with labels, or 256×256 with masks."""
    rng = np.random.default_rng(0)
    for index in range(image_count):
        if with_masks:
            image = rng.integers(0, 256, (256, 256, 3))
            mask = rng.integers(0, CLASS_COUNT, (8, 8)).repeat(32, 0).repeat(32, 1)
            arrays = {"images": image, "masks": mask}
        else:
            arrays = {str(index % CLASS_COUNT): rng.integers(0, 256, (32, 32, 3))}
        for name, pixels in arrays.items():
            subdirectory = directory / "files" / name
            subdirectory.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels.astype(np.uint8)).save(subdirectory / f"{index}.png")
    return import_dataset(directory / "files", directory / "packed")


@retain_freed_memory()
def time_steps(
    data: PackedDataset,
    plan: Plan,
    prepare: Callable[[Trial], Trial] = lambda trial: trial,
    *,
    warmup_steps: int = 2,
    steps_per_round: int = 1,
    round_count: int = 3,
) -> dict[str, float]:
    """Return the median step time over `round_count` rounds, and the memory use.

    It times the plan's search if it has one, and otherwise its final training.
    """
    device = get_default_device()
    components = build_components(Environment(data, plan, device))
    trainer = Trainer(components, BudgetClock("steps", 0))
    context = SearchContext(plan, components, trainer, Path(), lambda event: None)
    strategy = get_strategy_class(plan.strategy)(context)
    network, stage = strategy.propose(0) or (strategy.build_winner(), plan.final)
    trial = prepare(Trial(network, replace(stage, length=10**9), plan.precision))
    if device.type == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    initial_peak_mb = get_peak_memory_mb(device)
    step_seconds = []
    losses = trainer.iterate_steps(trial, strategy.step)
    for step_count in [warmup_steps] + [steps_per_round] * round_count:
        start_time = time.monotonic()
        for _ in range(step_count):
            loss = next(losses)
        loss.item()  # Synchronizes with the GPU.
        step_seconds.append((time.monotonic() - start_time) / step_count)
    losses.close()
    return {
        "step_seconds": round(median(step_seconds[1:]), 4),
        "peak_mb": round(get_peak_memory_mb(device)),
        "added_mb": round(get_peak_memory_mb(device) - initial_peak_mb),
    }
