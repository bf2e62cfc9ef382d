"""Segmentation metrics."""

import numpy as np
import pytest

from nas_core.metrics.tasks.segmentation import ConfusionAccumulator, compute_mask_confusion


def score_masks(mask_pairs, classes):
    """Score (true mask, predicted mask) pairs, given as lists of class indices."""
    accumulator = ConfusionAccumulator()
    for true_mask, predicted_mask in mask_pairs:
        accumulator.add(
            compute_mask_confusion(np.uint8(true_mask), np.uint8(predicted_mask), len(classes))
        )
    return accumulator.score(classes, "given")


def test_a_worked_example_with_void_pixels_and_an_absent_class():
    mask_pairs = [([0, 0, 0, 1, 255, 255], [0, 0, 1, 1, 2, 0]), ([1, 1, 0, 0], [1, 0, 0, 3])]
    score = score_masks(mask_pairs, ["a", "b", "absent", "only predicted"])
    # IoU comes from the summed matrix, not from a mean over images, and ignores void pixels.
    assert [entry.iou for entry in score.per_class] == [3 / 6, 2 / 4, None, 0]
    assert score.miou == pytest.approx((3 / 6 + 2 / 4 + 0) / 3)
    assert (score.foreground_iou, score.pixel_accuracy) == (1 / 4, 5 / 8)
    assert (score.constant_miou, score.images) == (5 / 8 / 2, 2)
    assert score.interval[0] <= score.miou <= score.interval[1]


def test_a_majority_class_predictor_has_zero_foreground_iou():
    score = score_masks([([0] * 98 + [1] * 2, [0] * 100)], ["background", "crack"])
    majority, minority = score.per_class
    assert score.foreground_iou == 0
    assert majority.dice == 2 * 98 / 198
    assert (minority.precision, minority.recall, minority.dice) == (None, 0, 0)
