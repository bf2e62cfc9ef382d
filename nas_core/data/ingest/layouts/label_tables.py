"""Reads the layout in which tables give each image's class."""

import re

from nas_core.core.errors import InputError
from nas_core.data.ingest.description import DatasetDescription, Example
from nas_core.data.ingest.layouts.label_columns import (
    ONE_HOT,
    ColumnLabels,
    find_label_columns,
    is_label_header,
    read_column_labels,
)
from nas_core.data.ingest.layouts.label_normalization import find_canonical_labels
from nas_core.data.ingest.layouts.listing import DatasetListing
from nas_core.data.ingest.layouts.tables import Table
from nas_core.data.ingest.messages import format_count, format_names, make_ambiguity_error
from nas_core.data.ingest.paths import get_parent

_MAX_CONFLICT_FRACTION = 0.2
_MAX_LISTED_COLUMNS = 3
_LIST_SEPARATOR = re.compile(r"\s*[ ,;|]\s*")

_Column = tuple[Table, str]
"""A table and one of its headers."""


def read_label_tables(
    listing: DatasetListing, images: list[str], tables: list[Table]
) -> DatasetDescription | None:
    """Label `images` from `tables`. Return None if that labels no image."""
    columns = _select_label_columns(listing, tables)
    if not columns:
        return None
    table_names = [table.name for table, _ in columns]
    description = DatasetDescription(
        source=listing.source,
        task="classification",
        layout=_describe_columns(columns),
        examples=[],
        metadata_files=set(table_names),
    )
    table_labels = [(table, read_column_labels(table, header)) for table, header in columns]
    canonical = find_canonical_labels(
        [label for _, labels in table_labels for label in labels if label]
    )
    entries: dict[str, tuple[str, str]] = {}  # By file: its label, and the table that gave it.
    for table, labels in table_labels:
        canonical_labels = [label and canonical[label] for label in labels]
        for file, label in _index_labels_by_file(table, canonical_labels, description).items():
            first_label, first_table = entries.setdefault(file, (label, table.name))
            if first_label != label:
                problem = (
                    f"{first_table} labels {file} as {first_label!r}, and {table.name} as "
                    f"{label!r}."
                )
                raise make_ambiguity_error(problem, "label_file", table_names)

    test_files = {
        file
        for table in tables
        for file, split in zip(table.files, table.splits, strict=True)
        if split == "test"
    }
    for file in images:
        if file in entries:
            label, _ = entries[file]
            description.examples.append(Example(file, listing.get_split(file), label))
        elif file in test_files or listing.is_prediction_input(file):
            description.unlabelled.append(file)
        else:
            description.skip_reasons.setdefault(file, "has no label in the table")
    _warn_about_multi_labels(set(canonical.values()), description)
    return description if description.examples else None


def _describe_columns(columns: list[_Column]) -> str:
    names = "; ".join(
        f"the {'one-hot columns' if header == ONE_HOT else f'column {header!r}'} of {table.name}"
        for table, header in columns[:_MAX_LISTED_COLUMNS]
    )
    remainder = " and others" if len(columns) > _MAX_LISTED_COLUMNS else ""
    return f"Classes are from {names}{remainder}."


def _select_label_columns(listing: DatasetListing, tables: list[Table]) -> list[_Column]:
    """Return each table's label column. The largest training table decides for the others."""
    tables = sorted(tables, key=lambda table: (table.is_test_table, -len(table.files)))
    label_columns = {table.name: find_label_columns(table) for table in tables}

    def find_header(table: Table, name: str) -> str | None:
        is_one_hot = name == ONE_HOT and ONE_HOT in label_columns[table.name].candidates
        return ONE_HOT if is_one_hot else table.find_header(name)

    def get_only_header(table: Table) -> str | None:
        """Return a table's only column, unless it is another attribute of the test images."""
        header = label_columns[table.name].selected if len(table.columns) == 1 else None
        if table.is_test_table and table.has_headers and not is_label_header(header or ""):
            return None
        return header

    if requested := listing.options.label_column:
        columns = [(table, header) for table in tables if (header := find_header(table, requested))]
        if not columns:
            problem = f"No table of {listing.source.name} has a column {requested!r}."
            all_headers = (header for table in tables for header in table.columns)
            raise make_ambiguity_error(problem, "label_column", all_headers)
        return columns

    usable = [table for table in tables if label_columns[table.name].candidates]
    if not usable:
        return []
    primary = next((table for table in usable if label_columns[table.name].selected), usable[0])
    selected = label_columns[primary.name].selected
    if not selected:
        raise make_ambiguity_error(
            f"Several columns of {primary.name} could be the class, and an image can have one.",
            "label_column",
            label_columns[primary.name].candidates,
        )
    return [
        (table, header)
        for table in tables
        if (header := find_header(table, selected) or get_only_header(table))
    ]


def _index_labels_by_file(
    table: Table, labels: ColumnLabels, description: DatasetDescription
) -> dict[str, str]:
    """Return each image's label. A single label for a whole test set is a placeholder."""
    test_labels = {
        label for label, split in zip(labels, table.splits, strict=True) if split == "test"
    }
    has_placeholders = len(test_labels) == 1 and (
        table.splits.count("test") > 20 or test_labels == {"-1"}
    )
    label_by_file: dict[str, str] = {}
    conflicts = set[str]()
    rows = zip(table.references, table.matches, table.splits, labels, strict=True)
    for reference, matches, split, label in rows:
        if len(matches) > 1:
            problem = f"In {table.name}, {reference!r} could be {matches[0]} or {matches[1]}."
            raise make_ambiguity_error(problem, "image_folder", map(get_parent, matches))
        if not matches:
            reason = "a row that names no image of the dataset"
            description.skip_reasons[f"{table.name}: {reference}"] = reason
            continue
        if not label or (has_placeholders and split == "test"):
            continue
        if label_by_file.setdefault(matches[0], label) != label:
            conflicts.add(matches[0])
    if len(conflicts) > max(2, _MAX_CONFLICT_FRACTION * len(label_by_file)):
        raise InputError(
            f"{table.name} gives several labels to {format_count(len(conflicts), 'image')}, such "
            f"as {min(conflicts)}. Classification takes one label per image."
        )
    description.skip_reasons |= dict.fromkeys(conflicts, "has rows with different labels")
    return {file: label for file, label in label_by_file.items() if file not in conflicts}


def _warn_about_multi_labels(classes: set[str], description: DatasetDescription) -> None:
    multi_labels = []
    for name in sorted(classes):
        parts = _LIST_SEPARATOR.split(name)
        if len(parts) > 1 and classes.issuperset(parts):
            multi_labels.append(name)
    if multi_labels:
        description.warnings.append(
            f"Labels such as {format_names(multi_labels)} list several classes. Each list is "
            "treated as one class."
        )
