"""The order of imports, why they wait, and imports that do not fit on a worker's disk."""

import errno
import threading
from types import SimpleNamespace

import pytest

from cnasv.cli import follow
from cnasv.domain import cooldowns, leases, workers
from cnasv.domain.import_scheduling import assign_imports
from cnasv.domain.imports import IMPORT_LEASES, ImportAttempt
from cnasv.failures import LEASE_EXPIRED
from cnasv.infra.tables import Dataset, Worker
from cnasv.worker import imports as worker_imports
from cnasv.worker.context import WorkerContext
from cnasv.worker.disk import Disk
from tests.samples import write_directory

GB = 10**9


def add_import(harness, dataset_id, user=None, byte_count=1):
    owner_id = (user or harness.user).id
    columns = {"name": "d", "bytes": byte_count, "content": "0", "options": {}}
    created_at = harness(lambda session: session.query(Dataset).count())
    dataset = Dataset(id=dataset_id, owner_id=owner_id, created_at=created_at, **columns)
    harness(lambda session: session.add(dataset))
    return dataset


def get_dataset(harness, dataset_id):
    return harness(lambda session: session.get_one(Dataset, dataset_id))


def assign_next(harness, lease_seconds=60):
    harness(assign_imports, lease_seconds)
    [(worker_name, dataset_id, attempt_number)] = harness(IMPORT_LEASES.list_unclaimed)
    return worker_name, ImportAttempt(dataset_id, attempt_number)


def run_next(harness):
    worker_name, attempt = assign_next(harness)
    context = WorkerContext(harness.backends, harness.backends.settings.home / worker_name)
    worker_imports.run_import(context, attempt)
    return worker_name


def test_imports_are_round_robin_by_user_including_retries(harness):
    other = harness.add_user("b")
    for dataset_id in ("a1", "a2", "a3", "b1", "b2"):
        add_import(harness, dataset_id, other if dataset_id.startswith("b") else None)
    order = []
    for index in range(6):
        _, attempt = assign_next(harness, lease_seconds=60 * (index + 1))
        order.append(attempt.dataset_id)
        harness(attempt.claim)
        if index == 0:
            harness(attempt.release, LEASE_EXPIRED)
        else:
            harness(attempt.succeed, [], {})
    assert order == ["a1", "b1", "a1", "b2", "a2", "a3"]


def test_idle_workers_are_shared_among_users(harness):
    harness.add_worker("x", 1)
    for dataset_id in ("a1", "a2"):
        add_import(harness, dataset_id)
    add_import(harness, "b1", harness.add_user("b"))
    harness(assign_imports, 60)
    assert {dataset_id for _, dataset_id, _ in harness(IMPORT_LEASES.list_unclaimed)} == {
        "a1",
        "b1",
    }
    assert "another import" in get_dataset(harness, "a2").waiting


def test_every_reason_to_wait_is_recorded_until_the_import_starts(harness):
    job_id = harness.submit_job(add_import(harness, "d"))

    def assert_waits_for(expected):
        harness(assign_imports, 60)
        harness(leases.grant_leases, 60)
        assert expected in get_dataset(harness, "d").waiting
        assert expected in harness.get_job(job_id).waiting

    for cooldown_reason, expected in {
        cooldowns.DISK_FULL: "a worker's disk",
        cooldowns.STORE_FULL: "space in the object store",
        cooldowns.STORE_UNREACHABLE: "reach the object store",
        cooldowns.QUEUE_UNREACHABLE: "job queue",
    }.items():
        harness(cooldowns.start_cooldown, Worker.name == "w", cooldown_reason, 60)
        assert_waits_for(expected)
    harness(workers.set_draining, "w", True)
    assert_waits_for("draining")
    harness(workers.set_draining, "w", False)
    harness(workers.deregister_worker, "w")
    assert_waits_for("none is online")
    harness.add_worker("w", 1)
    _, attempt = assign_next(harness)
    assert "has not started it" in get_dataset(harness, "d").waiting
    harness(attempt.claim)
    assert get_dataset(harness, "d").waiting is None


def test_cli_prints_a_persistent_wait_reason_once(monkeypatch, capsys):
    reasons = iter(["Transient.", "Disk.", "Disk.", "Disk.", None])
    exhausted = threading.Event()

    def get_dataset(_):
        reason = next(reasons, None)
        if reason is None:
            exhausted.set()
        return SimpleNamespace(waiting=reason)

    def wait_for_import(*_):
        assert exhausted.wait(60)
        raise KeyboardInterrupt

    monkeypatch.setattr(follow, "WAIT_POLL_SECONDS", 0.001)
    client = SimpleNamespace(dataset=get_dataset, wait_for_import=wait_for_import)
    with pytest.raises(KeyboardInterrupt):
        follow.follow_import(client, "d")
    assert capsys.readouterr().err.strip() == "Disk."


def test_an_upload_that_fits_on_no_disk_fails_after_one_attempt_per_worker(harness, monkeypatch):
    monkeypatch.setattr(Disk, "free_bytes", GB)
    harness.add_worker("x", 1)
    add_import(harness, "d", byte_count=2 * GB)
    first_worker = run_next(harness)
    assert get_dataset(harness, "d").state == "importing"
    assert {first_worker, run_next(harness)} == {"w", "x"}
    dataset = get_dataset(harness, "d")
    assert (dataset.state, dataset.fault, dataset.waiting) == ("failed", "service", None)
    assert "(2,000 MB)" in dataset.error and "only 1,000 MB free" in dataset.error
    assert harness(lambda session: session.query(Worker).filter(cooldowns.IN_COOLDOWN).count()) == 0


def test_a_rejected_import_fails_once_the_other_workers_are_gone(harness, monkeypatch):
    monkeypatch.setattr(Disk, "free_bytes", GB)
    harness.add_worker("x", 1)
    add_import(harness, "d", byte_count=2 * GB)
    [other_worker] = {"w", "x"} - {run_next(harness)}
    harness(workers.deregister_worker, other_worker)
    harness(assign_imports, 60)
    assert "No worker has enough free disk space" in get_dataset(harness, "d").error


@pytest.mark.parametrize(
    ("free_bytes", "state", "message"),
    [(GB, "failed", "needs disk space"), (0, "importing", "free space on a worker's disk")],
)
def test_an_import_that_fills_the_disk_fails_but_one_on_a_full_disk_waits(
    harness, free_bytes, state, message, monkeypatch
):
    def fill_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Disk, "free_bytes", free_bytes)
    monkeypatch.setattr(worker_imports, "prefetch_map", fill_disk)
    add_import(harness, "d")
    run_next(harness)
    harness(assign_imports, 60)
    dataset = get_dataset(harness, "d")
    assert (dataset.state, dataset.attempt) == (state, 1)
    assert message in (dataset.error or dataset.waiting)


def test_the_cache_is_evicted_only_for_an_upload_that_then_fits(tmp_path, monkeypatch):
    cached = write_directory(tmp_path / "datasets" / "a", {"shard": bytes(100)})
    monkeypatch.setattr(Disk, "free_bytes", property(lambda _: 50 if cached.exists() else 150))
    monkeypatch.setattr("cnasv.worker.disk.MIN_FREE_BYTES", 0)
    disk = Disk(tmp_path, None, GB)
    assert [disk.make_space(151), disk.make_space(50), cached.exists()] == [False, True, True]
    assert [disk.make_space(150), cached.exists()] == [True, False]
