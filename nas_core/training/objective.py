"""The task-specific part of a training step: augmented batches and their loss."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from nas_core.networks.blueprint import Blueprint
from nas_core.nn.inputs import autocast
from nas_core.nn.mixing import Mixing
from nas_core.nn.network import Network
from nas_core.schema.plan import Recipe
from nas_core.training.environment import Environment


class TrainingBatch(NamedTuple):
    """An augmented batch on the device."""

    inputs: Tensor
    targets: Tensor


class Objective(ABC):
    """What a task minimizes."""

    def __init__(self, environment: Environment) -> None:
        self._environment = environment

    @abstractmethod
    def make_batch(
        self, images: Tensor, labels: Tensor, blueprint: Blueprint, recipe: Recipe, flip: bool
    ) -> TrainingBatch:
        """Augment stored images for `blueprint`, and convert their labels to targets."""

    @abstractmethod
    def apply_criterion(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Return the task loss of `logits`."""

    def compute_logits(
        self,
        network: Network,
        batch: TrainingBatch,
        mixing: Mixing | None = None,
        full_precision: bool = False,
    ) -> Tensor:
        """Run the forward pass in the plan's precision, or with `full_precision` in float32."""
        precision = "float32" if full_precision else self._environment.plan.precision
        with autocast(self._environment.device, precision):
            logits: Tensor = network(batch.inputs, mixing)
        return logits.to(batch.inputs.dtype)

    def compute_loss(
        self,
        network: Network,
        batch: TrainingBatch,
        mixing: Mixing | None = None,
        full_precision: bool = False,
    ) -> Tensor:
        """Return the task loss of `network` on `batch`."""
        logits = self.compute_logits(network, batch, mixing, full_precision)
        return self.apply_criterion(logits, batch.targets)

    @torch.no_grad()
    def compute_mean_loss(self, network: Network, batches: Iterable[TrainingBatch]) -> float:
        """Return the task loss averaged over `batches` and all ranks. NaN becomes infinity."""
        with self._environment.use_fixed_seed():
            losses = torch.stack([self.compute_loss(network, batch) for batch in batches])
        [mean] = self._environment.process_group.all_reduce_mean([losses.mean()])
        return float(mean.nan_to_num(torch.inf))
