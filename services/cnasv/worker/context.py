"""The state that all tasks of one worker share."""

import socket
import threading
from importlib.metadata import distributions
from pathlib import Path

import psutil

from cnasv.domain import cooldowns, datasets, workers
from cnasv.infra.backends import Backends
from cnasv.infra.tables import Worker
from cnasv.worker.devices import DeviceInventory
from cnasv.worker.disk import Disk
from cnasv.worker.orphans import delete_orphaned_caches
from nas_core.core.errors import InputError

LOOPBACK = "127.0.0.1"


class WorkerContext:
    """One worker's backends, disk cache and devices. Its name is that of its directory."""

    def __init__(self, backends: Backends, worker_directory: Path) -> None:
        self.backends = backends
        self.settings = backends.settings
        self.name = worker_directory.name
        self._workers_directory = worker_directory.parent
        self.disk = Disk(worker_directory, backends.store, self.settings.cache_bytes)
        self.inventory = DeviceInventory(self.name, self.settings.slots, worker_directory)
        self.shutting_down = threading.Event()
        # Called here so that an invalid CNASV_INTERFACE fails at start-up.
        self.get_network_interface(across_machines=bool(self.settings.interface))

    def get_network_interface(self, across_machines: bool) -> tuple[str, str]:
        """Return the name and address of the interface for the ranks' sockets."""
        ipv4_addresses = [
            (interface, address.address)
            for interface, addresses in psutil.net_if_addrs().items()
            for address in addresses
            if address.family == socket.AF_INET
        ]
        for interface, address in ipv4_addresses:
            is_match = (
                interface == self.settings.interface if across_machines else address == LOOPBACK
            )
            if is_match:
                return interface, address
        names = ", ".join(dict(ipv4_addresses))
        raise InputError(
            f"CNASV_INTERFACE must be an interface with an IPv4 address ({names}), "
            f"got {self.settings.interface!r}."
        )

    def register(self) -> None:
        """Register this worker and its devices in the database."""
        # An unpatched build would also open sockets on other network interfaces.
        has_patched_horovod = any(
            package.version.endswith("+cnasv") for package in distributions(name="horovod")
        )
        horovod = self.settings.horovod and has_patched_horovod
        worker = Worker(name=self.name, networked=bool(self.settings.interface), horovod=horovod)
        with self.backends.transaction() as session:
            workers.register_worker(
                session, worker, self.inventory.devices, self.settings.lease_seconds
            )
            workers.record_device_readings(session, self.inventory.read_devices())

    def report_status(self) -> None:
        """Renew this worker's registration, and record its device readings."""
        lease_seconds = -1 if self.shutting_down.is_set() else self.settings.lease_seconds
        readings = self.inventory.read_devices()
        with self.backends.transaction() as session:
            if is_registered := workers.renew_worker(session, self.name, lease_seconds):
                workers.record_device_readings(session, readings)
        if not is_registered:
            self.register()
        if self.disk.is_full:
            self.start_cooldown(cooldowns.DISK_FULL)
        self.settings.touch_health_file("worker")

    def start_cooldown(self, reason: str) -> None:
        """Ask for no new work during one lease period."""
        with self.backends.transaction() as session:
            cooldowns.start_cooldown(
                session, Worker.name == self.name, reason, self.settings.lease_seconds
            )

    def clean_caches(self) -> None:
        """Evict from this worker's cache, and delete the caches of former workers."""
        with self.backends.transaction() as session:
            published_prefixes = datasets.get_published_prefixes(session)
            live_names = workers.get_live_names(session)
        self.disk.evict(published_prefixes)
        delete_orphaned_caches(self._workers_directory, {self.name, *live_names})
