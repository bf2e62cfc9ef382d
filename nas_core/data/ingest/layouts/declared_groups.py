"""Applies the groups, such as patients, that a dataset declares in tables and names."""

import re
from collections import Counter
from collections.abc import Callable

from nas_core.data.ingest.description import DatasetDescription
from nas_core.data.ingest.layouts.label_columns import (
    GROUP_HEADER,
    are_equivalent_labels,
    read_column_labels,
)
from nas_core.data.ingest.layouts.listing import DatasetListing
from nas_core.data.ingest.layouts.name_heuristics import is_generic_name, look_like_ids
from nas_core.data.ingest.layouts.tables import Table
from nas_core.data.ingest.messages import format_count, make_ambiguity_error
from nas_core.data.options import NONE
from nas_core.data.patterns import NamePattern

MIN_INFERRED_GROUP_COUNT = 8
MAX_AUGMENTED_VERSIONS = 50
"""Of one Roboflow image. More files with one name are different images."""
_SUBJECT_ID = re.compile(r"(?<![a-z])(patient|person|subject|case|video)[ _-]?\d+", re.IGNORECASE)
_ROBOFLOW_NAME = re.compile(r"(.+)\.rf\.[\da-f]{32}\.\w+")

_GroupByFile = dict[str, str]


def apply_declared_groups(
    description: DatasetDescription,
    listing: DatasetListing,
    tables: list[Table],
    infer_from_directories: bool,
) -> None:
    """Set each example's group from the options, a table's column or the files' paths."""
    options = listing.options
    if options.group_pattern:
        pattern = NamePattern(options.group_pattern)
        _set_groups(description, pattern.capture, repr(options.group_pattern))
        if not any(example.group for example in description.examples):
            problem = (
                f"No name matches {options.group_pattern!r}. One is {description.examples[0].file}."
            )
            raise make_ambiguity_error(problem, "group_pattern")
    elif (options.group_column or "").casefold() == NONE:
        return
    elif column := _find_group_column(description, tables, options.group_column):
        header, groups = column
        _set_groups(description, groups.get, f"the column {header!r}")
    elif inferred := _infer_groups_from_paths(description, listing, infer_from_directories):
        _set_groups(description, inferred.get, f"names such as {next(iter(inferred.values()))!r}")
    elif originals := _find_roboflow_originals(description):
        _set_groups(description, lambda file: originals.get(file, file), "Roboflow's names")


def _set_groups(
    description: DatasetDescription, get_group: Callable[[str], str | None], origin: str
) -> None:
    canonical_names: dict[str, str] = {}
    for example in description.examples:
        group = get_group(example.file)
        example.group = group and canonical_names.setdefault(group.casefold(), group)
    description.layout += f" Grouped by {origin}: {format_count(len(canonical_names), 'group')}."
    if ungrouped_count := sum(not example.group for example in description.examples):
        description.warnings.append(
            f"No group for {format_count(ungrouped_count, 'image')}, which may go to any split."
        )


def _find_group_column(
    description: DatasetDescription, tables: list[Table], requested: str | None
) -> tuple[str, _GroupByFile] | None:
    """Return the header and groups of the coarsest column: patients also group their lesions."""
    columns: dict[str, _GroupByFile] = {}
    for table in tables:
        if requested:
            headers = list(filter(None, [table.find_header(requested)]))
        else:
            headers = list(filter(GROUP_HEADER.fullmatch, table.columns))
        for header in headers:
            rows = zip(table.files, read_column_labels(table, header), strict=True)
            groups = {file: group for file, group in rows if file and group}
            columns.setdefault(header, {}).update(groups)
            description.metadata_files.add(table.name)
    if requested and not columns:
        problem = f"No table of {description.source.name} has a column {requested!r}."
        all_headers = (header for table in tables for header in table.columns)
        raise make_ambiguity_error(problem, "group_column", all_headers)
    labels = [example.label for example in description.examples]

    def duplicates_labels(groups: _GroupByFile) -> bool:
        example_groups = [groups.get(example.file) for example in description.examples]
        return any(labels) and are_equivalent_labels(labels, example_groups)

    candidates = [
        (header, groups)
        for header, groups in columns.items()
        if requested or not duplicates_labels(groups)
    ]
    return min(candidates, key=lambda column: len(set(column[1].values())), default=None)


def _infer_groups_from_paths(
    description: DatasetDescription, listing: DatasetListing, infer_from_directories: bool
) -> _GroupByFile | None:
    """Infer groups from names such as patient12, or from directories that look like ids."""
    files = [example.file for example in description.examples]
    by_subject_id = {
        file: match[0].casefold()
        for file in files
        if (match := _SUBJECT_ID.search(file, len(listing.common_root)))
    }
    candidates = [by_subject_id]
    if infer_from_directories:
        directories = {
            file: [name for name in listing.get_directories(file) if not is_generic_name(name)]
            for file in files
        }
        for level in (0, -1):  # The outermost directory, and the innermost.
            candidates.append({file: names[level] for file, names in directories.items() if names})
    labels = {example.label for example in description.examples}
    for groups in candidates:
        names = set(groups.values())
        may_be_classes = any(labels) and len(names) <= len(labels)
        if (
            MIN_INFERRED_GROUP_COUNT <= len(names) < len(groups)
            and 2 * len(groups) > len(files)
            and look_like_ids(names)
            and not may_be_classes
        ):
            return groups
    return None


def _find_roboflow_originals(description: DatasetDescription) -> _GroupByFile:
    """Roboflow exports the augmented versions of an image under its name plus a hash."""
    matches = (_ROBOFLOW_NAME.fullmatch(example.file) for example in description.examples)
    originals = {match[0]: match[1] for match in matches if match}
    version_counts = Counter(originals.values())
    return {
        file: original
        for file, original in originals.items()
        if 1 < version_counts[original] <= MAX_AUGMENTED_VERSIONS
    }
