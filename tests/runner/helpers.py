"""Runs jobs in a temporary directory."""

from nas_core import JobOptions, import_dataset, run_job
from tests.samples import write_directory


def run_test_job(data, directory, watcher=None, **options):
    """Run or resume a job, with its bundle in `directory / "out"`."""
    return run_job(data, JobOptions(**options), directory / "out", directory / "work", watcher)


def read_exported_weights(directory):
    return (directory / "out" / "model.safetensors").read_bytes()


def import_test_dataset(directory, files):
    return import_dataset(write_directory(directory / "in", files), directory / "packed")
