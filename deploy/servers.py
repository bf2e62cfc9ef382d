"""Run PostgreSQL, Redis and MinIO as child processes, with all their state in one directory."""

import os
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import httpx2
import psycopg
import redis

from deploy.credentials import write_credentials

INSTALL_DIRECTORY = (Path(__file__).parents[1] / ".servers").resolve()
STARTUP_TIMEOUT_SECONDS = 90


class ProgramNotFoundError(Exception):
    """A server's executable was not found."""


def find_program(name: str) -> Path:
    """Return the executable `name` from .servers, PATH or Debian's PostgreSQL directories."""
    directories = [
        INSTALL_DIRECTORY / "bin",
        *os.get_exec_path(),
        *Path("/usr/lib/postgresql").glob("*/bin"),
    ]
    path = shutil.which(name, path=os.pathsep.join(map(str, directories)))
    if not path:
        raise ProgramNotFoundError(
            f"{name} is missing. `make servers` gets it, with micromamba or conda."
        )
    return Path(path)


def find_free_port() -> int:
    """Return a loopback TCP port that is currently unused."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@dataclass
class Server:
    """A server process that can be stopped and launched again."""

    command: Sequence[str | Path]
    log: Path
    check: Callable[[], object] = lambda: None
    """A readiness probe, which raises until the server responds."""
    environment: dict[str, str] = field(default_factory=dict)
    stop_signal: int = signal.SIGTERM

    def launch(self) -> None:
        """Start the process, with its output appended to `log`."""
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=os.environ | self.environment,
                start_new_session=True,  # So that Ctrl-C stops the roles before their servers.
            )

    def wait_until_ready(self) -> None:
        """Poll `check`, and raise `RuntimeError` if the process exits or the timeout expires."""
        deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(Exception):
                self.check()
                return
            time.sleep(0.1)
        raise RuntimeError(f"{self.log.stem} did not start:\n{self.log.read_text()[-1000:]}")

    def stop(self) -> None:
        """Send `stop_signal`, and wait for the process to exit."""
        self.process.send_signal(self.stop_signal)
        self.process.wait()


@contextmanager
def start_servers(home: Path, address: str, ports: Sequence[int]) -> Iterator[dict[str, Server]]:
    """Start PostgreSQL, Redis and MinIO on `ports`, yield them by name, and stop them on exit.

    The roles connect to them with CNASV_SECRETS_DIR=`home`/secrets.
    """
    for directory in (home, home / "secrets", home / "logs"):
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_credentials(home / "secrets", *(f"{address}:{port}" for port in ports))
    factories = {
        "postgres": _create_postgres_server,
        "redis": _create_redis_server,
        "minio": _create_minio_server,
    }
    servers = {
        name: factory(home, address, port)
        for (name, factory), port in zip(factories.items(), ports, strict=True)
    }
    with ExitStack() as stack:
        for server in servers.values():
            server.launch()
            stack.callback(server.stop)
        for server in servers.values():
            server.wait_until_ready()
        yield servers


def _create_postgres_server(home: Path, address: str, port: int) -> Server:
    bin_directory = find_program("initdb").resolve().parent
    data_directory = home / "postgres"
    # PostgreSQL refuses to run as root. A mapped id in a user namespace can read root's files.
    wrapper = ["unshare", "--user", "--map-user=nobody"] if os.geteuid() == 0 else []
    if not data_directory.exists():
        flags = ["-U", "cnasv", "-A", "scram-sha-256", "-E", "UTF8", "--no-locale"]
        password_flag = f"--pwfile={home / 'secrets' / 'postgres'}"
        initdb: list[str | Path] = [
            *wrapper,
            bin_directory / "initdb",
            "-D",
            data_directory,
            *flags,
            password_flag,
        ]
        subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL)
        with (data_directory / "pg_hba.conf").open("a") as hba_file:
            hba_file.write("host all all all scram-sha-256\n")
    url = (home / "secrets" / "cnasv_database_url").read_text()
    return Server(
        [
            *wrapper,
            bin_directory / "postgres",
            "-D",
            data_directory,
            "-h",
            address,
            "-p",
            str(port),
            "-k",
            "",
        ],
        home / "logs" / "postgres.log",
        lambda: psycopg.connect(url).close(),
        stop_signal=signal.SIGINT,
    )


def _create_redis_server(home: Path, address: str, port: int) -> Server:
    config_path = home / "secrets" / "redis.conf"
    return Server(
        [find_program("redis-server"), config_path, "--bind", address, "--port", str(port)],
        home / "logs" / "redis.log",
        redis.Redis.from_url((home / "secrets" / "cnasv_broker_url").read_text()).ping,
    )


def _create_minio_server(home: Path, address: str, port: int) -> Server:
    health_url = f"http://{address}:{port}/minio/health/cluster"
    return Server(
        [find_program("minio"), "server", home / "minio", "--address", f"{address}:{port}"],
        home / "logs" / "minio.log",
        lambda: httpx2.get(health_url, trust_env=False).raise_for_status(),
        {
            "HOME": str(home),
            "MINIO_ROOT_USER": "cnasv",
            "MINIO_ROOT_PASSWORD_FILE": str(home / "secrets" / "minio"),
            **dict.fromkeys(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"], "off"),
        },
    )
