"""What `cnasv run` concludes from the state of its output directory."""

import json

import pytest

from cnasv.cli.run_directory import RunDirectory, RunRecord
from cnasv.client.packing import hash_dataset
from nas_core.core.errors import InputError
from nas_core.data.options import ImportOptions
from nas_core.schema.options import JobOptions
from tests.samples import write_directory

OPTIONS = JobOptions(steps=5)
FILES = {"a/\u00e9.png": b"composed", "a/e\u0301.png": b"decomposed", "b/1.png": b"other"}
VERSION_1_CONTENT = "2cae05e01d917cfb72b38656b2dc00d99062609cd05b5ec2c53238db61baa2c1"
"""What 0.1.0 uploaded for `FILES`, an empty directory `z`, and the output `runs/model`."""


def start_run(dataset, output_directory, **fields):
    run_directory = RunDirectory(output_directory)
    run_directory.home.mkdir(parents=True)
    fields.setdefault("dataset_content", hash_dataset(dataset, output_directory))
    record = RunRecord(
        dataset_path=str(dataset),
        dataset_id="d",
        options=OPTIONS,
        import_options=ImportOptions(),
        **fields,
    )
    run_directory.save(record)
    write_directory(output_directory / "cnasv-preview", {"report.json": b'{"preview": true}'})
    return run_directory, record


def test_a_run_of_the_first_release_resumes(tmp_path):
    (write_directory(tmp_path, FILES) / "z").mkdir()
    run_directory, record = start_run(
        tmp_path, tmp_path / "runs/model", version=1, dataset_content=VERSION_1_CONTENT
    )
    upgraded = record.model_copy(update={"version": 2, "dataset_digest_version": 1})
    assert run_directory.load_matching_record(tmp_path, OPTIONS, ImportOptions()) == upgraded


def test_record_keeps_its_stored_keys(tmp_path):
    start_run(write_directory(tmp_path / "data", FILES), tmp_path / "model")
    stored = json.loads((tmp_path / "model" / ".cnasv-run.json").read_text())
    assert {"reading", "submissions"} <= stored.keys()


@pytest.mark.parametrize("output_name", [".", "model", "b"])
def test_only_the_runs_own_files_are_excluded_from_the_data(output_name, tmp_path):
    run_directory, record = start_run(write_directory(tmp_path, FILES), tmp_path / output_name)
    write_directory(run_directory.path, {"model.onnx": b"", "report.json": b'{"preview": true}'})
    assert run_directory.load_matching_record(tmp_path, OPTIONS, ImportOptions()) == record
    write_directory(tmp_path, {"b/2.png": b"new"})
    with pytest.raises(InputError, match="the data differs"):
        run_directory.load_matching_record(tmp_path, OPTIONS, ImportOptions())


def test_another_models_report_does_not_complete_a_run(tmp_path):
    run_directory, _ = start_run(write_directory(tmp_path / "data", FILES), tmp_path / "model")
    write_directory(run_directory.path, {"report.json": b'{"steps": 1}'})
    assert not run_directory.is_complete()

    def download(directory):
        write_directory(directory, {"report.json": b'{"steps": 5}'})

    with pytest.raises(InputError, match=r"already holds report\.json"):
        run_directory.save_result(download)
    (run_directory.path / "report.json").unlink()
    run_directory.save_result(download)
    run_directory.save_result(download)  # As after a kill before `finish`.
    run_directory.finish()
    assert run_directory.is_complete()
    assert {path.name for path in run_directory.path.iterdir()} == {
        "report.json",
        ".cnasv-run.json",
    }
