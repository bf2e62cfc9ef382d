"""Disambiguates files whose paths are equal, in an archive or after normalization."""

import re
from collections import Counter

from nas_core.data.archives import File

DUPLICATE_NAME_REASON = "another file has the same name, and is read instead"
_DUPLICATE_SUFFIX = re.compile(r" \(duplicate name \d+\)\Z")


class FileIndex:
    """Files by normalized path. A displaced file gets a suffix, which no layout reads."""

    def __init__(self) -> None:
        self.files: dict[str, File] = {}
        self._unicode_spellings: dict[str, str] = {}
        self._duplicate_counts = Counter[str]()

    def add(self, path: str, file: File, spelling: str) -> None:
        """Add `file`, whose `path` was `spelling` before normalization.

        The later of two files keeps the path, as when an archive is extracted. Between Unicode
        spellings the greater does, so that an image and its mask agree in any archive order.
        """
        previous = self.files.get(path)
        spelling = "" if spelling.isascii() else spelling
        if previous is None or spelling >= self._unicode_spellings.get(path, ""):
            self.files[path] = file
            displaced = previous
            if spelling:
                self._unicode_spellings[path] = spelling
        else:
            displaced = file
        if displaced is not None and previous != file:
            self.files[self._make_duplicate_name(path)] = displaced

    def _make_duplicate_name(self, path: str) -> str:
        name = path
        while name in self.files:
            self._duplicate_counts[path] += 1
            name = f"{path} (duplicate name {self._duplicate_counts[path]})"
        return name


def strip_duplicate_suffix(name: str) -> str:
    """Return the path that a displaced file originally had."""
    return _DUPLICATE_SUFFIX.sub("", name)


def is_duplicate_name(name: str) -> bool:
    """Return whether `name` is that of a displaced file."""
    return bool(_DUPLICATE_SUFFIX.search(name))
