"""Benchmarks optional speed-ups of a step. One is enabled only if it is faster and as accurate."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from time import perf_counter

import torch
from torch import Tensor

from nas_core.nn.mixing import Mixing, make_profiling_mixing
from nas_core.nn.network import Network
from nas_core.training.components import TrainingComponents
from nas_core.training.cuda_graphs import WARM_UP_RUNS, CudaGraphCache
from nas_core.training.environment import fork_rng
from nas_core.training.objective import TrainingBatch
from nas_core.training.trainer import Trainer
from nas_core.training.trial import Trial

MIN_SECONDS_TO_BENCHMARK = 60
MIN_SECONDS_TO_COMPILE = 1800
"""Compiling takes up to a minute or two, and may make a step 10% faster."""
COMPILE_TIMEOUT_SECONDS = 900
TIMED_RUNS = 5
MAX_TIME_RATIO = 0.97
"""A speed-up must reduce the step time to this fraction."""
GRADIENT_TOLERANCE = 0.02
"""Of the gradient's norm, in addition to twice the error of the plan's precision."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Speedups:
    """How a step is executed."""

    graphs: bool = True
    side_streams: bool = True
    compiled: bool = False

    def apply(self, network: Network, graph_cache: CudaGraphCache) -> None:
        """Configure `network` and `graph_cache` accordingly."""
        graph_cache.enabled = self.graphs
        network.side_streams = self.side_streams
        network.set_compiled(self.compiled)


def tune_speedups(trial: Trial, trainer: Trainer, has_static_graph: bool) -> None:
    """Select and apply speed-ups. All ranks call it together.

    The time is deducted from the trial, so a short trial keeps the defaults. `has_static_graph`
    says whether every step of the trial runs the same operations.
    """
    clock = trainer.clock
    environment = trainer.components.environment
    remaining_seconds = (trial.length - trial.elapsed) / clock.rate
    can_capture = environment.device.type == "cuda" and has_static_graph
    can_compile = not (
        trial.network.blueprint.is_supernet
        or trial.auxiliary_head
        or trial.recipe.drop_path
        or environment.process_group.world_size
        > 1  # Ranks would time out on one that still compiles.
    )
    names = []
    if can_capture and remaining_seconds >= MIN_SECONDS_TO_BENCHMARK:
        names += ["graphs", "side_streams"]
    if can_compile and remaining_seconds >= MIN_SECONDS_TO_COMPILE:
        names.append("compiled")
    if not names:
        return
    spent_before = clock.spent
    try:
        batch = trainer.load_next_batch(trial)
        speedups = select_speedups(trial.network, trainer.components, batch, names)
        speedups.apply(trial.network, trial.graph_cache)
    except torch.OutOfMemoryError:  # The float32 reference step needs more memory than training.
        log.warning("Not enough memory to benchmark speed-ups; using the defaults")
    clock.synchronize()
    trial.set_length(max(trial.elapsed + clock.rate, trial.length - (clock.spent - spent_before)))


def select_speedups(
    network: Network, components: TrainingComponents, batch: TrainingBatch, names: Sequence[str]
) -> Speedups:
    """Try each field of `Speedups` in `names`, on top of the earlier ones that were accepted."""
    best = Speedups(graphs=False, side_streams=False)
    mixing = make_profiling_mixing(network.blueprint, components.environment.device)
    reference, _ = _time_step(network, components, batch, mixing, best, full_precision=True)
    eager_gradient, best_seconds = _time_step(network, components, batch, mixing, best)
    tolerance = 2 * (eager_gradient - reference).norm() + GRADIENT_TOLERANCE * reference.norm()
    for name in names:
        components.environment.on_heartbeat(COMPILE_TIMEOUT_SECONDS if name == "compiled" else 0)
        candidate = replace(best, **{name: True})
        try:
            gradient, seconds = _time_step(network, components, batch, mixing, candidate)
        except Exception as error:  # Compiling needs a C++ compiler, or Triton on a GPU.
            log.warning("Training continues without the speed-up %r: %.300s", name, error)
            continue
        if seconds < MAX_TIME_RATIO * best_seconds and (gradient - reference).norm() <= tolerance:
            best = candidate
            best_seconds = seconds
    return best


def _time_step(
    original: Network,
    components: TrainingComponents,
    batch: TrainingBatch,
    mixing: Mixing,
    speedups: Speedups,
    full_precision: bool = False,
) -> tuple[Tensor, float]:
    """Return the flat gradient and the best time of a step.

    It runs on a copy, to leave batch-norm statistics alone, with the same random numbers each time.
    """
    device = components.environment.device
    with fork_rng(device):
        network = Network(original.blueprint, original.weights()).to(device)
    graph_cache = CudaGraphCache(device)
    speedups.apply(network, graph_cache)
    parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]

    def compute_gradient() -> Tensor:
        loss = components.objective.compute_loss(network, batch, mixing, full_precision)
        gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
        return torch.cat([gradient.flatten() for gradient in gradients])

    durations = []
    for _ in range(1 if full_precision else WARM_UP_RUNS + TIMED_RUNS):
        with fork_rng(device):
            start = perf_counter()
            gradient = graph_cache.run("benchmark", compute_gradient, [])
            gradient[0].item()  # Synchronizes with a GPU.
        durations.append(perf_counter() - start)
    return gradient.clone(), min(durations)
