"""The registry of layouts: selects the reader, and with it the task, from a dataset's files.

If more than one interpretation is plausible, it raises an error that names the deciding option.
"""

from collections import Counter
from collections.abc import Iterable
from pathlib import PurePosixPath

from nas_core.core.errors import InputError
from nas_core.data.decoding import get_skip_reason
from nas_core.data.ingest.description import (
    OUTSIDE_IMAGE_FOLDER_REASON,
    UNUSED_MASK_REASON,
    DatasetDescription,
)
from nas_core.data.ingest.layouts.cifar import read_cifar
from nas_core.data.ingest.layouts.coco import find_coco_files, read_coco
from nas_core.data.ingest.layouts.declared_groups import apply_declared_groups
from nas_core.data.ingest.layouts.declared_splits import apply_declared_splits
from nas_core.data.ingest.layouts.idx import read_idx
from nas_core.data.ingest.layouts.label_columns import find_label_columns, is_label_header
from nas_core.data.ingest.layouts.label_maps import find_label_map
from nas_core.data.ingest.layouts.label_sources import read_class_labels
from nas_core.data.ingest.layouts.listing import DatasetListing
from nas_core.data.ingest.layouts.mask_files import find_class_like_directories, read_mask_files
from nas_core.data.ingest.layouts.mask_pairing import MaskPairing, find_mask_pairing
from nas_core.data.ingest.layouts.npy import read_npy
from nas_core.data.ingest.layouts.tables import TABLE_SUFFIXES, Table, TableScan, scan_tables
from nas_core.data.ingest.layouts.voc import (
    get_voc_label_map,
    is_voc_layout,
    list_voc_split_files,
    select_voc_masks,
)
from nas_core.data.ingest.messages import format_count, format_names, make_ambiguity_error
from nas_core.data.ingest.tasks import TASK_IMPORTERS
from nas_core.data.options import NONE, ImportOptions
from nas_core.data.sources import Source

_MAX_PREVIEW_IMAGE_COUNT = 5
"""With no more image files than this, the data must be in archives or arrays."""
_ARRAY_READERS = (read_npy, read_idx, read_cifar)


def describe_dataset(source: Source, options: ImportOptions) -> DatasetDescription:
    """Detect the layout of `source`, and return its examples with their splits and groups."""
    image_count = sum(not get_skip_reason(name, file.size) for name, file in source.files.items())
    if image_count <= _MAX_PREVIEW_IMAGE_COUNT:
        source = source.expand_archives()
    listing = DatasetListing(source, options)
    _check_label_file(listing, source.files, "has no file")
    if description := _read_array_layout(listing):
        table_scan = TableScan()
    else:
        description, table_scan = _read_image_layout(listing)
    task = options.requested_task or description.task
    if not description.examples or task != description.task:
        raise InputError(f"{source.name} has no labels for {task}.")

    table_names = {table.name for table in table_scan.tables}
    description.warnings += [f"Not read: {error}" for error in table_scan.errors]
    description.skip_reasons |= dict.fromkeys(table_names, "an unused table")
    if options.image_folder:
        default_reasons = dict.fromkeys(listing.images, OUTSIDE_IMAGE_FOLDER_REASON)
        description.skip_reasons = default_reasons | description.skip_reasons

    importer = TASK_IMPORTERS[task]
    if not description.label_map:
        used_files = description.metadata_files | table_names
        description.label_map = find_label_map(listing, used_files, importer.validates_label_map)
    if not description.label_map and not options.label_file:
        description.label_map = get_voc_label_map(listing)
    importer.drop_ignored_examples(description, options)
    apply_declared_splits(description, table_scan.tables)
    apply_declared_groups(
        description, listing, table_scan.tables, importer.infers_groups_from_directories
    )
    _check_label_file(listing, _list_label_files(description), "has no labels for its images in")
    return description


def _read_array_layout(listing: DatasetListing) -> DatasetDescription | None:
    if len(listing.images) > _MAX_PREVIEW_IMAGE_COUNT:
        return None
    return next(filter(None, (read_layout(listing) for read_layout in _ARRAY_READERS)), None)


def _read_image_layout(listing: DatasetListing) -> tuple[DatasetDescription, TableScan]:
    """Try COCO JSON, mask files and class labels, in that order, as the requested task allows."""
    if not listing.images:
        raise _make_no_images_error(listing.source)
    options = listing.options
    allows_classes = options.requested_task in (None, "classification")
    allows_masks = options.requested_task in (None, "segmentation")
    is_voc = is_voc_layout(listing)

    # Masks are detected for every task, so that they never become images.
    pairing = find_mask_pairing(select_voc_masks(listing) if is_voc and allows_masks else listing)
    if pairing and not (allows_masks or pairing.is_certain or find_class_like_directories(pairing)):
        pairing = None
    masks = {file for series in pairing.mask_series for file in series.files} if pairing else set()
    images = [file for file in listing.images if file not in masks]
    table_scan = scan_tables(listing, images, list_voc_split_files(listing) if is_voc else None)
    coco_files = find_coco_files(listing) if allows_masks and not options.mask_folder else []

    if any(coco.has_segmentations for coco in coco_files):
        if pairing and not options.label_file:
            coco_name = coco_files[0].name
            problem = f"There are masks as well as {coco_name}. With none, the masks are used."
            raise make_ambiguity_error(problem, "label_file", [coco_name, NONE])
        return read_coco(listing, listing.filter_by_image_folder(images), coco_files), table_scan
    if pairing and allows_masks:
        if allows_classes and (evidence := _find_class_evidence(pairing, table_scan.tables)):
            problem = f"{listing.source.name} {evidence}."
            raise make_ambiguity_error(problem, "task", ["classification", "segmentation"])
        return read_mask_files(pairing), table_scan
    try:
        if not allows_classes:
            raise _make_no_masks_error(listing)
        description = read_class_labels(listing, listing.filter_by_image_folder(images), table_scan)
    except InputError:
        if not coco_files:
            raise
        raise InputError(
            f"{coco_files[0].name} has only boxes. Segmentation needs polygons or run-length masks."
        ) from None
    description.skip_reasons |= dict.fromkeys(masks, UNUSED_MASK_REASON)
    return description, table_scan


def _find_class_evidence(pairing: MaskPairing, tables: list[Table]) -> str | None:
    """Return why a dataset with masks might be meant for classification, or None."""
    if directories := find_class_like_directories(pairing):
        return f"has directories like classes ({format_names(directories)}) that also contain masks"
    if not pairing.is_certain:
        pair = pairing.pairs[0]
        return (
            f"has {pair.mask}, which could be the mask of {pair.images[0]} or an image of another "
            "class"
        )
    for table in tables:
        headers = find_label_columns(table).candidates
        if any(map(is_label_header, headers)) or (len(headers) > 1 and not table.has_headers):
            return f"has masks, and also classes in {table.name}"
    return None


def _make_no_images_error(source: Source) -> InputError:
    message = f"{source.name} contains no images of a supported type, such as JPEG or PNG."
    suffix_counts = Counter(
        PurePosixPath(name).suffix for name in source.files if not name.endswith("/")
    )
    if suffix_counts:
        [(suffix, count)] = suffix_counts.most_common(1)
        message += f" It has {format_count(count, f'{suffix[:20]} file'.strip())}."
    return InputError(message)


def _make_no_masks_error(listing: DatasetListing) -> InputError:
    directories = {name for file in listing.images for name in listing.get_directories(file)[-1:]}
    problem = f"No file of {listing.source.name} is named as the mask of an image."
    return make_ambiguity_error(problem, "mask_folder", sorted(directories))


def _list_label_files(description: DatasetDescription) -> list[str]:
    """Return the metadata files in use, and the label map if it names every label."""
    files = list(description.metadata_files)
    labels = {example.label for example in description.examples if example.label}
    if description.label_map and all(description.get_class_name(name) != name for name in labels):
        files.append(description.label_map.origin)
    return files


def _check_label_file(listing: DatasetListing, files: Iterable[str], problem: str) -> None:
    """Raise if the option `label_file` names a file that is not among `files`."""
    label_file = listing.options.label_file
    if not label_file or label_file.casefold() == NONE:
        return
    if not any(map(listing.matches_label_file, files)):
        raise make_ambiguity_error(
            f"{listing.source.name} {problem} {label_file!r}.",
            "label_file",
            listing.list_metadata_files(*TABLE_SUFFIXES, ".json"),
        )
