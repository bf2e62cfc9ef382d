"""`cnasv run`, and how the command line reports errors."""

import json
import re
import shutil
import signal
import socket
import subprocess

import pytest

from deploy.servers import find_free_port
from tests.samples import (
    FASHION,
    make_noise_files,
    make_shape_files,
    write_directory,
    write_tar,
    write_zip,
)
from tests.service.polling import wait_until
from tests.service.processes import filter_alive, find_descendants, run_cli, start_cli

BUNDLE_FILE_NAMES = {"model.onnx", "model.safetensors", "architecture.json", "predictions.csv"}
BUNDLE_FILE_NAMES |= {"report.json", "report.html"}


def get_error_line(result):
    [line] = [line for line in result.stderr.splitlines() if "Error" in line]
    assert result.stderr.strip().endswith(line)
    return line


def test_used_output_directory_accepts_only_the_same_run(tmp_path):
    data = tmp_path / "data.tgz"
    output_directory = tmp_path / "out"
    config = tmp_path / "job.yaml"
    write_tar(data, make_shape_files(), "gz")
    config.write_text("Strategy: Baseline\nbudget: 1h\nmax-params: '9000'\n")
    options = "--out", output_directory, "--config", config, "--steps", 20
    write_directory(
        output_directory,
        {".cnasv/state.db": b"What `cnasv up` keeps, if this is a home directory."},
    )
    cluster_environment = {
        "CNASV_DATABASE_URL": f"postgresql://127.0.0.1:{find_free_port()}/of-the-lab",
        "CELERY_BROKER_URL": f"redis://127.0.0.1:{find_free_port()}",
    }
    assert (
        str(output_directory / "model.onnx")
        in run_cli("run", data, *options, environment=cluster_environment).stdout
    )
    assert {path.name for path in output_directory.iterdir()} == BUNDLE_FILE_NAMES | {
        ".cnasv-run.json",
        ".cnasv",
    }
    report = json.loads((output_directory / "report.json").read_text())
    assert (report["strategy"], report["steps"], report["plan"]["max_params"]) == (
        "baseline",
        20,
        9000,
    )

    assert "already complete" in run_cli("run", data, *options).stderr
    assert "seed was 0 and is now 3" in get_error_line(
        run_cli("run", data, *options, "--seed", 3, status=2)
    )
    write_tar(data, make_shape_files(seed=1), "gz")
    assert "the data differs" in get_error_line(run_cli("run", data, *options, status=2))
    assert json.loads((output_directory / "report.json").read_text()) == report


@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_leaves_no_process_and_resumes(interruption, tmp_path):
    """The output lies inside the dataset, and the user copies the preview into it."""
    shutil.unpack_archive(FASHION, tmp_path)
    output_directory = tmp_path / "model"
    arguments = "run", tmp_path, "--out", output_directory, "--steps", 300, "--max-params", 30_000
    with start_cli(*arguments, stderr=subprocess.PIPE) as process:
        next(line for line in process.stderr if "best model so far" in line)
        wait_until((output_directory / "cnasv-preview").exists)
        children = find_descendants(process)
        process.send_signal(interruption)
        assert "Traceback" not in process.stderr.read()
        process.wait()
    assert len(children) == 4
    if interruption == signal.SIGINT:
        assert (filter_alive(children), process.returncode) == ([], 1)
    wait_until(lambda: not filter_alive(children))
    shutil.copytree(output_directory / "cnasv-preview", output_directory, dirs_exist_ok=True)
    resumed = run_cli(*arguments).stderr
    assert "Resumed from step" in resumed
    assert "Skipped model" not in resumed
    assert json.loads((output_directory / "report.json").read_text())["steps"] == 300
    assert {path.name for path in output_directory.iterdir()} == BUNDLE_FILE_NAMES | {
        ".cnasv-run.json"
    }
    assert "already complete" in run_cli(*arguments).stderr


def write_truncated_zip(path):
    path.write_bytes(write_zip(path, make_shape_files()).read_bytes()[:50_000])


@pytest.mark.parametrize(
    ("write_dataset", "options", "message"),
    [
        (write_truncated_zip, [], "data is damaged or incomplete"),
        (lambda path: write_directory(path, {"notes.txt": b"hi"}), [], "data contains no images"),
        (
            lambda path: write_directory(path, make_noise_files(["a/1.png", "a/2.png"])),
            [],
            "only one class",
        ),
        (
            lambda path: write_directory(path, make_shape_files()),
            ["--max-params", 10],
            "max_params is 10, but",
        ),
        (
            lambda path: write_directory(path, make_shape_files()),
            ["--budgt", "1m"],
            "No such option.*--budgt",
        ),
        (
            lambda path: write_directory(path, make_shape_files()),
            ["--budget", "60"],
            "a number and a unit",
        ),
        (
            lambda path: write_directory(path, make_shape_files()),
            ["--architecture", "a.json"],
            "Cannot read",
        ),
        (lambda path: None, [], "data does not exist"),
    ],
)
def test_invalid_input_prints_one_error_and_leaves_no_output(
    write_dataset, options, message, tmp_path
):
    write_dataset(tmp_path / "data")
    result = run_cli("run", tmp_path / "data", "--out", tmp_path / "out", *options, status=2)
    assert re.search(message, get_error_line(result))
    assert not (tmp_path / "out").exists()


def test_inspect_needs_no_service_and_escapes_terminal_codes(tmp_path):
    names = [f"{label}/{i}.png" for label in ("\x1b[2J[bold]", "plain") for i in range(5)]
    directory = write_directory(tmp_path, make_noise_files(names))
    assert "\\x1b[2J[bold]" in run_cli("inspect", directory).stdout
    assert (
        "\\xd7" in run_cli("inspect", directory, environment={"PYTHONIOENCODING": "ascii"}).stdout
    )
    report = json.loads(run_cli("inspect", directory, "--json").stdout)
    assert (report["task"], report["classes"][0]) == ("classification", "\x1b[2J[bold]")


def test_line_breaks_in_names_cannot_forge_output_lines(tmp_path):
    names = [f"{label}/{i}.png" for label in ("cat\nForged", "dog") for i in range(5)]
    files = make_noise_files(names) | {"a\nForged\u2028Forged\rForged.txt": b""}
    lines = run_cli("inspect", write_directory(tmp_path, files)).stdout.splitlines()
    assert [line for line in lines if line.startswith("Forged")] == []
    assert lines[1].startswith("cat\\nForged  ")
    assert lines[0].index("train") == len("cat\\nForged  ")
    error = run_cli("inspect", tmp_path / "b\nForged", status=2).stderr
    assert error.splitlines() == [f"Error: {tmp_path}/b\\nForged does not exist."]


def test_port_in_use_is_reported(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        result = run_cli("up", "--home", tmp_path, "--port", listener.getsockname()[1], status=2)
    assert "Address already in use" in get_error_line(result)


@pytest.mark.parametrize(
    ("variable", "url", "backend_name"),
    [
        ("CNASV_DATABASE_URL", "postgresql://u:hidden@127.0.0.1:{}/d", "database"),
        ("CNASV_BROKER_URL", "redis://:hidden@127.0.0.1:{}", "broker"),
        ("CNASV_STORE_URL", "http://u:hidden@127.0.0.1:{}/bucket", "object store"),
    ],
)
def test_unreachable_server_is_reported_without_its_password(variable, url, backend_name, tmp_path):
    environment = {variable: url.format(find_free_port())}
    result = run_cli("up", "--home", tmp_path, "--port", 0, status=1, environment=environment)
    assert f"Cannot open the {backend_name}" in get_error_line(result)
    assert "hidden" not in result.stderr


def test_client_reports_missing_token_and_unreachable_gateway():
    assert "CNASV_TOKEN" in get_error_line(run_cli("jobs", status=2))
    environment = {"CNASV_URL": f"http://127.0.0.1:{find_free_port()}", "CNASV_TOKEN": "t"}
    assert "Cannot reach the gateway" in get_error_line(
        run_cli("jobs", status=1, environment=environment)
    )
