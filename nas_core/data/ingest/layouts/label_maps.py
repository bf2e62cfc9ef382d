"""Reads a file of class names: a plain list, or a table or JSON with values or colours."""

import csv
import json
import re
from collections import Counter
from collections.abc import Collection

from nas_core.core.errors import InputError
from nas_core.data.decoding import IMAGE_SUFFIXES
from nas_core.data.ingest.description import LabelMap, LabelMapEntry
from nas_core.data.ingest.layouts.image_resolver import normalize_integer
from nas_core.data.ingest.layouts.listing import DatasetListing
from nas_core.data.ingest.layouts.name_heuristics import (
    is_label_map_name,
    is_prefixed_label_map_name,
)
from nas_core.data.ingest.layouts.tables import DELIMITERS, TABLE_SUFFIXES, Row, iterate_rows
from nas_core.data.ingest.messages import make_ambiguity_error

_MAX_LABEL_MAP_BYTES = 1 << 20
_HEADER_BY_FIELD = {
    "name": re.compile(r"((class|label|category)[ _]?)?names?|class(es)?|labels?|category|title"),
    "value": re.compile(
        r"((class|label|pixel|mask|grey|gray)[ _]?)?(id|idx|index|value|number|code)"
    ),
    "colour": re.compile(r"colou?r.*|rgb.*|hex.*"),
    "r": re.compile("r|red"),
    "g": re.compile("g|green"),
    "b": re.compile("b|blue"),
}
_NUMERIC_FIELDS = ("value", "colour", "r", "g", "b")
_NUMBER_LIST = re.compile(r"[(\[]?-?\d+([ ,;]+\d+)*[)\]]?")
_HEX_COLOUR = re.compile(r"#[\da-f]{6}", re.IGNORECASE)
_BLANK_OR_COMMENT = re.compile(r"\s*(#(?![\da-fA-F]{6})|$)")
_FREE_FORM_LINE = re.compile(
    r"(-?\d+(?:[\s,]+\d+)*)[\s:=]+(\S.*)"  # Numbers and then a name,
    r"|([^:=]*[^\s\d:=,])[\s:=]+(#\w{6}|[(\[]?\d[\d\s,]*[)\]]?):*"  # or the reverse.
)


def find_label_map(
    listing: DatasetListing, excluded_files: Collection[str], strict: bool
) -> LabelMap | None:
    """Return the dataset's label map, preferring one with colours, or None.

    With `strict`, invalid or conflicting files raise an error instead of being ignored.
    """
    label_file = listing.options.label_file
    files = [
        name
        for name in listing.list_metadata_files(*TABLE_SUFFIXES, ".names", ".json")
        if name not in excluded_files and listing.source.files[name].size <= _MAX_LABEL_MAP_BYTES
    ]
    candidates = list(filter(listing.matches_label_file, files)) if label_file else []
    # Without `strict`, `label_file` may name the table of labels instead.
    if not candidates and not (label_file and strict):
        candidates = list(filter(is_label_map_name, files))
    is_guess = strict and not label_file and not candidates
    if is_guess:
        candidates = list(filter(is_prefixed_label_map_name, files))

    distinct_maps: dict[tuple[LabelMapEntry, ...], LabelMap] = {}
    for name in sorted(candidates, key=lambda name: (name.count("/"), name)):
        try:
            entries = _parse_file(name, listing.read_text(name))
        except InputError:
            if strict and not is_guess:
                raise
            continue
        is_mask_list = entries[-1].name.lower().endswith(IMAGE_SUFFIXES)
        if not is_mask_list:
            distinct_maps.setdefault(entries, LabelMap(name, entries))
    label_maps = sorted(distinct_maps.values(), key=lambda item: not item.entries[0].colour)
    if strict and len({tuple(item.names_by_value.items()) for item in label_maps}) > 1:
        raise make_ambiguity_error(
            "Several files name the classes, and they differ.",
            "label_file",
            (label_map.origin for label_map in label_maps),
        )
    return label_maps[0] if label_maps else None


def _parse_file(name: str, text: str) -> tuple[LabelMapEntry, ...]:
    try:
        is_json = name.lower().endswith(".json")
        rows = _convert_json_to_rows(json.loads(text)) if is_json else _split_text_into_rows(text)
        entries = [
            entry for entry in _parse_rows(rows) if entry.name != "__ignore__" and entry.value != -1
        ]
    except (ValueError, csv.Error, RecursionError) as error:
        raise InputError(f"{name} cannot be read as class names: {error}.") from None
    if not entries:
        raise InputError(f"{name} names no classes. Give each a row, or remove the file.")
    key_counts = Counter(
        (entry.colour or entry.name) if entry.value is None else entry.value for entry in entries
    )
    for key, count in key_counts.items():
        if count > 1:
            raise InputError(f"{name} lists {key!r} twice. Give each class one name and value.")
    return tuple(entries)


def _convert_json_to_rows(parsed: object) -> list[Row]:
    """Accept a list of names, a mapping in either direction, or records, possibly under a key."""
    if isinstance(parsed, dict):
        for value in parsed.values():
            if isinstance(value, list) and value and not isinstance(value[0], int):
                return _convert_json_to_rows(value)
        return [[key, str(value)] for key, value in parsed.items()]
    if not isinstance(parsed, list):
        return []
    if parsed and all(isinstance(record, dict) for record in parsed):
        keys = list(parsed[0])
        return [keys, *([str(record.get(key, "")) for key in keys] for record in parsed)]
    return [[str(name)] for name in parsed]


def _split_text_into_rows(text: str) -> list[Row]:
    """Use the syntax that gives most names a value or colour, or else read a plain list."""
    lines = [line.strip() for line in text.splitlines() if not _BLANK_OR_COMMENT.match(line)]
    candidates = [
        list(iterate_rows("\n".join(lines), delimiter))
        for delimiter in DELIMITERS
        if delimiter != " "
    ]
    candidates.append([_split_free_form_line(line) for line in lines])
    best_rows = max(candidates, key=_count_keyed_names)
    keyed_count, _ = _count_keyed_names(best_rows)
    if 2 * keyed_count > len(lines) or keyed_count >= max(2, len(lines) - 3):
        return best_rows
    non_empty_lines = [line for line in lines if line.strip(",;\t")]
    if len(non_empty_lines) == 1:
        return [[cell] for row in iterate_rows(non_empty_lines[0], ",") for cell in row]
    return [[line.strip(',;\t"')] for line in non_empty_lines]


def _split_free_form_line(line: str) -> Row:
    match = _FREE_FORM_LINE.fullmatch(line[:200])
    return list(filter(None, match.groups())) if match else [line]


def _count_keyed_names(rows: list[Row]) -> tuple[int, int]:
    """Count the distinct names that have a value or a colour, and those that have a colour.

    Distinct, because 'type 1' and 'type 2' are two names, not one name with two values.
    """
    entries = [entry for row in rows if (entry := _parse_entry(row, {}))]
    with_colour = {entry.name for entry in entries if entry.colour}
    with_value = {entry.name for entry in entries if entry.value is not None}
    return len(with_colour | with_value), len(with_colour)


def _parse_rows(rows: list[Row]) -> list[LabelMapEntry]:
    column_by_field: dict[str, int] = {}
    for index, row in enumerate(rows[:10]):
        fields = [_parse_header(cell) for cell in row]
        # Below the first line of a plain list, 'title' and 'label' are classes.
        may_be_header = len(row) > 1 or index == 0 or row[0].lower().endswith(("s", ":", "name"))
        if "name" in fields and may_be_header and not any(map(_is_numeric, row)):
            column_by_field = {field: fields.index(field) for field in fields if field}
            rows = rows[index + 1 :]
            break
    entries = [entry for row in rows if (entry := _parse_entry(row, column_by_field))]
    # Among rows with values or colours, one without is a title or a note.
    return [entry for entry in entries if entry.value is not None or entry.colour] or entries


def _parse_header(cell: str) -> str | None:
    header = cell.casefold().rstrip(":")
    fields = (field for field, pattern in _HEADER_BY_FIELD.items() if pattern.fullmatch(header))
    return next(fields, None)


def _is_numeric(cell: str) -> bool:
    return bool(_NUMBER_LIST.fullmatch(cell) or _HEX_COLOUR.fullmatch(cell))


def _parse_entry(row: Row, column_by_field: dict[str, int]) -> LabelMapEntry | None:
    """Parse a row by its headers if they suffice, or else by how many numbers it has."""
    row = [cell if cell.isdecimal() else normalize_integer(cell) for cell in row]
    names = [cell for cell in row if cell and not _is_numeric(cell)]
    last_column = max(column_by_field.values(), default=0)
    if column_by_field.keys() - {"name"} and last_column < len(row):
        if (name := row[column_by_field["name"]]) in names:
            names = [name]
        # An unquoted colour may continue in the cells after the last header.
        if "colour" not in column_by_field or len(row) <= last_column + 1:
            row = [row[column_by_field[key]] for key in _NUMERIC_FIELDS if key in column_by_field]
    numbers: list[int] = []
    for cell in row:
        if _HEX_COLOUR.fullmatch(cell):
            numbers += bytes.fromhex(cell[1:])
        elif _NUMBER_LIST.fullmatch(cell):
            numbers += map(int, re.findall(r"-?\d+", cell))
    if not names:
        return LabelMapEntry(row[0]) if len(row) == 1 and len(numbers) == 1 else None
    if len(numbers) not in (0, 1, 3, 4) or not all(-1 <= number < 1 << 16 for number in numbers):
        return None
    value = numbers[0] if len(numbers) in (1, 4) else None
    colour = tuple(numbers[-3:]) if len(numbers) > 1 else None
    if colour and not 0 <= min(colour) <= max(colour) <= 255:
        raise ValueError(f"the colour of {names[0]!r} must have channels of 0 to 255, got {colour}")
    return LabelMapEntry(names[0], value, colour)
