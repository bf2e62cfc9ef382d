"""Prints results on standard output, and progress and errors on standard error, as plain text."""

import json
import sys
from collections.abc import Sequence
from typing import Annotated, Any

import typer

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def escape_unprintable(text: str) -> str:
    """Escape line breaks and control characters, with which a name could forge output."""
    return "".join(
        character if character.isprintable() else repr(character)[1:-1] for character in text
    )


def print_stderr(lines: str | list[str]) -> None:
    """Print one line, or a list of lines, on standard error."""
    print(_join_lines(lines), file=sys.stderr, flush=True)


def print_stdout(lines: str | list[str]) -> None:
    """Print one line, or a list of lines, on standard output."""
    print(_join_lines(lines), flush=True)


def _join_lines(lines: str | list[str]) -> str:
    return "\n".join(map(escape_unprintable, [lines] if isinstance(lines, str) else lines))


def print_json(value: Any, indent: int | None = 2) -> None:
    """Print pydantic models, dataclasses or plain values as JSON."""

    def to_serializable(item: Any) -> Any:
        return item.model_dump(mode="json") if hasattr(item, "model_dump") else vars(item)

    print(json.dumps(value, default=to_serializable, indent=indent), flush=True)


def print_table(rows: Sequence[Sequence[object]]) -> None:
    """Print `rows` with left-aligned columns."""
    cells = [[escape_unprintable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print_stdout("  ".join(map(str.ljust, row, widths)).rstrip())
