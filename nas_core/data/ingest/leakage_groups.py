"""Groups the images that would leak between splits.

These are duplicates, near-duplicates, consecutive video frames and declared groups.
"""

from dataclasses import dataclass

import numpy as np

from nas_core.data.ingest.decoded_dataset import DecodedDataset
from nas_core.data.ingest.near_duplicates import find_similar_pairs
from nas_core.data.ingest.paths import get_natural_sort_key
from nas_core.data.splits import Indices

MAX_GROUP_CLASS_FRACTION = 0.45
"""Similarity alone never groups more of a class, which could then not reach all three splits."""
MIN_GROUP_SIZE_LIMIT = 8
"""A group of this size is allowed however small its class is."""


@dataclass(frozen=True)
class LeakageGroups:
    """Each `_ids` array has one entry per image, which is equal for the members of a group."""

    duplicate_ids: Indices
    near_duplicate_ids: Indices
    """Includes exact duplicates."""
    declared_ids: Indices
    group_ids: Indices
    """Everything that must stay in one split. Ids depend on pixels, not on names or order."""
    separated_pairs: Indices
    """Pairs of similar images that the size limit kept in different groups."""


class _UnionFind:
    """Disjoint sets of indices, with union by size."""

    def __init__(self, initial_ids: Indices) -> None:
        self._parents = find_first_members(initial_ids)
        self._sizes = np.bincount(self._parents, minlength=len(initial_ids))

    def union(self, first: int, second: int, max_size: float = np.inf) -> bool:
        """Merge two members' sets. Return False, and do nothing, if that exceeds `max_size`."""
        roots = self._find_root(first), self._find_root(second)
        smaller, larger = sorted(roots, key=self._sizes.item)
        if smaller != larger:
            if self._sizes[smaller] + self._sizes[larger] > max_size:
                return False
            self._parents[smaller] = larger
            self._sizes[larger] += self._sizes[smaller]
        return True

    def find_roots(self) -> Indices:
        """Return the root of every member."""
        roots = self._parents
        while not np.array_equal(ancestors := roots[roots], roots):
            roots = ancestors
        return roots.copy()

    def _find_root(self, member: int) -> int:
        while (parent := self._parents.item(member)) != member:
            member = parent
        return member


def find_first_members(group_ids: Indices) -> Indices:
    """Return, for each image, the index of the first image with the same id."""
    _, first_indices, inverse = np.unique(group_ids, return_index=True, return_inverse=True)
    return first_indices[inverse]


def find_leakage_groups(dataset: DecodedDataset) -> LeakageGroups:
    """Group the examples by their pixels, their descriptors and their declared groups."""
    examples = dataset.examples
    labels = dataset.labels
    image_count = len(examples)
    duplicate_ids = np.unique(dataset.records["pixel_hash"], return_inverse=True)[1]
    first_by_group: dict[str, int] = {}
    declared_ids = np.array(
        [
            first_by_group.setdefault(example.group, index) if example.group else index
            for index, example in enumerate(examples)
        ]
    )
    name_order = np.array(
        sorted(range(image_count), key=lambda index: get_natural_sort_key(examples[index].file))
    )
    frame_order = name_order[np.argsort(labels[name_order], kind="stable")]
    similar = find_similar_pairs(dataset.records["descriptor"], labels, frame_order)

    near_duplicates = _UnionFind(duplicate_ids)
    groups = _UnionFind(duplicate_ids)
    for member in np.flatnonzero(declared_ids != np.arange(image_count)).tolist():
        groups.union(member, declared_ids.item(member))
    class_limits = np.maximum(MIN_GROUP_SIZE_LIMIT, MAX_GROUP_CLASS_FRACTION * np.bincount(labels))
    size_limits = class_limits[labels]
    separated_pairs = []
    rows = zip(*(column.tolist() for column in similar), strict=True)
    for (first, second), is_consecutive, is_near_duplicate in rows:
        if is_near_duplicate:
            near_duplicates.union(first, second)
        max_size = max(size_limits.item(first), size_limits.item(second))
        is_merged = groups.union(first, second, max_size)
        if not is_merged and (is_consecutive or is_near_duplicate):
            separated_pairs.append((first, second))

    roots = groups.find_roots()
    min_duplicate_ids = np.full(image_count, image_count)
    np.minimum.at(min_duplicate_ids, roots, duplicate_ids)
    return LeakageGroups(
        duplicate_ids=duplicate_ids,
        near_duplicate_ids=near_duplicates.find_roots(),
        declared_ids=declared_ids,
        group_ids=min_duplicate_ids[roots],
        separated_pairs=np.array(separated_pairs, np.int64).reshape(-1, 2),
    )
