"""Imports a classification dataset: one row per image, all resized to one size."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np

from nas_core.core.errors import InputError
from nas_core.data.decoding import Size, decode_image
from nas_core.data.ingest.decoded_dataset import (
    IMAGE_RECORD_DTYPE,
    DecodedDataset,
    make_image_record,
)
from nas_core.data.ingest.description import IGNORED_CLASS_REASON, DatasetDescription, Example
from nas_core.data.ingest.messages import (
    format_count,
    format_names,
    format_option,
    make_ambiguity_error,
)
from nas_core.data.ingest.parallel import ProgressCallback, map_readable_files
from nas_core.data.ingest.paths import get_natural_sort_key
from nas_core.data.ingest.split_hashes import compute_content_hash
from nas_core.data.ingest.stable_splits import ClassMembership
from nas_core.data.ingest.tasks.base import TaskImporter
from nas_core.data.large_images import PIXEL_BUDGET
from nas_core.data.limits import MAX_CLASS_COUNT, check_class_count
from nas_core.data.options import NONE, ImportOptions
from nas_core.data.shards import IMAGE_COLUMN, ShardWriter
from nas_core.data.splits import Indices
from nas_core.schema.reports import Split

MAX_STORED_AREA = 256 * 256
MIN_STORED_SIDE = 8
MAX_STORED_SIDE = 4096
RARE_CLASS_IMAGE_COUNT = 10
"""A class with fewer training images gets a warning."""


@dataclass(frozen=True, kw_only=True)
class DecodedClassificationDataset(DecodedDataset):
    """Classes are counted in images."""

    target_noun = "labels"
    near_duplicates_share_target = True

    def count_classes(self, indices: Indices) -> Indices:
        return np.bincount(self.labels[indices], minlength=len(self.classes))

    def get_class_membership(self) -> ClassMembership:
        return ClassMembership(np.arange(len(self.examples)), self.labels)

    def list_class_warnings(self, class_counts: dict[Split, Indices]) -> list[str]:
        is_rare = class_counts["train"] < RARE_CLASS_IMAGE_COUNT
        affected_classes = {
            f"Fewer than {RARE_CLASS_IMAGE_COUNT} training images": is_rare,
            "No validation images": class_counts["val"] == 0,
            "No test images": class_counts["test"] == 0,
        }
        return [
            f"{problem} for {self.format_classes(is_affected)}."
            for problem, is_affected in affected_classes.items()
            if is_affected.any()
        ]

    def write_test_targets(self, archive: ZipFile, indices: Indices) -> dict[str, Any]:
        labels = {self.examples[index].file: self.labels.item(index) for index in indices.tolist()}
        return {"test_labels": labels}

    def find_class_error(self, dataset_name: str, train: Indices, test: Indices) -> str | None:
        in_train = self.count_classes(train) > 0
        in_test = self.count_classes(test) > 0
        if in_train.sum() < 2:
            return (
                f"{dataset_name} has only one class to train on, {self.format_classes(in_train)}. "
                f"The training images of {self.format_classes(~in_train)} are missing, or are "
                "duplicates of test images. To use only the directory that has every class, set "
                f"{format_option('image_folder')}."
            )
        if in_test.any() and not (in_test & in_train).any():
            return (
                f"In {dataset_name}, the test classes ({self.format_classes(in_test)}) are not "
                f"the training classes ({self.format_classes(in_train)})."
            )
        return None

    def get_caption(self, index: int) -> str:
        return self.classes[self.labels.item(index)]


class ClassificationImporter(TaskImporter):
    """Resizes every image to the dataset's median size, up to `MAX_STORED_AREA`."""

    validates_label_map = False
    infers_groups_from_directories = False

    @staticmethod
    def drop_ignored_examples(description: DatasetDescription, options: ImportOptions) -> None:
        dataset_name = description.source.name
        ignored_values = options.ignored_values - {NONE}
        labels = {example.label or "" for example in description.examples}
        aliases = {
            label: {label.casefold(), description.get_class_name(label).casefold()}
            for label in labels
        }
        if unknown_values := ignored_values.difference(*aliases.values()):
            problem = f"{dataset_name} has no class {format_names(sorted(unknown_values))}."
            raise make_ambiguity_error(problem, "ignore_values", sorted(labels))
        ignored_labels = {label for label in labels if aliases[label] & ignored_values}
        if ignored_labels == labels:
            raise InputError(f"ignore_values excludes every class of {dataset_name}.")
        retained = []
        for example in description.examples:
            if example.label in ignored_labels:
                description.skip_reasons[example.file] = IGNORED_CLASS_REASON
            else:
                retained.append(example)
        description.examples = retained

    def decode(self, directory: Path | None, on_progress: ProgressCallback) -> DecodedDataset:
        description = self._description
        statistics = self._statistics
        examples = description.examples
        label_count = len({example.label for example in examples})
        check_class_count(description.source.name, label_count, MAX_CLASS_COUNT)
        size = _choose_stored_size(statistics.median_size)
        row_counts = np.array([example.split != "test" for example in examples], np.int64)
        shards = ShardWriter(directory, row_counts, size)
        records = np.zeros(len(examples), IMAGE_RECORD_DTYPE)
        files = [example.file for example in examples]

        def store_image(image_id: int) -> None:
            content = description.source.read_bytes(files[image_id])
            with PIXEL_BUDGET.reserve_for_file(content) as header:
                image, original_size = decode_image(content, statistics.intensity_range, size)
            shards.write_pixels(image_id, IMAGE_COLUMN, [np.asarray(image)])
            content_hash = compute_content_hash(content, header, image)
            records[image_id] = make_image_record(image_id, image, original_size, content_hash, 0)

        results = map_readable_files(
            files, store_image, statistics.median_size, description.skip_reasons, on_progress
        )
        readable_ids = [image_id for image_id, _ in results]
        labels = self._select_labels([examples[image_id] for image_id in readable_ids])
        class_indices = {label: index for index, label in enumerate(labels)}
        used_ids = [i for i in readable_ids if examples[i].label in class_indices]
        used_examples = [examples[image_id] for image_id in used_ids]
        records = records[used_ids]
        records["target_key"] = [class_indices[example.label or ""] for example in used_examples]
        return DecodedClassificationDataset(
            examples=used_examples,
            records=records,
            labels=records["target_key"],
            strata=records["target_key"],
            classes=self._resolve_class_names(labels),
            shards=shards,
        )

    def _select_labels(self, examples: list[Example]) -> list[str]:
        """Return the training labels, sorted, and skip the examples of other labels.

        If the training labels are unusable, return all labels, so that the report shows why.
        """
        description = self._description
        labels = {example.label or "" for example in examples if example.split in (None, "train")}
        held_out_labels = {
            example.label or "" for example in examples if example.split in ("val", "test")
        }
        if len(labels) < 2 or not labels & held_out_labels:
            labels |= held_out_labels
        if len(labels) < 2:
            problem = f"only one class, {format_names(labels)}" if labels else "no readable image"
            raise InputError(
                f"{description.source.name} has {problem}. Classification needs two or more."
            )
        if skipped := [example for example in examples if example.label not in labels]:
            for example in skipped:
                reason = f"no training images of class {example.label!r}"
                description.skip_reasons[example.file] = reason
            description.warnings.append(
                f"Skipped {format_count(len(skipped), 'image')} of classes without training "
                f"images: {format_names(sorted(held_out_labels - labels))}."
            )
        return sorted(labels, key=lambda label: (get_natural_sort_key(label), label))

    def _resolve_class_names(self, labels: list[str]) -> list[str]:
        """Return the label map's names if it has a distinct one for each label, else `labels`."""
        description = self._description
        names = [description.get_class_name(label) for label in labels]
        if not description.label_map or len(set(names) - set(labels)) < len(labels):
            return labels
        description.layout += f" Class names are from {description.label_map.origin}."
        description.metadata_files.add(description.label_map.origin)
        return names


def _choose_stored_size(median_size: Size) -> Size:
    scale = min(1.0, (MAX_STORED_AREA / math.prod(median_size)) ** 0.5)
    height, width = (
        min(MAX_STORED_SIDE, max(MIN_STORED_SIDE, round(side * scale))) for side in median_size
    )
    return height, width
