"""Applies the splits that a dataset declares in tables and lists, whatever its layout."""

from typing import NamedTuple

from nas_core.data.ingest.description import DatasetDescription
from nas_core.data.ingest.layouts.name_heuristics import strip_split_words
from nas_core.data.ingest.layouts.tables import SPLIT_HEADER, Table
from nas_core.data.ingest.messages import format_names
from nas_core.schema.reports import SPLITS, Split


class _Partition(NamedTuple):
    """The tables of one division of the images, such as train1.txt and test1.txt."""

    table_names: list[str]
    split_by_file: dict[str, Split]


def apply_declared_splits(description: DatasetDescription, tables: list[Table]) -> None:
    """Set the split of each listed example, unless its directory makes it val or test."""
    files = {example.file for example in description.examples}
    table_names, split_by_file = _merge_partitions(_group_into_partitions(tables), files)
    is_changed = False
    for example in description.examples:
        if example.split in (None, "train") and example.file in split_by_file:
            is_changed |= example.split != split_by_file[example.file]
            example.split = split_by_file[example.file]
    description.metadata_files.update(table_names)

    listed_splits = {split_by_file.get(file) for file in files}
    if is_changed and listed_splits & {"val", "test"}:
        description.layout += f" Splits are from {format_names(table_names)}."
        are_plain_lists = not any(table.columns for table in tables if table.name in table_names)
        if "train" in listed_splits and are_plain_lists:
            for example in description.examples:
                if not example.split:
                    description.skip_reasons[example.file] = "in none of the split lists"
            description.examples = [example for example in description.examples if example.split]

    splits = {example.split or "train" for example in description.examples}
    if splits == {"train"}:
        description.warnings += _list_unused_split_columns(tables)
    if "train" not in splits:
        description.warnings.append(
            f"Only images for {' and '.join(sorted(splits))} have labels, so all splits are made "
            "from them."
        )
        for example in description.examples:
            example.split = None


def _group_into_partitions(tables: list[Table]) -> list[_Partition]:
    """Group tables whose paths differ only in the split. Of an image's splits, the last wins."""
    partitions: dict[tuple[str, ...], _Partition] = {}
    for table in tables:
        rows = zip(table.files, table.splits, strict=True)
        entries = [(file, split) for file, split in rows if file and split]
        if not entries:
            continue
        key = tuple(map(strip_split_words, table.name.split("/")))
        table_names, split_by_file = partitions.setdefault(key, _Partition([], {}))
        table_names.append(table.name)
        for file, split in entries:
            split_by_file[file] = max(split, split_by_file.get(file, split), key=SPLITS.index)
    return list(partitions.values())


def _merge_partitions(partitions: list[_Partition], files: set[str]) -> _Partition:
    """Merge `partitions`, with priority for the one that covers most of `files`."""

    def get_priority(partition: _Partition) -> tuple[int, int]:
        return -len(files & partition.split_by_file.keys()), len(partition.split_by_file)

    merged = _Partition([], {})
    for partition in sorted(partitions, key=get_priority):
        # train.csv may label every image, and val_ids.txt hold some of them out.
        has_held_out = any(split != "train" for split in merged.split_by_file.values())
        updates = {
            file: split
            for file, split in partition.split_by_file.items()
            if file not in merged.split_by_file or (split != "train" and not has_held_out)
        }
        if updates:
            merged.split_by_file.update(updates)
            merged.table_names.extend(partition.table_names)
    return merged


def _list_unused_split_columns(tables: list[Table]) -> list[str]:
    """Numeric splits are not interpreted, because datasets disagree on what 0, 1 and 2 mean."""
    return [
        f"The column {header!r} of {table.name} has {format_names(sorted(set(cells)))}, not train, "
        "val or test, so it gives no splits."
        for table in tables
        for header, cells in table.columns.items()
        if SPLIT_HEADER.fullmatch(header)
    ]
