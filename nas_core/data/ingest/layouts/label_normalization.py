"""Merges labels that differ only in case, character width or a trailing full stop."""

import re
from collections import Counter

from nas_core.data.ingest.description import DatasetDescription
from nas_core.data.ingest.messages import format_names

_TRAILING_FULL_STOP = re.compile(r"(?<=[^\W\d_])[.。]$")
_FULL_WIDTH_TO_ASCII = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)}
"""Only the full-width forms: NFKC would also merge 'x²' and 'x2'."""


def merge_label_variants(description: DatasetDescription) -> None:
    """Canonicalize labels that come from directory or file names, and warn if any changes."""
    canonical = find_canonical_labels([example.label or "" for example in description.examples])
    for example in description.examples:
        example.label = canonical[example.label or ""]
    if variants := sorted(label for label in canonical if canonical[label] != label):
        description.warnings.append(
            f"Merged {format_names(variants)} with the classes of the same name, such as "
            f"{canonical[variants[0]]!r}. If they differ, give them other names."
        )


def find_canonical_labels(labels: list[str]) -> dict[str, str]:
    """Map each label to its most frequent variant."""
    canonical_by_key: dict[str, str] = {}
    return {
        label: canonical_by_key.setdefault(_normalize_label(label), label)
        for label, _ in Counter(labels).most_common()
    }


def _normalize_label(label: str) -> str:
    """'Cat', 'cat.' and full-width 'cat' are one class, but 'A' and 'a' are two."""
    label = _TRAILING_FULL_STOP.sub("", label)
    return label if len(label) == 1 else label.translate(_FULL_WIDTH_TO_ASCII).casefold()
