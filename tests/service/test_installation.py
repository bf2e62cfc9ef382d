"""The package works when installed outside the checkout, with this environment's dependencies."""

import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest

from tests.samples import ROOT
from tests.service.processes import CLEAN_ENVIRONMENT


def run_checked(*command, cwd):
    environment = {name: value for name, value in CLEAN_ENVIRONMENT.items() if name != "PYTHONPATH"}
    result = subprocess.run(
        command, cwd=cwd, env=environment, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_cnasv_run_works_when_installed(origin, shapes_directory, tmp_path):
    source = tmp_path / "source"
    source.mkdir()
    for name in ("nas_core", "services"):
        shutil.copytree(ROOT / name, source / name)
    for name in ("pyproject.toml", "README.md", "LICENSE", "NOTICE.md", ".gitignore"):
        shutil.copy(ROOT / name, source)
    pip = sys.executable, "-m", "pip"
    if origin == "wheel":
        run_checked(*pip, "wheel", "--no-deps", source, cwd=tmp_path)
        [requirement] = tmp_path.glob("*.whl")
    else:
        author = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
        for arguments in (["init"], ["add", "."], [*author, "commit", "-m", "test"]):
            run_checked("git", *arguments, cwd=source)
        requirement = f"git+{source.as_uri()}"
    target = tmp_path / "venv"
    venv.create(target, symlinks=True)
    run_checked(
        *pip, "--python", target / "bin/python", "install", "--no-deps", requirement, cwd=tmp_path
    )
    shutil.rmtree(source)
    [packages] = target.glob("lib/python*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    code = "import cnasv, nas_core; print(cnasv.__file__, nas_core.__file__)"
    assert run_checked(target / "bin/python", "-c", code, cwd=tmp_path).count(str(packages)) == 2
    run_checked(
        target / "bin/cnasv", "run", shapes_directory, "--out", "out", "--steps", "20", cwd=tmp_path
    )
    assert (tmp_path / "out" / "model.onnx").exists()
