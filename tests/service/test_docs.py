"""The documentation's examples run, its commands exist, and its links resolve."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from cnasv.cli.main import app
from tests.samples import ROOT
from tests.service.processes import CLEAN_ENVIRONMENT, run_service

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def extract_examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def test_the_examples_run(shapes_directory, tmp_path):
    readme, models, service = (
        ROOT / name for name in ("README.md", "docs/models.md", "docs/service.md")
    )
    assert [page for page in PAGES if extract_examples(page, "python")] == [readme, models, service]
    scripts = {
        "library": [
            sys.executable,
            "-c",
            "".join(extract_examples(readme, "python") + extract_examples(models, "python")),
        ],
        "client": [sys.executable, "-c", *extract_examples(service, "python")],
        "commands": ["sh", "-ec", extract_examples(service, "sh")[1]],
    }
    with run_service(tmp_path / "home") as running_service:
        path = f"{Path(sys.executable).parent}:{CLEAN_ENVIRONMENT['PATH']}"
        environment = CLEAN_ENVIRONMENT | {"CNASV_URL": running_service.link, "PATH": path}
        for name, (*program, text) in scripts.items():
            shutil.copytree(shapes_directory, tmp_path / name / "photos")
            shutil.copy(next(shapes_directory.glob("*/*.png")), tmp_path / name / "photo.png")
            command = [*program, text.replace("10m", "2s")]
            subprocess.run(command, cwd=tmp_path / name, env=environment, check=True)
            assert (tmp_path / name / "model" / "model.onnx").exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_and_flag_exists(page):
    commands = typer.main.get_command(app).commands
    text = page.read_text().replace("\\\n", "")
    for name, arguments in re.findall(r"(?:^|`|\()cnasv ([a-z]+)([^`#\n]*)", text, re.MULTILINE):
        owners = [commands[name], *getattr(commands[name], "commands", {}).values()]
        known_flags = {
            flag
            for owner in owners
            for parameter in owner.params
            for flag in parameter.opts + parameter.secondary_opts
        }
        assert set(re.findall(r"--[a-z-]+", arguments)) <= known_flags


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_resolves(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]
