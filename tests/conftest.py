"""The test environment, and the datasets that tests share."""

import os
from tempfile import TemporaryDirectory

import pytest
from hypothesis import HealthCheck, settings

from nas_core.data.ingest.pipeline import import_dataset
from tests.samples import make_scene_files, make_shape_files, write_directory

# Set on import, before other modules copy the environment for their subprocesses.
# Tests run in parallel, and OpenMP's threads spin while they wait for each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Speeds measured under the tests' load must stay out of the user's history.
CACHE_DIRECTORY = TemporaryDirectory()
os.environ["XDG_CACHE_HOME"] = CACHE_DIRECTORY.name

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="Let tests use this machine's GPU.")


def pytest_configure(config):
    # Many tests expect deterministic runs, and a shared machine's GPUs may belong to other users.
    if not config.getoption("--gpu"):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.fixture(scope="session")
def shapes_directory(tmp_path_factory):
    """Return a dataset of three classes that a small network learns in a few dozen steps."""
    return write_directory(tmp_path_factory.mktemp("shapes") / "shapes", make_shape_files())


@pytest.fixture(scope="session")
def shapes_data(shapes_directory, tmp_path_factory):
    return import_dataset(shapes_directory, tmp_path_factory.mktemp("packed") / "shapes")


@pytest.fixture(scope="session")
def scenes_directory(tmp_path_factory):
    files = make_scene_files() | {"classes.txt": b"ground\nred\ngreen\n"}
    return write_directory(tmp_path_factory.mktemp("scenes") / "scenes", files)


@pytest.fixture(scope="session")
def scenes_data(scenes_directory, tmp_path_factory):
    return import_dataset(scenes_directory, tmp_path_factory.mktemp("packed") / "scenes")
