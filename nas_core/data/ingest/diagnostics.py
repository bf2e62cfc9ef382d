"""Lists a dataset's skipped files, and finds what prevents training on it."""

from collections import Counter

import numpy as np

from nas_core.data.decoding import get_skip_reason
from nas_core.data.duplicate_names import (
    DUPLICATE_NAME_REASON,
    is_duplicate_name,
    strip_duplicate_suffix,
)
from nas_core.data.ingest.decoded_dataset import DecodedDataset
from nas_core.data.ingest.description import (
    DUPLICATE_REASON,
    IGNORED_CLASS_REASON,
    OUTSIDE_IMAGE_FOLDER_REASON,
    UNUSED_MASK_REASON,
    DatasetDescription,
)
from nas_core.data.ingest.messages import format_count
from nas_core.data.ingest.split_assignment import SplitAssignment
from nas_core.data.splits import EXCLUDED
from nas_core.schema.reports import SkippedFile

MAX_LISTED_PER_REASON = 1000
SKIPPED_WARNING_FRACTION = 0.1
"""Skipping more images for one reason, relative to the dataset's size, causes a warning."""
_EXPECTED_REASONS = (
    DUPLICATE_REASON,
    IGNORED_CLASS_REASON,
    OUTSIDE_IMAGE_FOLDER_REASON,
    UNUSED_MASK_REASON,
)
_UNSUPPORTED_IMAGE_SUFFIXES = (
    ".heic",
    ".heif",
    ".dcm",
    ".nii",
    ".nii.gz",
    ".svg",
    ".jp2",
    ".dng",
    ".exr",
)


def list_skipped_files(
    description: DatasetDescription, dataset: DecodedDataset, assignment: SplitAssignment
) -> list[SkippedFile]:
    """Return the unused files, up to `MAX_LISTED_PER_REASON`, and warn if there are many."""
    used_files = {*description.metadata_files, *description.unlabelled}
    for index in np.flatnonzero(assignment.split_indices != EXCLUDED).tolist():
        example = dataset.examples[index]
        used_files.update((example.file, *example.masks))
    unused_masks = (
        mask for example in description.examples for mask in example.masks if mask not in used_files
    )
    reasons = description.skip_reasons | dict.fromkeys(unused_masks, "the mask of a skipped image")

    files = description.source.files
    skipped = []
    file_counts = Counter[str]()
    image_counts = Counter[str]()
    for name in sorted((files.keys() | reasons.keys()) - used_files):
        path = strip_duplicate_suffix(name)
        non_image_reason = get_skip_reason(path, files[name].size) if name in files else None
        reason = reasons.get(name) or non_image_reason or "not part of the detected layout"
        if is_duplicate_name(name):
            reason = DUPLICATE_NAME_REASON
        category = _get_reason_category(reason)
        file_counts[category] += 1
        is_image = not non_image_reason or name.lower().endswith(_UNSUPPORTED_IMAGE_SUFFIXES)
        if is_image and category not in _EXPECTED_REASONS:
            image_counts[category] += 1
        if file_counts[category] <= MAX_LISTED_PER_REASON:
            skipped.append(SkippedFile(name, reason))

    max_image_count = max(2, SKIPPED_WARNING_FRACTION * len(dataset.examples))
    for category, count in file_counts.items():
        warning = f"Skipped {format_count(count, 'file')}: {category}."
        if count > MAX_LISTED_PER_REASON:
            description.warnings.append(
                f"{warning} The first {MAX_LISTED_PER_REASON:,} are listed."
            )
        elif image_counts[category] > max_image_count:
            description.warnings.append(warning)
    return skipped


def _get_reason_category(reason: str) -> str:
    """Return `reason` without the details that differ between files."""
    return DUPLICATE_REASON if reason.startswith(DUPLICATE_REASON) else reason.partition(":")[0]


def find_fatal_error(name: str, dataset: DecodedDataset, assignment: SplitAssignment) -> str | None:
    """Return why the decoded dataset `name` cannot be trained on, or None."""
    train = assignment.get_indices("train")
    test = assignment.get_indices("test")
    if assignment.is_training_all_duplicates:
        return (
            f"{name} has no usable training image: each is a duplicate of a test or validation "
            "image."
        )
    if not len(train):
        return f"{name} has no usable training image: none can be read."
    if class_error := dataset.find_class_error(name, train, test):
        return class_error
    if len(assignment.get_indices("val")) and len(test):
        return None
    unit = "groups" if any(example.group for example in dataset.examples) else "images"
    return (
        f"{name} has too few different {unit} to hold some out for validation and testing. "
        "Give each class at least 3."
    )
