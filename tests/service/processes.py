"""Runs the `cnasv` command in subprocesses, as a user would."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil

from cnasv.client import Client

CLI_COMMAND = [sys.executable, "-m", "cnasv"]
CLEAN_ENVIRONMENT = {
    name: value for name, value in os.environ.items() if not name.startswith("CNASV_")
}


def run_cli(*arguments, status=0, environment=None):
    """Run the command to its end, and check its exit status and that it printed no traceback."""
    result = subprocess.run(
        [*CLI_COMMAND, *map(str, arguments)],
        env=CLEAN_ENVIRONMENT | (environment or {}),
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == status, result.stderr
    assert "Traceback" not in result.stderr
    return result


@contextmanager
def start_cli(*arguments, environment=None, **options):
    """Start the command in the background, and send it SIGTERM when the context exits."""
    command = [*CLI_COMMAND, *map(str, arguments)]
    environment = CLEAN_ENVIRONMENT | (environment or {})
    with subprocess.Popen(command, env=environment, text=True, **options) as process:
        try:
            yield process
        finally:
            process.send_signal(signal.SIGTERM)


def find_descendants(process, command_substring=""):
    """Return the descendants of `process` whose command line contains `command_substring`."""
    matches = []
    for child in psutil.Process(process.pid).children(recursive=True):
        with suppress(psutil.Error):
            if command_substring in " ".join(child.cmdline()):
                matches.append(child)
    return matches


def filter_alive(processes):
    """Return those of `processes` that are running and are not zombies."""
    running = []
    for process in processes:
        with suppress(psutil.Error):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                running.append(process)
    return running


@dataclass
class Service:
    """A running `cnasv up`, and the sign-in link that it printed."""

    process: subprocess.Popen
    link: str

    @property
    def url(self):
        return self.link.split("/#")[0]

    @property
    def token(self):
        return self.link.split("token=")[1]

    def client(self, token=None):
        return Client(self.link, token)

    def run_command(self, *arguments, status=0):
        environment = {"CNASV_URL": self.url, "CNASV_TOKEN": self.token}
        return run_cli(*arguments, status=status, environment=environment)


@contextmanager
def run_service(home, environment=None):
    """Run `cnasv up` on a free port until the context exits."""
    arguments = "up", "--home", home, "--port", 0
    with start_cli(*arguments, environment=environment, stdout=subprocess.PIPE) as process:
        yield Service(process, process.stdout.readline().split()[-1])
