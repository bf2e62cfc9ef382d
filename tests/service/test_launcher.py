"""Roles that exit under `cnasv up` and `cnasv run`."""

import json
import queue
import subprocess
import sys
from contextlib import nullcontext
from unittest.mock import Mock

import pytest

from cnasv.cli import role_processes
from cnasv.cli.role_processes import RoleProcesses
from cnasv.cli.run import retry_on_disconnect
from cnasv.errors import ServiceError
from nas_core.core.errors import InputError
from tests.service.polling import wait_until
from tests.service.processes import filter_alive, find_descendants, start_cli


@pytest.fixture
def replace_roles(tmp_path, monkeypatch):
    """Return a function that makes every role run a shell script."""

    def install_script(script):
        program = tmp_path / "role"
        program.write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o700)
        monkeypatch.setattr(sys, "executable", str(program))

    return install_script


def test_a_run_survives_the_death_of_every_role(shapes_directory, tmp_path):
    options = "--out", tmp_path, "--steps", 150, "--strategy", "baseline", "--max-params", 9000
    with start_cli("run", shapes_directory, *options, stderr=subprocess.PIPE) as process:
        wait_until(lambda: find_descendants(process, "worker.rank"))
        replacements = []
        for role in ("worker", "gateway", "monitor"):
            pattern = f"cnasv {role} --launched"
            [original] = find_descendants(process, pattern)
            original.kill()
            replacements += wait_until(
                lambda p=pattern, o=original: {*find_descendants(process, p)} - {o}
            )
        output = process.stderr.read()
        assert process.wait() == 0, output
    assert output.count("Restarting it") == 3
    assert json.loads((tmp_path / "report.json").read_text())["steps"] == 150
    assert not filter_alive(replacements)


@pytest.mark.parametrize(
    ("script", "is_started", "start_count", "error_type", "message"),
    [
        ("kill -9 $$", True, 6, ServiceError, "(Killed) again after 5 restarts. See "),
        ("echo Error: No store. >&2; exit 1", True, 6, ServiceError, "restarts. No store."),
        ("echo Error: Bad setting. >&2; exit 2", True, 1, InputError, "Bad setting."),
        ("echo Error: No store. >&2; exit 1", False, 1, ServiceError, "No store."),
        ("exit 1", False, 1, ServiceError, "The gateway stopped unexpectedly (exit status 1)"),
    ],
)
def test_restarts_are_bounded(
    script, is_started, start_count, error_type, message, tmp_path, monkeypatch, replace_roles
):
    replace_roles(f"echo started >&2\n{script}")
    monkeypatch.setattr(role_processes, "RESTART_DELAYS", (0,) * 5)
    errors = queue.SimpleQueue()
    roles = RoleProcesses(tmp_path, errors.put)
    if is_started:
        roles.enable_restarts()
    roles.start("gateway")
    error = errors.get(timeout=60)
    roles.stop()
    assert type(error) is error_type
    assert message in str(error).replace("Killed: 9", "Killed")
    assert (tmp_path / "logs" / "gateway.log").read_text().count("started") == start_count


@pytest.mark.parametrize("exit_status", [0, 1])
def test_training_that_is_lost_at_shutdown_is_printed(exit_status, replace_roles, tmp_path, capsys):
    replace_roles(
        f"""
        shut_down() {{ echo '{{"job": "j", "reason": "Lost."}}' >&2; exit {exit_status}; }}
        trap shut_down TERM
        echo '{{"job": "j", "reason": "Before the shutdown."}}' >&2
        while true; do sleep 0.05; done
        """
    )
    roles = RoleProcesses(tmp_path, print)
    roles.start("worker")
    roles.enable_restarts()
    wait_until((tmp_path / "logs" / "worker.log").read_text)
    roles.stop()
    first_line, *other_lines = capsys.readouterr().err.splitlines()
    assert first_line == "Job j: Lost."
    assert ["did not shut down cleanly" in line for line in other_lines] == [True] * exit_status


@pytest.mark.parametrize(("statuses", "call_count"), [([503, 503], 3), ([503] * 9, 4), ([422], 1)])
def test_run_retries_only_disconnected_requests(statuses, call_count):
    work = Mock(side_effect=[*(ServiceError("failed", status) for status in statuses), None])
    with nullcontext() if call_count > len(statuses) else pytest.raises(ServiceError):
        retry_on_disconnect(work)
    assert work.call_count == call_count
