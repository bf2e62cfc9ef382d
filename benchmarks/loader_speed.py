"""Time the data loader alone, and in training on a dataset twice the size of a memory limit.

The large dataset consists of copies of the given one. The limit applies to the process's data
segment, and the shards are continually evicted from the page cache, so they are read from disk.
"""

import argparse
import json
import math
import os
import resource
import shutil
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from multiprocessing import get_context
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory

import numpy as np
import torch

from nas_core.data.batches import BatchLoader
from nas_core.data.ingest.pipeline import import_dataset
from nas_core.data.packed import MANIFEST_FILE_NAME, PackedDataset
from nas_core.data.shards import ROW_INDEX_FILE_NAME
from nas_core.nn.inputs import autocast
from nas_core.nn.network import Network
from nas_core.planning.planner import make_plan
from nas_core.schema.options import JobOptions
from nas_core.schema.plan import Plan, Recipe
from nas_core.training.augmentation import apply_augmentation
from nas_core.training.device_profile import profile_device
from nas_core.training.memory import retain_freed_memory

BATCH_SIZE = 256
CPU = torch.device("cpu")
MAX_AUGMENTATION_RECIPE = Recipe(
    optimizer="sgd", learning_rate=0.01, weight_decay=0, shift=3, cutout=10, mixup=0.2
)


def measure_throughput(data: PackedDataset, step: Callable[..., object], seconds: float) -> float:
    """Return images per second through the loader and `step`, excluding the first batch."""
    fill_color = torch.full((3,), 128, dtype=torch.uint8)
    class_count = len(data.report.classes)
    with closing(BatchLoader(data, data.rows["train"], seed=0)) as loader:
        loader.next_batch(data.report.stored_size, BATCH_SIZE)
        image_count = 0
        start = time.monotonic()
        while time.monotonic() - start < seconds:
            batch = loader.next_batch(data.report.stored_size, BATCH_SIZE)
            targets = torch.nn.functional.one_hot(
                torch.from_numpy(batch.labels), class_count
            ).float()
            step(
                *apply_augmentation(
                    torch.from_numpy(batch.images),
                    targets,
                    MAX_AUGMENTATION_RECIPE,
                    True,
                    fill_color,
                )
            )
            image_count += BATCH_SIZE
        return image_count / (time.monotonic() - start)


def replicate_dataset(data: PackedDataset, directory: Path, min_bytes: float) -> int:
    """Copy the full shards until they total at least `min_bytes`, and return the total."""
    rows_per_shard = data.manifest.rows_per_shard
    shards = sorted(data.directory.glob("*.rgb"))[:-1]  # The last shard may be partial.
    labels = data.rows["labels"][: len(shards) * rows_per_shard]
    copy_count = math.ceil(min_bytes / sum(shard.stat().st_size for shard in shards))
    directory.mkdir()
    for index, shard in enumerate(shards * copy_count):
        shutil.copyfile(shard, directory / f"shard-{index:05d}.rgb")
    shutil.copyfile(data.directory / MANIFEST_FILE_NAME, directory / MANIFEST_FILE_NAME)
    np.savez(
        directory / ROW_INDEX_FILE_NAME,
        labels=np.tile(labels, copy_count),
        train=np.arange(len(labels) * copy_count),
    )
    os.sync()
    return sum(shard.stat().st_size for shard in directory.glob("*.rgb"))


def evict_from_page_cache(directory: Path) -> None:
    """Evict the shards from the page cache every two seconds, indefinitely."""
    while True:
        for shard in directory.glob("*.rgb"):
            with shard.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        time.sleep(2)


def run_training_process(
    directory: Path, plan: Plan, seconds: float, memory_limit: int, is_streamed: bool
) -> tuple[float, float]:
    """Call `measure_training`, under `memory_limit` and without the page cache if `is_streamed`."""
    # `retain_freed_memory` reserves half of the RAM for huge pages, which counts against the limit.
    # Both runs enter it under the limit, so that it skips the reservation and they stay comparable.
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (memory_limit, hard_limit))
    with retain_freed_memory():
        if is_streamed:
            threading.Thread(target=evict_from_page_cache, args=[directory], daemon=True).start()
        else:
            resource.setrlimit(resource.RLIMIT_DATA, (soft_limit, hard_limit))
        return measure_training(directory, plan, seconds)


def measure_training(directory: Path, plan: Plan, seconds: float) -> tuple[float, float]:
    """Train for `seconds`, and return the images per second and the peak RSS in MB."""
    network = Network(plan.initial_blueprint)
    optimizer = torch.optim.SGD(network.parameters(), MAX_AUGMENTATION_RECIPE.learning_rate)

    def step(inputs: torch.Tensor, targets: torch.Tensor) -> None:
        with autocast(CPU, plan.precision):
            logits = network(inputs)
        torch.nn.functional.cross_entropy(logits.float(), targets).backward()
        optimizer.step()
        optimizer.zero_grad()

    throughput = measure_throughput(PackedDataset(directory), step, seconds)
    return throughput, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def measure_streaming_overhead(
    data: PackedDataset, memory_limit: int, seconds: float, round_count: int
) -> dict[str, object]:
    """Compare training throughput from disk and from memory.

    It uses the network of a one-minute job, because a fast network exposes a slow loader.
    """
    options = JobOptions(strategy="baseline", budget="60s")
    plan = make_plan(data.report, options, profile_device(CPU, budget_seconds=600))
    large_directory = data.directory.with_name("large")
    dataset_bytes = replicate_dataset(data, large_directory, 2 * memory_limit)
    in_memory_runs = []
    streamed_runs = []
    for _ in range(round_count):
        for runs, directory, is_streamed in [
            (in_memory_runs, data.directory, False),
            (streamed_runs, large_directory, True),
        ]:
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                future = pool.submit(
                    run_training_process, directory, plan, seconds, memory_limit, is_streamed
                )
                runs.append(future.result())
    ratios = [
        streamed_run[0] / in_memory_run[0]
        for streamed_run, in_memory_run in zip(streamed_runs, in_memory_runs, strict=True)
    ]
    return {
        "dataset_mb": dataset_bytes / 1e6,
        "in_memory_images_per_second": [throughput for throughput, _ in in_memory_runs],
        "streamed_images_per_second": [throughput for throughput, _ in streamed_runs],
        "streamed_peak_mb": max(peak_mb for _, peak_mb in streamed_runs),
        "ratio": mean(ratios),
    }


@retain_freed_memory()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--cap-mb", type=int, default=1500)
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--rounds", type=int, default=2)
    arguments = parser.parse_args()
    with TemporaryDirectory() as temporary_directory:
        data = import_dataset(arguments.dataset, Path(temporary_directory, "packed"))
        print(
            json.dumps({"loader_images_per_second": measure_throughput(data, lambda *_: None, 4)})
        )
        memory_limit = arguments.cap_mb * 10**6
        print(
            json.dumps(
                measure_streaming_overhead(data, memory_limit, arguments.seconds, arguments.rounds)
            )
        )


if __name__ == "__main__":
    main()
