"""The installation scripts, with stubs for the programs that they call."""

import shutil
import subprocess
import sys
from importlib.metadata import version

import pytest

from deploy import build_horovod
from tests.samples import ROOT
from tests.service.processes import run_cli

PYTHON_VERSION = (ROOT / ".python-version").read_text().strip()


@pytest.fixture
def programs(tmp_path):
    """A directory for PATH that has the shell's basic tools and no Python."""
    directory = tmp_path / "bin"
    directory.mkdir()
    for name in ("cat", "dirname", "ls", "mktemp", "rm"):
        (directory / name).symlink_to(shutil.which(name))
    write_program(directory / "uname", "echo Linux")
    return directory


def write_program(path, script):
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o700)
    return path


def run_script(name, argument, programs, **environment):
    command = [ROOT / "deploy" / name, argument]
    environment["PATH"] = str(programs)
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


def test_the_version_flag():
    assert run_cli("--version").stdout == f"cnasv {version('cnasv')}\n"


def test_the_tests_run_on_the_required_python():
    assert sys.version.startswith(f"{PYTHON_VERSION}.")


def test_uv_installs_a_missing_python(programs, tmp_path):
    write_program(programs / "python3", "exit 1")
    write_program(programs / "uv", 'echo "$@"')
    result = run_script("create_venv.sh", tmp_path / "venv", programs)
    assert result.returncode == 0
    assert result.stdout.endswith(f"--seed --python {PYTHON_VERSION} {tmp_path / 'venv'}\n")


def test_missing_python_and_uv_print_installation_hint(programs, tmp_path):
    result = run_script("create_venv.sh", tmp_path / "venv", programs)
    assert result.returncode == 1
    assert f"apt install python{PYTHON_VERSION}-venv" in result.stderr


def test_directory_that_is_not_a_venv_is_kept(programs, tmp_path):
    result = run_script("create_venv.sh", programs, programs, PYTHON=sys.executable)
    assert (result.returncode, (programs / "cat").exists()) == (1, True)


@pytest.mark.parametrize(
    ("has_gpu", "build", "pip_status", "expected_status", "asks_for_cpu_build"),
    [
        (False, "", 0, 0, True),
        (False, "", 1, 0, True),
        (False, "cpu", 1, 1, True),
        (False, "cuda", 0, 0, False),
        (True, "", 0, 0, False),
    ],
)
def test_torch_build_depends_on_gpu_presence(
    has_gpu, build, pip_status, expected_status, asks_for_cpu_build, programs, tmp_path
):
    log = tmp_path / "arguments"
    log.touch()
    python = write_program(tmp_path / "python", f'echo "$@" > "{log}"; exit {pip_status}')
    write_program(programs / "nvidia-smi", "exit 0" if has_gpu else "exit 9")
    result = run_script("install_torch.sh", python, programs, TORCH_BUILD=build)
    assert result.returncode == expected_status
    assert ("/whl/cpu torch" in log.read_text()) == asks_for_cpu_build


def test_the_cuda_toolkit_is_found_behind_a_wrapper_script(programs, tmp_path, monkeypatch):
    write_program(programs / "nvcc", f"echo '#$ _HERE_={tmp_path}/cuda/bin' >&2")
    monkeypatch.setenv("PATH", str(programs))
    assert build_horovod.find_cuda_home() == tmp_path.resolve() / "cuda"


def test_a_failed_nccl_build_names_its_cause_and_falls_back(tmp_path, monkeypatch, capsys):
    output = "error: subprocess-exited-with-error\nnccl.cc:3: fatal error: nccl.h: No such file\n"

    def get_cached_wheel(cuda_home):
        if cuda_home:
            raise build_horovod.BuildError(build_horovod.summarize_errors(output))
        return "cpu.whl"

    monkeypatch.setattr("torch.version.cuda", "13.0")
    monkeypatch.setattr(build_horovod, "find_cuda_home", lambda: tmp_path)
    monkeypatch.setattr(build_horovod, "get_cached_wheel", get_cached_wheel)
    assert build_horovod.select_wheel() == "cpu.whl"
    assert capsys.readouterr().out.endswith(": nccl.cc:3: fatal error: nccl.h: No such file\n")
