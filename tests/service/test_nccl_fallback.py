"""When a job stops using NCCL. The GPUs are database rows, and the errors are simulated."""

import pytest

from cnasv.domain import control, events, leases
from cnasv.domain.attempts import Attempt
from cnasv.failures import LEASE_EXPIRED, classify_error
from cnasv.worker.context import WorkerContext
from cnasv.worker.supervisor import _Supervisor
from nas_core.core.errors import PeerLostError

NCCL_ERROR = classify_error(PeerLostError("ncclCommInitRank failed: unhandled system error"))


def start_attempt(harness, job_id):
    """Return the next attempt, and whether its ranks are allowed to use NCCL."""
    harness(leases.grant_leases, 60)
    attempt = Attempt(job_id, harness.get_job(job_id).attempt)
    context = WorkerContext(harness.backends, harness.backends.settings.home / "w")
    supervisor = _Supervisor(context, attempt, harness(attempt.claim, "w"))
    config = supervisor._make_rank_config(0, context.settings.home, context.settings.home)
    return attempt, config.use_nccl


def test_nccl_failure_switches_the_job_to_gloo_permanently(harness):
    harness.add_worker("w", 2, kind="gpu")
    job_id = harness.submit_job(devices=2)
    attempt, use_nccl = start_attempt(harness, job_id)
    assert use_nccl
    harness(attempt.publish_rendezvous, {"endpoint": ["127.0.0.1", 1]})
    harness(attempt.release, NCCL_ERROR)
    reason = harness(events.read_page, job_id, 0)[0][-1].body["reason"]
    assert "ncclCommInitRank failed" in reason and "now uses Gloo" in reason
    for _ in range(2):
        attempt, use_nccl = start_attempt(harness, job_id)
        assert not use_nccl
        assert "endpoint" not in harness(attempt.renew, "w", 60).rendezvous
        harness(attempt.publish_rendezvous, {"endpoint": ["127.0.0.1", 2]})
        assert harness(attempt.renew, "w", 60).rendezvous["endpoint"] == ["127.0.0.1", 2]
        harness(control.pause_job, job_id)
        harness(attempt.release)
        harness(control.resume_job, job_id)


@pytest.mark.parametrize("urls", ["embedded"], indirect=True)
@pytest.mark.parametrize(
    ("kind", "device_count", "failure", "has_checkpoint", "expected_use_nccl"),
    [
        ("gpu", 2, classify_error(RuntimeError("NCCL communicator was aborted")), False, False),
        ("gpu", 2, NCCL_ERROR, True, True),
        ("gpu", 2, classify_error(PeerLostError("Connection closed by peer")), False, True),
        ("gpu", 2, LEASE_EXPIRED, False, True),
        ("gpu", 1, NCCL_ERROR, False, True),
        ("cpu", 2, NCCL_ERROR, False, True),
    ],
)
def test_only_a_failure_that_points_to_nccl_disables_it(
    harness, kind, device_count, failure, has_checkpoint, expected_use_nccl
):
    harness.add_worker("w", 2, kind=kind)
    job_id = harness.submit_job(devices=device_count)
    attempt, _ = start_attempt(harness, job_id)
    if has_checkpoint:
        harness(attempt.publish_checkpoint, {"keys": {"a": f"{attempt.prefix}/a"}}, kind)
    harness(attempt.release, failure)
    assert start_attempt(harness, job_id)[1] == expected_use_nccl
