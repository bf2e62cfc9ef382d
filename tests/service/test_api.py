"""The REST API of a running service, over HTTP."""

import io
import re
import socket
import subprocess
import sys
import zipfile

import httpx2
import pytest

from cnasv.errors import ServiceError
from nas_core.core.errors import InputError
from tests.samples import make_shape_files, write_zip
from tests.service.polling import wait_until


@pytest.fixture(scope="module")
def api(service):
    headers = {"Authorization": f"Bearer {service.token}"}
    with httpx2.Client(base_url=service.url, headers=headers, trust_env=False) as http:
        yield http


@pytest.fixture(scope="module")
def job(service, shapes_directory):
    client = service.client()
    return client.wait(client.submit(client.upload(shapes_directory).id, steps=40).id)


def list_routes(api, job):
    values = {"job_id": job.id, "dataset_id": job.dataset_id, "name": "model.onnx", "token_id": "a"}
    values["sha256"] = "0" * 64
    return [
        (method, path, path.format(**values))
        for path, methods in api.get("/openapi.json").json()["paths"].items()
        for method in methods
        if path not in ("/healthz", "/metrics")
    ]


def assert_problem(response, status, message):
    assert response.status_code == response.json()["status"] == status
    assert response.headers["Content-Type"] == "application/problem+json"
    assert re.search(message, response.json()["detail"])


@pytest.mark.parametrize("authorization", ["", "Bearer", "Bearer wrong", "Basic YTpi"])
def test_every_route_requires_authentication(api, job, authorization):
    routes = list_routes(api, job)
    assert len(routes) >= 30
    for method, _, url in routes:
        response = api.request(method, url, headers={"Authorization": authorization}, content="{")
        assert_problem(response, 401, "token")


def test_missing_json_content_type_is_explained(api, job):
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    response = api.post(
        "/api/v1/jobs", content=f'{{"dataset_id": "{job.dataset_id}"}}', headers=form
    )
    assert_problem(response, 422, "Content-Type: application/json")


def test_resources_are_invisible_to_other_users(api, service, job):
    token = service.client().create_token("other-user")
    headers = {"Authorization": f"Bearer {token.token}"}
    for method, path, url in list_routes(api, job):
        if "{job_id}" in path or "{dataset_id}" in path:
            assert_problem(api.request(method, url, headers=headers), 404, "There is no")
        elif "tokens" in path or "drain" in path:
            assert_problem(
                api.request(method, url, headers=headers, json={"user": "x"}), 403, "admin"
            )
    other_client = service.client(token.token)
    assert other_client.jobs() == other_client.datasets() == []
    for options in ({}, {"architecture": job.id}):
        with pytest.raises(ServiceError, match="There is no"):
            other_client.submit(job.dataset_id, **options)
    service.client().revoke_token(token.id)
    assert_problem(api.get("/api/v1/jobs", headers=headers), 401, "revoked")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budgt": "1m"}, "Unknown option 'budgt'"),
        ({"budget": "soon"}, "needs a number and a unit"),
        ({"strategy": "magic"}, "Unknown strategy 'magic'"),
        ({"strategy": "darts", "space": {"operations": ["convv"]}}, "Did you mean 'conv'"),
        ({"metric": "miou"}, "For classification, metric is"),
        ({"max_params": 10}, "max_params is 10, but the smallest network"),
        ({"priority": 10**30}, "priority must be between"),
        ({"architecture": "/etc/passwd"}, "Unknown architecture"),
        ({"architecture": {"nodes": []}}, "from 2 to 50,000 nodes"),
        ({"strategy": "darts", "architecture": "eena", "space": {"x": "\0"}}, "space cannot hold"),
        ({"dataset_id": "\0"}, "dataset_id"),
    ],
)
def test_invalid_job_returns_one_problem_document(api, job, options, message):
    assert_problem(
        api.post("/api/v1/jobs", json={"dataset_id": job.dataset_id} | options), 422, message
    )


def test_idempotency_key_creates_one_job(service, job):
    client = service.client()
    first, repeated = (
        client.submit(job.dataset_id, idempotency_key="k", budget="1h") for _ in "12"
    )
    assert first.id == repeated.id
    with pytest.raises(ServiceError, match="different job"):
        client.submit(job.dataset_id, idempotency_key="k", budget="2h")
    wait_until(lambda: client.job(first.id).state == "running")
    client.cancel(first.id)
    with pytest.raises(ServiceError, match="cancelled"):
        client.wait(first.id)
    assert client.workers()[0].devices[0].job_id is None


def test_events_replay_from_any_point_and_end_with_the_job(service, job):
    client = service.client()
    history = list(client.events(job.id))
    assert [event_id for event_id, _ in history] == list(range(1, len(history) + 1))
    assert history[-1][1].state == "succeeded"
    for after in (3, len(history)):
        assert list(client.events(job.id, after)) == history[after:]


def test_artifacts_match_the_bundle_zip(api, job):
    base = f"/api/v1/jobs/{job.id}/artifacts"
    files = {
        entry["name"]: api.get(f"{base}/{entry['name']}").content for entry in api.get(base).json()
    }
    archive = zipfile.ZipFile(io.BytesIO(files.pop("bundle.zip")))
    assert {name: archive.read(name) for name in archive.namelist()} == files
    assert set(files) == {
        "model.onnx",
        "model.safetensors",
        "architecture.json",
        "report.json",
        "report.html",
        "predictions.csv",
    }
    assert_problem(api.get(f"{base}/state.db"), 404, "no artifact")


def test_predicting_one_image(api, job):
    url = f"/api/v1/jobs/{job.id}/predict"
    response = api.post(
        url, files={"file": make_shape_files({"down": 1}, seed=5)["down/0.png"]}
    ).json()
    assert response["label"] == "down"
    assert sum(response["probabilities"].values()) == pytest.approx(1, abs=1e-5)
    assert_problem(
        api.post(url, files={"file": ("a.png", b"no")}), 422, "a.png: not a readable image"
    )


def test_job_id_as_architecture_retrains_its_network(service, job):
    client = service.client()
    repeated = client.wait(client.submit(job.dataset_id, architecture=job.id, steps=5).id)
    assert repeated.outcome.parameters == job.outcome.parameters


def test_single_request_multipart_upload(api, service, tmp_path):
    content = write_zip(tmp_path / "z", make_shape_files()).read_bytes()
    response = api.post(
        "/api/v1/datasets", data={"note": "x"}, files={"file": ("données.zip", content)}
    )
    assert (response.json()["state"], response.json()["bytes"]) == ("importing", len(content))
    dataset = service.client().wait_for_import(response.json()["id"])
    assert (dataset.name, dataset.report.classes) == ("données.zip", ["across", "checked", "down"])


def test_failed_import_reports_its_error_and_rejects_jobs(api, service):
    dataset_id = api.post("/api/v1/datasets", files={"file": ("x.zip", b"PK\3\4 oops")}).json()[
        "id"
    ]
    with pytest.raises(InputError, match=r"x\.zip is damaged"):
        service.client().wait_for_import(dataset_id)
    assert_problem(api.post("/api/v1/jobs", json={"dataset_id": dataset_id}), 422, "is damaged")


def test_invalid_uploads_are_rejected_and_create_no_dataset(api, service):
    before = len(service.client().datasets())
    url = "/api/v1/datasets"
    form = {"Content-Type": "multipart/form-data; boundary=b"}
    form_start = b'--b\r\nContent-Disposition: form-data; name="file"\r\n\r\n'
    assert_problem(api.post(url, content=b"raw"), 422, "multipart/form-data")
    assert_problem(api.post(url, files={"other": b"x"}), 422, "no field named 'file'")
    assert_problem(api.post(url, headers=form, content=b"junk"), 422, "malformed|ended before")
    assert_problem(api.post(url, headers=form, content=form_start + b"half"), 422, "ended before")
    assert_problem(api.post(url, files={"file": bytes(3_000_001)}), 413, "limit")
    assert_problem(
        api.post(url, headers=form, content=iter([form_start, bytes(3_000_001)])), 413, "limit"
    )
    assert_problem(api.post("/api/v1/jobs", json={"budget": "1" * (9 << 20)}), 413, "limit")
    assert len(service.client().datasets()) == before


@pytest.mark.parametrize("route", ["datasets", "jobs"])
def test_token_is_checked_before_the_body_arrives(service, route):
    with socket.create_connection(("127.0.0.1", httpx2.URL(service.url).port), 30) as connection:
        header = f"POST /api/v1/{route} HTTP/1.1\r\nHost: x\r\nContent-Length: 1000000\r\n\r\n"
        connection.sendall(header.encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 401")


def test_only_a_rank_loads_torch():
    modules = (
        "cnasv.gateway.app, cnasv.monitor.loop, cnasv.worker.app, cnasv.client, cnasv.cli.main"
    )
    code = f"import sys, {modules}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
