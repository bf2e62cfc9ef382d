"""Classification metrics, in memory that is linear in the image count and the class count."""

import numpy as np

from nas_core.data.splits import Indices
from nas_core.metrics.class_counts import ClassCounts, iterate_class_metrics
from nas_core.metrics.intervals import compute_wilson_interval
from nas_core.metrics.tasks.base import PerImageResults, TaskMetrics
from nas_core.schema.options import Metric
from nas_core.schema.reports import ClassificationClassScore, ClassificationScore, SplitOrigin


def count_labels(true_labels: Indices, predicted_labels: Indices, class_count: int) -> ClassCounts:
    """Return `ClassCounts` from labels, without a dense confusion matrix."""
    correct_labels = true_labels[true_labels == predicted_labels]
    rows = (correct_labels, true_labels, predicted_labels)
    return np.stack([np.bincount(labels, minlength=class_count) for labels in rows])


def count_label_pairs(
    true_labels: Indices, predicted_labels: Indices
) -> list[tuple[int, int, int]]:
    """Return the confusion matrix's non-zero entries as (true class, predicted class, count)."""
    label_pairs = np.stack([true_labels, predicted_labels], axis=1)
    pairs, counts = np.unique(label_pairs, axis=0, return_counts=True)
    return list(zip(pairs[:, 0].tolist(), pairs[:, 1].tolist(), counts.tolist(), strict=True))


def compute_label_metric(class_counts: ClassCounts, metric: Metric) -> float:
    """Return the accuracy or the balanced accuracy. Only the first two rows are read."""
    true_positives, supports = class_counts[:2]
    if metric == "accuracy":
        return float(true_positives.sum() / supports.sum())
    is_present = supports > 0
    return float(np.mean(true_positives[is_present] / supports[is_present]))


def score_labels(
    true_labels: Indices, predicted_labels: Indices, classes: list[str], origin: SplitOrigin
) -> ClassificationScore:
    """Return all metrics of a classifier on one split."""
    class_counts = count_labels(true_labels, predicted_labels, len(classes))
    supports = class_counts[1].tolist()
    image_count = sum(supports)
    accuracy = compute_label_metric(class_counts, "accuracy")
    return ClassificationScore(
        accuracy=accuracy,
        balanced_accuracy=compute_label_metric(class_counts, "balanced_accuracy"),
        interval=compute_wilson_interval(accuracy, image_count),
        constant_accuracy=max(supports) / image_count,
        images=image_count,
        origin=origin,
        per_class=[
            ClassificationClassScore(
                name, metrics.support, metrics.precision, metrics.recall, metrics.dice
            )
            for name, metrics in zip(classes, iterate_class_metrics(class_counts), strict=True)
        ],
        confusion=count_label_pairs(true_labels, predicted_labels),
    )


def _compute_weighted_metric(
    results: PerImageResults, image_weights: Indices, metric: Metric
) -> float:
    """Compute `metric` from `results`, shaped [images, 2]: the true and the predicted label."""
    true_labels, predicted_labels = results.T
    true_positives = np.bincount(true_labels, image_weights * (true_labels == predicted_labels))
    supports = np.bincount(true_labels, image_weights)
    return compute_label_metric(np.stack([true_positives, supports]), metric)


METRICS = TaskMetrics(("accuracy", "balanced_accuracy"), _compute_weighted_metric)
