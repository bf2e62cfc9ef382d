"""Identifies this machine's processor, and caches the speeds that recent jobs measured."""

import hashlib
import json
import os
import platform
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

HISTORY_LENGTH = 9


def get_processor_name() -> str:
    """Return the CPU's model name. Linux has it only in /proc."""
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, f"{platform.system()} {platform.machine()}")


def record_measurement(key: Sequence[object], value: float) -> list[float]:
    """Append `value` to the history of `key`, and return the last `HISTORY_LENGTH` values.

    The history is a cache. If it is missing, damaged or read-only, the result is `[value]`.
    """
    cache_directory = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
    digest = hashlib.sha256(json.dumps(key).encode()).hexdigest()[:16]
    path = cache_directory / "cnasv" / "speed" / f"{digest}.json"
    history = [value]
    with suppress(OSError, ValueError, TypeError):
        history = [*map(float, json.loads(path.read_bytes())), value][-HISTORY_LENGTH:]
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(history))
    return history
