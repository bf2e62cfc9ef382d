"""The child's side of a supervised subprocess, started as `MODULE TIMEOUT_SECONDS CONFIG_PATH`.

The child uses no database, object store or queue. A hung server therefore cannot stall it, and
its crash affects nothing else.
"""

import ctypes
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from cnasv.failures import AttemptFailure, classify_error
from cnasv.infra.parent_monitor import monitor_parent
from cnasv.worker.messages import (
    ChildMessage,
    ChildResult,
    ControlMessage,
    ExitStatus,
    Heartbeat,
    decode_message,
    encode_message,
)
from nas_core.core.errors import JobStoppedError

HEARTBEAT_SECONDS = 1.0
PARENT_LOST_EXIT_CODE = 75
"""The exit code of a child whose parent has died or no longer confirms its lease."""

_PR_SET_PDEATHSIG = 1


class ParentConnection:
    """Exchanges messages with the worker, and exits after `timeout_seconds` without one."""

    def __init__(self, timeout_seconds: float) -> None:
        self.control = ControlMessage()
        """The worker's most recent control message."""
        self._pipe = os.fdopen(os.dup(1), "wb")
        self._send_lock = threading.Lock()
        os.dup2(2, 1)  # A library that prints to stdout must not corrupt the messages.
        if sys.platform == "linux":  # A frozen child would not notice its parent's death.
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        monitor_parent(lambda: os._exit(PARENT_LOST_EXIT_CODE), self._receive, timeout_seconds)
        threading.Thread(target=self._send_heartbeats, name="heartbeat", daemon=True).start()

    def send(self, message: ChildMessage) -> None:
        """Send `message` to the worker. Any thread may call this."""
        with self._send_lock:
            self._pipe.write(encode_message(message))
            self._pipe.flush()

    def exit(self, status: ExitStatus, failure: AttemptFailure | None = None) -> NoReturn:
        """Send the result, and terminate the process immediately."""
        self.send(ChildResult(status, failure))
        os._exit(0)  # A normal exit spends half a second unloading torch.

    def _receive(self, line: bytes) -> None:
        self.control = decode_message(ControlMessage, line)

    def _send_heartbeats(self) -> None:
        while True:
            self.send(Heartbeat())
            time.sleep(HEARTBEAT_SECONDS)


def run_child[Config](
    config_type: type[Config], main: Callable[[Config, ParentConnection], None]
) -> NoReturn:
    """Read the config, call `main`, and report its result or exception to the worker."""
    timeout_seconds, config_path = sys.argv[1:]
    config = decode_message(config_type, Path(config_path).read_bytes())
    parent = ParentConnection(float(timeout_seconds))
    try:
        main(config, parent)
    except JobStoppedError:
        parent.exit("stopped")
    except Exception as error:
        failure = classify_error(error)
        if failure is None:
            traceback.print_exc()
            failure = AttemptFailure(f"{type(error).__name__}: {error}", "error")
        parent.exit("failed", failure)
    parent.exit("finished")
