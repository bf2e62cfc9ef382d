"""Supervised subprocesses: their messages, and each way in which a rank can fail."""

import os
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest
from pydantic import ValidationError

from cnasv.failures import AttemptFailure
from cnasv.infra.periodic import run_periodically
from cnasv.worker import children
from cnasv.worker.child import run_child
from cnasv.worker.children import AttemptAbortedError, ChildFailedError, ChildProcessGroup
from cnasv.worker.messages import (
    CheckpointWritten,
    ChildResult,
    ControlMessage,
    EventEmitted,
    RendezvousOpened,
    decode_child_message,
    decode_message,
    encode_message,
)
from cnasv.worker.watchdog import Watchdog
from nas_core.core.errors import ImportQuestion, PeerLostError
from tests.samples import ROOT
from tests.service.polling import wait_until
from tests.service.processes import filter_alive


@dataclass
class FailureConfig:
    mode: str | int
    """The name of a failure, or the number of a signal to raise."""


def simulate_failure(config, parent):
    grandchild = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(99)"])
    parent.send(EventEmitted({"pids": [os.getpid(), grandchild.pid]}))
    match config.mode:
        case "peer lost":
            raise PeerLostError
        case "delayed out of memory":
            time.sleep(0.5)
            raise MemoryError
        case "delayed NCCL error":
            time.sleep(0.5)
            raise PeerLostError("NCCL error")
        case "stall":
            Watchdog(parent, 0.1).record_progress()
        case int(signal_number):
            os.kill(os.getpid(), signal_number)
    time.sleep(99)


def run_until_failure(modes, directory, timeout_seconds=30, confirm_lease=True):
    """Start one child per mode, check that no process survives, and return the failure."""
    pids = []
    environment = {"PYTHONPATH": os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])}
    with (
        pytest.raises((ChildFailedError, AttemptAbortedError)) as raised,
        ChildProcessGroup(timeout_seconds) as group,
        run_periodically("test", lambda: confirm_lease and group.broadcast(ControlMessage()), 0.1),
    ):
        for index, mode in enumerate(modes):
            config_directory = directory / str(index)
            config_directory.mkdir()
            group.start_process(__name__, FailureConfig(mode), config_directory, environment)
        for message in group.iter_messages():
            pids += message.body["pids"]
    wait_until(
        lambda: not filter_alive(child for child in psutil.process_iter() if child.pid in pids), 10
    )
    return getattr(raised.value, "failure", None)


@pytest.mark.parametrize(
    ("modes", "cause", "message", "suspects_nccl"),
    [
        ([signal.SIGKILL, "idle"], "interruption", "exited unexpectedly (Killed", False),
        ([signal.SIGUSR1], "error", "exited unexpectedly", False),
        (["stall"], "interruption", "made no progress", True),
        (["peer lost", "delayed out of memory"], "memory", "ran out of memory", False),
        (["peer lost", "delayed NCCL error"], "peer", "NCCL error", True),
    ],
)
def test_failure_is_classified_and_no_process_survives(
    modes, cause, message, suspects_nccl, tmp_path
):
    failure = run_until_failure(modes, tmp_path)
    assert failure.cause == cause
    assert message in failure.message
    assert failure.suspects_nccl == suspects_nccl


def test_frozen_child_is_killed(tmp_path):
    failure = run_until_failure([signal.SIGSTOP], tmp_path, timeout_seconds=4)
    assert failure.message.startswith("No subprocess heartbeat for ")
    assert failure.message.endswith(" s (timeout: 4 s).")


def test_child_with_unconfirmed_lease_exits_without_failure(tmp_path):
    assert run_until_failure(["idle"], tmp_path, timeout_seconds=4, confirm_lease=False) is None


def test_oom_kill_is_distinguished_from_other_kills(tmp_path, monkeypatch):
    monkeypatch.setattr(children, "_read_oom_kill_count", iter(range(9)).__next__)
    assert run_until_failure([signal.SIGKILL], tmp_path).cause == "memory"


@pytest.mark.parametrize(
    "message",
    [
        CheckpointWritten(Path("not-utf-8-\udcff"), 7, False),
        RendezvousOpened(("127.0.0.1", 1)),
        ChildResult(
            "failed", AttemptFailure("\udcff\0\n", "input", ImportQuestion("task", ["\udcff"]))
        ),
    ],
    ids=lambda message: message.kind,
)
def test_child_message_round_trips_as_one_line(message):
    [line] = encode_message(message).splitlines()
    assert decode_child_message(line) == message


def test_message_with_wrong_type_is_rejected():
    with pytest.raises(ValidationError, match="budget_seconds"):
        decode_message(ControlMessage, b'{"budget_seconds": "1h"}')


if __name__ == "__main__":
    run_child(FailureConfig, simulate_failure)
