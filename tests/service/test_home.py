"""The home directory: who can read it, and what is deleted from it."""

import os
import shutil
import stat
from pathlib import Path

import pytest
from filelock import FileLock

from cnasv.infra.backends import Backends
from cnasv.infra.settings import Settings
from cnasv.infra.tables import Worker
from cnasv.worker.context import WorkerContext
from tests.samples import write_directory


@pytest.fixture
def home(tmp_path):
    previous_umask = os.umask(0o022)
    (tmp_path / "home").mkdir()
    yield tmp_path / "home"
    os.umask(previous_umask)


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def list_exposed_entries(home):
    """Write to every embedded backend, and return the entries that others may open."""
    backends = Backends(Settings(home=home))
    backends.store.put("parts/a/content", b"pixels")
    backends.queues.publish_log({})
    backends.settings.get_admin_token()
    paths = [path for path in home.iterdir() if path.suffix != ".lock"]
    assert {"state.db", "state.db-wal", "queues.db", "store"} <= {path.name for path in paths}
    exposed = [path.name for path in paths if get_mode(path) & 0o077]
    backends.engine.dispose()
    return exposed


def test_an_existing_empty_home_becomes_private(home):
    assert list_exposed_entries(home) == []
    assert get_mode(home) == 0o700


def test_a_home_that_was_restored_without_permissions_becomes_private(home):
    list_exposed_entries(home)
    write_directory(home, {"logs/worker.log": b"x", "workers/w/datasets/a/shard": b"x"})
    for path in [home, *home.rglob("*")]:
        path.chmod(0o755 if path.is_dir() else 0o644)
    assert list_exposed_entries(home) == []
    assert get_mode(home) == 0o700


def test_a_directory_with_unrelated_files_keeps_its_mode(home):
    (home / "notes.txt").write_text("shared")
    assert list_exposed_entries(home) == ["notes.txt"]
    assert get_mode(home) == 0o755


def test_another_users_directory_keeps_its_mode(home, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: home.stat().st_uid + 1)
    assert list_exposed_entries(home) == []
    assert get_mode(home) == 0o755


def test_a_file_system_without_chmod_is_usable_with_a_warning(home, monkeypatch, caplog):
    def refuse_chmod(*_):
        raise PermissionError(1, "Operation not permitted")

    monkeypatch.setattr(Path, "chmod", refuse_chmod)
    assert list_exposed_entries(home) == []
    assert f"Other users may be able to read {home}" in caplog.text


@pytest.mark.parametrize("urls", ["embedded"], indirect=True)
def test_caches_under_former_worker_names_are_deleted_but_not_those_of_live_workers(harness):
    directory = harness.backends.settings.home / "workers"
    write_directory(directory / "former", {"datasets/a/shard": b"x", "scratch/b/upload": b"x"})
    harness.add_worker("former", 1)
    harness.update_all(Worker, alive_until=0)
    harness.add_worker("remote", 1)
    for name in ("remote", "locked"):
        shutil.copytree(directory / "former", directory / name)
    write_directory(directory, {"former/trash-0/shard": b"from an interrupted deletion"})
    with FileLock(directory / "locked" / "lock"):
        WorkerContext(harness.backends, directory / "current").clean_caches()
    files = [path for path in directory.rglob("*") if path.is_file() and path.name != "lock"]
    owners = sorted(path.relative_to(directory).parts[0] for path in files)
    assert owners == ["locked", "locked", "remote", "remote"]
