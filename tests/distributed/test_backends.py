"""How ranks set up their communication backend."""

import subprocess
import sys

import pytest
import torch
import torch.distributed as dist

from nas_core.core.errors import PeerLostError
from nas_core.distributed import backends
from nas_core.distributed.backends import RankConfig, create_process_group
from tests.requirements import require_horovod


def create_group_whose_peer_never_joins():
    backends.RENDEZVOUS_TIMEOUT_SECONDS = 1
    config = RankConfig(collectives="horovod", rank=0, size=2, interface="lo")
    create_process_group(config, "127.0.0.1", print)


def test_horovod_uses_the_rendezvous_timeout():
    require_horovod()
    script = (
        "from tests.distributed import test_backends\n"
        "test_backends.create_group_whose_peer_never_joins()"
    )
    command = [sys.executable, "-c", script]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "Wait timeout after 1 seconds" in process.stderr


def test_disabling_nccl_avoids_its_failure(monkeypatch):
    init_process_group = dist.init_process_group

    def fail_with_nccl(backend, **options):
        if "nccl" in backend:
            raise dist.DistBackendError("NCCL error: unhandled system error")
        init_process_group(backend, **options)

    for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        monkeypatch.setenv(name, "lo")  # So that they are restored afterwards.
    monkeypatch.setattr(backends, "_ranks_have_distinct_gpus", lambda *_: True)
    monkeypatch.setattr(dist, "init_process_group", fail_with_nccl)
    options = {"collectives": "torch", "rank": 0, "size": 1, "interface": "lo"}
    with pytest.raises(PeerLostError, match="NCCL error"):
        create_process_group(RankConfig(**options), "127.0.0.1", print)
    process_group = create_process_group(RankConfig(**options, use_nccl=False), "127.0.0.1", print)
    tensor = torch.ones(2)
    process_group.all_reduce_sum(tensor)
    assert (dist.get_backend(), tensor.tolist()) == ("gloo", [1, 1])
    process_group.destroy_group()
