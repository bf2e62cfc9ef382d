"""Recomputes batch-norm statistics, so that a network can be evaluated during its training.

Running statistics lag behind fast-moving weights, which can cost a preview nearly all of its
score. Once the learning rate has decayed they are up to date, and recomputing them gains nothing.
"""

import math
from collections.abc import Iterable, Iterator

import numpy as np
import torch

from nas_core.nn.network import Network
from nas_core.nn.norms import NORM_MOMENTUM, BatchNorm
from nas_core.training.components import TrainingComponents
from nas_core.training.objective import TrainingBatch
from nas_core.training.trial import Trial

RECALIBRATION_IMAGE_COUNT = 48


def iterate_fixed_batches(
    trial: Trial, components: TrainingComponents, batch_count: int
) -> Iterator[TrainingBatch]:
    """Yield the same training images every time. With the same seed, the same crops too."""
    environment = components.environment
    batch_size = environment.get_local_batch_size(trial.stage, trial.process_group)
    for rows in np.resize(environment.splits.train_rows, (batch_count, batch_size)):
        arrays = environment.dataset.read_examples(np.sort(rows), components.validator.read_size)
        images, labels = (torch.from_numpy(array).to(environment.device) for array in arrays)
        yield components.objective.make_batch(
            images, labels, trial.network.blueprint, trial.recipe, flip=False
        )


def make_recalibrated_copy(trial: Trial, components: TrainingComponents) -> Network:
    """Return an eval-mode copy of the trial's network. The trial and the RNG are unaffected."""
    environment = components.environment
    batch_size = environment.get_local_batch_size(trial.stage, trial.process_group)
    batch_count = math.ceil(RECALIBRATION_IMAGE_COUNT / batch_size)
    with environment.use_fixed_seed():
        network = components.network_factory.build_from_weights(
            trial.network.blueprint, trial.network.weights()
        )
        batches = iterate_fixed_batches(trial, components, batch_count)
        return recalibrate_batch_norm(network, batches, components)


@torch.no_grad()
def recalibrate_batch_norm(
    network: Network, batches: Iterable[TrainingBatch], components: TrainingComponents
) -> Network:
    """Set the running statistics to their mean over `batches`. Return `network` in eval mode."""
    norms = [layer.train() for layer in network.eval().modules() if isinstance(layer, BatchNorm)]
    for batch_count, batch in enumerate(batches, 1):
        for norm in norms:
            norm.momentum = 1 / batch_count
        components.objective.compute_logits(network, batch)
        components.environment.on_heartbeat(0)
    for norm in norms:
        norm.momentum = NORM_MOMENTUM
    return network.eval()
