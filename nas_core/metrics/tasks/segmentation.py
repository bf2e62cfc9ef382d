"""Segmentation metrics, from one confusion matrix over all the non-void pixels of a split."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nas_core.data import strips
from nas_core.data.decoding import Pixels
from nas_core.data.splits import Indices
from nas_core.metrics.class_counts import (
    ClassCounts,
    compute_class_counts,
    iterate_class_metrics,
    list_confusion_entries,
)
from nas_core.metrics.intervals import BOOTSTRAP_SAMPLE_COUNT, compute_percentile_interval
from nas_core.metrics.tasks.base import PerImageResults, TaskMetrics
from nas_core.schema.options import Metric
from nas_core.schema.reports import SegmentationClassScore, SegmentationScore, SplitOrigin


def compute_mask_confusion(true_mask: Pixels, predicted_mask: Pixels, class_count: int) -> Indices:
    """Return the confusion matrix of two masks of class indices, without the void pixels."""
    true_classes = true_mask.ravel()
    predicted_classes = predicted_mask.ravel()
    counts = np.zeros(1 << 16, np.int64)
    chunk_size = strips.STRIP_PIXEL_COUNT  # np.bincount copies its input as int64.
    for start in range(0, true_classes.size, chunk_size):
        chunk = slice(start, start + chunk_size)
        pairs = true_classes[chunk].astype(np.uint16) << 8 | predicted_classes[chunk]
        counts += np.bincount(pairs, minlength=len(counts))
    return counts.reshape(256, 256)[:class_count, :class_count]


def compute_mask_metric(confusion: Indices, metric: Metric) -> float:
    """Return the mean IoU or the foreground IoU of a confusion matrix."""
    return _compute_iou_metric(compute_class_counts(confusion), metric)


class ConfusionAccumulator:
    """Sums images' confusion matrices, and keeps each image's `ClassCounts` for the bootstrap."""

    def __init__(self) -> None:
        self._confusion: Indices | None = None
        self.per_image_counts: list[ClassCounts] = []

    def add(self, confusion: Indices) -> None:
        """Add the confusion matrix of one image."""
        self._confusion = confusion if self._confusion is None else self._confusion + confusion
        self.per_image_counts.append(compute_class_counts(confusion))

    def score(self, classes: list[str], origin: SplitOrigin) -> SegmentationScore:
        """Return all metrics of the images added so far, of which there must be at least one."""
        assert self._confusion is not None
        class_counts = compute_class_counts(self._confusion)
        true_positives, supports, _ = class_counts.tolist()
        pixel_count = max(1, sum(supports))
        present_class_count = max(1, int(np.count_nonzero(supports)))
        ious = _compute_ious(class_counts).tolist()
        rows = zip(classes, ious, iterate_class_metrics(class_counts), strict=True)
        return SegmentationScore(
            miou=_compute_iou_metric(class_counts, "miou"),
            foreground_iou=_compute_iou_metric(class_counts, "foreground_iou"),
            pixel_accuracy=sum(true_positives) / pixel_count,
            interval=self._bootstrap_miou_interval(),
            constant_miou=max(supports) / pixel_count / present_class_count,
            images=len(self.per_image_counts),
            origin=origin,
            per_class=[
                SegmentationClassScore(
                    name=name,
                    pixels=metrics.support,
                    iou=None if math.isnan(iou) else iou,
                    precision=metrics.precision,
                    recall=metrics.recall,
                    dice=metrics.dice,
                )
                for name, iou, metrics in rows
            ],
            confusion=list_confusion_entries(self._confusion),
        )

    def _bootstrap_miou_interval(self) -> tuple[float, float]:
        image_count = len(self.per_image_counts)
        image_weights = np.random.default_rng(0).multinomial(
            image_count, [1 / image_count] * image_count, BOOTSTRAP_SAMPLE_COUNT
        )
        per_image_counts = np.array(self.per_image_counts, float)
        resampled_counts = np.tensordot(image_weights.astype(float), per_image_counts, 1)
        ious = _compute_ious(resampled_counts.swapaxes(0, 1))  # [samples, classes]
        return compute_percentile_interval(_average_ignoring_nan(ious))


def _compute_iou_metric(class_counts: ClassCounts, metric: Metric) -> float:
    ious = _compute_ious(class_counts)
    if metric == "foreground_iou":
        majority_class = class_counts[1].argmax()
        ious[majority_class] = np.nan
    return float(_average_ignoring_nan(ious))


def _compute_ious(class_counts: ClassCounts) -> NDArray[np.float64]:
    """Return each class's IoU, which is NaN if it is in neither the masks nor the predictions."""
    true_positives, supports, predicted_counts = class_counts
    with np.errstate(invalid="ignore"):
        ious: NDArray[np.float64] = true_positives / (supports + predicted_counts - true_positives)
    return ious


def _average_ignoring_nan(ious: NDArray[np.float64]) -> Any:
    """Average over the last axis. Unlike `np.nanmean`, return 0 if all values are NaN."""
    return np.nansum(ious, axis=-1) / np.maximum(1, np.isfinite(ious).sum(axis=-1))


def _compute_weighted_metric(
    results: PerImageResults, image_weights: Indices, metric: Metric
) -> float:
    """Compute `metric` from `results`, shaped [images, 3, classes]: each image's `ClassCounts`."""
    return _compute_iou_metric(np.tensordot(image_weights, results, 1), metric)


METRICS = TaskMetrics(("miou", "foreground_iou"), _compute_weighted_metric)
