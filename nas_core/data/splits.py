"""Split indices, and a seeded, stratified holdout."""

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]

# Indices into `SPLITS`.
TRAIN = 0
VAL = 1
TEST = 2
EXCLUDED = -1
"""The split index of an image that is in no split."""


def hold_out(
    labels: Indices, fraction: float, seed: int, groups: Indices | None = None
) -> NDArray[np.bool_]:
    """Select `fraction` of each class: at least one image if it has two, and never all.

    Images with the same entry in `groups` are selected together, and count as their rarest class.
    """
    if groups is None:
        group_indices = np.arange(len(labels))
    else:
        group_indices = np.unique(groups, return_inverse=True)[1]
    _, class_indices, class_sizes = np.unique(labels, return_inverse=True, return_counts=True)
    rarest_first = np.lexsort((class_indices, class_sizes[class_indices]))
    _, first_members = np.unique(group_indices[rarest_first], return_index=True)
    group_labels = labels[rarest_first][first_members]

    order = np.random.default_rng(seed).permutation(len(group_labels))
    order = order[np.argsort(group_labels[order], kind="stable")]
    group_sizes = np.bincount(group_indices)
    is_group_selected = np.zeros(len(group_labels), bool)
    for class_groups in np.split(order, np.flatnonzero(np.diff(group_labels[order])) + 1):
        is_group_selected[class_groups[_select_groups(group_sizes[class_groups], fraction)]] = True
    is_held_out: NDArray[np.bool_] = is_group_selected[group_indices]
    return is_held_out


def _select_groups(sizes: Indices, fraction: float) -> list[int]:
    """Select groups first-fit up to `fraction` of the total size, and never all of them.

    The smallest remaining group is added if that gets closer to the target, or if none fits.
    """
    capacity = max(1, round(fraction * int(sizes.sum())))
    selected = []
    for index, size in enumerate(sizes.tolist()):
        if size <= capacity:
            selected.append(index)
            capacity -= size
    if capacity and len(selected) < len(sizes):
        remaining = np.delete(np.arange(len(sizes)), selected)
        smallest = int(remaining[sizes[remaining].argmin()])
        if not selected or sizes[smallest] < 2 * capacity:
            selected.append(smallest)
    return selected[: max(0, len(sizes) - 1)]
