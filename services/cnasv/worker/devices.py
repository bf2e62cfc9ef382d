"""Lists and locks this machine's devices: its GPUs, or else CPU slots that share its cores."""

import fcntl
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
import pynvml

from cnasv.infra.tables import Device, Json
from cnasv.worker.gpus import DeviceReading, list_usable_gpus, read_gpu

GPU_LOCK_DIRECTORY = Path("/tmp")
"""The only directory that all users' services on a machine share, whatever TMPDIR is."""
ACQUIRE_TIMEOUT_SECONDS = 2.0
IN_USE = "in use by another program"


class DeviceBusyError(Exception):
    """Another process holds the device."""


class DeviceInventory:
    """A worker's devices, with their readings and cross-process locks."""

    def __init__(self, worker_name: str, cpu_slot_count: int, lock_directory: Path) -> None:
        descriptions = [("gpu", name, uuid) for name, uuid in list_usable_gpus()]
        if not descriptions:
            descriptions = [("cpu", f"1/{cpu_slot_count} of the cores", "")] * cpu_slot_count
        self.devices = [
            Device(
                id=f"{worker_name}/{kind}{index}",
                worker_name=worker_name,
                kind=kind,
                name=name,
                address=address,
            )
            for index, (kind, name, address) in enumerate(descriptions)
        ]
        self._lock_directory = lock_directory
        self._acquired_ids: set[str] = set()
        self._probe_lock = threading.Lock()

    def read_devices(self) -> list[Json]:
        """Return each device's utilisation, memory use and obstacle, as `Device` column values."""
        memory = psutil.virtual_memory()
        cpu_load = psutil.getloadavg()[0] / (os.cpu_count() or 1)
        host_reading = DeviceReading(min(1.0, cpu_load), memory.used / 1e6, memory.total / 1e6)
        rows = []
        for device in self.devices:
            gpu_reading, obstacle = self._probe_device(device)
            with self._probe_lock:
                if device.id in self._acquired_ids:
                    obstacle = None
                elif (descriptor := self._try_lock(device)) is None:
                    obstacle = IN_USE
                else:
                    os.close(descriptor)
            reading = gpu_reading or host_reading
            rows.append(
                {
                    "id": device.id,
                    "obstacle": obstacle,
                    "utilisation": reading.utilisation,
                    "memory_used_mb": reading.memory_used_mb,
                    "memory_total_mb": reading.memory_total_mb,
                }
            )
        return rows

    @contextmanager
    def acquire_device(self, device: Device) -> Iterator[int]:
        """Lock `device`, and yield the lock's file descriptor, which the caller must close.

        The lock is held while any process has the descriptor open. Raises `DeviceBusyError` if the
        device is still in use after `ACQUIRE_TIMEOUT_SECONDS`.
        """
        deadline = time.monotonic() + ACQUIRE_TIMEOUT_SECONDS
        while (descriptor := self._try_acquire(device)) is None:
            if time.monotonic() > deadline:
                raise DeviceBusyError
            time.sleep(0.1)
        try:
            yield descriptor
        finally:
            self._acquired_ids.discard(device.id)

    def _try_acquire(self, device: Device) -> int | None:
        with self._probe_lock:
            if device.id in self._acquired_ids or self._probe_device(device)[1]:
                return None
            if (descriptor := self._try_lock(device)) is not None:
                self._acquired_ids.add(device.id)
            return descriptor

    def _probe_device(self, device: Device) -> tuple[DeviceReading | None, str | None]:
        """Return a GPU's reading and obstacle. A CPU slot has neither."""
        if device.kind == "cpu":
            return None, None
        try:
            reading = read_gpu(device.address)
        except pynvml.NVMLError:
            return DeviceReading(), "not responding"
        return reading, IN_USE if reading.in_use else None

    def _try_lock(self, device: Device) -> int | None:
        """Lock a directory, which every user can open, unlike a file in /tmp."""
        path = self._lock_directory / f"{device.id.rpartition('/')[2]}.lock"
        if device.kind == "gpu":
            path = GPU_LOCK_DIRECTORY / f"cnasv-{device.address}.lock"
        if not path.exists():
            path.mkdir(exist_ok=True)
            path.chmod(0o755)
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_DIRECTORY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            return None
        return descriptor
