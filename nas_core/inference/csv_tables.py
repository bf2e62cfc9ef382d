"""Writes and reads CSV tables, with a reversible escape against spreadsheet formula injection."""

import csv
import re
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from nas_core.data.output_directory import create_temporary_directory

_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


@contextmanager
def open_table_writer(path: Path, header: list[str]) -> Iterator[Callable[[list[str]], object]]:
    """Yield a function that writes a row. Only a complete table replaces the file at `path`."""
    with create_temporary_directory(path.parent, ".partial-") as directory:
        partial_path = directory / path.name
        with partial_path.open("w", encoding="utf-8", newline="") as stream:
            writer = csv.writer(stream)
            writer.writerow(map(escape_cell, header))
            yield writer.writerow
        partial_path.replace(path)


def iterate_table_rows(table: BinaryIO) -> Iterator[list[str]]:
    """Yield the rows after the header, with their cells still escaped."""
    # A TextIOWrapper would bypass the file's buffer, and request 8 kB at a time from S3.
    rows = csv.reader(line.decode() for line in table)
    next(rows)
    return rows


def escape_cell(text: str) -> str:
    """Prefix an apostrophe to a formula, and to text that looks like an escaped formula."""
    return f"'{text}" if _needs_escape(text) else text


def unescape_cell(cell: str) -> str:
    """Invert `escape_cell`."""
    return cell.removeprefix("'") if _needs_escape(cell) else cell


def unescape_name(cell: str, known_names: Container[str]) -> str:
    """Unescape a cell that holds one of `known_names`. Version 0.1.0 left `'=x` unescaped."""
    name = unescape_cell(cell)
    return name if name in known_names else cell


def _needs_escape(text: str) -> bool:
    text = text.lstrip("'")
    return text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text)
