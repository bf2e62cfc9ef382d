"""Patterns that capture part of a file name, such as `{}_#` for the breed in `pug_12.jpg`.

They are not regular expressions, which could backtrack catastrophically. Matching tracks the set
of reachable offsets, so it costs the name's length times the pattern's.
"""

import re

from nas_core.core.errors import InputError

MAX_PATTERN_LENGTH = 100
_PLACEHOLDER = re.compile(r"\{\w*\}")
_NUMBER = re.compile(r"\d+")


class NamePattern:
    """A case-insensitive pattern: `{}` captures, `#` matches a number, and `*` anything."""

    def __init__(self, text: str, option_name: str = "pattern") -> None:
        affixes = _PLACEHOLDER.split(text.replace("\\", "/"))
        if len(affixes) != 2 or len(text) > MAX_PATTERN_LENGTH:
            raise InputError(
                f"{option_name} must contain exactly one {{}} and have at most "
                f"{MAX_PATTERN_LENGTH} characters, got {text!r:.60}. {{}} captures, # matches a "
                "number and * anything, as in {}_# or {}.*."
            )
        self._prefix, self._suffix = affixes
        self._component_count = "".join(affixes).count("/") + 1

    def capture(self, path: str) -> str | None:
        """Return the shortest capture in `path`, with or without its extension, or None.

        Directories are matched only if the pattern has slashes.
        """
        name = "/".join(path.split("/")[-self._component_count :])
        return self._capture_shortest(name.rpartition(".")[0]) or self._capture_shortest(name)

    def _capture_shortest(self, name: str) -> str | None:
        starts = _match_prefixes(self._prefix, name)
        ends = {len(name) - length for length in _match_prefixes(self._suffix[::-1], name[::-1])}
        captures = []
        start = None
        for offset in sorted(starts | ends):
            if offset in ends and start is not None:
                captures.append(name[start:offset])
            if offset in starts:
                start = offset
        return min(captures, key=len, default=None)


def _match_prefixes(pattern: str, name: str) -> set[int]:
    """Return the lengths of the prefixes of `name` that match `pattern`."""
    offsets = {0}
    for symbol in pattern:
        if symbol == "*":
            offsets = set(range(min(offsets, default=len(name) + 1), len(name) + 1))
        elif symbol == "#":
            numbers = _NUMBER.finditer(name)
            offsets = {number.end() for number in numbers if number.start() in offsets}
        else:
            offsets = {
                offset + 1
                for offset in offsets
                if name[offset : offset + 1].lower() == symbol.lower()
            }
    return offsets
