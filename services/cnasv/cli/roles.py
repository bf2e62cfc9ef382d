"""The commands that run the service: one role each, or all three."""

import logging
import os
import signal
import socket
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cnasv.cli.output import print_stdout
from cnasv.cli.sockets import listen
from cnasv.infra.parent_monitor import monitor_parent

if TYPE_CHECKING:
    from cnasv.infra.backends import Backends

Home = Annotated[
    Path | None,
    typer.Option(help="The directory for embedded backends and caches. [default: ~/.cnasv]"),
]
Port = Annotated[int, typer.Option(min=0, max=65535, help="0 selects a free port.")]
Slots = Annotated[
    int | None,
    typer.Option(help="The number of concurrent CPU jobs, if there is no GPU. [default: 1]"),
]
Launched = Annotated[bool, typer.Option("--launched", hidden=True)]


def run_all_roles(home: Home = None, port: Port = 8000, slots: Slots = None) -> None:
    """Run gateway, monitor and a worker on this machine, until Ctrl-C."""
    from contextlib import suppress

    from cnasv.cli.launcher import launch_service
    from cnasv.infra.settings import load_settings

    settings = load_settings(home=home, slots=slots)
    with suppress(KeyboardInterrupt), launch_service(settings, port) as service:
        print_stdout(f"CNASV is running at {service.url}/#token={service.token}")
        print_stdout(f"For the client:  export CNASV_URL={service.url} CNASV_TOKEN={service.token}")
        print_stdout(f"Its data and logs are in {settings.home}. Stop it with Ctrl-C.")
        threading.Event().wait()


def run_gateway(
    home: Home = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Port = 8000,
    launched: Launched = False,
    descriptor: Annotated[int | None, typer.Option(hidden=True)] = None,
) -> None:
    """Serve the REST API."""
    from cnasv.gateway.app import create_app
    from cnasv.gateway.server import create_server

    listener = listen(host, port) if descriptor is None else socket.socket(fileno=descriptor)
    app = create_app(_start_role("gateway", launched, home=home))
    logging.info("Serving on %s port %d", *listener.getsockname()[:2])
    create_server(app).run([listener])


def run_monitor(home: Home = None, launched: Launched = False) -> None:
    """Schedule jobs onto workers."""
    from cnasv.monitor.loop import Monitor

    stop = threading.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: stop.set())
    Monitor(_start_role("monitor", launched, home=home)).run(stop)


def run_worker_role(home: Home = None, slots: Slots = None, launched: Launched = False) -> None:
    """Import datasets and run jobs on this machine's devices."""
    from cnasv.worker.app import run_worker

    run_worker(_start_role("worker", launched, home=home, slots=slots))


def _start_role(role: str, launched: bool, **flags: object) -> "Backends":
    from cnasv.infra.backends import Backends
    from cnasv.infra.logs import configure_json_logging
    from cnasv.infra.settings import load_settings

    configure_json_logging(role)
    if launched:
        monitor_parent(lambda: os.kill(os.getpid(), signal.SIGTERM))
    return Backends(load_settings(**flags))
