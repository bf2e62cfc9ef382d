"""Keeps the data in the home directory private to the user that runs the service.

The umask is left alone, so files that are written elsewhere, such as a downloaded model, get the
user's usual permissions.
"""

import logging
import os
import stat
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

_PRIVATE_ENTRIES = (
    *("state.db*", "queues.db*", "store", "workers", "logs", "admin-token"),
    *("secrets", "postgres", "minio"),  # Written by `make cluster`.
)
_EMPTY_ENTRIES = ("service.lock", "setup.lock", "*.healthy")
_GROUP_AND_OTHERS = stat.S_IRWXG | stat.S_IRWXO

log = logging.getLogger(__name__)


def make_private_home(home: Path) -> None:
    """Create `home`, and remove group and other permissions from the service's entries in it.

    The directory itself keeps its mode if it belongs to another user, as a mounted volume may, or
    if it holds unrelated files that others may need.
    """
    make_private_directory(home)
    is_dedicated = True
    for path in home.iterdir():
        if _matches_any(path, _PRIVATE_ENTRIES):
            _restrict_to_owner(path)
        elif not _matches_any(path, _EMPTY_ENTRIES):
            is_dedicated = False
    if is_dedicated and home.stat().st_uid == os.geteuid():
        _restrict_to_owner(home)


def make_private_directory(path: Path) -> Path:
    """Create the directory with mode 0700 unless it exists."""
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path


def make_private_file(path: Path) -> Path:
    """Create an empty file with mode 0600 unless it exists."""
    # An existing file is not opened: closing it would drop this process's SQLite locks.
    with suppress(FileExistsError):
        path.touch(mode=0o600, exist_ok=False)
    return path


def _matches_any(path: Path, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(path.name, pattern) for pattern in patterns)


def _restrict_to_owner(path: Path) -> None:
    try:
        mode = stat.S_IMODE(path.stat().st_mode)
        if mode & _GROUP_AND_OTHERS:
            path.chmod(mode & ~_GROUP_AND_OTHERS)
    except FileNotFoundError:
        pass  # SQLite has removed its write-ahead log in the meantime.
    except OSError as error:
        log.warning("Other users may be able to read %s: chmod failed (%s)", path, error.strerror)
