"""Classification metrics."""

import numpy as np
import pytest

from nas_core.metrics.intervals import compute_wilson_interval
from nas_core.metrics.tasks.classification import score_labels


def test_a_worked_example_with_an_absent_class():
    true_labels = np.array([0, 0, 0, 0, 1, 1])
    predicted_labels = np.array([0, 0, 0, 1, 1, 0])
    score = score_labels(true_labels, predicted_labels, ["a", "b", "c"], "made")
    assert score.confusion == [(0, 0, 3), (0, 1, 1), (1, 0, 1), (1, 1, 1)]
    assert (score.accuracy, score.constant_accuracy) == (4 / 6, 4 / 6)
    assert score.balanced_accuracy == (3 / 4 + 1 / 2) / 2
    per_class = [(entry.images, entry.precision, entry.recall) for entry in score.per_class]
    assert per_class == [(4, 0.75, 0.75), (2, 0.5, 0.5), (0, None, None)]


def test_the_wilson_interval():
    assert compute_wilson_interval(0.5, 100) == pytest.approx((0.4038, 0.5962), abs=1e-4)
    assert compute_wilson_interval(1.0, 10) == pytest.approx((0.7225, 1.0), abs=1e-4)


def test_a_majority_class_predictor_has_zero_recall_on_the_minority_class():
    true_labels = np.uint8([0] * 98 + [1] * 2)
    score = score_labels(true_labels, np.zeros_like(true_labels), ["negative", "positive"], "made")
    majority, minority = score.per_class
    assert score.balanced_accuracy == 0.5
    assert majority.dice == 2 * 98 / 198
    assert (minority.precision, minority.recall, minority.dice) == (None, 0, 0)
