"""Formats the parts that the import's messages share."""

from collections.abc import Iterable

from nas_core.core.errors import AmbiguousDatasetError, ImportQuestion

MAX_LISTED_NAMES = 5
MAX_CANDIDATE_COUNT = 30


def format_names(names: Iterable[object], max_count: int = MAX_LISTED_NAMES) -> str:
    """Quote and join the first `max_count` of `names`, and count the rest."""
    quoted = [f"{str(name)!r:.200}" for name in names]
    remainder = f" and {len(quoted) - max_count:,} more" if len(quoted) > max_count else ""
    return ", ".join(quoted[:max_count]) + remainder


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun` in the singular or plural."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_option(option: str) -> str:
    """Return an option's name in the API, followed by its command-line flag."""
    return f"{option} (--{option.replace('_', '-')})"


def make_ambiguity_error(
    problem: str, option: str, candidates: Iterable[str] = ()
) -> AmbiguousDatasetError:
    """Return an error that states `problem`, and the `option` and values that resolve it."""
    values = list(dict.fromkeys(candidates))
    message = f"{problem} Set {format_option(option)}"
    if values:
        message += " to one of " if len(values) > 1 else " to "
        message += format_names(values, MAX_CANDIDATE_COUNT)
    return AmbiguousDatasetError(
        f"{message}.", ImportQuestion(option, values[:MAX_CANDIDATE_COUNT])
    )
