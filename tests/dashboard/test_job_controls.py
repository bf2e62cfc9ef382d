"""Controlling a real training job, with each role in a process that the test can stop."""

import re

import pytest
from playwright.sync_api import expect

from cnasv.client import Client
from cnasv.domain.history import read_downsampled_events
from cnasv.infra import tables
from nas_core.schema.events import Progress
from tests.dashboard.browser_helpers import (
    click_button,
    click_link,
    consume_expected_errors,
    expect_losses,
    expect_state,
    get_card,
    submit_dialog,
)
from tests.service.polling import wait_until


@pytest.fixture(scope="module")
def service(service):
    """Add a monitor and a worker to the gateway."""
    service.start_role("monitor")
    service.start_role("worker", CNASV_WORKER_NAME="studio")
    return service


@pytest.fixture
def client(service):
    """Yield the admin's API client."""
    with Client(service.url, service.token) as api_client:
        yield api_client


def read_progress_events(service, job):
    """Return the job's `Progress` events from the database."""
    with service.backends.transaction() as session:
        events = read_downsampled_events(session, session.get_one(tables.Job, job.id))
    return [Progress(**event) for event in events if event["kind"] == Progress.kind]


def restart_gateway(page, service, job):
    """Stop the gateway until the job has made progress, and check the outage notice."""
    service.stop_gateway()
    event_count = len(read_progress_events(service, job))
    expect(page.get_by_text("cannot be reached")).to_be_visible()
    wait_until(lambda: len(read_progress_events(service, job)) > event_count)
    service.start_gateway()
    expect(page.get_by_text("cannot be reached")).to_be_hidden()


def test_job_controls_work_across_page_reload_and_gateway_restart(
    page, service, client, shapes_directory, tmp_path
):
    dataset = client.upload(shapes_directory)
    running_job = client.submit(dataset.id, strategy="baseline", budget="20m")
    queued_job = client.submit(dataset.id, strategy="baseline", budget="20m")
    click_link(page, "Cluster")
    expect(get_card(page, "studio")).to_contain_text(running_job.id[:6])
    page.goto(f"{service.url}/#/jobs/{queued_job.id}")
    expect(page.locator(".notice")).to_contain_text("Waiting to start")
    submit_dialog(page, "Cancel", "Cancel the job")
    expect_state(page, "Cancelled")
    submit_dialog(page, "Delete", "Delete")
    click_link(page, f"Job {running_job.id[:6]}")

    expect(get_card(page, "Loss").locator("canvas")).to_be_visible()
    page.reload()
    expect(get_card(page, "Loss").locator("canvas")).to_be_visible()
    restart_gateway(page, service, running_job)
    click_button(page, "Pause")
    expect_state(page, "Paused")
    expect_losses(page, read_progress_events(service, running_job))
    expect(page.get_by_role("log").get_by_text("Training the final network")).to_have_count(1)
    consume_expected_errors(page, "net::ERR_")

    click_link(page, "Cluster")
    for button, state in [("Drain", "Draining"), ("Undrain", "Online")]:
        click_button(page, button)
        expect(get_card(page, "studio").locator(".badge")).to_have_text(state)
    page.go_back()
    submit_dialog(page, "Extend", "Set the budget", Budget="3h")
    click_button(page, "Resume")
    expect(page.locator(".stats")).to_contain_text(re.compile("Time left(2h 5|3h)"))
    submit_dialog(page, "Finish now", "Finish now")
    expect(page.get_by_role("main")).to_contain_text("finished early on request")
    assert queued_job.id not in [job.id for job in client.jobs()]
    click_link(page, "Search and training")
    expect_losses(page, read_progress_events(service, running_job))

    client.delete_dataset(dataset.id)
    click_link(page, "Results")
    expect(get_card(page, "Worst mistakes")).to_contain_text("deleted with their dataset")
    sizes = {artifact.name: artifact.bytes for artifact in client.artifacts(running_job.id)}
    report = client.download(running_job.id, tmp_path) / "report.html"
    assert report.stat().st_size == sizes["report.html"]
    with page.expect_download() as download:
        click_link(page, "Download the model")
    assert download.value.path().stat().st_size == sizes["bundle.zip"]
    click_link(page, "Run again")
    expect(page.locator(".notice")).to_contain_text("That dataset was deleted")
    consume_expected_errors(page, "404")
