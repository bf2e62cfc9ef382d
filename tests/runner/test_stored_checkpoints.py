"""The checkpoints, packed datasets and bundles of each release open in this one."""

import json

import numpy as np
import pytest
import torch

import nas_core
from nas_core.data.packed import PackedDataset
from nas_core.schema.strategies import BUILT_IN_STRATEGIES
from tests.stored.archives import RELEASES, unpack_fixture
from tests.stored.library import CHECKPOINTS, get_first_loss, resume_job


@pytest.fixture(scope="module", params=RELEASES)
def checkpoints(request, tmp_path_factory):
    return unpack_fixture(request.param, "checkpoints", tmp_path_factory.mktemp("checkpoints"))


def test_every_strategy_has_a_checkpoint():
    assert RELEASES
    assert set(BUILT_IN_STRATEGIES) <= set(CHECKPOINTS)


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_a_checkpoint_resumes_as_it_did_in_its_release(name, checkpoints):
    expected = json.loads((checkpoints / "expected.json").read_text())[name]
    data = PackedDataset(checkpoints / expected["dataset"])
    options = expected["options"]
    weights_path = checkpoints / "resnet" / "model.safetensors" if "pretrained" in options else None
    workspace = checkpoints / "workspaces" / name
    report, events = resume_job(data, options, workspace, weights_path)
    assert [event.step for event in events if event.kind == "resumed"] == [expected["stop_step"]]
    # The next loss depends on the weights, the batch order and the random generators' states.
    assert get_first_loss(events) == pytest.approx(expected["next_loss"], rel=1e-3)
    assert report.steps == expected["steps"]
    assert bool(report.candidates) == bool(expected["candidate_count"])
    assert nas_core.load(workspace / "bundle").classes == data.report.classes


@pytest.mark.parametrize("release", RELEASES)
def test_a_segmentation_bundle_gives_its_stored_probabilities(release, tmp_path):
    bundle = unpack_fixture(release, "segmenter", tmp_path) / "bundle"
    expected = np.load(tmp_path / "expected.npz")
    images = expected["image"][None]
    predictor = nas_core.Predictor.open(bundle)
    from_torch = nas_core.load(bundle)(torch.from_numpy(images)).detach()
    np.testing.assert_allclose(from_torch, expected["probabilities"], atol=1e-4)
    np.testing.assert_allclose(predictor.probabilities(images), from_torch, atol=1e-4)
    mask, _ = predictor.segment(expected["image"])
    assert (mask == expected["mask"]).mean() > 0.8
