"""The data that each earlier release stored opens in this one."""

import json
import subprocess

import numpy as np
import pytest
import torch

import nas_core
from cnasv.infra.store import open_store
from tests.requirements import require_programs
from tests.samples import draw_pattern
from tests.service.processes import run_cli, run_service
from tests.stored.archives import RELEASES, unpack_fixture
from tests.stored.service import RUN_ARGUMENTS, TOKEN

pytestmark = pytest.mark.parametrize("release", RELEASES)


@pytest.fixture
def stored(release, tmp_path):
    return unpack_fixture(release, "embedded", tmp_path)


def test_a_bundle(stored):
    model = nas_core.load(stored / "bundle")
    rng = np.random.default_rng(1)
    images = np.stack([draw_pattern(kind, rng, (12, 12)) for kind in model.classes])
    probabilities = nas_core.Predictor.open(stored / "bundle").probabilities(images)
    assert probabilities.argmax(1).tolist() == [0, 1, 2]
    np.testing.assert_allclose(model(torch.from_numpy(images)).detach(), probabilities, atol=1e-4)
    assert " ms " in run_cli("bench", stored / "bundle").stdout


def test_a_home_directory(stored):
    with run_service(stored / "home", {"CNASV_ADMIN_TOKEN": TOKEN}) as service:
        client = service.client()
        events = []
        [dataset] = client.datasets()
        (paused, finished) = client.jobs()
        assert (sum(dataset.report.splits.values()), paused.has_model) == (90, True)
        assert any(event.kind == "born" for _, event in client.events(finished.id))
        client.download(finished.id, stored / "downloaded")
        client.resume(paused.id)
        assert client.wait(paused.id, events.append).outcome.test_score > 0.9
    assert any(event.kind == "resumed" and event.step > 0 for event in events)
    assert (stored / "downloaded" / "report.html").exists()
    for file in (stored / "bundle").iterdir():
        assert (stored / "downloaded" / file.name).read_bytes() == file.read_bytes()


def test_a_postgresql_dump_and_its_bucket(release, cluster_urls, tmp_path):
    unpack_fixture(release, "cluster", tmp_path)
    urls = cluster_urls()
    [psql] = require_programs("psql")
    restore = [psql, "--set=ON_ERROR_STOP=1", "--file", tmp_path / "dump.sql", urls["database_url"]]
    subprocess.run(restore, check=True, capture_output=True)
    store = open_store(urls["store_url"])
    for path in (tmp_path / "bucket").rglob("*"):
        if path.is_file():
            store.put_file(path.relative_to(tmp_path / "bucket").as_posix(), path)

    environment = {f"CNASV_{name.upper()}": url for name, url in urls.items()}
    with run_service(tmp_path / "home", environment | {"CNASV_ADMIN_TOKEN": TOKEN}) as service:
        client = service.client()
        [dataset] = client.datasets()
        paused, finished = client.jobs()
        assert dataset.report.classes == ["ground", "red", "green"]
        client.download(finished.id, tmp_path / "bundle")
        client.resume(paused.id)
        events = []
        assert client.wait(paused.id, events.append).outcome.test_score > 0.7
    assert any(event.kind == "resumed" and event.step > 0 for event in events)
    [stored_model] = (tmp_path / "bucket" / "jobs" / finished.id).glob("*/bundle/model.onnx")
    assert (tmp_path / "bundle" / "model.onnx").read_bytes() == stored_model.read_bytes()


def test_an_interrupted_run(release, tmp_path, monkeypatch):
    monkeypatch.chdir(unpack_fixture(release, "run", tmp_path))
    assert "Resumed from step" in run_cli(*RUN_ARGUMENTS).stderr
    assert json.loads((tmp_path / "model" / "report.json").read_text())["test"]["accuracy"] > 0.9
