"""Live pages, driven by synthetic job events."""

from dataclasses import replace

from playwright.sync_api import expect

from cnasv.domain.history import MAX_PROGRESS_POINTS, read_downsampled_events
from cnasv.infra import tables
from nas_core.schema.events import BestNetworkChanged, Resumed
from tests.dashboard.browser_helpers import (
    click_button,
    consume_expected_errors,
    expect_losses,
    expect_state,
    get_card,
    get_chart_points,
    submit_dialog,
)
from tests.dashboard.fakes import FakeJob, make_candidate_events, make_progress_events
from tests.service.polling import wait_until


def open_fake_job(page, service):
    """Create a job without a worker, open its page and return it."""
    job = FakeJob(service.backends)
    page.goto(f"{service.url}/#/jobs/{job.id}")
    return job


def test_charts_rewind_when_attempt_resumes_or_restarts(page, service):
    job = open_fake_job(page, service)
    first_attempt = make_progress_events(range(1, 11))
    candidate_events = make_candidate_events(9)
    # The class count identifies each network in the architecture graph.
    early_best = BestNetworkChanged(
        job.plan.initial_blueprint.adapt_to_dataset(job.plan.initial_blueprint.image, 5)
    )
    late_best = BestNetworkChanged(
        job.plan.initial_blueprint.adapt_to_dataset(job.plan.initial_blueprint.image, 7)
    )
    job.emit_events(
        *first_attempt, *candidate_events[:3], early_best, *candidate_events[3:], late_best
    )
    expect_losses(page, first_attempt)
    expect(get_card(page, "Architecture")).to_contain_text("7 classes")

    job.start_attempt(Resumed(4))
    resumed_attempt = make_progress_events([6, 7], loss=9)
    job.emit_events(*resumed_attempt)
    expect_losses(page, first_attempt[:4] + resumed_attempt)
    expect(page.get_by_role("option")).to_have_count(4)
    expect(get_card(page, "Architecture")).to_contain_text("5 classes")

    job.start_attempt()
    restarted_attempt = make_progress_events([20, 21], loss=3)
    job.emit_events(*restarted_attempt)
    expect_losses(page, restarted_attempt)
    expect(page.get_by_role("option")).to_have_count(0)
    expect(get_card(page, "Architecture")).to_contain_text("2 classes")


def test_lineage_handles_diverged_candidate_and_missing_parent(page, service):
    root, *others = make_candidate_events(8)
    diverged = replace(root, candidate=replace(root.candidate, diverged=True, fitness=0))
    missing_id = max(others[-1].candidate.parents)
    emitted_events = [event for event in others if event.candidate.id != missing_id]
    open_fake_job(page, service).emit_events(diverged, *emitted_events)
    tree = get_card(page, "Family tree")
    scores = [event.candidate.fitness for event in emitted_events]
    expect(tree.get_by_role("option")).to_have_count(7)
    expect(tree.locator("[data-diverged=true]")).to_have_count(1)
    expect(tree.locator(".legend li").first).to_contain_text(f"{min(scores):.1%}")
    assert wait_until(lambda: get_chart_points(page, "Score"))[0] == [
        emitted_events[0].step,
        scores[0],
    ]
    tree.locator("#candidate-7").click()
    expect(tree.locator(".caption")).to_contain_text(f"{scores[-1]:.1%}")


def test_compare_page_polls_only_new_events(page, service):
    job = FakeJob(service.backends)
    points = make_progress_events(range(1, 9))
    job.emit_events(*points[:4])
    page.goto(f"{service.url}/#/compare?jobs={job.id},{job.id}&measure=loss")
    expect_losses(page, points[:4], "Curves")
    job.emit_events(*points[4:])
    expect_losses(page, points, "Curves")
    assert sum(url.endswith("history?after=0") for url in page.requested_urls) == 1
    click_button(page, "Score")
    expect(get_card(page, "Curves")).to_contain_text("None of these jobs has reported its score.")
    expect(get_card(page, "Curves").get_by_role("listitem")).to_contain_text("(accuracy)")


def test_requeuing_job_is_editable_and_open_dialog_closes_when_it_ends(page, service):
    job = open_fake_job(page, service)
    with service.backends.transaction() as session:
        session.get_one(tables.Job, job.id).request = "requeue"
    submit_dialog(page, "Edit", "Save", Name="Renamed", Priority="7")
    expect(page.get_by_role("heading", level=1)).to_have_text("Renamed")
    assert job.get_row().priority == 7
    expect_state(page, "Requeuing")
    click_button(page, "Cancel")
    expect(page.get_by_role("dialog")).to_be_visible()
    job.set_state("failed")
    expect_state(page, "Failed")
    expect(page.get_by_role("dialog")).to_have_count(0)


def test_lineage_tree_supports_keyboard_navigation(page, service):
    candidate_events = make_candidate_events(8)
    open_fake_job(page, service).emit_events(*candidate_events)
    tree = get_card(page, "Family tree")
    best = max(candidate_events, key=lambda event: event.candidate.fitness).candidate
    expect(tree.locator(".caption")).to_contain_text(f"#{best.id}, the best,")
    expect(tree.locator(".edge.crossover")).to_have_count(2)
    tree.get_by_role("listbox").press("ArrowLeft")
    expect(tree.locator(".caption strong")).to_have_text(f"#{best.parents[0]}")


def test_failed_job_shows_error_and_updates_after_any_client_retries_it(page, service):
    job = open_fake_job(page, service)
    job.set_state("failed", error="<b>The disk is full.</b>")
    expect(page.get_by_role("alert")).to_contain_text("<b>The disk is full.</b>")
    click_button(page, "Retry")
    expect_state(page, "Queued")
    expect(page.get_by_role("log").get_by_text("Queued")).to_have_count(2)
    job.set_state("failed")
    expect_state(page, "Failed")
    job.start_attempt()
    points = make_progress_events([1, 2])
    job.emit_events(*points)
    expect_state(page, "Running")
    expect_losses(page, points)


def test_unknown_job_links_to_job_list(page, service):
    page.goto(f"{service.url}/#/jobs/000000000000")
    expect(page.get_by_role("link", name="See your jobs")).to_be_visible()
    consume_expected_errors(page, "404")


def test_long_history_is_downsampled_and_keeps_spikes_and_other_events(backends):
    job = FakeJob(backends)
    count = 3 * MAX_PROGRESS_POINTS
    job.emit_events(
        *make_progress_events(range(1, count), loss=1),
        *make_candidate_events(5),
        *make_progress_events([count], loss=100),
    )
    with backends.transaction() as session:
        row = session.get_one(tables.Job, job.id)
        events = read_downsampled_events(session, row)
        [latest] = read_downsampled_events(session, row, after=row.event_count - 1)
    assert (latest["step"], latest["loss"]) == (count, 100)
    points = [event for event in events if event["kind"] == "progress"]
    steps = [point["step"] for point in points]
    assert MAX_PROGRESS_POINTS / 2 < len(points) <= MAX_PROGRESS_POINTS + 1
    assert steps == sorted(set(steps))
    assert steps[-1] == count
    assert {point["loss"] for point in points[:-1]} == {1}
    assert points[-1]["loss"] > 25
    assert sum(event["kind"] == "born" for event in events) == 5


def test_pending_import_shows_its_reason_on_every_page(page, service):
    dataset_id = FakeJob(service.backends).get_row().dataset_id
    with service.backends.transaction() as session:
        session.get_one(tables.Dataset, dataset_id).waiting = "No worker has disk space."
    for route in ("datasets", f"datasets/{dataset_id}", f"jobs/new?dataset={dataset_id}"):
        page.goto(f"{service.url}/#/{route}")
        page.reload()
        expect(page.get_by_role("main")).to_contain_text("No worker has disk space.")
