"""Selects the source of a classification dataset's labels: file names, directories or tables."""

from nas_core.core.errors import InputError
from nas_core.data.ingest.description import DatasetDescription, Example
from nas_core.data.ingest.layouts.class_directories import read_class_directories
from nas_core.data.ingest.layouts.file_names import read_file_names, suggest_class_patterns
from nas_core.data.ingest.layouts.file_series import look_like_masks
from nas_core.data.ingest.layouts.label_columns import (
    are_equivalent_labels,
    find_label_columns,
    is_label_header,
    read_column_labels,
)
from nas_core.data.ingest.layouts.label_tables import read_label_tables
from nas_core.data.ingest.layouts.listing import DatasetListing
from nas_core.data.ingest.layouts.name_heuristics import is_generic_name, look_like_ids, parse_role
from nas_core.data.ingest.layouts.tables import Table, TableScan
from nas_core.data.ingest.messages import format_names, format_option, make_ambiguity_error
from nas_core.data.options import NONE

_UNSUPPORTED_ANNOTATIONS = {
    ".txt": "YOLO's text files",
    ".xml": "XML files of boxes",
    ".json": "a JSON file for each image",
}


def read_class_labels(
    listing: DatasetListing, images: list[str], table_scan: TableScan
) -> DatasetDescription:
    """Give each of `images` a class, or raise an error that explains why that is impossible."""
    options = listing.options
    if options.class_pattern:
        return read_file_names(listing, images, options.class_pattern)
    tables = [table for table in table_scan.tables if listing.matches_label_file(table.name)]
    is_table_requested = options.label_column or options.label_file
    if is_table_requested and (by_table := read_label_tables(listing, images, tables)):
        return by_table

    try:
        by_directory = read_class_directories(listing, images)
    except InputError:
        if not any(find_label_columns(table).selected for table in tables):
            raise
        by_directory = None
    classes = {example.label or "" for example in by_directory.examples} if by_directory else set()
    if by_directory and len(classes) > 1 and not _should_prefer_tables(by_directory, tables):
        # An explicit task confirms that a class called 'masks' is intended.
        if options.task != by_directory.task:
            _check_classes_are_not_masks(listing, by_directory, classes)
        _drop_nested_masks(listing, by_directory)
        _add_table_labels(by_directory, tables, classes)
        return by_directory

    # A class in the file names is more likely than a choice among columns without headers.
    are_tables_uninformative = not table_scan.errors and not any(
        table.has_headers or find_label_columns(table).selected for table in tables
    )
    if are_tables_uninformative and suggest_class_patterns(listing, images):
        raise _make_no_labels_error(listing, images, classes)
    if by_table := read_label_tables(listing, images, tables):
        return by_table
    if table_scan.errors:
        raise table_scan.errors[0]
    raise _make_no_labels_error(listing, images, classes)


def _should_prefer_tables(by_directory: DatasetDescription, tables: list[Table]) -> bool:
    """Directories such as part_1 only store images. Real class names must agree with a table."""
    label_by_file = {example.file: example.label for example in by_directory.examples}
    classes = {label or "" for label in label_by_file.values()}
    for table in tables:
        directory_labels = [label_by_file.get(file or "") for file in table.files]
        columns = find_label_columns(table)
        if sum(map(bool, directory_labels)) < len(label_by_file) / 10 or not columns.candidates:
            continue
        agreeing_headers = [
            header
            for header in table.columns
            if are_equivalent_labels(directory_labels, read_column_labels(table, header))
        ]
        if agreeing_headers and (
            columns.selected in agreeing_headers or not is_label_header(columns.selected or "")
        ):
            continue
        are_storage_directories = look_like_ids(classes) or all(map(is_generic_name, classes))
        if len(set(directory_labels)) > 1 and are_storage_directories:
            return True
        if columns.selected and (table.has_headers or len(table.columns) == 1):
            problem = (
                f"The directories of {by_directory.source.name} ({format_names(sorted(classes))}) "
                f"and the column {columns.selected!r} of {table.name} give different classes. "
                "With none, the directories are used."
            )
            raise make_ambiguity_error(problem, "label_file", [table.name, NONE])
    return False


def _add_table_labels(
    description: DatasetDescription, tables: list[Table], classes: set[str]
) -> None:
    """Label a test directory that has no classes from a table that names the class directories."""
    remaining_files = {*description.unlabelled, *description.skip_reasons}
    for table in tables:
        headers = list(filter(is_label_header, table.columns)) or table.columns
        columns = (table.columns[header] for header in headers)
        labels = next(
            (cells for cells in columns if len(set(cells)) > 1 and classes.issuperset(cells)), None
        )
        examples = {
            file: Example(file, split, label)
            for file, split, label in zip(table.files, table.splits, labels or [], strict=False)
            if split and file and file in remaining_files
        }
        if examples:
            description.examples += examples.values()
            description.metadata_files.add(table.name)
            description.layout += f" Other images have their classes in {table.name}."
            remaining_files -= examples.keys()
    description.unlabelled = [file for file in description.unlabelled if file in remaining_files]


def _check_classes_are_not_masks(
    listing: DatasetListing, description: DatasetDescription, classes: set[str]
) -> None:
    """A classifier of images against masks would score nearly 100%, and be useless."""
    roles = {name: parse_role(name) if is_generic_name(name) else None for name in classes}
    masks: list[str] = []
    images: list[str] = []
    for example in description.examples:
        files = masks if roles[example.label or ""] == "mask" else images
        files.append(example.file)
    if not masks or not images:
        return
    source = listing.source
    if "image" in roles.values() or (
        look_like_masks(source, masks) and not look_like_masks(source, images)
    ):
        raise make_ambiguity_error(
            f"{source.name} looks like images and masks ({format_names(sorted(classes))}), but "
            f"names such as {masks[0]} do not match names such as {images[0]}. "
            "Rename the masks, or give their pattern, with {} for the image's name.",
            "mask_pattern",
        )


def _drop_nested_masks(listing: DatasetListing, description: DatasetDescription) -> None:
    """cats/masks/ contains no cats, even if its file names match no image's."""

    def is_in_mask_directory(example: Example) -> bool:
        directories = listing.get_directories(example.file)
        name = directories[-1] if directories else ""
        is_mask_directory = is_generic_name(name) and parse_role(name) == "mask"
        return is_mask_directory and parse_role(example.label or "") != "mask"

    masks = [example.file for example in description.examples if is_in_mask_directory(example)]
    if masks and look_like_masks(listing.source, masks):
        reason = "in a directory of masks, and matches no image"
        description.skip_reasons |= dict.fromkeys(masks, reason)
        description.examples = [
            example for example in description.examples if not is_in_mask_directory(example)
        ]


def _make_no_labels_error(
    listing: DatasetListing, images: list[str], classes: set[str]
) -> InputError:
    name = listing.source.name
    patterns = suggest_class_patterns(listing, images)
    if not patterns:
        for suffix, annotation_format in _UNSUPPORTED_ANNOTATIONS.items():
            file_count = sum(file.lower().endswith(suffix) for file in listing.source.files)
            if file_count > max(4, len(images) / 2):
                return InputError(
                    f"The labels in {name} are {annotation_format}, which are not supported. "
                    "Export them as COCO JSON with polygons, or as masks."
                )
    problem = f"{name} has images but no class directories, masks or table of classes."
    if len(classes) == 1 and not is_generic_name(*classes):
        problem = f"{name} has only one class, {format_names(classes)}."
    elif table_names := listing.list_metadata_files(".csv", ".tsv"):
        problem += f" No row of {table_names[0]} has both an image's name and a class."
    if patterns:
        problem += f" Names such as {images[0]} may contain the class."
        return make_ambiguity_error(problem, "class_pattern", patterns)
    return InputError(
        f"{problem} Put each class's images in a directory of its own, such as cats/ and dogs/, "
        f"add a CSV table of file and label, or set {format_option('class_pattern')}."
    )
