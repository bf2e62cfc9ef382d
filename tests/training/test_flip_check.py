"""The check of whether horizontal flips preserve a dataset's labels."""

import numpy as np

from nas_core.training.flip_check import flips_preserve_labels, flips_preserve_masks

CLASS_COUNT = 20
TRUE_LABELS = np.repeat(np.arange(CLASS_COUNT), 30)


def simulate_predictions(seed, accuracy=0.7):
    rng = np.random.default_rng(seed)
    is_correct = rng.random(len(TRUE_LABELS)) < accuracy
    return np.where(is_correct, TRUE_LABELS, rng.integers(0, CLASS_COUNT, len(TRUE_LABELS)))


def test_flips_are_allowed_if_they_change_predictions_only_at_random():
    original = simulate_predictions(0)
    flipped = simulate_predictions(1)
    assert flips_preserve_labels(TRUE_LABELS, original, flipped, CLASS_COUNT)


def test_flips_are_rejected_if_they_swap_two_of_twenty_classes():
    original = simulate_predictions(0)
    flipped = np.array([1, 0, *range(2, CLASS_COUNT)])[simulate_predictions(1)]
    assert not flips_preserve_labels(TRUE_LABELS, original, flipped, CLASS_COUNT)


def test_flips_are_rejected_if_two_classes_are_confused_with_each_other():
    def confuse_first_two_classes(seed):
        random_labels = np.random.default_rng(seed).integers(0, 2, len(TRUE_LABELS))
        return np.where(TRUE_LABELS < 2, random_labels, TRUE_LABELS)

    original = confuse_first_two_classes(0)
    flipped = confuse_first_two_classes(1)
    assert not flips_preserve_labels(TRUE_LABELS, original, flipped, CLASS_COUNT)


def test_flips_are_allowed_if_two_classes_are_also_confused_with_others():
    predicted = np.where(TRUE_LABELS < 2, np.resize([0, 1, 5, 6], len(TRUE_LABELS)), TRUE_LABELS)
    assert flips_preserve_labels(TRUE_LABELS, predicted, predicted, CLASS_COUNT)


def test_many_classes_with_few_images_each_are_pooled():
    true_labels = np.repeat(np.arange(200), 2)
    rng = np.random.default_rng(0)
    original, equally_accurate, less_accurate = (
        np.where(rng.random(400) < accuracy, true_labels, rng.integers(0, 200, 400))
        for accuracy in (0.4, 0.4, 0.2)
    )
    assert flips_preserve_labels(true_labels, original, equally_accurate, 200)
    assert not flips_preserve_labels(true_labels, original, less_accurate, 200)


def test_mask_flips_are_rejected_if_two_classes_may_be_left_and_right():
    learned = np.array([[900, 10, 10], [10, 90, 0], [10, 0, 90]])
    assert flips_preserve_masks(learned, learned)
    assert not flips_preserve_masks(learned, learned[:, [0, 2, 1]])
    both_unlearned = np.array([[900, 0, 0], [100, 0, 0], [100, 0, 0]])
    assert not flips_preserve_masks(both_unlearned, both_unlearned)
    confused_pair = np.array([[900, 10, 0], [10, 90, 0], [10, 90, 0]])
    assert not flips_preserve_masks(confused_pair, confused_pair)
    one_unlearned = np.array([[900, 10, 0], [10, 90, 0], [100, 0, 0]])
    assert not flips_preserve_masks(one_unlearned, one_unlearned[[0, 2, 1]])
    assert flips_preserve_masks(one_unlearned, one_unlearned)
