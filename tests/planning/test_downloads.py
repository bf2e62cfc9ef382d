"""Downloads of pretrained weights, from a mock Hub on loopback."""

import json
import os
import subprocess
import sys
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from nas_core.planning.pretrained import RETRY_DELAYS, locate_weights, needs_weights

CONTENT = b"weights"
DISCONNECT = 0
FAILURES = {
    "rate-limited": ("HEAD", 429, 2),
    "unavailable": ("HEAD", 503, 2),
    "disconnected": ("HEAD", DISCONNECT, 2),
    "failed-transfer": ("GET", 502, 2),
    "down": ("HEAD", 503, 99),
    "private": ("HEAD", 401, 99),
    "missing": ("HEAD", 404, 99),
}
"""By model name: the method that fails, its status, and how many times it fails."""


class MockHub(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.split("/")[2]
        method, status, failure_count = FAILURES.get(name, (self.command, 404, 99))
        self.server.request_counts[name, self.command] += 1
        if self.command != method or self.server.request_counts[name, method] > failure_count:
            status = 200
        if status == DISCONNECT:
            return
        self.send_response(status)
        self.send_header("X-Repo-Commit", "0" * 40)
        self.send_header("ETag", '"abc"')
        self.send_header("Content-Length", str(len(CONTENT)))
        if status == 429:
            self.send_header("Retry-After", "7")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(CONTENT)

    do_HEAD = do_GET


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    """Run every download in one subprocess, since the client reads HF_ENDPOINT on import."""
    with ThreadingHTTPServer(("127.0.0.1", 0), MockHub) as server:
        server.request_counts = Counter()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("HF_", "HUGGINGFACE_")) and not name.lower().endswith("_proxy")
        }
        environment["HF_ENDPOINT"] = f"http://127.0.0.1:{server.server_port}"
        environment["HF_HOME"] = str(tmp_path_factory.mktemp("hub"))
        environment["HF_HUB_DISABLE_TELEMETRY"] = "1"
        command = [sys.executable, "-P", __file__]
        process = subprocess.run(command, env=environment, capture_output=True, check=False)
        server.shutdown()
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


@pytest.mark.parametrize("name", ["unavailable", "disconnected", "failed-transfer"])
def test_a_transient_error_is_retried_with_backoff(outcomes, name):
    assert outcomes[name] == [CONTENT.decode(), [1, 2]]


def test_rate_limit_retry_follows_the_retry_after_header(outcomes):
    assert outcomes["rate-limited"] == [CONTENT.decode(), [7, 7]]


def test_persistent_outage_raises_download_error(outcomes):
    message, delays = outcomes["down"]
    assert message.startswith("DownloadError: ") and "HTTP 503" in message
    assert delays == list(RETRY_DELAYS)


@pytest.mark.parametrize("name", ["private", "missing", "in--valid"])
def test_an_unknown_name_fails_without_retry(outcomes, name):
    message, delays = outcomes[name]
    assert message.startswith("InputError: ") and "Check the name" in message
    assert delays == []


@pytest.mark.parametrize(
    ("strategy", "final", "expected"),
    [
        ({}, None, False),
        ({"population": {"living": []}}, None, True),
        ({"population": {"living": [0]}}, None, False),
        ({"population": {"living": []}}, {"done": []}, False),
    ],
)
def test_only_an_evolution_without_a_scored_candidate_needs_the_weights(strategy, final, expected):
    plan = {"strategy": "evolution" if strategy else "baseline"}
    assert needs_weights({"plan": plan, "strategy": strategy, "final": final}) == expected


def try_download(name):
    delays = []
    try:
        return locate_weights(f"lab/{name}", None, delays.append).read_text(), delays
    except (OSError, ValueError) as error:
        return f"{type(error).__name__}: {error}", delays


if __name__ == "__main__":
    print(json.dumps({name: try_download(name) for name in [*FAILURES, "in--valid"]}))
