"""What users are told when an attempt ends without storing its latest checkpoint."""

import errno
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from types import SimpleNamespace

import pytest

from cnasv.cli import follow
from cnasv.domain import control, events, leases, workers
from cnasv.domain.attempts import Attempt
from cnasv.failures import DISK_FULL, classify_error
from cnasv.infra.store import directory as directory_store
from cnasv.infra.tables import Dataset
from cnasv.monitor.loop import Monitor
from cnasv.schemas import StateChanged
from cnasv.worker.context import WorkerContext
from cnasv.worker.supervisor import run_job
from nas_core.core.errors import DownloadError
from nas_core.schema.events import Progress
from tests.planning.test_pretrained import save_reference_resnet
from tests.service.polling import wait_until


def simulate_training(harness, job_id, last_step, checkpoint=None):
    attempt = harness.start_attempt(job_id)
    bodies = [asdict(Progress(step, step / 100, 1, 1, 1)) for step in range(10, last_step + 1, 10)]
    harness(events.store_attempt_events, job_id, attempt.number, 0, bodies)
    if checkpoint is not None:
        harness(attempt.publish_checkpoint, {"keys": {}} | checkpoint, "cpu")
    return attempt


def get_reasons(harness, job_id):
    page, _ = harness(events.read_page, job_id, 0)
    return [(event.body["state"], event.body["reason"]) for event in page if "reason" in event.body]


@pytest.mark.parametrize(
    ("checkpoint", "done", "message"),
    [
        (None, 0, "step 50 with no stored checkpoint, so all of it is lost."),
        ({"step": 25}, 0.2, "step 50; what followed the checkpoint at step 25 is lost."),
        ({}, 0.5, "step 50; what followed the last checkpoint is lost."),
    ],
)
def test_a_pause_on_a_full_disk_reports_the_loss_until_the_job_resumes(
    harness, checkpoint, done, message
):
    job_id = harness.submit_job()
    attempt = simulate_training(harness, job_id, 50, checkpoint)
    harness(control.pause_job, job_id)
    harness(attempt.release, DISK_FULL)
    job = harness.get_job(job_id)
    assert job.error == f"{DISK_FULL.message} Training had reached at least {message}"
    assert (job.done, get_reasons(harness, job_id)[-1]) == (done, ("paused", job.error))
    harness(control.resume_job, job_id)
    assert harness.get_job(job_id).error is None


def test_a_pause_with_a_checkpoint_reports_nothing(harness):
    job_id = harness.submit_job()
    attempt = simulate_training(harness, job_id, 50, {"step": 50})
    harness(control.pause_job, job_id)
    harness(attempt.release)
    assert (harness.get_job(job_id).error, get_reasons(harness, job_id)[-1]) == (
        None,
        ("paused", None),
    )


def test_a_worker_that_stops_without_reporting_has_its_loss_reported(harness):
    job_id = harness.submit_job()
    simulate_training(harness, job_id, 50, {"step": 25})
    harness(workers.deregister_worker, "w")
    state, reason = get_reasons(harness, job_id)[-1]
    assert (state, harness.get_job(job_id).interruption_count) == ("queued", 0)
    assert "the checkpoint at step 25 is lost" in reason


def test_a_hub_outage_requeues_the_job(harness):
    job_id = harness.submit_job()
    harness(harness.start_attempt(job_id).release, classify_error(DownloadError("HTTP 503")))
    assert get_reasons(harness, job_id)[-1] == ("queued", "HTTP 503")


def test_the_cli_prints_the_reasons(capsys):
    def replay_events(_, on_event):
        for state in ("running", "queued", "paused"):
            on_event(StateChanged(state, f"Why {state}."))

    client = SimpleNamespace(wait=replay_events, job=lambda _: SimpleNamespace(waiting=None))
    follow.follow_job(client, "j")
    expected = ["Why running.", "Retrying. Why queued.", "Paused. Why paused."]
    assert capsys.readouterr().err.strip().splitlines() == expected


@pytest.mark.parametrize("urls", ["embedded"], indirect=True)
def test_a_real_job_pauses_then_resumes_without_its_weights_and_stops_on_a_full_store(
    harness, shapes_data, tmp_path, monkeypatch
):
    settings = harness.backends.settings
    settings.checkpoint_seconds = 0.2
    settings.lease_seconds = 120
    settings.pretrained_dir = tmp_path / "pretrained"
    settings.pretrained_dir.mkdir()
    save_reference_resnet(settings.pretrained_dir / "model")
    context = WorkerContext(harness.backends, settings.home / "w")
    files = context.disk.upload_dataset(shapes_data.directory, "datasets/ready/import-1")
    harness.update_all(Dataset, prefix="datasets/ready/import-1", files=files)
    job_id = harness.submit_job(pretrained="model", strategy="evolution", steps=2000)
    monitor = Monitor(harness.backends)

    def run_until(condition, stop):
        def poll():
            monitor.store_logs()
            return future.done() or condition(harness.get_job(job_id))

        harness(leases.grant_leases, 120)
        with ThreadPoolExecutor(1) as pool:
            future = pool.submit(run_job, context, Attempt(job_id, harness.get_job(job_id).attempt))
            try:
                wait_until(poll, 240)
            finally:
                stop()

    run_until(
        lambda job: job.checkpoint and not job.checkpoint["needs_pretrained"],
        lambda: harness(control.pause_job, job_id),
    )
    assert get_reasons(harness, job_id)[-1] == ("paused", None)
    paused = harness.get_job(job_id)

    def fill_store(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    shutil.rmtree(settings.pretrained_dir)
    monkeypatch.setattr(directory_store, "_fsync", fill_store)
    harness(control.resume_job, job_id)
    warning = "The latest checkpoint could not be stored: the object store is full."
    run_until(
        lambda _: ("running", warning) in get_reasons(harness, job_id), context.shutting_down.set
    )
    state, reason = get_reasons(harness, job_id)[-1]
    assert state == "queued" and reason.startswith(warning)
    assert reason.endswith(f"the checkpoint at step {paused.checkpoint['step']:,} is lost.")
    assert not [key for key in harness.backends.store.list_keys("jobs") if ".partial" in key]
