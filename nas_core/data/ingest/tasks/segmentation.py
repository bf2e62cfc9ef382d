"""Imports a segmentation dataset: one row per tile, with all images at one scale."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import ZipFile, ZipInfo

import numpy as np
from PIL import Image

from nas_core.core.errors import InputError
from nas_core.data.decoding import VOID, Pixels, decode_image, encode_png, resize
from nas_core.data.ingest.decoded_dataset import (
    IMAGE_RECORD_DTYPE,
    DecodedDataset,
    compute_hash,
    make_image_record,
)
from nas_core.data.ingest.description import DatasetDescription
from nas_core.data.ingest.masks.class_mapping import build_class_mapping
from nas_core.data.ingest.masks.reader import MaskReader, scan_masks
from nas_core.data.ingest.masks.tiling import Tiler
from nas_core.data.ingest.messages import format_count
from nas_core.data.ingest.parallel import ProgressCallback, map_readable_files
from nas_core.data.ingest.split_hashes import compute_content_hash
from nas_core.data.ingest.stable_splits import ClassMembership
from nas_core.data.ingest.tasks.base import TaskImporter
from nas_core.data.large_images import PIXEL_BUDGET
from nas_core.data.mask_codes import PALETTE
from nas_core.data.options import ImportOptions
from nas_core.data.shards import IMAGE_COLUMN, ShardWriter
from nas_core.data.splits import Indices
from nas_core.data.strips import count_values
from nas_core.data.targets.segmentation import MASK_COLUMN
from nas_core.schema.reports import Split

MIN_IMAGES_PER_STRATUM = 5
"""Splits are not stratified by a class that occurs in fewer images."""


@dataclass(frozen=True, kw_only=True)
class DecodedSegmentationDataset(DecodedDataset):
    """Classes are counted in pixels."""

    target_noun = "masks"
    near_duplicates_share_target = False  # The masks of two video frames always differ.

    pixel_counts: Indices
    """By example and class."""
    scale: float
    mask_reader: MaskReader

    def count_classes(self, indices: Indices) -> Indices:
        pixel_counts: Indices = self.pixel_counts[indices].sum(axis=0)
        return pixel_counts

    def get_class_membership(self) -> ClassMembership:
        is_present = self.pixel_counts > 0
        is_frequent = is_present.sum(axis=0) >= MIN_IMAGES_PER_STRATUM
        # A class of all images keeps the splits non-empty where no real class is frequent.
        all_images = np.ones(len(is_present), bool)
        images, classes = np.nonzero(np.column_stack([is_present[:, is_frequent], all_images]))
        return ClassMembership(images, classes)

    def list_class_warnings(self, class_counts: dict[Split, Indices]) -> list[str]:
        return [
            f"No {split} pixels of {self.format_classes(counts == 0)}."
            for split, counts in class_counts.items()
            if not counts.all()
        ]

    def write_test_targets(self, archive: ZipFile, indices: Indices) -> dict[str, Any]:
        mask_names = {}
        for index in indices.tolist():
            file = self.examples[index].file
            mask_names[file] = f"{file}.classes.png"
            archive.writestr(ZipInfo(mask_names[file]), encode_png(self._read_mask(index)))
        return {"test_masks": mask_names, "mask_values": self.get_target_encoding()}

    def get_report_fields(self, train: Indices) -> dict[str, Any]:
        tile_counts = self.shards.row_counts[self.records["image_id"][train]]
        return {
            "mask_reading": self.mask_reader.class_mapping.summary,
            "stored_scale": self.scale,
            "training_tiles": int(tile_counts.sum()),
        }

    def get_target_encoding(self) -> list[int]:
        return self.mask_reader.class_mapping.class_codes

    def draw_target(self, index: int, thumbnail: Image.Image) -> Image.Image:
        """Overlay the mask. Class 0, usually the background, is clear, and void nearly white."""
        [mask] = resize(self._read_mask(index)[None], (thumbnail.height, thumbnail.width))
        opacity = np.select([mask == 0, mask == VOID], [0, 0.8], 0.5)[..., None]
        blended = np.asarray(thumbnail) * (1 - opacity) + PALETTE[mask] * opacity
        return Image.fromarray(blended.astype(np.uint8))

    def _read_mask(self, index: int) -> Pixels:
        example = self.examples[index]
        with PIXEL_BUDGET.reserve(self.mask_reader.scan.decoded_sizes[example.file]):
            return self.mask_reader.read_mask(example)


class SegmentationImporter(TaskImporter):
    """Maps the masks' values to classes, and stores images and masks as tiles."""

    validates_label_map = True
    infers_groups_from_directories = True

    @staticmethod
    def drop_ignored_examples(description: DatasetDescription, options: ImportOptions) -> None:
        """Drop nothing: ignored values become void pixels."""

    def decode(self, directory: Path | None, on_progress: ProgressCallback) -> DecodedDataset:
        # The scan takes about a third of the time.
        mask_reader = self._create_mask_reader(lambda fraction: on_progress(fraction / 3))
        return self._store_tiles(
            mask_reader, directory, lambda fraction: on_progress((1 + 2 * fraction) / 3)
        )

    def _create_mask_reader(self, on_progress: ProgressCallback) -> MaskReader:
        description = self._description
        scan = scan_masks(description, self._statistics.median_size, on_progress)
        self._check_readable_count(len(scan.headers))
        if scan.resized_count:
            description.warnings.append(
                f"Resized {format_count(scan.resized_count, 'mask')} to fit the images."
            )
        mapping = build_class_mapping(scan.histogram, description, self._options.ignored_values)
        return MaskReader(description.source, scan, mapping)

    def _store_tiles(
        self, mask_reader: MaskReader, directory: Path | None, on_progress: ProgressCallback
    ) -> DecodedSegmentationDataset:
        description = self._description
        statistics = self._statistics
        headers = mask_reader.scan.headers
        classes = mask_reader.class_mapping.names
        examples = [example for example in description.examples if example.file in headers]
        files = [example.file for example in examples]
        tiler = Tiler(statistics.median_size)
        row_counts = [
            0 if example.split == "test" else len(tiler.list_origins(headers[example.file].size))
            for example in examples
        ]
        columns = IMAGE_COLUMN, MASK_COLUMN
        shards = ShardWriter(directory, np.array(row_counts), tiler.tile_size, columns)
        records = np.zeros(len(examples), IMAGE_RECORD_DTYPE)
        pixel_counts = np.zeros((len(examples), len(classes)), np.int64)

        def store_mask(image_id: int) -> int:
            mask = mask_reader.read_mask(examples[image_id])
            shards.write_pixels(image_id, MASK_COLUMN, tiler.iterate_mask_tiles(mask))
            pixel_counts[image_id] = count_values(mask)[: len(classes)]
            return compute_hash([np.ascontiguousarray(mask).data])

        def store_image(image_id: int, mask_hash: int) -> None:
            content = description.source.read_bytes(files[image_id])
            image, size = decode_image(content, statistics.intensity_range)
            shards.write_pixels(image_id, IMAGE_COLUMN, tiler.iterate_image_tiles(image))
            content_hash = compute_content_hash(content, headers[files[image_id]], image)
            records[image_id] = make_image_record(image_id, image, size, content_hash, mask_hash)

        def store_example(image_id: int) -> None:
            # Two functions, so that the mask is freed before the image is decoded.
            with PIXEL_BUDGET.reserve(mask_reader.scan.decoded_sizes[files[image_id]]):
                store_image(image_id, store_mask(image_id))

        results = map_readable_files(
            files, store_example, statistics.median_size, description.skip_reasons, on_progress
        )
        readable_ids = [image_id for image_id, _ in results]
        self._check_readable_count(len(readable_ids))
        pixel_counts = pixel_counts[readable_ids]
        return DecodedSegmentationDataset(
            examples=[examples[image_id] for image_id in readable_ids],
            records=records[readable_ids],
            labels=np.zeros(len(readable_ids), np.int64),
            strata=_compute_strata(pixel_counts),
            classes=classes,
            shards=shards,
            pixel_counts=pixel_counts,
            scale=tiler.scale,
            mask_reader=mask_reader,
        )

    def _check_readable_count(self, readable_count: int) -> None:
        """Require half of the examples: a readable minority may be just the empty masks."""
        examples = self._description.examples
        skip_reasons = self._description.skip_reasons
        if readable_count < max(1, len(examples) / 2):
            file = next(example.file for example in examples if example.file in skip_reasons)
            raise InputError(
                f"Most images and masks in {self._description.source.name} cannot be used. "
                f"{file}: {skip_reasons[file]}."
            )


def _compute_strata(pixel_counts: Indices) -> Indices:
    """Return each image's rarest class, so that the thumbnails include the rare classes."""
    is_present = pixel_counts > 0
    image_counts = is_present.sum(axis=0)
    rarest = np.where(is_present, image_counts, len(pixel_counts) + 1).argmin(axis=1)
    return np.where(np.bincount(rarest)[rarest] >= MIN_IMAGES_PER_STRATUM, rarest, -1)
