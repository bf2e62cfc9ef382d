"""Every strategy on both tasks through the service, at a tiny size."""

import base64
import csv
import io
import json
import os
import tomllib
import zipfile
from functools import cache

import numpy as np
import pytest
from PIL import Image

from nas_core.schema.bundle import read_report
from nas_core.schema.strategies import list_strategies_with_option
from tests.samples import ROOT, draw_scene, encode_image, write_directory
from tests.service.processes import run_cli

SPACE = {"nodes": 2, "channels": 8}


@pytest.fixture(scope="module")
def get_dataset_id(service):
    return cache(lambda directory: service.client().upload(directory).id)


@pytest.mark.parametrize(
    "strategy", ["auto", "baseline", "evolution", "darts", "oneshot", "proxyless"]
)
@pytest.mark.parametrize(
    ("dataset", "metric"), [("shapes_directory", "accuracy"), ("scenes_directory", "miou")]
)
def test_strategy_reaches_minimum_score(
    strategy, dataset, metric, get_dataset_id, service, request, tmp_path
):
    cells = {"space": SPACE} if strategy in list_strategies_with_option("space") else {}
    client = service.client()
    dataset_id = get_dataset_id(request.getfixturevalue(dataset))
    job = client.submit(dataset_id, strategy=strategy, steps=100, **cells)
    service.run_command("watch", job.id)
    report = read_report(client.download(job.id, tmp_path))
    assert report["strategy"] == strategy
    assert report["test"][metric] > 0.75


def test_masks_from_upload_to_download_and_prediction(
    service, get_dataset_id, scenes_directory, tmp_path
):
    client = service.client()
    model = tmp_path / "model"
    job = client.wait(
        client.submit(get_dataset_id(scenes_directory), strategy="baseline", steps=150).id
    )
    client.download(job.id, model)
    report = json.loads((model / "report.json").read_text())
    pairs = []
    with zipfile.ZipFile(model / "predictions.zip") as archive:
        for name in archive.namelist():
            truth = Image.open(scenes_directory / name.replace("images", "masks"))
            pairs.append([np.ravel(truth), np.ravel(Image.open(archive.open(name)))])
    truth, predicted = (part[np.hstack(pairs)[0] != 255] for part in np.hstack(pairs))
    ious = [
        ((truth == class_index) & (predicted == class_index)).sum()
        / ((truth == class_index) | (predicted == class_index)).sum()
        for class_index in range(3)
    ]
    assert report["classes"] == ["ground", "red", "green"]
    assert [entry["iou"] for entry in report["test"]["per_class"]] == pytest.approx(ious)
    assert job.outcome.test_score == pytest.approx(np.mean(ious)) and min(ious) > 0.8

    image, mask = draw_scene(np.random.default_rng(9), (53, 29))
    inputs = write_directory(
        tmp_path / "in", {"a/new.png": encode_image(image), "a/new.bmp": encode_image(image, "BMP")}
    )
    assert "would overwrite" in run_cli("predict", model, inputs, "--out", inputs, status=2).stderr
    for _ in range(2):
        run_cli("predict", model, inputs, "--out", tmp_path / "out")
    input_image = tmp_path / "out/own.png"
    input_image.write_bytes(encode_image(image))
    assert (
        "would overwrite"
        in run_cli("predict", model, input_image, "--out", input_image.parent, status=2).stderr
    )
    with (tmp_path / "out/predictions.csv").open() as stream:
        written = [
            np.asarray(Image.open(tmp_path / "out" / row["mask"])) for row in csv.DictReader(stream)
        ]
    served = Image.open(
        io.BytesIO(base64.b64decode(client.predict(job.id, inputs / "a/new.png").mask_png))
    )
    assert len(list((tmp_path / "out/a").iterdir())) == len(written) == 2
    assert np.array_equal(written[0], served) and (written[0] == mask)[1:].mean() > 0.9


def test_the_example_plug_in_adds_a_strategy_and_an_operation(shapes_directory, tmp_path):
    example = ROOT / "examples" / "plugin"
    groups = tomllib.loads((example / "pyproject.toml").read_text())["project"]["entry-points"]
    lines = [
        line
        for group, entries in groups.items()
        for line in (f"[{group}]", *(f"{name} = {target}" for name, target in entries.items()))
    ]
    # The metadata that installing the plug-in would put on the path.
    files = {
        "METADATA": b"Name: example\nVersion: 1\n",
        "entry_points.txt": "\n".join(lines).encode(),
    }
    write_directory(tmp_path / "site" / "example-1.dist-info", files)
    path = [str(example), str(tmp_path / "site"), *filter(None, [os.environ.get("PYTHONPATH")])]
    space = '{"operations": ["bottleneck"], "nodes": 1, "channels": 8}'
    options = "--strategy", "reinforce", "--space", space, "--steps", 80
    environment = {"PYTHONPATH": os.pathsep.join(path)}
    run_cli("run", shapes_directory, "--out", tmp_path / "out", *options, environment=environment)
    report = read_report(tmp_path / "out")
    assert report["cells"]["genotype"]["down"][0][0]["operation"] == "bottleneck"
    assert report["cells"]["architecture_steps"] > 0 and report["test"]["accuracy"] > 0.75
    run_cli(
        "predict", tmp_path / "out", shapes_directory, "--out", tmp_path / "without the plug-in"
    )
