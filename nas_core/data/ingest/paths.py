"""String operations on a source's slash-separated paths. `pathlib` is too slow for millions."""

import re

_NUMBER = re.compile(r"\d+")


def get_parent(path: str) -> str:
    """Return the directory of `path`, which is empty at the root."""
    return path.rpartition("/")[0]


def get_base_name(path: str) -> str:
    """Return the last component of `path`."""
    return path.rpartition("/")[2]


def get_stem(path: str) -> str:
    """Return the last component of `path` without its extension."""
    name = get_base_name(path)
    return name.rpartition(".")[0] or name


def get_natural_sort_key(name: str) -> str:
    """Return a key that sorts '2' before '10'."""
    return _NUMBER.sub(lambda number: number[0].zfill(12), name)
