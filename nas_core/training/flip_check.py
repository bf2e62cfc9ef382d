"""Tests whether horizontal flips preserve labels. For digits, signs or arrows they do not."""

from collections import Counter

import numpy as np

from nas_core.data.splits import Indices
from nas_core.metrics.class_counts import compute_class_counts, list_confusion_entries
from nas_core.metrics.tasks.classification import count_label_pairs, count_labels

MIN_CORRECT_COUNT = 25
MIN_EVIDENCE_COUNT = 4
"""The minimum sample size for testing a class or a pair of classes."""
MAX_CLASS_RECALL_DROP = 0.25
MAX_ACCURACY_DROP = 0.1
"""The fraction of a class's correct predictions, and of all, that flipping may lose."""
MAX_CONFUSION_RATIO = 0.7
"""Of a pair's confusions with each other to its correct predictions."""
MIN_PAIR_RECALL = 2 / 3
"""Two classes whose images are more often assigned to other classes are hard, not similar."""
MIN_LEARNED_RECALL = 0.15


def flips_preserve_labels(
    labels: Indices, predicted: Indices, predicted_flipped: Indices, class_count: int
) -> bool:
    """Decide from the predictions of a classifier that has never trained on a flipped image."""
    correct, supports, _ = count_labels(labels, predicted, class_count)
    if correct.sum() < MIN_CORRECT_COUNT:
        return False
    if _has_confused_pair(count_label_pairs(labels, predicted), correct, supports, MIN_PAIR_RECALL):
        return False
    correct_flipped, _, _ = count_labels(labels, predicted_flipped, class_count)
    lost = correct - correct_flipped
    is_discordant = (predicted == labels) != (predicted_flipped == labels)
    discordant = np.bincount(labels[is_discordant], minlength=class_count)
    if lost.sum() > max(2 * np.sqrt(discordant.sum()), MAX_ACCURACY_DROP * correct.sum()):
        return False
    # A small class shows no significant drop, but losing all of it is evidence enough.
    is_entirely_lost = lost >= np.maximum(correct, MIN_EVIDENCE_COUNT)
    is_significant = (lost > 2.5 * np.sqrt(discordant)) | is_entirely_lost
    return not (is_significant & (lost > MAX_CLASS_RECALL_DROP * correct)).any()


def flips_preserve_masks(confusion: Indices, confusion_flipped: Indices) -> bool:
    """Decide from a segmenter's confusion matrices on the original and the flipped images."""
    correct, supports, _ = compute_class_counts(confusion)
    # Two classes that have not been learned yet may be a left and a right. If only one of such a
    # pair has been, it is either confused with the other or lost by flipping.
    is_learned = correct >= MIN_LEARNED_RECALL * supports
    is_preserved = confusion_flipped.diagonal() >= (1 - 2 * MAX_CLASS_RECALL_DROP) * correct
    is_confused = _has_confused_pair(list_confusion_entries(confusion), correct, supports, 0)
    return bool((~is_learned).sum() <= 1 and is_preserved[is_learned].all() and not is_confused)


def _has_confused_pair(
    entries: list[tuple[int, int, int]], correct: Indices, supports: Indices, min_recall: float
) -> bool:
    """Find two classes that the network cannot tell apart, which may be mirror images.

    `entries` are the confusion matrix's non-zero entries, so the cost is not quadratic.
    """
    confusion_counts = Counter[tuple[int, int]]()
    for label, predicted, count in entries:
        if label != predicted:
            confusion_counts[min(label, predicted), max(label, predicted)] += count
    for (first, second), confusion_count in confusion_counts.items():
        correct_count = correct[first] + correct[second]
        min_confusion_count = max(MAX_CONFUSION_RATIO * correct_count, MIN_EVIDENCE_COUNT)
        min_pair_count = min_recall * (supports[first] + supports[second])
        is_frequent = confusion_count >= min_confusion_count
        if is_frequent and confusion_count + correct_count >= min_pair_count:
            return True
    return False
