"""Measure the speedup of two single-core ranks over one, with each collectives backend.

Each rank trains the network that `baseline` plans for ten minutes, at the same per-rank batch size,
in the jobs' training loop. The three setups alternate, because a machine's speed drifts.
"""

import argparse
import json
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path
from queue import Queue
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import torch

from nas_core import JobOptions, import_dataset
from nas_core.data.packed import PackedDataset
from nas_core.distributed.backends import RankConfig, create_process_group, join_process_group
from nas_core.distributed.process_group import SINGLE_PROCESS, ProcessGroup
from nas_core.planning.planner import make_plan
from nas_core.schema.plan import Plan
from nas_core.training.budget_clock import BudgetClock
from nas_core.training.components import build_components
from nas_core.training.device_profile import get_default_device, profile_device
from nas_core.training.environment import Environment
from nas_core.training.memory import retain_freed_memory
from nas_core.training.trainer import Trainer
from nas_core.training.trial import Trial

WARMUP_STEPS = 3


def run_on_ranks(
    world_size: int, collectives: str, function: Callable[..., Any], *arguments: Any
) -> list[Any]:
    """Return `function(process_group, *arguments)` from each of `world_size` new processes.

    Each process has one thread.
    """
    context = get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(world_size, context) as pool:
        rank_configs = [
            RankConfig(collectives=collectives, rank=rank, size=world_size, interface="lo")
            for rank in range(world_size)
        ]
        rendezvous_queue = manager.Queue()
        futures = [
            pool.submit(_run_rank, rank_config, rendezvous_queue, function, arguments)
            for rank_config in rank_configs
        ]
        return [future.result() for future in futures]


def _run_rank(
    rank_config: RankConfig, rendezvous_queue: Queue, function: Callable[..., Any], arguments: tuple
) -> Any:
    def publish_rendezvous(rendezvous) -> None:
        for _ in range(rank_config.size - 1):
            rendezvous_queue.put(rendezvous)

    torch.set_num_threads(1)
    if rank_config.size == 1:
        process_group = SINGLE_PROCESS
    elif rank_config.rank:
        process_group = join_process_group(rank_config, rendezvous_queue.get())
    else:
        process_group = create_process_group(rank_config, "127.0.0.1", publish_rendezvous)
    # A job destroys its process group when it ends. Defer that, so one group can run several jobs.
    destroy = process_group.destroy_group
    process_group.destroy_group = lambda: None
    try:
        return function(process_group, *arguments)
    finally:
        destroy()


@retain_freed_memory()
def measure_throughput(
    process_group: ProcessGroup, packed_directory: Path, plan: Plan, seconds: float
) -> float:
    """Train for `seconds`, and return the images per second of all ranks together."""
    components = build_components(
        Environment(PackedDataset(packed_directory), plan, get_default_device(), process_group)
    )
    clock = BudgetClock("seconds", time.monotonic(), process_group)
    trainer = Trainer(components, clock)
    stage = replace(
        plan.final, length=seconds, batch_size=plan.final.batch_size * process_group.world_size
    )
    trial = Trial(
        components.network_factory.build_untrained_network(plan.initial_blueprint),
        stage,
        plan.precision,
        process_group,
    )
    step_end_times = [clock.seconds for _ in trainer.iterate_steps(trial)][WARMUP_STEPS:]
    if len(step_end_times) < 2:
        raise ValueError(
            f"--seconds must fit {WARMUP_STEPS + 2} steps, got {seconds:g} ({clock.steps} steps)"
        )
    return stage.batch_size * (len(step_end_times) - 1) / (step_end_times[-1] - step_end_times[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--seconds", type=float, default=8)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    setups = {"one": (1, "torch"), "horovod": (2, "horovod"), "torch": (2, "torch")}
    throughputs: dict[str, list[float]] = {name: [] for name in setups}
    with TemporaryDirectory() as temporary_directory:
        packed_directory = Path(temporary_directory, "packed")
        data = import_dataset(arguments.dataset, packed_directory)
        torch.set_num_threads(1)
        device_profile = profile_device(get_default_device(), budget_seconds=600)
        plan = make_plan(data.report, JobOptions(strategy="baseline"), device_profile)
        for _ in range(arguments.rounds):
            for name, (world_size, collectives) in setups.items():
                [throughput, *_] = run_on_ranks(
                    world_size,
                    collectives,
                    measure_throughput,
                    packed_directory,
                    plan,
                    arguments.seconds,
                )
                throughputs[name].append(round(throughput))
    speedups = {
        name: median(throughputs[name]) / median(throughputs["one"])
        for name in ("horovod", "torch")
    }
    network = {
        "parameters": plan.initial_blueprint.parameters,
        "batch_a_rank": plan.final.batch_size,
    }
    print(json.dumps({**network, "images_per_second": throughputs, "speedup": speedups}))


if __name__ == "__main__":
    main()
