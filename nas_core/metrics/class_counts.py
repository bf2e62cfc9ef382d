"""Per-class counts, from which classification and segmentation compute their metrics."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nas_core.data.splits import Indices

ClassCounts = NDArray[Any]
"""Shaped [3, classes]. The rows are the true positives, the true counts (the support) and the
predicted counts. They are floats if images are weighted."""


class ClassMetrics(NamedTuple):
    """One class's metrics. A ratio is None if its denominator is zero."""

    support: int
    precision: float | None
    recall: float | None
    dice: float | None


def compute_class_counts(confusion: Indices) -> ClassCounts:
    """Reduce a confusion matrix, indexed [true class, predicted class], to `ClassCounts`."""
    return np.stack([confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)])


def list_confusion_entries(confusion: Indices) -> list[tuple[int, int, int]]:
    """Return a confusion matrix's non-zero entries as (true class, predicted class, count)."""
    return [
        (true_class, predicted_class, int(confusion[true_class, predicted_class]))
        for true_class, predicted_class in np.argwhere(confusion).tolist()
    ]


def iterate_class_metrics(class_counts: ClassCounts) -> Iterator[ClassMetrics]:
    """Yield the metrics of each class, in class order."""
    for true_positive_count, support, predicted_count in class_counts.T.tolist():
        yield ClassMetrics(
            support=support,
            precision=_divide_or_none(true_positive_count, predicted_count),
            recall=_divide_or_none(true_positive_count, support),
            dice=_divide_or_none(2 * true_positive_count, support + predicted_count),
        )


def _divide_or_none(numerator: int, denominator: int) -> float | None:
    return numerator / denominator if denominator else None
