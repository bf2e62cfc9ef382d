"""Writes into a user's output directory, so that a killed process leaves nothing permanent."""

import filecmp
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from nas_core.core.errors import InputError
from nas_core.schema.bundle import BUNDLE_FILES, PREDICTIONS_FILE, REPORT_FILE, contains_preview

PREVIEW_DIRECTORY_NAME = "cnasv-preview"
OUTPUT_NAMES = (*BUNDLE_FILES, PREVIEW_DIRECTORY_NAME)
"""All that training writes into an output directory, apart from hidden files."""

_LOCK_NAME = re.compile(r"\.(download|work|partial)-[0-9a-f]{16}\.lock")
_UNLOCKED_DIRECTORY_CONTENTS = (".download-????????/bundle.zip", ".work-????????/data/shard-*.rgb")
"""Version 0.1.0 took no locks. Its temporary directories are recognized by these files."""


@contextmanager
def create_temporary_directory(parent: Path, prefix: str) -> Iterator[Path]:
    """Yield a new directory in `parent`, after removing those of dead processes.

    `prefix` is ".download-", ".work-" or ".partial-". The directory exists only while the lock
    file beside it is held, and the operating system releases that lock when its process dies.
    """
    remove_stale_temporaries(parent)
    lock_path = parent / f"{prefix}{secrets.token_hex(8)}.lock"
    assert _LOCK_NAME.fullmatch(lock_path.name), f"Unknown prefix {prefix!r}"
    try:
        with FileLock(lock_path):
            directory = lock_path.with_suffix("")
            directory.mkdir(mode=0o700)
            yield directory
    finally:
        _remove_if_unlocked(lock_path)


def remove_stale_temporaries(parent: Path) -> None:
    """Remove what killed processes left in `parent`, and nothing of a live process."""
    for lock_path in list(parent.glob(".*.lock")):
        if _LOCK_NAME.fullmatch(lock_path.name):
            _remove_if_unlocked(lock_path)
    for pattern in _UNLOCKED_DIRECTORY_CONTENTS:
        for name in {path.relative_to(parent).parts[0] for path in parent.glob(pattern)}:
            shutil.rmtree(parent / name, ignore_errors=True)
    with suppress(OSError):
        (parent / f".{PREDICTIONS_FILE}").unlink()  # The partial table of version 0.1.0.


def _remove_if_unlocked(lock_path: Path) -> None:
    with suppress(OSError):  # The lock is held (Timeout), or the files are another user's.
        with FileLock(lock_path, timeout=0), suppress(FileNotFoundError):
            shutil.rmtree(lock_path.with_suffix(""))
        lock_path.unlink()


def contains_final_bundle(directory: Path) -> bool:
    """Return whether `directory` contains a bundle that is not a preview."""
    return (directory / REPORT_FILE).exists() and not contains_preview(directory)


def move_bundle(source_directory: Path, output_directory: Path) -> None:
    """Move a bundle's files, the report last, so that an interrupted move can be repeated.

    They replace only a preview, or files with the same content.
    """
    names = [name for name in BUNDLE_FILES if (source_directory / name).exists()]
    if not contains_preview(output_directory):
        existing_names = [name for name in BUNDLE_FILES if (output_directory / name).exists()]
        _, different_names, extra_names = filecmp.cmpfiles(
            source_directory, output_directory, existing_names, shallow=False
        )
        if conflicts := different_names + extra_names:
            raise InputError(
                f"{output_directory} already holds {', '.join(conflicts)} of another model. "
                "Move the named files away, and run the command again."
            )
    for name in names:
        (source_directory / name).replace(output_directory / name)
