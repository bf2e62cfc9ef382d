"""Process groups on Horovod and on `torch.distributed`. A process can join only one, once."""

import os
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed import TCPStore  # type: ignore[attr-defined]

from nas_core.core.errors import PeerLostError
from nas_core.distributed.process_group import ProcessGroup
from nas_core.schema.reports import Collectives

RENDEZVOUS_TIMEOUT_SECONDS = 120
COLLECTIVE_TIMEOUT = timedelta(days=1)
"""Long enough for any slow peer. The process that starts the ranks detects a hung one."""
HOROVOD_CYCLE_MILLISECONDS = {"cpu": 4, "cuda": 1}
"""The polling interval of Horovod's background thread, which takes CPU time from training."""

Endpoint = tuple[str, int]


@dataclass(frozen=True, kw_only=True)
class RankConfig:
    """What one process needs to know to join a process group."""

    collectives: Collectives
    rank: int
    size: int
    """The world size."""
    interface: str
    """Every socket is opened on this network interface and no other."""
    use_nccl: bool = True
    """If False, GPU tensors go through Gloo too. It must be the same on every rank."""


def create_process_group(
    config: RankConfig, address: str, publish_endpoint: Callable[[Endpoint], None]
) -> ProcessGroup:
    """As rank 0, serve the rendezvous at `address`, publish its endpoint and wait for all ranks."""
    if config.collectives == "horovod":
        endpoint = (address, _serve_horovod_rendezvous(address, config.size))
        publish_endpoint(endpoint)
        return _HorovodProcessGroup(config, endpoint)
    listener = socket.create_server((address, 0))  # By default, torch listens on all interfaces.
    endpoint = (address, listener.getsockname()[1])
    publish_endpoint(endpoint)
    return _TorchProcessGroup(config, endpoint, listener.detach())


def join_process_group(config: RankConfig, endpoint: Endpoint) -> ProcessGroup:
    """As any other rank, connect to the rendezvous at `endpoint` and wait for all ranks."""
    if config.collectives == "horovod":
        return _HorovodProcessGroup(config, endpoint)
    return _TorchProcessGroup(config, endpoint)


@contextmanager
def _translate_backend_errors() -> Iterator[None]:
    """Raise `PeerLostError` for any runtime error of a backend, except running out of memory."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        raise PeerLostError(str(error)) from error


class _HorovodProcessGroup(ProcessGroup):
    collectives = "horovod"

    def __init__(self, config: RankConfig, endpoint: Endpoint) -> None:
        import horovod.torch as hvd

        self.rank = config.rank
        self.world_size = config.size
        self._hvd = hvd
        # Each rank sees one device, so Horovod treats each as a separate host.
        settings = {
            "HOSTNAME": _format_hostname(config.rank),
            "RANK": config.rank,
            "SIZE": config.size,
            "LOCAL_RANK": 0,
            "LOCAL_SIZE": 1,
            "CROSS_RANK": config.rank,
            "CROSS_SIZE": config.size,
            "CONTROLLER": "gloo",
            "CPU_OPERATIONS": "gloo",
            "GLOO_IFACE": config.interface,
            "GLOO_RENDEZVOUS_ADDR": endpoint[0],
            "GLOO_RENDEZVOUS_PORT": endpoint[1],
            "CYCLE_TIME": HOROVOD_CYCLE_MILLISECONDS[
                "cuda" if torch.cuda.is_available() else "cpu"
            ],
        }
        os.environ.update({f"HOROVOD_{name}": str(value) for name, value in settings.items()})
        os.environ["NCCL_SOCKET_IFNAME"] = f"={config.interface}"
        # Horovod's default is 30 s. It also bounds the wait for a peer whose process is frozen.
        os.environ.setdefault("HOROVOD_GLOO_TIMEOUT_SECONDS", str(RENDEZVOUS_TIMEOUT_SECONDS))
        with _translate_backend_errors():
            hvd.init()
        self._uses_nccl = False  # Read by the next line's collective.
        self._uses_nccl = all(self.all_gather_object(config.use_nccl and bool(hvd.nccl_built())))

    def all_reduce_sum(self, tensor: Tensor) -> None:
        staged = tensor if self._uses_nccl else tensor.cpu()
        with _translate_backend_errors():
            self._hvd.allreduce_(staged, op=self._hvd.Sum)
        if staged is not tensor:
            tensor.copy_(staged)

    def destroy_group(self) -> None:
        # A barrier: one rank's shutdown would fail the other ranks' pending collectives.
        self.all_reduce_sum(torch.zeros(1))
        self._hvd.shutdown()


def _format_hostname(rank: int) -> str:
    return f"rank{rank}"


def _serve_horovod_rendezvous(address: str, world_size: int) -> int:
    """Serve on `address` only, unlike Horovod's own launcher, and return the port."""
    from horovod.runner.common.util.hosts import SlotInfo
    from horovod.runner.http.http_server import RendezvousHandler, RendezvousHTTPServer

    class Handler(RendezvousHandler):  # type: ignore[misc]
        do_HEAD = None  # The inherited one exposes metadata of files in the working directory.

    server = RendezvousHTTPServer((address, 0), Handler, 0)
    slots = [
        SlotInfo(_format_hostname(rank), rank, 0, rank, world_size, 1, world_size)
        for rank in range(world_size)
    ]
    server.init(slots)
    threading.Thread(target=server.serve_forever, name="rendezvous", daemon=True).start()
    return int(server.server_port)


class _TorchProcessGroup(ProcessGroup):
    collectives = "torch"

    def __init__(
        self, config: RankConfig, endpoint: Endpoint, listener_fd: int | None = None
    ) -> None:
        self.rank = config.rank
        self.world_size = config.size
        os.environ["GLOO_SOCKET_IFNAME"] = config.interface
        os.environ["NCCL_SOCKET_IFNAME"] = f"={config.interface}"
        with _translate_backend_errors():
            timeout = timedelta(seconds=RENDEZVOUS_TIMEOUT_SECONDS)
            store = TCPStore(
                *endpoint, config.size, self.is_leader, timeout, master_listen_fd=listener_fd
            )
            use_nccl = config.use_nccl and _ranks_have_distinct_gpus(store, config)
            dist.init_process_group(
                "cpu:gloo,cuda:nccl" if use_nccl else "gloo",
                store=store,
                rank=config.rank,
                world_size=config.size,
                timeout=COLLECTIVE_TIMEOUT,
            )

    def all_reduce_sum(self, tensor: Tensor) -> None:
        with _translate_backend_errors():
            dist.all_reduce(tensor)

    def destroy_group(self) -> None:
        self.all_reduce_sum(torch.zeros(1))  # A barrier.
        dist.destroy_process_group()


def _ranks_have_distinct_gpus(store: TCPStore, config: RankConfig) -> bool:
    """Return whether every rank has a GPU to itself, which NCCL requires."""
    local_uuid = torch.cuda.get_device_properties().uuid if torch.cuda.is_available() else "none"
    store.set(f"gpu/{config.rank}", str(local_uuid))
    uuids = {store.get(f"gpu/{rank}") for rank in range(config.size)}
    return len(uuids - {b"none"}) == config.size
