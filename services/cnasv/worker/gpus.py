"""Discovers and monitors NVIDIA GPUs through NVML, so that the worker never initializes CUDA."""

import logging
import os
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass

import pynvml

MAX_IDLE_PROCESS_BYTES = 256 << 20
MAX_IDLE_MEMORY_BYTES = 4 << 30
MAX_IDLE_MEMORY_FRACTION = 0.25
MAX_IDLE_UTILISATION = 0.7
"""A GPU above any of these thresholds is in use. A desktop with a browser stays below them."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DeviceReading:
    """A device's load. A field is None if the device does not report it."""

    utilisation: float | None = None
    memory_used_mb: float | None = None
    memory_total_mb: float | None = None
    in_use: bool = False


def list_usable_gpus() -> list[tuple[str, str]]:
    """Return the name and UUID of each visible GPU that torch supports and MIG does not split."""
    gpus = list_visible_gpus()
    unpartitioned = [uuid for _, uuid in gpus if not _is_partitioned(uuid)]
    usable = _filter_usable_by_torch(unpartitioned) if unpartitioned else []
    for name, uuid in gpus:
        if uuid not in unpartitioned:
            log.warning("Skipping %s, which is partitioned with MIG", name)
        elif uuid not in usable:
            log.warning("Skipping %s: the GPU or its driver is too old for this torch build", name)
    return [gpu for gpu in gpus if gpu[1] in usable]


def _filter_usable_by_torch(uuids: list[str]) -> list[str]:
    """Ask torch in a subprocess, so that the worker does not load it."""
    script = (
        "from nas_core.training.device_profile import list_usable_gpus; print(*list_usable_gpus())"
    )
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ",".join(uuids)}
    command = [sys.executable, "-P", "-c", script]
    result = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=False)
    return [uuids[int(index)] for index in result.stdout.split()]


def list_visible_gpus() -> list[tuple[str, str]]:
    """Return names and UUIDs. As in CUDA, CUDA_VISIBLE_DEVICES ends at an invalid entry."""
    gpus = _list_all_gpus()
    if (setting := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return gpus
    selected = []
    for entry in (part.strip() for part in setting.split(",")):
        matches = [
            gpu
            for index, gpu in enumerate(gpus)
            if entry == str(index) or (entry.startswith("GPU-") and gpu[1].startswith(entry))
        ]
        if len(matches) != 1 or matches[0] in selected:
            if entry not in ("", "-1"):
                log.warning("Ignoring CUDA_VISIBLE_DEVICES from the invalid entry %s on", entry)
            break
        selected += matches
    return selected


def _list_all_gpus() -> list[tuple[str, str]]:
    """Return the GPUs that this process may open. NVML also counts others, unlike CUDA."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError_LibraryNotFound:
        return []
    except pynvml.NVMLError as error:
        log.warning("Skipping all GPUs, because the NVIDIA driver does not respond: %s", error)
        return []
    gpus = []
    for index in range(pynvml.nvmlDeviceGetCount()):
        try:
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            gpus.append((pynvml.nvmlDeviceGetName(handle), pynvml.nvmlDeviceGetUUID(handle)))
        except pynvml.NVMLError as error:
            log.warning("Skipping GPU %d: %s", index, error)
    return gpus


def _is_partitioned(uuid: str) -> bool:
    with suppress(pynvml.NVMLError):  # Most GPUs do not support MIG.
        current_mode, _ = pynvml.nvmlDeviceGetMigMode(pynvml.nvmlDeviceGetHandleByUUID(uuid))
        return bool(current_mode)
    return False


def read_gpu(uuid: str) -> DeviceReading:
    """Return a GPU's load. Raises `pynvml.NVMLError` if the GPU has stopped responding."""
    handle = pynvml.nvmlDeviceGetHandleByUUID(uuid)
    in_use = False
    utilisation = used_mb = total_mb = None
    with suppress(pynvml.NVMLError_NotSupported):
        processes = pynvml.nvmlDeviceGetComputeRunningProcesses(handle)
        in_use = any((process.usedGpuMemory or 0) > MAX_IDLE_PROCESS_BYTES for process in processes)
    # In a container, that list omits other containers' processes. These totals include them.
    with suppress(pynvml.NVMLError_NotSupported):
        utilisation = pynvml.nvmlDeviceGetUtilizationRates(handle).gpu / 100
        in_use |= utilisation > MAX_IDLE_UTILISATION
    with suppress(pynvml.NVMLError_NotSupported):
        memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
        used_mb = memory.used / 1e6
        total_mb = memory.total / 1e6
        in_use |= memory.used > min(MAX_IDLE_MEMORY_BYTES, MAX_IDLE_MEMORY_FRACTION * memory.total)
    return DeviceReading(utilisation, used_mb, total_mb, in_use)
