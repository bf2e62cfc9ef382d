"""Gateway, monitor and worker as processes, on the embedded backends and on real servers."""

import csv
import json

import nas_core
from tests.samples import FASHION
from tests.service.polling import wait_until
from tests.service.processes import filter_alive, find_descendants, run_cli, run_service


def test_from_upload_to_predictions(environment, shapes_directory, tmp_path):
    home = tmp_path / "home"
    model = tmp_path / "model"
    with run_service(home, environment) as service:
        dataset = json.loads(service.run_command("upload", shapes_directory, "--json").stdout)
        assert dataset["report"]["splits"] == {"train": 129, "val": 16, "test": 35}
        job_id = service.run_command(
            "submit", dataset["id"], "--steps", 80, "--strategy", "evolution"
        ).stdout.strip()
        lines = service.run_command("watch", job_id, "--json").stdout.splitlines()
        service.run_command("download", job_id, "--out", model)
        assert "succeeded" in service.run_command("jobs").stdout
        roles = find_descendants(service.process)
    assert (len(roles), filter_alive(roles), service.process.returncode) == (3, [], 0)
    assert not any("Traceback" in log.read_text() for log in (home / "logs").iterdir())
    embedded_files = {"state.db", "queues.db", "store"} & {path.name for path in home.iterdir()}
    assert len(embedded_files) == (0 if environment else 3)

    report = json.loads((model / "report.json").read_text())
    events = [*map(json.loads, lines)]
    candidates = [event["candidate"] for event in events if event["kind"] == "born"]
    assert candidates == report["candidates"]
    [plan] = [event["plan"] for event in events if event["kind"] == "planned"]
    assert plan == report["plan"]
    assert "legs" in plan and "growth_stages" not in plan  # Stored keys, not field names.
    assert events[-1]["state"] == "succeeded"
    assert report["test"]["accuracy"] > 0.9

    run_cli("predict", model, shapes_directory, "--out", tmp_path / "predictions")
    with (tmp_path / "predictions" / "predictions.csv").open() as stream:
        predictions = {row["file"]: row["label"] for row in csv.DictReader(stream)}
    with (model / "predictions.csv").open() as stream:
        assert all(predictions[row["file"]] == row["label"] for row in csv.DictReader(stream))
    assert len(predictions) == 180
    assert json.loads(run_cli("bench", model, "--json").stdout)["latency_ms"] > 0


def test_job_survives_pause_killed_rank_and_worker_change(environment, shapes_directory, tmp_path):
    options = {"steps": 300, "max_params": 30_000, "strategy": "evolution"}
    with run_service(tmp_path / "home", environment) as service:
        client = service.client()
        job = client.submit(client.upload(FASHION).id, **options)
        next(event for _, event in client.events(job.id) if event.kind == "previewed")
        client.pause(job.id)
        wait_until(lambda: client.job(job.id).state == "paused")
        download_output = service.run_command(
            "download", job.id, "--out", tmp_path / "preview"
        ).stderr
        assert "not yet tested" in download_output
        image = next(shapes_directory.glob("*/*.png"))
        assert client.predict(job.id, image).label in nas_core.load(tmp_path / "preview").classes
        assert not find_descendants(service.process, "worker.rank")
        client.resume(job.id)
        wait_until(lambda: find_descendants(service.process, "worker.rank"))[0].kill()
        wait_until(lambda: client.job(job.id).attempt == 3)
    with run_service(tmp_path / "home", environment | {"CNASV_WORKER_NAME": "another"}) as service:
        client = service.client()
        events = []
        client.wait(job.id, events.append)
        client.download(job.id, tmp_path / "preview").rename(tmp_path / "served")
    assert any(event.kind == "resumed" and event.step > 0 for event in events)
    assert any("Killed" in (getattr(event, "reason", None) or "") for event in events)
    nas_core.train(FASHION, tmp_path / "direct", **options)
    served, direct = (
        (tmp_path / name / "model.safetensors").read_bytes() for name in ("served", "direct")
    )
    assert served == direct
