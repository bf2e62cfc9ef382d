"""Horizontal-flip test-time augmentation (the option `both_ways`)."""

from dataclasses import asdict, replace

import numpy as np
import pytest
import torch

import nas_core
from nas_core import JobOptions, Predictor
from nas_core.core.errors import InputError
from nas_core.export.latency_profiler import LatencyProfiler
from nas_core.planning.planner import make_plan
from tests.planning.test_constraints import simulate_latency_ms
from tests.planning.test_planner import LAPTOP_PROFILE, make_dataset_report
from tests.runner.helpers import import_test_dataset, run_test_job
from tests.samples import make_shape_files


@pytest.fixture(scope="module")
def stripes_data(tmp_path_factory):
    files = make_shape_files({"across": 40, "down": 40}, size=(8, 8))
    return import_test_dataset(tmp_path_factory.mktemp("stripes"), files)


def test_exported_model_is_flip_invariant_only_with_tta(stripes_data, tmp_path):
    with_tta = run_test_job(stripes_data, tmp_path / "with_tta", steps=10, flip=True)
    without_tta = run_test_job(
        stripes_data, tmp_path / "without_tta", steps=10, flip=True, both_ways=False
    )
    assert (with_tta.parameters, with_tta.multiply_adds) == (
        without_tta.parameters,
        2 * without_tta.multiply_adds,
    )
    images = np.random.default_rng(0).integers(0, 256, (5, 13, 9, 3), np.uint8)
    for name, is_invariant in [("with_tta", True), ("without_tta", False)]:
        directory = tmp_path / name / "out"
        probabilities, flipped = map(
            Predictor.open(directory).probabilities, (images, images[:, :, ::-1])
        )
        assert np.allclose(probabilities, flipped, atol=1e-5) == is_invariant
        torch_probabilities = nas_core.load(directory)(torch.from_numpy(images)).detach().numpy()
        assert probabilities == pytest.approx(torch_probabilities, abs=1e-4)


def test_tta_is_off_if_the_network_trained_without_flips(stripes_data, tmp_path):
    report = run_test_job(stripes_data, tmp_path, steps=10)
    assert report.plan.flip_tta and not report.flipped
    assert report.multiply_adds == report.plan.initial_blueprint.multiply_adds


def test_reference_models_use_tta_too(stripes_data, tmp_path):
    report = run_test_job(stripes_data, tmp_path, steps=12, flip=True, compare=True)
    assert report.comparison.entrants[1].same_network
    assert report.comparison.entrants[2].parameters < 1.5 * report.plan.initial_blueprint.parameters


@pytest.mark.parametrize(("limit_factor", "pass_count"), [(1.5, 1), (3, 2)])
def test_tta_applies_only_within_the_latency_limit(
    limit_factor, pass_count, stripes_data, tmp_path, monkeypatch
):
    monkeypatch.setattr(
        LatencyProfiler, "_measure", lambda _, network: 1e5 * simulate_latency_ms(network)
    )
    unconstrained = make_plan(
        stripes_data.report, JobOptions(steps=10), LAPTOP_PROFILE
    ).initial_blueprint
    report = run_test_job(
        stripes_data,
        tmp_path,
        steps=10,
        flip=True,
        max_latency_ms=limit_factor * 1e5 * simulate_latency_ms(unconstrained),
    )
    assert report.multiply_adds == pass_count * unconstrained.multiply_adds


@pytest.mark.parametrize(("both_ways", "reserve_seconds"), [(None, 20), (True, 40)])
def test_default_tta_is_disabled_if_export_is_slow(both_ways, reserve_seconds, stripes_data):
    profile = replace(
        LAPTOP_PROFILE, estimate_export_seconds=lambda plan: 40 if plan.flip_tta else 20
    )
    plan = make_plan(stripes_data.report, JobOptions(budget="100s", both_ways=both_ways), profile)
    assert (plan.flip_tta, plan.reserve_seconds) == (bool(both_ways), reserve_seconds)


def test_tta_is_the_default_only_for_auto_classifiers(scenes_data):
    data = make_dataset_report([500] * 10, (32, 32))
    options = JobOptions(strategy="baseline")
    assert not make_plan(data, options, LAPTOP_PROFILE).flip_tta
    assert make_plan(data, replace(options, both_ways=True), LAPTOP_PROFILE).flip_tta
    assert not make_plan(scenes_data.report, JobOptions(), LAPTOP_PROFILE).flip_tta
    with pytest.raises(InputError, match="both_ways is for classification"):
        make_plan(scenes_data.report, JobOptions(both_ways=True), LAPTOP_PROFILE)


@pytest.mark.parametrize("side", [4, 32])
def test_given_architecture_does_not_inherit_tta(side):
    blueprint = make_plan(
        make_dataset_report([500] * 10, (32, 32)), JobOptions(), LAPTOP_PROFILE
    ).initial_blueprint
    options = JobOptions(architecture=asdict(blueprint.with_flip_tta()))
    plan = make_plan(make_dataset_report([50, 50], (side, side)), options, LAPTOP_PROFILE)
    assert not (plan.flip_tta or plan.initial_blueprint.image.both_ways)
