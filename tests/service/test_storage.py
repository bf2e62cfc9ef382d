"""What is kept, shared and deleted, in the object store and on a worker's disk."""

import hashlib
import io
import os

import pytest

from cnasv.domain import control, datasets, garbage, uploads, workers
from cnasv.domain.import_scheduling import assign_imports
from cnasv.domain.imports import IMPORT_LEASES, ImportAttempt
from cnasv.errors import ConflictError, NotFoundError
from cnasv.failures import AttemptFailure
from cnasv.gateway.routes.uploads import _create_dataset_from_parts, _store_part
from cnasv.infra.tables import Dataset, GarbagePrefix, Job, Part, Worker
from cnasv.monitor.garbage_collector import collect_garbage
from cnasv.worker import disk
from cnasv.worker.bundles import CorruptBundleError, store_bundle
from nas_core.core.errors import InputError
from nas_core.data.options import ImportOptions
from tests.samples import write_directory
from tests.service.harness import OUTCOME


def upload_part(harness, user, content):
    return _store_part(harness.backends, user.id, io.BytesIO(content))


def upload_dataset(harness, user, *contents):
    hashes = [upload_part(harness, user, content).sha256 for content in contents]
    return _create_dataset_from_parts(harness.backends, user.id, "d", hashes, ImportOptions())


def finish_import(harness, dataset_id):
    harness(assign_imports, 60)
    [(_, _, attempt_number)] = harness(IMPORT_LEASES.list_unclaimed)
    attempt = ImportAttempt(dataset_id, attempt_number)
    harness.backends.store.put(f"{attempt.prefix}/shard", b"pixels")
    assert harness(attempt.succeed, ["shard"], None)


def collect_and_read_remaining(harness, *prefixes):
    harness.update_all(GarbagePrefix, due_at=0)
    collect_garbage(harness.backends)
    store = harness.backends.store
    return sorted(store.read(key) for prefix in prefixes for key in store.list_keys(prefix))


def test_equal_content_is_stored_once_and_freed_with_its_last_dataset(harness):
    other = harness.add_user("b")
    first = upload_dataset(harness, harness.user, b"head", b"tail", b"head")
    finish_import(harness, first.id)
    duplicate = upload_dataset(harness, harness.user, b"head", b"tail", b"head")
    other_dataset = upload_dataset(harness, other, b"tail")
    assert (first.bytes, duplicate.state, other_dataset.state) == (12, "ready", "importing")
    harness(datasets.delete_dataset, harness.user, first.id)
    assert collect_and_read_remaining(harness, "parts", "datasets") == [b"head", b"pixels", b"tail"]
    harness(datasets.delete_dataset, harness.user, duplicate.id)
    assert collect_and_read_remaining(harness, "parts", "datasets") == [b"tail"]
    harness(datasets.delete_dataset, other, other_dataset.id)
    assert collect_and_read_remaining(harness, "parts", "datasets") == []


def test_hash_gives_no_access_to_another_users_part(harness):
    upload_dataset(harness, harness.user, b"private")
    other_user = harness.add_user("b")
    sha256 = hashlib.sha256(b"private").hexdigest()
    with pytest.raises(NotFoundError):
        harness(uploads.get_part, other_user.id, sha256)
    with pytest.raises(InputError, match="have not been uploaded"):
        harness(uploads.find_parts, other_user.id, [sha256])


def test_reimport_never_changes_a_jobs_dataset(harness):
    dataset = upload_dataset(harness, harness.user, b"x")
    options = ImportOptions(task="classification")
    finish_import(harness, dataset.id)
    assert harness(datasets.reimport_dataset, harness.user, dataset.id, options).id == dataset.id
    assert collect_and_read_remaining(harness, "datasets") == []
    finish_import(harness, dataset.id)
    job_id = harness.submit_job(harness(datasets.get_dataset, harness.user, dataset.id))
    assert (
        harness(datasets.reimport_dataset, harness.user, dataset.id, ImportOptions()).id
        != dataset.id
    )
    with pytest.raises(ConflictError, match=f"Job {job_id} still needs"):
        harness(datasets.delete_dataset, harness.user, dataset.id)
    assert collect_and_read_remaining(harness, "parts", "datasets") == [b"pixels", b"x"]


def test_only_referenced_objects_and_those_of_a_running_attempt_are_kept(harness):
    job_id = harness.submit_job()
    put = harness.backends.store.put
    put("jobs/unknown/attempt-1/x", b"another service's")
    first = harness.start_attempt(job_id)
    for name in ("published", "unpublished"):
        put(f"{first.prefix}/{name}", name.encode())
    harness(first.publish_checkpoint, {"keys": {"x": f"{first.prefix}/published"}}, "cpu")
    harness(first.release)
    second = harness.start_attempt(job_id)
    put(key := f"{second.prefix}/model", b"model")
    assert collect_and_read_remaining(harness, "jobs") == [
        b"another service's",
        b"model",
        b"published",
    ]
    with pytest.raises(ConflictError, match="in state running"):
        harness(control.delete_job, job_id)
    harness(second.succeed, {"model.onnx": {"key": key}}, OUTCOME)
    assert collect_and_read_remaining(harness, "jobs") == [b"another service's", b"model"]
    harness(control.delete_job, job_id)
    assert collect_and_read_remaining(harness, "jobs") == [b"another service's"]


def test_abandoned_parts_checkpoints_and_workers_expire(harness):
    upload_dataset(harness, harness.user, b"used")
    upload_part(harness, harness.user, b"half an upload")
    attempt = harness.start_attempt(harness.submit_job())
    harness.backends.store.put(key := f"{attempt.prefix}/state", b"checkpoint")
    harness(attempt.publish_checkpoint, {"keys": {"state": key}}, "cpu")
    harness(attempt.release, AttemptFailure("no", "input"))
    harness(garbage.expire_abandoned)
    assert collect_and_read_remaining(harness, "parts", "jobs") == [
        b"checkpoint",
        b"half an upload",
        b"used",
    ]
    for table, column in [(Part, "created_at"), (Job, "changed_at"), (Worker, "alive_until")]:
        harness.update_all(table, **{column: 0})
    harness(garbage.expire_abandoned)
    harness(workers.delete_stale_workers)
    assert (
        collect_and_read_remaining(harness, "parts", "jobs"),
        harness(workers.list_workers, harness.user),
    ) == (
        [b"used"],
        [],
    )


def test_truncated_stored_bundle_is_detected(backends, tmp_path, monkeypatch):
    directory = write_directory(tmp_path / "bundle", {"model.onnx": b"whole"})
    monkeypatch.setattr(backends.store, "put_file", lambda key, _: backends.store.put(key, b"who"))
    with pytest.raises(CorruptBundleError):
        store_bundle(backends.store, directory, "jobs/a")


def test_cache_evicts_deleted_and_oldest_datasets_but_not_pinned_ones(backends, monkeypatch):
    monkeypatch.setattr(disk, "MIN_FREE_FRACTION", 0)
    cache = disk.Disk(root := backends.settings.home / "w", backends.store, cache_bytes=250)
    datasets_by_name = {
        name: Dataset(prefix=f"datasets/{name}", files=["shard"]) for name in "abcde"
    }
    for age, (name, dataset) in enumerate(datasets_by_name.items()):
        backends.store.put(f"datasets/{name}/shard", bytes(100))
        with cache.fetch_dataset(dataset, lambda: None) as directory:
            os.utime(directory, (age, age))
    with cache.fetch_dataset(datasets_by_name["a"], lambda: None):
        cache.evict({f"datasets/{name}" for name in "bcd"})
    assert sorted(path.name[-1] for path in (root / "datasets").iterdir()) == ["a", "d"]
