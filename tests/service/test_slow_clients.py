"""A client that stalls holds no thread, and is disconnected after a timeout."""

import hashlib
import random
import time
from contextlib import ExitStack

import pytest

from cnasv.gateway import request_body, server
from cnasv.infra.backends import Backends
from cnasv.infra.settings import Settings
from cnasv.schemas import PART_BYTES, combine_part_hashes
from nas_core.schema.bundle import ONNX_FILE
from tests.dashboard.fakes import FakeJob
from tests.service.gateway import run_gateway
from tests.service.polling import wait_until

FORM_TYPE = "multipart/form-data; boundary=b"
FORM_START = b'--b\r\nContent-Disposition: form-data; name="file"\r\n\r\n'
REQUESTS = {
    "dataset": ("POST", "datasets", FORM_START + b"data", FORM_TYPE),
    "part": ("POST", "uploads/parts", b"data", "application/octet-stream"),
    "prediction": ("POST", "jobs/{job_id}/predict", FORM_START + b"data", FORM_TYPE),
    "submission": ("POST", "jobs", b"{", "application/json"),
    "change": ("PATCH", "jobs/{job_id}", b"{", "application/json"),
}
MODEL_BYTES = 32 << 20
"""More than the socket buffers hold."""
STALLED_COUNT = 45
"""More than the 40 threads that FastAPI shares among routes."""


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with run_gateway(Backends(Settings(home=tmp_path_factory.mktemp("home")))) as running_gateway:
        yield running_gateway


@pytest.fixture(scope="module")
def job_id(gateway):
    job = FakeJob(gateway.backends)
    gateway.backends.store.put("jobs/model", bytes(MODEL_BYTES))
    job.set_state("paused", bundle={ONNX_FILE: {"key": "jobs/model", "bytes": MODEL_BYTES}})
    return job.id


def start_stalled_request(gateway, job_id, kind):
    if kind == "download":
        return gateway.start_request("GET", f"jobs/{job_id}/artifacts/{ONNX_FILE}")
    method, route, body, content_type = REQUESTS[kind]
    return gateway.start_request(method, route.format(job_id=job_id), body, content_type, 1000)


def read_until_closed(connection):
    with connection.makefile("rb") as stream:
        return stream.read()


@pytest.mark.parametrize("kind", [*REQUESTS, "download"])
def test_other_requests_are_answered_while_clients_stall(gateway, job_id, kind):
    with ExitStack() as stack:
        for _ in range(STALLED_COUNT):
            stack.enter_context(start_stalled_request(gateway, job_id, kind))
        wait_until(lambda: len(gateway.server.server_state.tasks) >= STALLED_COUNT)
        response = gateway.admin.post("datasets", files={"file": b"content"}, timeout=20)
        assert response.status_code == 202
    wait_until(lambda: not gateway.server.server_state.tasks)


@pytest.mark.parametrize("kind", REQUESTS)
def test_a_stalled_body_gets_408_and_is_disconnected(gateway, job_id, kind, monkeypatch):
    monkeypatch.setattr(request_body, "READ_TIMEOUT_SECONDS", 0.1)
    with start_stalled_request(gateway, job_id, kind) as connection:
        response = read_until_closed(connection)
    assert response.startswith(b"HTTP/1.1 408")
    assert b"connection: close" in response
    assert b"arrived for 0.1 s" in response


@pytest.mark.parametrize("sent", [b"", b"GET / HT", b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\nGET"])
def test_an_incomplete_header_is_disconnected(gateway, sent, monkeypatch):
    monkeypatch.setattr(server, "HEADER_TIMEOUT_SECONDS", 0.5)
    monkeypatch.setattr(gateway.server.config, "timeout_keep_alive", 3600)
    with gateway.connect() as connection:
        connection.sendall(sent)
        assert read_until_closed(connection).count(b"HTTP/1.1 200") == sent.count(b"healthz")


def test_a_download_that_is_not_read_is_disconnected(gateway, job_id, monkeypatch):
    monkeypatch.setattr(server, "WRITE_TIMEOUT_SECONDS", 0.2)
    with start_stalled_request(gateway, job_id, "download") as connection:
        assert connection.recv(12) == b"HTTP/1.1 200"
        wait_until(lambda: not gateway.server.server_state.tasks)
        assert len(read_until_closed(connection)) < MODEL_BYTES


def test_an_upload_may_take_longer_than_the_timeouts_and_is_cut_into_parts(gateway, monkeypatch):
    monkeypatch.setattr(server, "HEADER_TIMEOUT_SECONDS", 0.5)
    content = random.Random(0).randbytes(2 * PART_BYTES + 1)

    def generate_body():
        yield FORM_START + content[:1000]
        time.sleep(0.7)
        yield content[1000:] + b"\r\n--b--\r\n"

    with gateway.create_client(gateway.token) as client:
        response = client.post(
            "datasets", content=generate_body(), headers={"Content-Type": FORM_TYPE}
        )
    offsets = range(0, len(content), PART_BYTES)
    hashes = [hashlib.sha256(content[start : start + PART_BYTES]).hexdigest() for start in offsets]
    assert response.json()["content"] == combine_part_hashes(hashes)
