"""The objective and validator for semantic segmentation."""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from nas_core.data.decoding import VOID, Pixels
from nas_core.data.splits import Indices
from nas_core.metrics.tasks.segmentation import (
    ConfusionAccumulator,
    compute_mask_confusion,
    compute_mask_metric,
)
from nas_core.networks.blueprint import Blueprint
from nas_core.nn.network import Network
from nas_core.schema.plan import Recipe
from nas_core.schema.reports import SegmentationScore
from nas_core.training.augmentation import sample_crops
from nas_core.training.environment import Environment
from nas_core.training.flip_check import flips_preserve_masks
from nas_core.training.objective import Objective, TrainingBatch
from nas_core.training.validator import Validator

FITNESS_TILES_PER_CLASS = 4
MAX_SCANNED_TILES = 2000


class SegmentationObjective(Objective):
    """Class-weighted cross-entropy on crops that oversample rare classes."""

    def __init__(self, environment: Environment) -> None:
        super().__init__(environment)
        pixel_counts = environment.dataset.report.class_counts["train"]
        counts = torch.tensor(pixel_counts, device=environment.device).clamp(min=1)
        frequencies = counts / counts.sum()
        # ENet's weights, which favor rare classes but never by more than about eight to one.
        self._class_weights = 1 / (1.1 + frequencies).log()
        self._mean_weight = float(self._class_weights @ frequencies)
        # Indexed by mask value. Void is not zero, so that an all-void tile can still be sampled.
        self._sampling_weights = torch.full((VOID + 1,), 1e-6, device=environment.device)
        self._sampling_weights[: len(frequencies)] = frequencies.rsqrt()

    def make_batch(
        self, images: Tensor, labels: Tensor, blueprint: Blueprint, recipe: Recipe, flip: bool
    ) -> TrainingBatch:
        inputs, targets = sample_crops(
            images, labels, blueprint.size, recipe, flip, self._sampling_weights
        )
        return TrainingBatch(inputs, targets)

    def apply_criterion(self, logits: Tensor, targets: Tensor) -> Tensor:
        weights = self._class_weights.to(logits.dtype)
        total = F.cross_entropy(logits, targets, weights, ignore_index=VOID, reduction="sum")
        # `reduction="mean"` would give NaN if the whole batch is void.
        return total / (targets.numel() * self._mean_weight)


class SegmentationValidator(Validator):
    """IoU metrics on the stored tiles, at the network's scale."""

    def compute_fitness(self, network: Network) -> float:
        """Return the plan's metric on the fitness subset of the validation tiles."""
        return compute_mask_metric(self._compute_confusion(network, flip=False), self._metric)

    def compute_score(self, network: Network) -> SegmentationScore:
        """Return all metrics on the full validation split."""
        accumulator = ConfusionAccumulator()
        for images, masks in self._iterate_shards():
            for mask, predicted in zip(masks, self._predict_masks(network, images), strict=True):
                accumulator.add(compute_mask_confusion(mask, predicted, len(self._classes)))
        return accumulator.score(self._classes, self._environment.splits.validation_origin)

    def is_flip_safe(self, network: Network) -> bool:
        """Return whether flips may augment training. Not if the fitness subset lacks a class."""
        original = self._compute_confusion(network, flip=False)
        is_trained_on = np.array(self._environment.dataset.report.class_counts["train"]) > 0
        is_absent_from_subset = original.sum(axis=1) == 0
        if (is_trained_on & is_absent_from_subset).any():
            return False
        return flips_preserve_masks(original, self._compute_confusion(network, flip=True))

    def _find_rows_covering_classes(self) -> Indices:
        """Return the rows of tiles that show each class `FITNESS_TILES_PER_CLASS` times."""
        dataset = self._environment.dataset
        report = dataset.report
        selected_rows: list[int] = []
        remaining_tile_counts = FITNESS_TILES_PER_CLASS * (np.array(report.class_counts["val"]) > 0)
        scanned_rows = self._environment.splits.validation_rows[:MAX_SCANNED_TILES]
        for rows in dataset.split_by_shard(scanned_rows):
            for row, mask in zip(rows, dataset.read_targets(rows, report.stored_size), strict=True):
                pixel_counts = np.bincount(mask[::2, ::2].ravel(), minlength=VOID)
                is_present = pixel_counts[: len(remaining_tile_counts)] > 0
                if (is_present & (remaining_tile_counts > 0)).any():
                    selected_rows.append(row)
                    remaining_tile_counts -= is_present
            if (remaining_tile_counts <= 0).all():
                break
        return np.array(selected_rows, np.int64)

    def _compute_confusion(self, network: Network, flip: bool) -> NDArray[np.int64]:
        images = self.fitness_images.flip(2) if flip else self.fitness_images
        masks = self.fitness_labels[:, :, ::-1] if flip else self.fitness_labels
        return compute_mask_confusion(
            masks, self._predict_masks(network, images), len(self._classes)
        )

    def _predict_masks(self, network: Network, images: Tensor) -> Pixels:
        return self._predict(network, images, lambda logits: logits.argmax(1).byte()).numpy()
