"""Fixtures that run a test on the embedded backends and on real servers."""

from itertools import count

import psycopg
import pytest
import redis

from cnasv.infra.backends import Backends
from cnasv.infra.settings import Settings
from deploy.servers import find_free_port, start_servers
from tests.requirements import require_programs
from tests.service.harness import DomainHarness
from tests.service.processes import run_service

_database_numbers = count(1)


@pytest.fixture(scope="session")
def cluster_urls(tmp_path_factory):
    """Return a function that creates an empty database, broker and bucket, and gives their URLs."""
    require_programs("initdb", "redis-server", "minio")
    home = tmp_path_factory.mktemp("servers")

    def create_backends():
        number = next(_database_numbers)
        names = {"database_url": f"test{number}", "broker_url": number % 16}
        names["store_url"] = f"test{number}"
        admin_urls = {
            setting: (home / "secrets" / f"cnasv_{setting}").read_text() for setting in names
        }
        urls = {
            setting: f"{admin_urls[setting].rpartition('/')[0]}/{name}"
            for setting, name in names.items()
        }
        with psycopg.connect(admin_urls["database_url"], autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE test{number}")
        redis.Redis.from_url(urls["broker_url"]).flushdb()
        return urls

    with start_servers(home, "127.0.0.1", [find_free_port() for _ in range(3)]):
        yield create_backends


@pytest.fixture(params=["embedded", "cluster"])
def urls(request):
    return request.getfixturevalue("cluster_urls")() if request.param == "cluster" else {}


@pytest.fixture
def environment(urls):
    return {f"CNASV_{name.upper()}": url for name, url in urls.items()}


@pytest.fixture
def backends(urls, tmp_path):
    backends = Backends(Settings(home=tmp_path / "home; with?odd#%41 characters", **urls))
    yield backends
    backends.engine.dispose()


@pytest.fixture
def harness(backends):
    return DomainHarness(backends)


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with run_service(
        tmp_path_factory.mktemp("home"), {"CNASV_MAX_UPLOAD_BYTES": "3000000"}
    ) as service_process:
        yield service_process
