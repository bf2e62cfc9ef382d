"""Finds the column of a table that holds the classes, and parses its cells."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass

from nas_core.data.decoding import IMAGE_SUFFIXES
from nas_core.data.ingest.layouts.image_resolver import normalize_integer
from nas_core.data.ingest.layouts.name_heuristics import tokenize_name
from nas_core.data.ingest.layouts.tables import SMALL_TABLE_ROW_COUNT, Table

GROUP_HEADER = re.compile(
    r"(patient|subject|participant|group|video|sequence|session)([ _-]?(id|no|number|name))?"
    r"|(lesion|case|study|person|scene|slide|animal|specimen)[ _-]?(id|no|number)",
    re.IGNORECASE,
)
ONE_HOT = "one-hot"
"""A pseudo-header for a set of Boolean columns, one per class."""
_LABEL_WORDS = {"label", "labels", "class", "classname", "category", "target", "y"}
_LABEL_QUALIFIERS = {"id", "name", "index", "idx", "number", "true", "image"}
_MISSING_VALUES = {"", "na", "n/a", "nan", "null", "?", "#n/a", "-", "unlabeled", "unlabelled"}
_DECIMAL_FRACTION = re.compile(r"-?\d*[.,]\d+")
_BOOLEAN_VALUES = {"0": False, "1": True, "": False, "false": False, "true": True}

ColumnLabels = list[str | None]
"""Each row's label, or None if it has none."""


@dataclass(frozen=True)
class LabelColumns:
    """The headers of a table's columns that could hold the classes."""

    candidates: list[str]
    selected: str | None
    """The only candidate, or the only one with a header such as 'label'."""


def find_label_columns(table: Table) -> LabelColumns:
    """Return the candidate columns, and select one if that is unambiguous."""
    columns = {
        header: read_column_labels(table, header)
        for header, cells in table.columns.items()
        if not max(cells).lower().endswith(IMAGE_SUFFIXES)  # A 'label' may be a mask's file name.
    }
    candidates = [
        header
        for header, labels in columns.items()
        if is_label_header(header) or _is_categorical(labels)
    ]
    if [header.casefold() for header in candidates] != ["group"]:
        candidates = [header for header in candidates if not GROUP_HEADER.fullmatch(header)]
    boolean_columns = _read_boolean_columns(table)
    if _are_one_hot(boolean_columns, len(table.files)):
        candidates = [ONE_HOT, *(header for header in candidates if header not in boolean_columns)]
        columns[ONE_HOT] = read_column_labels(table, ONE_HOT)

    preferred = list(filter(is_label_header, candidates)) or candidates
    if not preferred or not all(
        are_equivalent_labels(columns[preferred[0]], columns[header]) for header in preferred[1:]
    ):
        return LabelColumns(candidates, None)
    # Of equivalent columns, such as 'class_id' and 'class_name', select the one with names.
    non_numeric = (
        header for header in preferred if not all(map(str.isdecimal, filter(None, columns[header])))
    )
    return LabelColumns(candidates, next(non_numeric, preferred[0]))


def is_label_header(header: str) -> bool:
    """Match headers such as 'label', 'class_id' and 'y_true'."""
    words = set(tokenize_name(header)) - _LABEL_QUALIFIERS
    return bool(words) and words <= _LABEL_WORDS


def read_column_labels(table: Table, header: str) -> ColumnLabels:
    """Return a column's normalized labels. A one-hot row with several classes has none."""
    if header == ONE_HOT:
        boolean_columns = _read_boolean_columns(table)
        names = list(boolean_columns)
        rows = zip(*boolean_columns.values(), strict=True)
        return [names[row.index(True)] if sum(row) == 1 else None for row in rows]
    cells = table.columns[header]
    label_by_cell = {cell: _parse_label(cell) for cell in set(cells)}
    return [label_by_cell[cell] for cell in cells]


def are_equivalent_labels(first: ColumnLabels, second: ColumnLabels) -> bool:
    """Return whether the labels map one-to-one, in the rows that have both."""
    pairs = {pair for pair in zip(first, second, strict=True) if all(pair)}
    return len(pairs) == len({left for left, _ in pairs}) == len({right for _, right in pairs})


def _parse_label(cell: str) -> str | None:
    text = unicodedata.normalize("NFC", " ".join(cell.replace("\0", " ").split()))
    return None if text.casefold() in _MISSING_VALUES else normalize_integer(text)


def _is_categorical(labels: ColumnLabels) -> bool:
    values = set(filter(None, labels))
    return (
        1 < len(values) <= max(SMALL_TABLE_ROW_COUNT, len(labels) / 2)
        and len(values) < max(3, len(labels))
        and not any(map(_DECIMAL_FRACTION.fullmatch, values))
    )


def _are_one_hot(boolean_columns: dict[str, list[bool]], row_count: int) -> bool:
    if len(boolean_columns) < 2 or any(map(is_label_header, boolean_columns)):
        return False
    row_sums = Counter(map(sum, zip(*boolean_columns.values(), strict=True)))
    return row_sums[1] >= 0.9 * row_count


def _read_boolean_columns(table: Table) -> dict[str, list[bool]]:
    columns = {}
    for header, cells in table.columns.items():
        values = {
            cell: _BOOLEAN_VALUES.get(normalize_integer(cell).casefold()) for cell in set(cells)
        }
        if None not in values.values():
            columns[header] = [bool(values[cell]) for cell in cells]
    return columns
