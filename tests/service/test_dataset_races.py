"""Queueing a job races with deleting or reimporting its dataset, on both databases."""

from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from cnasv.domain import control, datasets, jobs
from cnasv.errors import ConflictError, NotFoundError
from cnasv.failures import AttemptFailure
from cnasv.infra.tables import Dataset, Part
from nas_core.data.options import ImportOptions
from nas_core.schema.options import JobOptions


def run_overlapping(harness, first_action, second_action):
    """Start `second_action` before `first_action` commits, and return its result."""
    with ThreadPoolExecutor(1) as pool:
        with harness.backends.transaction() as session:
            first_action(session)
            session.flush()
            future = pool.submit(harness, second_action)
            wait([future], timeout=0.3)  # Until it has finished, or blocks on a lock.
        return future.result()


@pytest.fixture
def submit_job(harness):
    def insert_job(session):
        dataset = datasets.get_dataset(session, harness.user, harness.dataset.id)
        return jobs.submit_job(session, harness.user, dataset, JobOptions())

    return insert_job


@pytest.fixture
def resume_job(harness):
    job_id = harness.submit_job()
    harness(harness.start_attempt(job_id).release, AttemptFailure("Failed.", "input"))
    return lambda session: control.resume_job(session, job_id)


@pytest.fixture
def delete_dataset(harness):
    return lambda session: datasets.delete_dataset(session, harness.user, harness.dataset.id)


def test_a_deletion_during_a_submission_is_refused(harness, submit_job, delete_dataset):
    with pytest.raises(ConflictError, match="still needs this dataset"):
        run_overlapping(harness, submit_job, delete_dataset)


def test_a_submission_during_a_deletion_is_refused(harness, submit_job, delete_dataset):
    with pytest.raises(NotFoundError, match="no dataset"):
        run_overlapping(harness, delete_dataset, submit_job)


def test_a_deletion_during_a_retry_is_refused(harness, resume_job, delete_dataset):
    with pytest.raises(ConflictError, match="still needs this dataset"):
        run_overlapping(harness, resume_job, delete_dataset)


def test_a_retry_during_a_deletion_is_refused(harness, resume_job, delete_dataset):
    with pytest.raises(ConflictError, match="without its dataset"):
        run_overlapping(harness, delete_dataset, resume_job)


def test_reimport_during_submission_preserves_the_job_dataset(harness, submit_job):
    dataset_id = harness.dataset.id
    part = Part(
        owner_id=harness.user.id, sha256="0", bytes=1, prefix="parts/0", dataset_id=dataset_id
    )
    harness(lambda session: session.add(part))

    def reimport_dataset(session):
        return datasets.reimport_dataset(
            session, harness.user, dataset_id, ImportOptions(task="segmentation")
        )

    assert run_overlapping(harness, submit_job, reimport_dataset).id != dataset_id
    assert harness(lambda session: session.get_one(Dataset, dataset_id)).state == "ready"
