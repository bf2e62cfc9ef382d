"""Runs the service's roles as subprocesses, and restarts those that exit."""

import json
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cnasv.cli.output import print_stderr
from cnasv.errors import ServiceError
from cnasv.infra.home import make_private_directory
from nas_core.core.errors import InputError

STOP_SECONDS = 30
"""Time for a running job to write and store its checkpoint."""
RESTART_DELAYS = (0.25, 0.5, 1.0, 2.0, 4.0)
"""Seconds before each consecutive restart. One more exit after the last is fatal."""
STABLE_SECONDS = 60
"""A role that has run for this long starts again at the first of `RESTART_DELAYS`."""
_BAD_INPUT_STATUS = 2
_LOG_TAIL_BYTES = 1 << 16


@dataclass
class _Role:
    name: str
    command: list[str]
    descriptors: tuple[int, ...]
    log_path: Path

    def spawn(self) -> None:
        with self.log_path.open("ab") as log:
            self.log_offset = log.tell()
            self.started_at = time.monotonic()
            # In its own session, so that Ctrl-C reaches only the launcher.
            self.process = subprocess.Popen(
                self.command,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=log,
                pass_fds=self.descriptors,
                start_new_session=True,
            )

    def describe_exit(self) -> str:
        status = self.process.returncode
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return f"The {self.name} stopped unexpectedly ({cause})"

    def get_log_size(self) -> int:
        return self.log_path.stat().st_size if self.log_path.exists() else 0

    def read_log(self, offset: int) -> str:
        """Return the end of the log, from `offset` at the earliest. An operator may delete it."""
        if not self.log_path.exists():
            return ""
        with self.log_path.open("rb") as log:
            log.seek(max(offset, self.get_log_size() - _LOG_TAIL_BYTES))
            return log.read().decode(errors="replace")

    def read_error(self) -> Exception | None:
        """Return the error that the process printed as its last line, if any."""
        last_line = self.read_log(self.log_offset).strip().rpartition("\n")[2]
        if not last_line.startswith("Error: "):
            return None
        error_type = InputError if self.process.returncode == _BAD_INPUT_STATUS else ServiceError
        return error_type(last_line.removeprefix("Error: "))


class RoleProcesses:
    """Supervises the role subprocesses, each of which logs to a file in the home directory."""

    def __init__(self, home: Path, on_fatal_error: Callable[[Exception], None]) -> None:
        """`on_fatal_error` is called from another thread when a role will not be restarted."""
        self._home = home
        self._on_fatal_error = on_fatal_error
        self._log_directory = make_private_directory(home / "logs")
        self._roles: list[_Role] = []
        self._spawn_lock = threading.Lock()
        self._stopping = threading.Event()
        self._restarts_enabled = False

    def start(self, name: str, *flags: str, descriptors: tuple[int, ...] = ()) -> None:
        """Start a role. `descriptors` must stay open, since each restart inherits them."""
        command = [sys.executable, "-P", "-m", "cnasv", name, "--launched"]
        command += ["--home", str(self._home), *flags]
        role = _Role(name, command, descriptors, self._log_directory / f"{name}.log")
        role.spawn()
        self._roles.append(role)
        threading.Thread(target=self._supervise, args=[role], name=name, daemon=True).start()

    def enable_restarts(self) -> None:
        """End the start-up phase, in which any exit is fatal."""
        self._restarts_enabled = True

    def disable_restarts(self) -> None:
        """Stop supervising. No process is spawned after this returns."""
        with self._spawn_lock:
            self._stopping.set()

    def stop(self) -> None:
        """Terminate all roles. A second Ctrl-C stops waiting for checkpoints."""
        self.disable_restarts()
        running_workers = [
            (role, role.get_log_size())
            for role in self._roles
            if role.name == "worker" and self._restarts_enabled and role.process.returncode is None
        ]
        try:
            for role in self._roles:
                role.process.terminate()
            for role in self._roles:
                with suppress(subprocess.TimeoutExpired):
                    role.process.wait(STOP_SECONDS)
        finally:
            for role in self._roles:
                role.process.kill()
                role.process.communicate()
            for role, log_offset in running_workers:
                with suppress(OSError):  # The terminal may be gone.
                    _report_lost_training(role, log_offset)

    def _supervise(self, role: _Role) -> None:
        try:
            self._restart_until_stopped(role)
        except Exception as error:
            if not self._stopping.is_set():
                self._on_fatal_error(error)

    def _restart_until_stopped(self, role: _Role) -> None:
        restart_count = 0
        while True:
            role.process.wait()
            if self._stopping.is_set():
                return
            if time.monotonic() - role.started_at >= STABLE_SECONDS:
                restart_count = 0
            error = role.read_error()
            if not self._restarts_enabled or isinstance(error, InputError):
                raise error or ServiceError(f"{role.describe_exit()}. See {role.log_path}")
            if restart_count == len(RESTART_DELAYS):
                raise ServiceError(
                    f"{role.describe_exit()} again after {restart_count} restarts. "
                    f"{error or f'See {role.log_path}'}"
                )
            with suppress(OSError):  # Under nohup, standard error may be a file on a full disk.
                print_stderr(f"{role.describe_exit()}. Restarting it; see {role.log_path}")
            self._stopping.wait(RESTART_DELAYS[restart_count])
            restart_count += 1
            with self._spawn_lock:
                if self._stopping.is_set():
                    return
                role.process.communicate()  # Closes the pipe to the old process.
                role.spawn()


def _report_lost_training(worker: _Role, log_offset: int) -> None:
    """Print why jobs were not checkpointed as `worker` stopped. The gateway is gone by then."""
    for line in worker.read_log(log_offset).splitlines():
        with suppress(ValueError):  # A traceback is not JSON.
            entry = json.loads(line)
            if isinstance(entry, dict) and entry.get("job") and entry.get("reason"):
                print_stderr(f"Job {entry['job']}: {entry['reason']}")
    # SIGTERM ends only a worker that is still starting, and so has no job.
    if worker.process.returncode not in (0, -signal.SIGTERM):
        print_stderr(
            "The worker did not shut down cleanly, so running jobs lose the training after "
            f"their last stored checkpoint. See {worker.log_path}"
        )
