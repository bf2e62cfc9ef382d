"""Interrupted multipart uploads, on MinIO."""

import pytest
from minio import Minio

from cnasv.domain import control
from cnasv.infra.store.s3 import PART_BYTES
from cnasv.monitor.garbage_collector import collect_garbage

pytestmark = pytest.mark.parametrize("urls", ["cluster"], indirect=True)
CONTENT = bytes(PART_BYTES + 1)


def interrupt_upload(store, key):
    """Upload all parts, and then stop without completing or aborting, as a killed process does."""

    def exit_process(*_):
        raise SystemExit

    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Minio, "_complete_multipart_upload", exit_process)
        store.put(key, CONTENT)
    assert count_uploads(store, key) == 1


def count_uploads(store, key):
    return len(store._client._list_multipart_uploads(store._bucket, prefix=key).uploads)


def test_garbage_collection_aborts_uploads_except_those_of_a_running_attempt(harness):
    store = harness.backends.store
    job_id = harness.submit_job()
    lost_attempt = harness.start_attempt(job_id)
    interrupt_upload(store, f"{lost_attempt.prefix}/state")
    harness(lost_attempt.release)
    running_attempt = harness.start_attempt(job_id)
    interrupt_upload(store, f"{running_attempt.prefix}/state")
    collect_garbage(harness.backends)
    assert count_uploads(store, f"{lost_attempt.prefix}/state") == 0
    assert count_uploads(store, f"{running_attempt.prefix}/state") == 1

    harness(running_attempt.release)
    harness(control.delete_job, job_id)
    collect_garbage(harness.backends)
    assert count_uploads(store, f"{running_attempt.prefix}/state") == 0
    assert store.list_keys("jobs") == []


def test_a_successful_retry_aborts_the_earlier_upload(backends):
    interrupt_upload(backends.store, "jobs/a/state")
    backends.store.put("jobs/a/state", CONTENT)
    assert count_uploads(backends.store, "jobs/a/state") == 0
    assert backends.store.list_keys("jobs") == ["jobs/a/state"]
    assert backends.store.read("jobs/a/state") == CONTENT
