"""Skips a test whose dependency is missing, or fails it in CI."""

import os
from importlib import import_module
from importlib.util import find_spec

import pytest


def skip_or_fail(reason):
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


def require_horovod():
    if not find_spec("horovod"):
        skip_or_fail("Horovod is not built; run `make horovod`")


def require_module(name):
    if not find_spec(name):
        skip_or_fail(f"{name} is not installed; `make test` installs it")
    return import_module(name)


def require_programs(*names):
    from deploy.servers import ProgramNotFoundError, find_program

    try:
        return [find_program(name) for name in names]
    except ProgramNotFoundError as error:
        return skip_or_fail(str(error))
