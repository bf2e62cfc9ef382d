"""A cluster on one machine: real servers, and each worker in its own network namespace.

It runs inside new user, network, mount and PID namespaces, so it needs no privileges, has no
external connectivity, and cannot leak processes or mounts.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from cnasv.client import Client
from deploy.servers import Server, start_servers

BRIDGE_ADDRESS = "10.77.0.1"
SERVER_PORTS = (5432, 6379, 9000)
GATEWAY_PORT = 8000
WORKER_NAMES = ("east", "west")
WORKER_DISK_SIZE = "256m"
UNSHARE_COMMAND = (
    "unshare --user --map-root-user --net --mount --pid --fork --kill-child --mount-proc"
)


def enter_namespaces() -> None:
    """Re-execute this program inside new namespaces, unless it already runs in them."""
    if os.getpid() != 1:
        os.execvp("unshare", [*UNSHARE_COMMAND.split(), *sys.orig_argv])


def run_command(command: str) -> None:
    """Run a command, split at whitespace, and raise if it fails."""
    subprocess.run(command.split(), check=True)


@dataclass
class Testbed:
    """The processes of a running cluster."""

    home: Path
    servers: dict[str, Server]
    roles: dict[str, Server]

    def create_client(self) -> Client:
        """Return an API client that is authenticated as the admin."""
        token = (self.home / "secrets" / "cnasv_admin_token").read_text()
        return Client(f"http://127.0.0.1:{GATEWAY_PORT}", token)

    @property
    def database_url(self) -> str:
        """The PostgreSQL connection URL."""
        return (self.home / "secrets" / "cnasv_database_url").read_text()


def _create_worker_namespaces(home: Path) -> None:
    """Give each worker a network namespace on the bridge, and a size-limited disk."""
    run_command("mount -t tmpfs none /run")  # `ip netns` stores its namespaces in /run.
    for command in ("set lo up", "add name hub type bridge", "set hub up"):
        run_command(f"ip link {command}")
    run_command(f"ip address add {BRIDGE_ADDRESS}/24 dev hub")
    for host_number, name in enumerate(WORKER_NAMES, 2):
        run_command(f"ip netns add {name}")
        run_command(f"ip link add name {name} master hub up type veth peer name eth0 netns {name}")
        run_command(f"ip -n {name} address add 10.77.0.{host_number}/24 dev eth0")
        for interface in ("lo", "eth0"):
            run_command(f"ip -n {name} link set {interface} up")
        (home / name).mkdir(parents=True)
        subprocess.run(
            ["mount", "-t", "tmpfs", "-o", f"size={WORKER_DISK_SIZE}", "none", home / name],
            check=True,
        )


@contextmanager
def start_testbed(home: Path, **settings: object) -> Iterator[Testbed]:
    """Start the cluster and yield it. `settings` are CNASV_* variables, such as `lease_seconds`."""
    assert os.getpid() == 1, "Call `enter_namespaces` first"
    _create_worker_namespaces(home)

    def create_role(
        name: str, *command: str, wrapper: tuple[str, ...] = (), **role_settings: object
    ) -> Server:
        merged_settings = (
            settings | role_settings | {"secrets_dir": home / "secrets", "home": home / name}
        )
        environment = {f"CNASV_{key.upper()}": str(value) for key, value in merged_settings.items()}
        environment |= {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
        command = (*wrapper, sys.executable, "-m", "cnasv", *command)
        return Server(command, home / "logs" / f"{name}.log", environment=environment)

    roles = {
        "gateway": create_role("gateway", "gateway", "--port", str(GATEWAY_PORT)),
        "monitor": create_role("monitor", "monitor"),
    }
    for name in WORKER_NAMES:
        wrapper = "nsenter", f"--net=/run/netns/{name}"
        roles[name] = create_role(
            name, "worker", wrapper=wrapper, worker_name=name, interface="eth0"
        )
    with start_servers(home, BRIDGE_ADDRESS, SERVER_PORTS) as servers, ExitStack() as stack:
        testbed = Testbed(home, servers, roles)
        for server in roles.values():
            server.launch()
            stack.callback(server.stop)
        client = stack.enter_context(testbed.create_client())
        roles["gateway"].check = lambda: client.workers()[len(WORKER_NAMES) - 1]
        roles["gateway"].wait_until_ready()
        yield testbed
