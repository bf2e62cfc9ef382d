"""Parses tables and lists that have one row per image, as spreadsheets and scripts save them."""

import csv
import io
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from nas_core.core.errors import InputError
from nas_core.data.decoding import IMAGE_SUFFIXES
from nas_core.data.ingest.layouts.image_resolver import ImageResolver, normalize_integer
from nas_core.data.ingest.layouts.listing import DatasetListing
from nas_core.data.ingest.layouts.name_heuristics import (
    is_label_map_name,
    is_prefixed_label_map_name,
    parse_listed_split,
    parse_role,
    parse_split,
    tokenize_name,
)
from nas_core.data.ingest.messages import format_names
from nas_core.data.ingest.paths import get_base_name, get_parent, get_stem
from nas_core.schema.reports import Split

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
DELIMITERS = (",", ";", "\t", "|", " ")
SPLIT_HEADER = re.compile(r"(data[ _]?)?(split|(sub)?set|partition|usage)", re.IGNORECASE)
SMALL_TABLE_ROW_COUNT = 20
_MAX_SNIFFED_ROWS = 1000
_MAX_SNIFFED_COLUMNS = 100
_IGNORED_NAME_WORDS = {"submission", "readme", "license", "licence"}
_FILE_HEADER = re.compile(r"file|image|img|path|photo|picture", re.IGNORECASE)
_ID_HEADER = re.compile(r"name|(?<![a-z])id", re.IGNORECASE)
_ROW_NUMBER_HEADER = re.compile(r"|#|index|idx|row|n[or]?\.?|unnamed.*", re.IGNORECASE)
_SPLIT_FLAG_HEADER = re.compile(r"is[ _]?(train|val|test)\w*", re.IGNORECASE)
_TRUE_VALUES = ("1", "true", "t", "yes", "y")

Row = list[str]


@dataclass(frozen=True)
class Table:
    """A table whose rows refer to images. Each list has one entry per row."""

    name: str
    references: list[str]
    """The cell that names the row's image."""
    matches: list[list[str]]
    """The images that the reference could mean."""
    splits: list[Split | None]
    columns: dict[str, list[str]]
    """The other columns, by header, or by number if they have none."""
    header_by_number: dict[str, str]
    """Columns are numbered from 1."""

    @cached_property
    def files(self) -> list[str | None]:
        """Each row's image, or None if it is missing or ambiguous."""
        return [images[0] if len(images) == 1 else None for images in self.matches]

    @property
    def is_test_table(self) -> bool:
        """Whether every row is in the test split."""
        return set(self.splits) == {"test"}

    @property
    def has_headers(self) -> bool:
        """Whether some column has a name."""
        return any(number != header for number, header in self.header_by_number.items())

    def find_header(self, name_or_number: str) -> str | None:
        """Return the key in `columns` that an option's value refers to, or None."""
        key = name_or_number.strip()
        by_folded_name = {header.casefold(): header for header in self.columns}
        return by_folded_name.get(key.casefold()) or self.header_by_number.get(key)


@dataclass
class TableScan:
    """A dataset's tables, and an error for each file that could not be parsed as one."""

    tables: list[Table] = field(default_factory=list)
    errors: list[InputError] = field(default_factory=list)


class _TableStructure(NamedTuple):
    image_column: int
    headers: Row
    data_rows: list[Row]


def scan_tables(
    listing: DatasetListing, images: list[str], names: list[str] | None = None
) -> TableScan:
    """Parse the files `names`, or all text files, that refer to some of `images`.

    A competition's sample submission is never read as labels.
    """
    if names is None:
        names = listing.list_metadata_files(*TABLE_SUFFIXES)
    scan = TableScan()
    if not names:
        return scan
    resolver = ImageResolver(listing, images)
    for name in names:
        stem = get_stem(name)
        if not _IGNORED_NAME_WORDS.isdisjoint(tokenize_name(stem)):
            continue
        try:
            text = listing.read_text(name)
        except InputError as error:
            if parse_listed_split(stem) or parse_role(stem) or not name.lower().endswith(".txt"):
                scan.errors.append(error)
            continue
        try:
            if table := _parse_table(listing, name, text, resolver):
                scan.tables.append(table)
        except csv.Error as error:
            scan.errors.append(InputError(f"{name} cannot be read as a table: {error}."))
    return scan


def iterate_rows(text: str, delimiter: str) -> Iterator[Row]:
    """Yield the stripped cells of each row that is neither empty nor a comment."""
    stream = io.StringIO(text, newline=None)
    for row in csv.reader(stream, delimiter=delimiter, skipinitialspace=True):
        cells = [sys.intern(cell.strip()) for cell in row]
        if not any(cells):
            continue
        is_comment = delimiter == " " and cells[0].startswith("#") and len(cells[0]) > 1
        if not is_comment:
            yield cells


def _parse_table(
    listing: DatasetListing, name: str, text: str, resolver: ImageResolver
) -> Table | None:
    rows = _split_into_rows(text, resolver)
    structure = _detect_structure(rows, resolver) if rows else None
    if structure is None:
        return None
    image_column, headers, rows = structure
    for row in rows:
        if any(row[len(headers) :]):
            raise csv.Error(f"the row of {row[image_column]} has more cells than there are columns")
    columns = {
        header: [row[index] for row in rows]
        for index, header in enumerate(headers)
        if index != image_column
    }
    columns = {header: cells for header, cells in columns.items() if any(cells)}
    references = [row[image_column] for row in rows]
    if _is_label_map(name, references, columns, len(listing.images)):
        return None
    table_split = parse_listed_split(get_stem(name)) or listing.get_split(name)
    splits = _pop_split_column(name, columns) or [table_split] * len(rows)
    directory_name = get_base_name(get_parent(name))
    matches = [
        resolver.resolve(row[image_column], split, name, [*row, directory_name])
        for row, split in zip(rows, splits, strict=True)
    ]
    header_by_number = {
        str(number): header for number, header in enumerate(headers, 1) if header in columns
    }
    return Table(name, references, matches, splits, columns, header_by_number)


def _split_into_rows(text: str, resolver: ImageResolver) -> list[Row]:
    """Return padded rows, using the delimiter that finds most images, or no rows if none does."""

    def score_delimiter(delimiter: str) -> tuple[int, bool]:
        image_rows = [
            row
            for row in islice(iterate_rows(text, delimiter), _MAX_SNIFFED_ROWS)
            if any(map(resolver.has_stem, row[:_MAX_SNIFFED_COLUMNS]))
        ]
        return len(image_rows), any(len(row) > 1 for row in image_rows)

    scores = {delimiter: score_delimiter(delimiter) for delimiter in DELIMITERS}
    delimiter = max(scores, key=scores.__getitem__)
    image_row_count, _ = scores[delimiter]
    if not image_row_count:
        return []
    rows = list(iterate_rows(text, delimiter))
    if delimiter == " ":
        rows = [_join_name_with_spaces(row, resolver) for row in rows]
    width = _count_columns(rows)
    if width * len(rows) > 10 * len(text):
        raise csv.Error("its rows differ too much in length")
    return [row + [""] * (width - len(row)) for row in rows]


def _count_columns(rows: list[Row]) -> int:
    return max(map(len, rows[:_MAX_SNIFFED_ROWS]))


def _is_label_map(name: str, references: Row, columns: dict[str, Row], image_count: int) -> bool:
    """Detect a list of classes, whose numbers match numbered images only by coincidence."""
    row_count = len(references)
    return (
        (is_label_map_name(name) or is_prefixed_label_map_name(name))
        and normalize_integer(references[0]).isdecimal()
        and (row_count <= max(SMALL_TABLE_ROW_COUNT, image_count / 2) or len(columns) == 1)
        and any(
            len(set(cells)) == row_count and tokenize_name(cells[0]) for cells in columns.values()
        )
    )


def _join_name_with_spaces(row: Row, resolver: ImageResolver) -> Row:
    """Rejoin the first cells of a space-delimited row if together they are an image's name."""
    for cell_count in range(1, min(len(row), _MAX_SNIFFED_COLUMNS) + 1):
        name = " ".join(row[:cell_count])
        if resolver.has_stem(name):
            return [name, *row[cell_count:]]
    return row


def _detect_structure(rows: list[Row], resolver: ImageResolver) -> _TableStructure | None:
    """Find the column that names images, and the header row. Return None if there is no column."""
    sample = rows[:: 1 + len(rows) // _MAX_SNIFFED_ROWS]
    references_by_column = [
        {row[column] for row in sample if resolver.has_stem(row[column])}
        for column in range(min(_count_columns(rows), _MAX_SNIFFED_COLUMNS))
    ]
    max_reference_count = max(map(len, references_by_column), default=0)
    if not max_reference_count:
        return None

    def score_structure(structure: _TableStructure) -> tuple[bool, bool, int, int]:
        references = references_by_column[structure.image_column]
        header = structure.headers[structure.image_column]
        has_extensions = any(cell.lower().endswith(IMAGE_SUFFIXES) for cell in references)
        # If the images are numbered, a column of row numbers also matches them all.
        is_row_number = header.isdecimal() or bool(_ROW_NUMBER_HEADER.fullmatch(header))
        return has_extensions, not is_row_number, _score_image_header(header), len(references)

    candidates = (
        _split_off_headers(rows, column, resolver)
        for column, references in enumerate(references_by_column)
        if 2 * len(references) > max_reference_count
    )
    best = max(candidates, key=score_structure)
    # Numbers in prose, or in a list of classes, match numbered images only by coincidence.
    references = references_by_column[best.image_column]
    is_coincidence = (
        all(map(str.isdecimal, references))
        and 2 * len(references) < min(len(sample), len(best.data_rows))
        and not _score_image_header(best.headers[best.image_column])
    )
    return None if is_coincidence else best


def _split_off_headers(
    rows: list[Row], image_column: int, resolver: ImageResolver
) -> _TableStructure:
    """Search upwards from the first row that names an image. Columns default to their numbers."""
    first_index = next(i for i, row in enumerate(rows) if resolver.has_stem(row[image_column]))
    for header_index in reversed(range(first_index)):
        header_row = rows[header_index]
        if not _is_header_row(header_row, rows[first_index], image_column):
            continue
        last_column = max(i for i, cell in enumerate(header_row) if cell or i == image_column)
        names = header_row[: last_column + 1]
        headers = [
            name if name and names.count(name) == 1 else str(number)
            for number, name in enumerate(names, 1)
        ]
        data_rows = [
            row for row in rows[header_index + 1 :] if row[image_column] and row != header_row
        ]
        return _TableStructure(image_column, headers, data_rows)
    numbers = [str(number) for number in range(1, _count_columns(rows) + 1)]
    data_rows = [row for row in rows if _is_image_reference(row[image_column], resolver)]
    return _TableStructure(image_column, numbers, data_rows)


def _score_image_header(header: str) -> int:
    """Rank headers of an image column: 'image_id' above 'id', and 'mask_path' lowest."""
    if parse_role(header) == "mask":
        return 0
    if _FILE_HEADER.search(header):
        return 2
    return 1 if _ID_HEADER.search(header) else 0


def _is_header_row(row: Row, first_data_row: Row, image_column: int) -> bool:
    """Reject a title, which has fewer cells, and the row of an image that is missing."""
    cell = row[image_column]
    if cell.lower().endswith(IMAGE_SUFFIXES) or re.search(r"\d\d|^\d|[ _-]\d", cell):
        return False
    expected_count = sum(map(bool, first_data_row))
    if not cell:  # An index column often has no header.
        expected_count -= 1
    return sum(map(bool, row)) >= min(2, expected_count)


def _is_image_reference(cell: str, resolver: ImageResolver) -> bool:
    return resolver.has_stem(cell) or cell.lower().endswith(IMAGE_SUFFIXES)


def _pop_split_column(name: str, columns: dict[str, list[str]]) -> list[Split | None] | None:
    """Remove the column that gives each row's split from `columns`, and return those splits."""
    for header, cells in columns.items():
        split_by_cell = {
            cell: parse_listed_split(cell) if len(tokenize_name(cell)) < 3 else None
            for cell in set(cells) - {""}
        }
        if match := _SPLIT_FLAG_HEADER.fullmatch(header):
            true_split = parse_split(match[1])
            false_split: Split = "test" if true_split == "train" else "train"
            for cell in split_by_cell:
                is_true = normalize_integer(cell).casefold() in _TRUE_VALUES
                split_by_cell[cell] = true_split if is_true else false_split
        elif SPLIT_HEADER.fullmatch(header) and any(split_by_cell.values()):
            if invalid := sorted(cell for cell, split in split_by_cell.items() if not split):
                raise InputError(
                    f"The column {header!r} of {name} has {format_names(invalid)}, not train, val "
                    "or test."
                )
        elif not all(split_by_cell.values()) or len(set(split_by_cell.values())) < 2:
            continue
        return [split_by_cell.get(cell) for cell in columns.pop(header)]
    return None
