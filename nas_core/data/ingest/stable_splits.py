"""Selects held-out images by a hash threshold, so that adding images does not move the others.

Every rule can only return a held-out image to training as the dataset grows: the fraction never
rises, and an old image cannot become its class's lowest. The exceptions are the limits and the
minimum in `select_held_out`, which bind only in small classes and small datasets.
"""

from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nas_core.data.splits import Indices

TEST_FRACTION = 0.15
VALIDATION_FRACTION = 0.1
SMALL_DATASET_VALIDATION_FRACTION = 0.15
SMALL_DATASET_IMAGE_COUNT = 2_000
MAX_EXPECTED_IMAGE_COUNTS = {"val": 5_000, "test": 10_000}
OVERSIZED_GROUP_FRACTION = 0.25
OVERSIZED_GROUP_IMAGE_COUNT = 8
"""A group with more than both of these of one class is held out only if no other can be."""


class ClassMembership(NamedTuple):
    """Pairs of an image's index and a class that it shows. An image may show several."""

    images: Indices
    classes: Indices


def get_held_out_fraction(split: str, image_count: int) -> float:
    """Return the hash threshold of `split`, which never rises with `image_count`."""
    if split == "test":
        fraction = TEST_FRACTION
    elif image_count < SMALL_DATASET_IMAGE_COUNT:
        fraction = SMALL_DATASET_VALIDATION_FRACTION
    else:
        fraction = VALIDATION_FRACTION
    return min(fraction, MAX_EXPECTED_IMAGE_COUNTS[split] / max(1, image_count))


def select_held_out(
    candidates: NDArray[np.bool_],
    membership: ClassMembership,
    groups: Indices,
    hashes: NDArray[np.float64],
    fraction: float,
    min_image_count: float = 0,
) -> NDArray[np.bool_]:
    """Select the `candidates` whose group has a hash below `fraction`, or its class's lowest.

    `candidates`, `groups` and `hashes` have one entry per image. Two limits protect training: at
    most half of a class's groups are selected, and oversized groups are considered last. The
    threshold rises if it would select fewer than `min_image_count` images.
    """
    is_candidate = candidates[membership.images]
    class_count = int(membership.classes.max()) + 1
    pair_keys = groups[membership.images] * class_count + membership.classes
    pair_keys, image_counts = np.unique(pair_keys[is_candidate], return_counts=True)
    pair_groups, pair_classes = np.divmod(pair_keys, class_count)

    class_sizes = np.bincount(membership.classes[is_candidate], minlength=class_count)
    size_limits = np.maximum(OVERSIZED_GROUP_IMAGE_COUNT, OVERSIZED_GROUP_FRACTION * class_sizes)
    priorities = np.zeros(groups.max() + 1)
    priorities[groups] = hashes
    priorities[pair_groups[image_counts > size_limits[pair_classes]]] += 1

    order = np.lexsort((pair_groups, priorities[pair_groups]))
    pairs = zip(pair_groups[order].tolist(), pair_classes[order].tolist(), strict=True)
    capacities = (np.bincount(pair_classes, minlength=class_count) // 2).tolist()
    missing_classes = {label for label, capacity in enumerate(capacities) if capacity}
    selected_groups = np.zeros(len(priorities), bool)
    group_sizes = np.bincount(groups[candidates], minlength=len(priorities))
    selected_count = 0
    for group, group_pairs in groupby(pairs, itemgetter(0)):
        threshold = 1 if selected_count < min_image_count else fraction
        is_below_threshold = priorities[group] < threshold
        if not is_below_threshold and not missing_classes:
            break
        labels = [label for _, label in group_pairs]
        is_needed = is_below_threshold or not missing_classes.isdisjoint(labels)
        if is_needed and all(capacities[label] for label in labels):
            selected_groups[group] = True
            selected_count += group_sizes[group]
            missing_classes.difference_update(labels)
            for label in labels:
                capacities[label] -= 1
    return candidates & selected_groups[groups]
