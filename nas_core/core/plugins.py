"""Discovers the strategies and operations of other packages through entry points."""

from functools import cache
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint


@cache
def find_entry_points(kind: Literal["strategies", "operations"]) -> "dict[str, EntryPoint]":
    """Return the entry points of the group `cnasv.{kind}` by name, without importing them."""
    from importlib.metadata import entry_points

    return {entry.name: entry for entry in entry_points(group=f"cnasv.{kind}")}
