"""The import pipeline: detect the layout, decode the images, assign splits, and pack."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from zipfile import ZipFile, ZipInfo

import numpy as np

from nas_core.core.errors import InputError
from nas_core.data.decoding import decode_image
from nas_core.data.ingest.description import DatasetDescription
from nas_core.data.ingest.diagnostics import find_fatal_error, list_skipped_files
from nas_core.data.ingest.image_statistics import compute_image_statistics
from nas_core.data.ingest.layouts.autodetect import describe_dataset
from nas_core.data.ingest.parallel import ProgressCallback, ignore_progress, map_readable_files
from nas_core.data.ingest.split_assignment import assign_splits
from nas_core.data.ingest.tasks import TASK_IMPORTERS
from nas_core.data.ingest.thumbnails import write_thumbnails
from nas_core.data.large_images import PIXEL_BUDGET
from nas_core.data.options import ImportOptions
from nas_core.data.packed import TEST_ARCHIVE_NAME, Manifest, PackedDataset
from nas_core.data.sources import open_source
from nas_core.schema.reports import SPLITS, DatasetReport

DEFAULT_OPTIONS = ImportOptions()


def import_dataset(
    path: str | Path,
    folder: str | Path,
    name: str | None = None,
    on_progress: ProgressCallback = ignore_progress,
    options: ImportOptions = DEFAULT_OPTIONS,
    output_directory: Path | None = None,
) -> PackedDataset:
    """Pack the dataset at `path` into `folder`, which must not exist yet.

    `name` is what messages call the dataset. What training writes into `output_directory` is
    excluded from it.
    """
    directory = Path(folder)
    directory.parent.mkdir(parents=True, exist_ok=True)
    with open_source(Path(path), name, directory.parent, output_directory) as source:
        description = describe_dataset(source, options)
        directory.mkdir()
        dataset_import = DatasetImport(description, options, directory, on_progress)
        if dataset_import.fatal_error:
            raise InputError(dataset_import.fatal_error)
        dataset_import.write_metadata(directory)
    return PackedDataset(directory)


def inspect_dataset(
    path: str | Path,
    on_progress: ProgressCallback = ignore_progress,
    options: ImportOptions = DEFAULT_OPTIONS,
    thumbnail_directory: Path | None = None,
) -> DatasetReport:
    """Return the report of `import_dataset` without packing anything.

    If the decoded dataset cannot be trained on, the reason is the report's first warning.
    """
    with open_source(Path(path)) as source:
        description = describe_dataset(source, options)
        dataset_import = DatasetImport(description, options, None, on_progress)
        if thumbnail_directory:
            thumbnail_directory.mkdir(parents=True, exist_ok=True)
        return dataset_import.create_report(thumbnail_directory)


class DatasetImport:
    """Decodes every image, into shards in `directory` if that is given, and assigns splits."""

    def __init__(
        self,
        description: DatasetDescription,
        options: ImportOptions,
        directory: Path | None,
        on_progress: ProgressCallback = ignore_progress,
    ) -> None:
        self._description = description
        examples = description.examples
        training_files = [example.file for example in examples if example.split in (None, "train")]
        self._statistics = compute_image_statistics(description.source, training_files)
        if self._statistics.has_multipage_images:
            description.warnings.append(
                "Only the first page of a multi-page TIFF is read. To use every slice of a stack, "
                "save each as a file."
            )

        labelled_fraction = len(examples) / (len(examples) + len(description.unlabelled))
        importer = TASK_IMPORTERS[description.task](description, self._statistics, options)
        self.dataset = importer.decode(
            directory, _scale_progress(on_progress, 0, labelled_fraction)
        )
        self._drop_unreadable_unlabelled(_scale_progress(on_progress, labelled_fraction, 1))
        self.assignment = assign_splits(self.dataset, description)
        self.fatal_error = find_fatal_error(description.source.name, self.dataset, self.assignment)

    def create_report(self, thumbnail_directory: Path | None) -> DatasetReport:
        """Return the report, and write its thumbnails if `thumbnail_directory` is given."""
        description = self._description
        dataset = self.dataset
        indices = {split: self.assignment.get_indices(split) for split in SPLITS}
        class_counts = {split: dataset.count_classes(indices[split]) for split in SPLITS}
        sizes = dataset.records["size"]
        areas = sizes.prod(axis=1)
        smallest_size = tuple(sizes[areas.argmin()].tolist())
        largest_size = tuple(sizes[areas.argmax()].tolist())

        skipped = list_skipped_files(description, dataset, self.assignment)  # It adds warnings.
        warnings = description.warnings + dataset.list_class_warnings(class_counts)
        if self.fatal_error:
            warnings.insert(0, self.fatal_error)
        samples = write_thumbnails(
            description.source,
            dataset,
            indices["train"] if len(indices["train"]) else np.arange(len(sizes)),
            self._statistics.intensity_range,
            thumbnail_directory,
        )
        return DatasetReport(
            task=description.task,
            layout=description.layout,
            classes=dataset.classes,
            splits={split: len(indices[split]) for split in SPLITS},
            unlabelled=len(description.unlabelled),
            split_origins=self.assignment.origins,
            class_counts={split: class_counts[split].tolist() for split in SPLITS},
            usual_size=self._statistics.median_size,
            size_range=(smallest_size, largest_size),
            stored_size=dataset.shards.size,
            skipped=skipped,
            warnings=warnings,
            samples=samples,
            **dataset.get_report_fields(indices["train"]),
        )

    def write_metadata(self, directory: Path) -> None:
        """Complete the shards in `directory` with the row index, test archive and manifest."""
        description = self._description
        dataset = self.dataset
        assignment = self.assignment
        dataset.shards.write_row_index(
            dataset.records["image_id"],
            assignment.split_indices,
            dataset.labels,
            assignment.group_ids,
        )
        test_indices = assignment.get_indices("test")
        test_files = [dataset.examples[index].file for index in test_indices.tolist()]
        with ThreadPoolExecutor(1) as pool, ZipFile(directory / TEST_ARCHIVE_NAME, "w") as archive:
            report = pool.submit(self.create_report, directory)
            target_fields = dataset.write_test_targets(archive, test_indices)
            for file, content in description.source.read_files(test_files + description.unlabelled):
                archive.writestr(ZipInfo(file), content)
        manifest = Manifest(
            report=report.result(),
            digest=self._compute_digest(),
            rows_per_shard=dataset.shards.rows_per_shard,
            deep_range=self._statistics.intensity_range,
            unlabelled=description.unlabelled,
            **target_fields,
        )
        manifest.save(directory)

    def _drop_unreadable_unlabelled(self, on_progress: ProgressCallback) -> None:
        """Decode the unlabelled images now: one that failed at prediction would fail the job."""
        description = self._description
        statistics = self._statistics
        files = description.unlabelled

        def check_image(index: int) -> None:
            content = description.source.read_bytes(files[index])
            with PIXEL_BUDGET.reserve_for_file(content):
                decode_image(content, statistics.intensity_range, (8, 8))

        results = map_readable_files(
            files, check_image, statistics.median_size, description.skip_reasons, on_progress
        )
        description.unlabelled = [files[index] for index, _ in results]

    def _compute_digest(self) -> str:
        dataset = self.dataset
        sha256 = hashlib.sha256(repr((dataset.classes, dataset.get_target_encoding())).encode())
        for array in (
            dataset.records["pixel_hash"],
            dataset.records["target_key"],
            self.assignment.split_indices,
            self.assignment.group_ids,
        ):
            sha256.update(array.tobytes())
        return sha256.hexdigest()


def _scale_progress(on_progress: ProgressCallback, start: float, end: float) -> ProgressCallback:
    """Return a callback that maps a stage's progress to the range from `start` to `end`."""
    return lambda fraction: on_progress(start + (end - start) * fraction)
