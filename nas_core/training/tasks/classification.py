"""The objective and validator for classification."""

from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from nas_core.data.splits import Indices
from nas_core.metrics.tasks.classification import compute_label_metric, count_labels, score_labels
from nas_core.networks.blueprint import Blueprint
from nas_core.nn.network import Network
from nas_core.schema.plan import Recipe
from nas_core.schema.reports import ClassificationScore
from nas_core.training.augmentation import apply_augmentation
from nas_core.training.environment import Environment
from nas_core.training.flip_check import flips_preserve_labels
from nas_core.training.objective import Objective, TrainingBatch
from nas_core.training.validator import Validator

_INVERSE_TEMPERATURES = torch.logspace(-1, 1.5, 21, base=2)
MAX_LOGIT_COUNT = 1 << 22
"""Validation has images of every class, so all its logits would be quadratic in the classes."""


class ClassificationObjective(Objective):
    """Cross-entropy on soft targets."""

    def __init__(self, environment: Environment) -> None:
        super().__init__(environment)
        sample = environment.load_sample_inputs(environment.plan.initial_blueprint)
        self._mean_color = sample.mean((0, 2, 3)).round().byte()
        self._class_count = len(environment.dataset.report.classes)
        labels = environment.dataset.rows["labels"][environment.splits.train_rows]
        counts = np.bincount(labels, minlength=self._class_count).clip(min=1)
        self._prior = torch.tensor(
            counts / counts.sum(), dtype=torch.float32, device=environment.device
        )

    def make_batch(
        self, images: Tensor, labels: Tensor, blueprint: Blueprint, recipe: Recipe, flip: bool
    ) -> TrainingBatch:
        # Smoothing is towards the prior: uniform smoothing would outweigh a rare class's labels.
        targets = F.one_hot(labels, self._class_count).float()
        targets = targets.lerp(self._prior, recipe.label_smoothing)
        return TrainingBatch(*apply_augmentation(images, targets, recipe, flip, self._mean_color))

    def apply_criterion(self, logits: Tensor, targets: Tensor) -> Tensor:
        if self._environment.plan.metric == "balanced_accuracy":
            # Logit adjustment: the prior accounts for the imbalance, so the network need not.
            logits = logits + self._prior.log()
        return F.cross_entropy(logits, targets)


class ClassificationValidator(Validator):
    """Accuracy metrics, and temperature scaling."""

    calibrates = True

    def compute_fitness(self, network: Network) -> float:
        predicted = []
        for _, logits in self._iterate_logits(network, self.fitness_images):
            if not logits.isfinite().all():
                return 0.0
            predicted.append(logits.argmax(1))
        counts = count_labels(self.fitness_labels, torch.cat(predicted).numpy(), len(self._classes))
        return compute_label_metric(counts, self._metric)

    def compute_score(self, network: Network) -> ClassificationScore:
        splits = self._environment.splits
        shards = self._iterate_shards()
        predicted = np.concatenate([self._predict_labels(network, images) for images, _ in shards])
        labels = self._environment.dataset.rows["labels"][splits.validation_rows]
        return score_labels(labels, predicted, self._classes, splits.validation_origin)

    def is_flip_safe(self, network: Network) -> bool:
        original = self._predict_labels(network, self.fitness_images)
        flipped = self._predict_labels(network, self.fitness_images.flip(2))
        return flips_preserve_labels(self.fitness_labels, original, flipped, len(self._classes))

    @torch.no_grad()
    def calibrate(self, network: Network) -> None:
        """Fold a temperature into the head. Label smoothing leaves the network underconfident."""
        labels = torch.from_numpy(self.fitness_labels)
        losses = torch.zeros(len(_INVERSE_TEMPERATURES))
        for rows, logits in self._iterate_logits(network, self.fitness_images):
            for index, scale in enumerate(_INVERSE_TEMPERATURES):
                losses[index] += F.cross_entropy(logits * scale, labels[rows], reduction="sum")
        for parameter in network.layers[-1].parameters():
            parameter.mul_(_INVERSE_TEMPERATURES[losses.argmin()].item())

    def _find_rows_covering_classes(self) -> Indices:
        rows = self._environment.splits.validation_rows
        labels = self._environment.dataset.rows["labels"][rows]
        _, first_indices = np.unique(labels, return_index=True)
        return rows[first_indices]

    def _predict_labels(self, network: Network, images: Tensor) -> Indices:
        chunks = self._iterate_logits(network, images)
        return torch.cat([logits.argmax(1) for _, logits in chunks]).numpy()

    def _iterate_logits(self, network: Network, images: Tensor) -> Iterator[tuple[slice, Tensor]]:
        """Yield slices of `images` with their logits, which are the same on every rank."""
        chunk_size = max(1, MAX_LOGIT_COUNT // len(self._classes))
        for start in range(0, len(images), chunk_size):
            rows = slice(start, start + chunk_size)
            yield rows, self._predict(network, images[rows], Tensor.float)
