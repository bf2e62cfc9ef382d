"""Assigns each image to a split, and removes or reports leakage between the splits."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from nas_core.data.ingest.decoded_dataset import DecodedDataset
from nas_core.data.ingest.description import DUPLICATE_REASON, DatasetDescription
from nas_core.data.ingest.leakage_groups import (
    LeakageGroups,
    find_first_members,
    find_leakage_groups,
)
from nas_core.data.ingest.messages import format_count, format_names, format_option
from nas_core.data.ingest.split_hashes import compute_group_hashes
from nas_core.data.ingest.stable_splits import get_held_out_fraction, select_held_out
from nas_core.data.splits import EXCLUDED, TEST, TRAIN, VAL, Indices
from nas_core.schema.reports import SPLITS, Split, SplitOrigin

SUFFICIENT_VALIDATION_COUNT = 200
"""A validation split of this size is never extended."""


@dataclass(frozen=True)
class SplitAssignment:
    """The split and the leakage group of each example."""

    split_indices: Indices
    """Indices into `SPLITS`, or `EXCLUDED`."""
    group_ids: Indices
    origins: dict[str, SplitOrigin]
    is_training_all_duplicates: bool
    """Whether every training image is also held out. They are then kept, for the report."""

    def get_indices(self, split: Split) -> Indices:
        """Return the indices of the examples in `split`."""
        return np.flatnonzero(self.split_indices == SPLITS.index(split))


def assign_splits(dataset: DecodedDataset, description: DatasetDescription) -> SplitAssignment:
    """Complete the declared splits. Add skip reasons and warnings to `description`."""
    examples = dataset.examples
    split_indices = np.array([SPLITS.index(example.split or "train") for example in examples])
    leakage = find_leakage_groups(dataset)
    description.warnings += _list_target_conflicts(dataset, leakage)

    originals = _find_last_split_members(leakage.duplicate_ids, split_indices)
    is_all_duplicates = bool(TRAIN in split_indices and TRAIN not in split_indices[originals])
    if not is_all_duplicates:
        _exclude_duplicates(split_indices, originals, dataset, description)
        description.warnings += _list_leakage_warnings(split_indices, leakage, dataset)

    pairs = leakage.separated_pairs
    was_in_training = (split_indices[pairs] == TRAIN).all(axis=1)
    origins = _complete_splits(split_indices, dataset, leakage.group_ids, description)
    crosses_splits = np.diff(split_indices[pairs])[:, 0] != 0
    if cut_count := int((was_in_training & crosses_splits).sum()):
        description.warnings.append(
            "Sequences of nearly identical images are too long for one split, and are cut at "
            f"{format_count(cut_count, 'point')}, so scores may be too high."
        )
    return SplitAssignment(split_indices, leakage.group_ids, origins, is_all_duplicates)


def _exclude_duplicates(
    split_indices: Indices,
    originals: Indices,
    dataset: DecodedDataset,
    description: DatasetDescription,
) -> None:
    """Exclude images whose original is in a later split, whose score they would inflate."""
    duplicates = np.flatnonzero(split_indices < split_indices[originals])
    if not len(duplicates):
        return
    examples = dataset.examples
    for index in duplicates.tolist():
        reason = f"{DUPLICATE_REASON} of {examples[originals[index]].file}"
        description.skip_reasons[examples[index].file] = reason
    description.warnings.append(
        f"Skipped {format_count(len(duplicates), 'image')} with an exact duplicate in a later "
        f"split, such as {examples[duplicates[0]].file}."
    )
    split_indices[duplicates] = EXCLUDED


def _complete_splits(
    split_indices: Indices,
    dataset: DecodedDataset,
    group_ids: Indices,
    description: DatasetDescription,
) -> dict[str, SplitOrigin]:
    """Move training images into the splits that are missing or too small."""
    origins: dict[str, SplitOrigin] = dict.fromkeys(SPLITS, "given")
    training_count = int((split_indices == TRAIN).sum())
    membership = dataset.get_class_membership()
    hashes = compute_group_hashes(dataset, group_ids)
    # The splits take opposite ends of the range, so neither's threshold displaces the other.
    for split_index, other_index, split_hashes in ((TEST, VAL, hashes), (VAL, TEST, 1 - hashes)):
        split = SPLITS[split_index]
        given_count = int((split_indices == split_index).sum())
        fraction = get_held_out_fraction(split, training_count)
        sufficient_count = min(SUFFICIENT_VALIDATION_COUNT, fraction * training_count / 2)
        if given_count and (split_index == TEST or given_count >= sufficient_count):
            continue
        candidates = split_indices == TRAIN
        # A group with a member in the other held-out split would link the two splits.
        unlinked = candidates & ~np.isin(group_ids, group_ids[split_indices == other_index])
        if 2 * unlinked.sum() > candidates.sum():
            candidates = unlinked
        # The test split has no minimum: one that grew would take images that were trained on.
        min_count = sufficient_count - given_count if split_index == VAL else 0
        held_out = np.flatnonzero(
            select_held_out(candidates, membership, group_ids, split_hashes, fraction, min_count)
        )
        split_indices[held_out] = split_index
        if not given_count:
            origins[split] = "made"
        elif len(held_out):
            origins[split] = "topped up"
            description.warnings.append(
                f"The validation split had {format_count(given_count, 'image')}, too few for "
                f"model selection, and is topped up with {len(held_out):,} from training."
            )
    return origins


def _find_last_split_members(group_ids: Indices, split_indices: Indices) -> Indices:
    """Return, for each image, the member of its group that is in the last split."""
    order = np.argsort(-split_indices, kind="stable")
    unique_ids, first_indices = np.unique(group_ids[order], return_index=True)
    member_by_id = np.empty(group_ids.max() + 1, np.int64)
    member_by_id[unique_ids] = order[first_indices]
    return member_by_id[group_ids]


def _find_cross_split_pairs(group_ids: Indices, split_indices: Indices) -> tuple[Indices, Indices]:
    """Return the images whose group has a member in a later split, and those members."""
    later = _find_last_split_members(group_ids, split_indices)
    earlier = np.flatnonzero((split_indices != EXCLUDED) & (split_indices < split_indices[later]))
    return earlier, later[earlier]


def _list_leakage_warnings(
    split_indices: Indices, leakage: LeakageGroups, dataset: DecodedDataset
) -> list[str]:
    examples = dataset.examples
    warnings = []
    earlier, later = _find_cross_split_pairs(leakage.near_duplicate_ids, split_indices)
    if len(earlier):
        warnings.append(
            "The given splits share near-duplicates, so scores may be too high: "
            f"{format_count(len(earlier), 'image')}, such as {examples[earlier[0]].file}, which "
            f"resembles {examples[later[0]].file}."
        )
    earlier, _ = _find_cross_split_pairs(leakage.declared_ids, split_indices)
    if shared_groups := Counter(filter(None, (examples[i].group for i in earlier.tolist()))):
        warnings.append(
            f"The given splits share {format_count(len(shared_groups), 'group')} "
            f"({format_names(shared_groups)}), so scores may be too high. If these are not "
            f"groups, set {format_option('group_column')} to none."
        )
    return warnings


def _list_target_conflicts(dataset: DecodedDataset, leakage: LeakageGroups) -> list[str]:
    """Return warnings about duplicates and near-duplicates whose targets differ."""
    examples = dataset.examples
    target_keys: Indices = dataset.records["target_key"]
    first_duplicates = find_first_members(leakage.duplicate_ids)
    references_by_subject = {"Duplicate images": first_duplicates}
    if dataset.near_duplicates_share_target:
        indices = np.arange(len(examples))
        references_by_subject["Near-duplicate images"] = np.where(
            first_duplicates == indices, find_first_members(leakage.near_duplicate_ids), indices
        )
    warnings = []
    for subject, references in references_by_subject.items():
        conflicts = np.flatnonzero(target_keys != target_keys[references])
        if len(conflicts):
            warnings.append(
                f"{subject} have different {dataset.target_noun}: "
                f"{format_count(len(conflicts), 'case')}, such as "
                f"{examples[references[conflicts[0]]].file} and {examples[conflicts[0]].file}."
            )
    return warnings
