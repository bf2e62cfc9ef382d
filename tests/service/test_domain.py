"""The domain layer's invariants, on both databases."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import urllib3

from cnasv.domain import control, events, jobs, leases, queue, users, workers
from cnasv.domain.attempts import Attempt
from cnasv.domain.import_scheduling import assign_imports
from cnasv.domain.imports import IMPORT_LEASES, ImportAttempt
from cnasv.domain.leases import JOB_LEASES
from cnasv.errors import ConflictError
from cnasv.failures import LEASE_EXPIRED, MAX_INTERRUPTION_COUNT, OUT_OF_MEMORY, AttemptFailure
from cnasv.infra.tables import Dataset
from cnasv.monitor.loop import Monitor
from cnasv.schemas import JobChange
from cnasv.worker import lease_holder, outbox
from cnasv.worker.context import WorkerContext
from deploy.servers import find_free_port
from tests.service.harness import OUTCOME


def make_note_events(*texts):
    return [{"kind": "note", "text": text} for text in texts]


def test_devices_are_granted_by_priority_then_arrival(harness):
    first = harness.submit_job()
    second = harness.submit_job()
    urgent = harness.submit_job(priority=5)
    harness(leases.grant_leases, 60)
    assert harness.get_leased_job_ids() == {urgent, first}
    harness(control.cancel_job, first)
    harness(leases.grant_leases, 60)
    assert harness.get_leased_job_ids() == {urgent, second}


def test_concurrent_monitors_never_lease_a_job_or_device_twice(harness):
    submitted = [harness.submit_job() for _ in range(6)]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda _: harness(leases.grant_leases, 60), range(24)))
    assert [harness.get_job(job_id).attempt for job_id in submitted] == [1, 1, 0, 0, 0, 0]


def test_a_repeated_message_is_claimed_once(harness):
    job_id = harness.submit_job()
    harness(leases.grant_leases, 60)
    with ThreadPoolExecutor(4) as pool:
        claims = list(pool.map(lambda _: harness(Attempt(job_id, 1).claim, "w"), range(4)))
    assert sum(claim is not None for claim in claims) == 1


def test_an_attempt_that_lost_its_lease_changes_nothing(harness):
    job_id = harness.submit_job()
    stale = harness.start_attempt(job_id)
    harness.expire_leases()
    harness(JOB_LEASES.release_expired, 60)
    for restarted in (False, True):
        if restarted:
            harness.start_attempt(job_id)
        before = harness.get_history(job_id)
        assert not harness(stale.claim, "w")
        assert not harness(stale.renew, "w", 60)
        assert not harness(stale.publish_checkpoint, {"keys": {}}, "cpu")
        assert not harness(stale.succeed, {}, OUTCOME)
        harness(stale.release, AttemptFailure("late", "input"))
        harness(events.store_attempt_events, job_id, stale.number, 0, make_note_events("late"))
        assert harness.get_history(job_id) == before
    assert (harness.get_job(job_id).state, harness.get_leased_job_ids()) == ("running", {job_id})


def test_error_is_tried_three_times_and_invalid_input_once(harness):
    crashing_job = harness.submit_job()
    invalid_job = harness.submit_job()
    harness(harness.start_attempt(invalid_job).release, AttemptFailure("no", "input"))
    for _ in range(3):
        harness(harness.start_attempt(crashing_job).release, AttemptFailure("boom", "error"))
    assert harness.get_history(invalid_job) == ["queued", "running", "failed"]
    assert harness.get_history(crashing_job) == ["queued", "running"] * 3 + ["failed"]
    assert (harness.get_job(crashing_job).error, harness.get_leased_job_ids()) == ("boom", set())


def test_events_are_stored_once_and_in_order_however_they_arrive(harness):
    job_id = harness.submit_job()
    attempt = harness.start_attempt(job_id)
    for first, texts in [(2, "cd"), (0, "ab"), (0, "ab"), (1, "bc"), (4, "e"), (2, "cde")]:
        harness(
            events.store_attempt_events, job_id, attempt.number, first, make_note_events(*texts)
        )
    assert harness.get_history(job_id) == ["queued", "running", *"abcde"]


def test_events_that_the_queue_loses_are_sent_again(harness, monkeypatch):
    attempt = harness.start_attempt(job_id := harness.submit_job())
    event_outbox = outbox.Outbox(harness.backends.queues, attempt)
    monitor = Monitor(harness.backends)
    for body in make_note_events("lost", "next"):
        event_outbox.add(body)
        event_outbox.publish()
    [message] = harness.backends.queues.receive_logs(1)
    # Queued messages outlive an upgrade, so their keys must not change.
    assert set(message) == {"job_id", "attempt", "first", "bodies"}
    monitor.store_logs()
    assert harness.get_history(job_id) == ["queued", "running"]
    monkeypatch.setattr(outbox, "RESEND_SECONDS", 0)
    event_outbox.publish()
    monitor.store_logs()
    assert harness.get_history(job_id) == ["queued", "running", "lost", "next"]


def test_monitor_waits_one_lease_period_after_an_outage(harness, monkeypatch):
    harness.start_attempt(job_id := harness.submit_job())
    harness.expire_leases()
    monitor = Monitor(harness.backends)
    states = {}
    for second in [*range(1000, 1015), *range(1100, 1125)]:
        with monkeypatch.context() as patch:
            patch.setattr("cnasv.monitor.loop.time.time", lambda now=second: now)
            monitor.run_housekeeping()
        states.setdefault(harness.get_job(job_id).state, second)
    assert states == {"running": 1000, "queued": 1120}


def test_pause_resume_and_cancel(harness):
    harness(control.pause_job, job_id := harness.submit_job())
    harness(leases.grant_leases, 60)
    harness(control.resume_job, job_id)
    attempt = harness.start_attempt(job_id)
    harness(control.cancel_job, job_id)
    assert harness(attempt.renew, "w", 60).request == "cancel"
    with pytest.raises(ConflictError, match="being cancelled"):
        harness(control.resume_job, job_id)
    harness(attempt.release)
    harness(control.cancel_job, job_id)
    assert harness.get_history(job_id) == ["queued", "paused", "queued", "running", "cancelled"]


def test_restarted_worker_requeues_jobs_without_counting_a_failure(harness):
    harness.start_attempt(job_id := harness.submit_job())
    harness.add_worker("w", 1)
    assert (harness.get_job(job_id).state, harness.get_job(job_id).interruption_count) == (
        "queued",
        0,
    )


def test_a_job_waits_for_its_import_and_fails_with_it(harness):
    dataset = harness.add_dataset("importing")
    job_id = harness.submit_job(dataset)
    for attempt_number in range(1, MAX_INTERRUPTION_COUNT + 1):
        harness(assign_imports, 60)
        harness(leases.grant_leases, 60)
        assert harness.get_job(job_id).waiting == "The dataset is still being imported."
        assert harness(IMPORT_LEASES.list_unclaimed) == [("w", dataset.id, attempt_number)]
        assert harness(ImportAttempt(dataset.id, attempt_number).claim)
        harness.expire_leases(Dataset)
        harness(IMPORT_LEASES.release_expired, 60)
        assert not harness(ImportAttempt(dataset.id, attempt_number).succeed, [], {})
    harness(jobs.fail_jobs_with_failed_dataset)
    job = harness.get_job(job_id)
    assert (job.state, job.attempt) == ("failed", 0)
    assert "could not be imported" in job.error


def test_store_outage_does_not_count_against_retries(harness):
    job_id = harness.submit_job()
    context = WorkerContext(harness.backends, harness.backends.settings.home / "w")
    for _ in range(4):
        context.register()
        with lease_holder.release_on_error(context, harness.start_attempt(job_id).release):
            urllib3.request("GET", f"http://127.0.0.1:{find_free_port()}", retries=0)
    job = harness.get_job(job_id)
    assert (job.state, job.error_count, job.interruption_count) == ("queued", 0, 0)
    harness(leases.grant_leases, 60)
    assert "cannot reach the object store" in harness.get_job(job_id).waiting


def test_unclaimed_lease_moves_to_another_worker(harness):
    harness.add_worker("w", 1)
    harness.add_worker("x", 2)
    job_id = harness.submit_job()
    for attempt_number, worker in [(1, "w"), (2, "x")]:
        harness(leases.grant_leases, 60)
        assert harness(JOB_LEASES.list_unclaimed) == [(worker, job_id, attempt_number)]
        harness.expire_leases()
        harness(JOB_LEASES.release_expired, 60)
    assert harness.get_job(job_id).interruption_count == 0


def test_backfilled_job_is_requeued_when_its_budget_grows(harness):
    running = harness.start_attempt(harness.submit_job(budget="1h")).job_id
    large = harness.submit_job(devices=2)
    small = harness.submit_job(budget="1m")
    attempt = harness.start_attempt(small)
    for job_id in (running, small):
        harness(control.update_job, job_id, JobChange(budget="9h"))
    assert [harness.get_job(job_id).request for job_id in (running, small)] == [None, "requeue"]
    harness(attempt.release)
    harness(control.update_job, running, JobChange(budget="1h"))
    harness(leases.grant_leases, 60)
    assert (harness.get_leased_job_ids(), harness.get_job(large).state) == ({running}, "queued")


def test_checkpoint_resets_the_interruption_count(harness):
    job_id = harness.submit_job()
    for index in range(2 * MAX_INTERRUPTION_COUNT - 2):
        attempt = harness.start_attempt(job_id)
        if index == MAX_INTERRUPTION_COUNT - 1:
            harness(attempt.publish_checkpoint, {"keys": {}}, "cpu")
        harness(attempt.release, OUT_OF_MEMORY if index < 2 else LEASE_EXPIRED)
    assert (harness.get_job(job_id).state, harness.get_job(job_id).oom_retry_count) == ("queued", 2)
    harness(harness.start_attempt(job_id).release, LEASE_EXPIRED)
    assert (harness.get_job(job_id).state, harness.get_job(job_id).error) == (
        "failed",
        LEASE_EXPIRED.message,
    )
    harness(control.resume_job, job_id)
    assert (harness.get_job(job_id).error, harness.get_job(job_id).checkpoint) == (
        None,
        {"keys": {}},
    )
    assert harness.start_attempt(job_id)


def test_multi_worker_job_waits_for_all_workers_and_is_requeued_if_one_expires(harness):
    harness.add_worker("w", 1, networked=True, horovod=True)
    harness.add_worker("x", 1, networked=True)
    attempt = harness.start_attempt(job_id := harness.submit_job(devices=2))
    assert harness(JOB_LEASES.list_unclaimed) == [("x", job_id, 1)]
    assignment = harness(attempt.claim, "x")
    assert (list(assignment.devices), assignment.collectives) == ([1], "torch")
    for worker, all_ready in [("w", False), ("x", True)]:
        harness(attempt.report_ready, worker)
        assert harness(attempt.renew, "w", 60).all_ready == all_ready
    harness(attempt.renew, "x", -1)
    harness(JOB_LEASES.release_expired, 60)
    assert (harness.get_history(job_id), harness.get_leased_job_ids()) == (
        ["queued", "running", "queued"],
        set(),
    )


def test_lower_usage_goes_first_and_queue_hides_other_users_job_ids(harness):
    harness.add_worker("w", 1)
    other = harness.add_user("b")
    first = harness.submit_job()
    second = harness.submit_job()
    late = harness.submit_job(user=other)
    harness(harness.start_attempt(first).succeed, {}, OUTCOME)
    harness(leases.grant_leases, 60)
    assert harness.get_leased_job_ids() == {late}
    entries = [
        (entry.job_id, entry.user, entry.waiting)
        for entry in harness(queue.list_queue, harness.user, 10)
    ]
    assert entries == [(None, "b", None), (second, "a", "Waiting for a device to become free.")]


def test_draining_worker_stops_and_gets_no_work_even_after_restart(harness):
    attempt = harness.start_attempt(job_id := harness.submit_job())
    harness(workers.set_draining, "w", True)
    assert harness(attempt.renew, "w", 60).draining
    harness.add_worker("w", 2)
    harness(leases.grant_leases, 60)
    assert harness.get_job(job_id).waiting.endswith("eligible devices are draining.")
    harness(workers.set_draining, "w", False)
    assert harness.start_attempt(job_id)


def test_updating_and_finishing_a_job(harness):
    timed_job = harness.submit_job(budget="1h")
    step_job = harness.submit_job(steps=5)
    harness(control.update_job, timed_job, JobChange(budget="2h", priority=4))
    job = harness.get_job(timed_job)
    assert (job.seconds_left, job.priority, job.options["priority"]) == (7200, 4, 4)
    with pytest.raises(ConflictError, match="limited by steps"):
        harness(control.update_job, step_job, JobChange(budget="2h"))
    with pytest.raises(ConflictError, match="not trained yet"):
        harness(control.finish_job, timed_job)
    attempt = harness.start_attempt(timed_job)
    assert harness(attempt.renew, "w", 60).budget == "2h"
    harness(attempt.publish_checkpoint, {"keys": {}}, "cpu")
    harness(control.pause_job, timed_job)
    harness(attempt.release)
    harness(control.finish_job, timed_job)
    assert harness(harness.start_attempt(timed_job).renew, "w", 60).finishing


def test_configured_admin_token_revokes_earlier_ones_and_generated_one_does_not(harness):
    def get_valid_digests():
        return {token.digest for token, _ in harness(users.list_tokens)}

    api_digests = get_valid_digests()
    for secret in ("one gateway's", "another's"):
        harness(users.ensure_admin_token, secret)
    assert len(get_valid_digests() - api_digests) == 2
    for secret in ("chosen", "one gateway's", "chosen"):
        harness(users.ensure_admin_token, secret, True)
    assert len(get_valid_digests() - api_digests) == 1 and api_digests < get_valid_digests()
    assert harness(users.authenticate_token, "chosen").admin


def test_resumed_failed_job_keeps_its_remaining_time(harness):
    job = harness.submit_job(budget="1h")
    harness(harness.start_attempt(job).release, AttemptFailure("No.", "input"))
    harness(control.resume_job, job)
    assert (harness.get_job(job).state, harness.get_job(job).seconds_left) == ("queued", 3600)
