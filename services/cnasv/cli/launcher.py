"""Runs the gateway, monitor and worker as local subprocesses, and stops them on exit."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from filelock import FileLock, Timeout

from cnasv.cli.role_processes import RoleProcesses
from cnasv.cli.sockets import listen
from cnasv.errors import ServiceError
from cnasv.infra.settings import Settings
from nas_core.core.errors import InputError


@dataclass(frozen=True)
class RunningService:
    """The URL and admin token of a launched service."""

    url: str
    token: str


@contextmanager
def launch_service(settings: Settings, port: int) -> Iterator[RunningService]:
    """Run the service, and restart any role that exits.

    Call it from the main thread, which gets an error if a role fails to start or keeps crashing.
    """
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(settings.make_home() / "service.lock", timeout=0))
        except Timeout:
            raise InputError(f"CNASV is already running in {settings.home}.") from None
        token = settings.get_admin_token()
        _interrupt_on_termination_signals()
        roles = RoleProcesses(settings.home, _make_main_thread_interrupter())
        stack.callback(roles.stop)
        # It stays open here, so that connections wait in its backlog while the gateway restarts.
        listener = stack.enter_context(listen("127.0.0.1", port))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        descriptor = listener.fileno()
        try:
            try:
                roles.start("gateway", "--descriptor", str(descriptor), descriptors=(descriptor,))
                roles.start("worker", "--slots", str(settings.slots))
                roles.start("monitor")
                _wait_until_ready(url, token, settings.get_worker_name())
                roles.enable_restarts()
                yield RunningService(url, token)
            except ServiceError as error:
                if error.status == 401:
                    raise InputError(
                        "The admin token has been revoked. Set a new CNASV_ADMIN_TOKEN, or delete "
                        f"{settings.home / 'admin-token'} to generate one."
                    ) from None
                time.sleep(1)  # If a role is exiting, its own error is more specific than this one.
                raise
            finally:
                signal.signal(signal.SIGUSR1, lambda *_: None)
                roles.disable_restarts()
        except _FatalRoleExit as role_exit:
            raise role_exit.cause from None


def _wait_until_ready(url: str, token: str, worker_name: str) -> None:
    from cnasv.client import Client

    with Client(url, token) as client:
        while not any(worker.alive and worker.name == worker_name for worker in client.workers()):
            time.sleep(0.05)


def _interrupt_on_termination_signals() -> None:
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # nohup ignores SIGHUP so that the service outlives its terminal.
        if signal_number != signal.SIGHUP or signal.getsignal(signal_number) != signal.SIG_IGN:
            signal.signal(signal_number, signal.default_int_handler)


def _make_main_thread_interrupter() -> Callable[[Exception], None]:
    """Return a function with which another thread raises `_FatalRoleExit` here, at most once."""
    errors: list[Exception] = []
    main_thread_id = threading.get_ident()

    def raise_first_error(*_: object) -> None:
        if errors:
            signal.signal(signal.SIGUSR1, lambda *_: None)
            raise _FatalRoleExit(errors[0])

    def interrupt(error: Exception) -> None:
        errors.append(error)
        signal.pthread_kill(main_thread_id, signal.SIGUSR1)

    signal.signal(signal.SIGUSR1, raise_first_error)
    return interrupt


class _FatalRoleExit(BaseException):
    """Interrupts the main thread as Ctrl-C does, past any handler that would retry."""

    def __init__(self, cause: Exception) -> None:
        self.cause = cause
