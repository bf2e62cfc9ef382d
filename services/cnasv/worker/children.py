"""The worker's side of an attempt's subprocesses. If one fails, all of them are killed."""

import os
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from cnasv.failures import OUT_OF_MEMORY, AttemptFailure
from cnasv.worker.child import PARENT_LOST_EXIT_CODE
from cnasv.worker.messages import (
    ChildResult,
    ControlMessage,
    Heartbeat,
    ProgressMessage,
    decode_child_message,
    encode_message,
)
from nas_core.core.errors import JobStoppedError

Process = subprocess.Popen[bytes]

PEER_ERROR_WAIT_SECONDS = 3.0
"""After a rank loses a peer, how long to wait for that peer's own, more specific error."""


class ChildFailedError(Exception):
    """A subprocess failed, crashed or hung."""

    def __init__(self, failure: AttemptFailure) -> None:
        super().__init__(failure.message)
        self.failure = failure


class AttemptAbortedError(Exception):
    """The attempt was ended from outside, without a checkpoint. It is not a failure."""


class ChildProcessGroup:
    """The subprocesses of one attempt. Leaving the context kills them."""

    def __init__(self, timeout_seconds: float) -> None:
        """Either side presumes the other dead after `timeout_seconds` without a message."""
        self._timeout_seconds = timeout_seconds
        self._lock = threading.RLock()
        self._is_aborted = False
        self._last_message_at: dict[Process, float] = {}
        # None means that the process closed its pipe without sending a result.
        self._inbox = queue.SimpleQueue[tuple[Process, ProgressMessage | ChildResult | None]]()
        self._initial_oom_kill_count = _read_oom_kill_count()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill_all()

    @property
    def has_started(self) -> bool:
        """Whether any subprocess has been started."""
        return bool(self._last_message_at)

    def raise_if_aborted(self) -> None:
        """Raise `AttemptAbortedError` if `kill_all` has been called."""
        if self._is_aborted:
            raise AttemptAbortedError

    def sleep(self, seconds: float) -> None:
        """Wait for `seconds`, but raise `AttemptAbortedError` as soon as the attempt is aborted."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            self.raise_if_aborted()
            time.sleep(0.1)

    def start_process(
        self,
        module: str,
        config: object,
        config_directory: Path,
        environment: Mapping[str, str] = {},
        inherited_descriptors: Sequence[int] = (),
    ) -> None:
        """Run `module` with the dataclass `config`, and without the service's settings.

        The calling thread must outlive the child: on Linux, the child dies with that thread.
        """
        config_path = config_directory / "config.json"
        config_path.write_bytes(encode_message(config))
        inherited_environment = {
            name: value for name, value in os.environ.items() if not name.startswith("CNASV_")
        }
        with self._lock:
            self.raise_if_aborted()
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, str(self._timeout_seconds), config_path],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=inherited_environment | dict(environment),
                pass_fds=inherited_descriptors,
                start_new_session=True,
            )
            assert process.stdin
            os.set_blocking(process.stdin.fileno(), False)
            self._last_message_at[process] = time.monotonic()
        threading.Thread(target=self._read_messages, args=[process], daemon=True).start()

    def broadcast(self, message: ControlMessage) -> None:
        """Send `message` to every child, which also confirms that the lease is still held."""
        with self._lock:
            for process in self._last_message_at:
                with suppress(OSError):
                    if process.stdin and not process.stdin.closed:
                        os.write(process.stdin.fileno(), encode_message(message))

    def kill_all(self) -> None:
        """Abort the attempt, and return once every child has freed its memory and locks."""
        with self._lock:
            self._is_aborted = True
            for process in self._last_message_at:
                self._kill_process(process)

    def iter_messages(self) -> Iterator[ProgressMessage]:
        """Yield the children's messages until all of them have finished.

        Raises `JobStoppedError`, `ChildFailedError` or `AttemptAbortedError` if one ends early.
        """
        running = set(self._last_message_at)
        was_stopped = False
        peer_failure: AttemptFailure | None = None
        peer_deadline = 0.0
        while running and not (peer_failure and time.monotonic() > peer_deadline):
            self._check_heartbeats(running)
            try:
                process, message = self._inbox.get(timeout=1)
            except queue.Empty:
                continue
            if isinstance(message, ProgressMessage):
                yield message
                continue
            running.remove(process)
            self._kill_process(process)
            if message and message.status == "stopped":
                was_stopped = True
            failure = message.failure if message else self._classify_crash(process)
            if failure is None:
                continue
            if failure.cause != "peer":
                raise ChildFailedError(failure)
            if peer_failure is None:
                peer_failure = failure
                peer_deadline = time.monotonic() + PEER_ERROR_WAIT_SECONDS
            elif failure.suspects_nccl:
                peer_failure = failure
        if was_stopped:
            raise JobStoppedError
        if peer_failure:
            # The peer may be on another worker, which reports its error to the database.
            time.sleep(max(0, peer_deadline - time.monotonic()))
            raise ChildFailedError(peer_failure)

    def _read_messages(self, process: Process) -> None:
        assert process.stdout
        result = None
        with process.stdout:
            for line in process.stdout:
                self._last_message_at[process] = time.monotonic()
                if not line.endswith(b"\n"):  # Truncated by the child's death.
                    continue
                message = decode_child_message(line)
                if isinstance(message, ChildResult):
                    result = message
                    break
                if not isinstance(message, Heartbeat):
                    self._inbox.put((process, message))
        self._inbox.put((process, result))

    def _check_heartbeats(self, running: set[Process]) -> None:
        idle_seconds = time.monotonic() - min(self._last_message_at[process] for process in running)
        if idle_seconds > self._timeout_seconds and self._inbox.empty():
            message = (
                f"No subprocess heartbeat for {idle_seconds:.0f} s "
                f"(timeout: {self._timeout_seconds:g} s)."
            )
            raise ChildFailedError(AttemptFailure(message, "interruption"))

    def _classify_crash(self, process: Process) -> AttemptFailure:
        """Return the failure of a process that exited without sending a result."""
        exit_code = process.returncode
        if self._is_aborted or exit_code == PARENT_LOST_EXIT_CODE:
            raise AttemptAbortedError
        if exit_code == -signal.SIGKILL and _read_oom_kill_count() != self._initial_oom_kill_count:
            return OUT_OF_MEMORY
        description = signal.strsignal(-exit_code) if exit_code < 0 else f"exit status {exit_code}"
        # SIGABRT is included because Horovod aborts if a peer exits during the rendezvous.
        is_external = exit_code in (-signal.SIGKILL, -signal.SIGTERM, -signal.SIGABRT)
        return AttemptFailure(
            f"The subprocess exited unexpectedly ({description}).",
            "interruption" if is_external else "error",
            suspects_nccl=exit_code == -signal.SIGABRT,  # torch's NCCL watchdog aborts.
        )

    def _kill_process(self, process: Process) -> None:
        """Kill the process group of `process`, and wait for `process` to exit."""
        with self._lock:
            if process.returncode is None:  # Until it is waited for, its pid cannot be reused.
                # macOS raises PermissionError for a group that has already exited.
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
                assert process.stdin
                process.stdin.close()


def _read_oom_kill_count() -> int:
    """Return Linux's count of OOM kills, which otherwise look like any other SIGKILL."""
    if sys.platform == "linux":
        for line in Path("/proc/vmstat").read_text().splitlines():
            if line.startswith("oom_kill "):
                return int(line.split()[1])
    return 0
