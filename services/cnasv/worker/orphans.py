"""Deletes the caches of workers that no longer run in this home directory.

A worker's directory is named after it, and its default name depends on the host name and the
home's path. After either changes, no worker would evict the datasets under the old name.
"""

import shutil
from collections.abc import Collection
from pathlib import Path
from secrets import token_hex

from filelock import FileLock, Timeout

from cnasv.worker.disk import CACHE_DIRECTORY, SCRATCH_DIRECTORY

LOCK_FILE = "lock"
"""In a worker's directory. The worker holds it for as long as it runs."""
_TRASH_PREFIX = "trash-"


def delete_orphaned_caches(workers_directory: Path, live_names: Collection[str]) -> None:
    """Delete the data of each worker that is not in `live_names` and does not hold its lock.

    The lock covers a worker that is starting or cut off from the database. `live_names` covers
    one on another machine, where a network file system may not share locks.
    """
    for directory in workers_directory.iterdir():
        if directory.name in live_names:
            continue
        _move_to_trash_if_unlocked(directory)
        # Without the lock, so that a slow deletion does not keep that worker from starting.
        for trash in directory.glob(f"{_TRASH_PREFIX}*"):
            shutil.rmtree(trash)


def _move_to_trash_if_unlocked(directory: Path) -> None:
    paths = [directory / CACHE_DIRECTORY, directory / SCRATCH_DIRECTORY]
    if not any(path.exists() for path in paths):
        return
    try:
        with FileLock(directory / LOCK_FILE, timeout=0):
            for path in filter(Path.exists, paths):
                path.rename(directory / f"{_TRASH_PREFIX}{token_hex(8)}")
    except Timeout:
        return
