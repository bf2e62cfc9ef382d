"""One suite for the embedded backends and the real servers."""

import random
import sqlite3
import ssl
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
import urllib3
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from minio import Minio
from minio.error import InvalidResponseError, ServerError
from sqlalchemy import select, text

from cnasv.infra.database import Now, make_engine, migrate
from cnasv.infra.outages import is_outage
from cnasv.infra.queues import Queues
from cnasv.infra.tables import Base
from nas_core.core.errors import InputError
from tests.samples import write_zip


def test_migrations_match_the_orm_models(backends):
    with backends.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []


def test_database_from_a_later_release_is_rejected(backends):
    with backends.transaction() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(InputError, match="later release"):
        migrate(backends.engine)


def test_outdated_sqlite_is_reported(monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(InputError, match=r"needs 3\.35"):
        make_engine("sqlite://")


def test_database_clock_is_unix_time(backends):
    with backends.transaction() as session:
        assert session.scalar(select(Now())) == pytest.approx(time.time(), abs=30)


@pytest.mark.parametrize("size", [0, 10, 11 << 20])
def test_object_round_trips(backends, size, tmp_path):
    content = bytes(range(251)) * (size // 251) + b"x" * (size % 251)
    backends.store.put("a/b", content)
    backends.store.get_file("a/b", tmp_path / "copy")
    backends.store.put_file("a/c", tmp_path / "copy")
    assert b"".join(backends.store.chunks("a/c")) == content
    for _ in range(2):
        backends.store.delete("a/c")
    with pytest.raises(Exception, match=r"No such file|NoSuchKey"):
        list(backends.store.chunks("a/c"))


@pytest.mark.parametrize("urls", ["cluster"], indirect=True)
def test_an_upload_that_the_store_does_not_confirm_is_an_outage(backends, monkeypatch):
    execute = Minio._execute

    def fail_to_join_parts(client, method, *arguments, **options):
        if method == "POST" and "uploadId" in options["query_params"]:
            return urllib3.HTTPResponse(b"<Error><Code>InternalError</Code></Error>", status=200)
        return execute(client, method, *arguments, **options)

    monkeypatch.setattr(Minio, "_execute", fail_to_join_parts)
    with pytest.raises(ConnectionError, match="did not confirm a/b") as raised:
        backends.store.put("a/b", bytes(11 << 20))
    assert is_outage(raised.value)


def test_prefix_is_listed_and_deleted_without_affecting_others(backends):
    for key in ("jobs/a/1/x", "jobs/a/y", "jobs/ab/z"):
        backends.store.put(key, b"x")
    assert sorted(backends.store.list_keys("jobs/a")) == ["jobs/a/1/x", "jobs/a/y"]
    for _ in range(2):
        backends.store.delete_prefix("jobs/a")
    assert backends.store.list_keys("jobs") == ["jobs/ab/z"]


def test_stored_zip_supports_random_access(backends, tmp_path):
    files = {name: random.Random(name).randbytes(300_000) for name in "abc"}
    backends.store.put_file("a/b", write_zip(tmp_path / "z", files))
    with backends.store.open("a/b") as stored, zipfile.ZipFile(stored) as archive:
        assert {name: archive.read(name) for name in "cab"} == files


def test_the_log_queue_delivers_each_message_once_and_in_order(backends):
    queues = backends.queues
    for number in range(60):
        queues.publish_log({"number": number})
    first = queues.receive_logs(20)
    with ThreadPoolExecutor(4) as pool:
        remaining = [
            message for batch in pool.map(queues.receive_logs, [100] * 4) for message in batch
        ]
    assert [message["number"] for message in first] == list(range(20))
    assert sorted(message["number"] for message in remaining) == list(range(20, 60))


@pytest.mark.parametrize("query", ["", "?ssl_ca_certs=/ca.pem"])
def test_tls_broker_requires_a_valid_certificate(query):
    connection = Queues(f"rediss://queue.invalid/0{query}").celery.connection_for_write()
    assert connection.ssl["ssl_cert_reqs"] == ssl.CERT_REQUIRED


@pytest.mark.parametrize(
    ("status", "expected_outage"), [(403, False), (413, False), (429, True), (502, True)]
)
def test_only_throttling_and_server_errors_are_outages(status, expected_outage):
    assert is_outage(InvalidResponseError(status, "text/html", "<html>")) == expected_outage
    assert is_outage(ServerError("", status)) == expected_outage
