"""Comparisons: reference models, confidence intervals, the verdict and the Pareto front."""

from contextlib import suppress
from dataclasses import asdict, replace
from itertools import count

import numpy as np
import pytest

from nas_core import JobOptions, Watcher
from nas_core.core.errors import JobStoppedError
from nas_core.metrics.comparison import compare_models, compute_difference_interval
from nas_core.metrics.pareto import find_pareto_front
from nas_core.networks.backbones import build_whitened_convnet
from nas_core.planning.planner import make_plan
from nas_core.schema.reports import Candidate, ComparedModel, ParetoPoint
from nas_core.training.network_factory import NetworkFactory
from nas_core.training.tasks.classification import ClassificationValidator
from nas_core.training.validator import Validator
from tests.planning.test_planner import LAPTOP_PROFILE
from tests.runner.helpers import read_exported_weights, run_test_job
from tests.search.test_strategies import SEARCH_OPTIONS


@pytest.mark.parametrize(
    ("data_fixture", "name"), [("shapes_data", "darts"), ("scenes_data", "auto")]
)
def test_comparison_splits_the_budget_and_resumes(data_fixture, name, request, tmp_path):
    data = request.getfixturevalue(data_fixture)
    call_counter = count(1)
    events = []
    options = SEARCH_OPTIONS.get(name, {}) | {"steps": 45, "compare": True}
    uninterrupted = run_test_job(
        data, tmp_path / "uninterrupted", Watcher(events.append), **options
    )
    models = uninterrupted.comparison.entrants
    assert [model.name for model in models] == ["search", "baseline", "random"]
    assert [event.name for event in events if event.kind == "phase"].count("comparison") == 2
    best = max(models, key=lambda model: model.validation)
    assert (uninterrupted.steps, uninterrupted.comparison.delivered) == (45, best.name)
    assert (uninterrupted.parameters, getattr(uninterrupted.test, uninterrupted.plan.metric)) == (
        best.parameters,
        best.test,
    )
    while not (tmp_path / "out" / "report.json").exists():
        with suppress(JobStoppedError):
            run_test_job(
                data, tmp_path, Watcher(wants_stop=lambda: next(call_counter) % 8 == 0), **options
            )
    assert read_exported_weights(tmp_path) == read_exported_weights(tmp_path / "uninterrupted")


def test_model_is_selected_by_validation_score(shapes_data, tmp_path, monkeypatch):
    original = ClassificationValidator.compute_score
    scores = iter([0.1, 0.2, 0.3])
    monkeypatch.setattr(
        ClassificationValidator,
        "compute_score",
        lambda *arguments: replace(original(*arguments), accuracy=next(scores)),
    )
    assert (
        run_test_job(shapes_data, tmp_path, steps=30, compare=True).comparison.delivered == "random"
    )


@pytest.mark.parametrize(("finish_step", "model_count"), [(5, 0), (15, 0), (25, 2)])
def test_finishing_early_compares_only_fully_trained_models(
    finish_step, model_count, shapes_data, tmp_path
):
    call_counter = count(1)
    watcher = Watcher(wants_finish=lambda: next(call_counter) >= finish_step)
    report = run_test_job(shapes_data, tmp_path, watcher, steps=30, compare=True)
    assert (len(report.comparison.entrants), report.finished_early) == (model_count, True)
    assert ("No comparison was made" in report.comparison.verdict) == (not model_count)


def test_difference_interval_is_paired():
    labels = np.arange(2000) % 2
    first = labels.copy()
    second = labels.copy()
    first[:500] ^= 1
    second[:540] ^= 1  # They share 500 errors, which add nothing to the uncertainty.
    low, high = compute_difference_interval(
        *(np.stack([labels, a], 1) for a in (first, second)), "accuracy"
    )
    half_width = 1.96 * (0.02 * 0.98 / 2000) ** 0.5
    assert (low, high) == pytest.approx((0.02 - half_width, 0.02 + half_width), abs=0.0015)


@pytest.mark.parametrize(
    ("interval", "expected_text"),
    [
        ((-0.01, 0.02), "no significant difference"),
        ((0.01, 0.02), "scored higher"),
        ((-0.2, -0.1), "scored lower"),
    ],
)
def test_the_verdict_follows_the_interval(interval, expected_text):
    winner = ComparedModel(
        name="search", parameters=1, latency_ms=1, validation=1, test=1, behind=0, interval=(0, 0)
    )
    baseline = replace(winner, name="baseline", interval=interval)
    assert expected_text in compare_models([winner, baseline], "search").verdict


def test_verdict_reports_an_architecture_identical_to_the_baseline(shapes_data, tmp_path):
    verdict = run_test_job(shapes_data, tmp_path, steps=9, compare=True).comparison.verdict
    assert verdict.startswith("The searched network has the same architecture as the baseline")


def test_pareto_front_has_only_non_dominated_networks():
    def make_candidate(candidate_id, fitness, size):
        fields = {"origin": "root", "parents": (), "ancestor": None, "mutations": ()}
        return Candidate(
            id=candidate_id, parameters=size, multiply_adds=size, fitness=fitness, **fields
        ), size

    final = ParetoPoint(name="search", score=0.9, parameters=30, latency_ms=30)
    candidates = [
        make_candidate(0, 0.5, 10),
        make_candidate(1, 0.4, 20),
        make_candidate(2, 0.8, 40),
    ]
    assert [point.name for point in find_pareto_front([final], candidates, float)] == [
        "candidate 0",
        "search",
    ]


def test_each_network_is_validated_at_its_own_size(shapes_data, tmp_path, monkeypatch):
    original = Validator._predict
    sizes = set()

    def record_size(validator, network, images, postprocess):
        sizes.add((network.blueprint.size, tuple(images.shape[1:3])))
        return original(validator, network, images, postprocess)

    monkeypatch.setattr(Validator, "_predict", record_size)
    architecture = asdict(build_whitened_convnet((8, 8), 3, 4))
    run_test_job(shapes_data, tmp_path, steps=9, compare=True, architecture=architecture)
    assert sizes == {((12, 12), (12, 12)), ((16, 16), (16, 16))}


def test_diverged_reference_model_cancels_only_the_comparison(shapes_data, tmp_path, monkeypatch):
    original = NetworkFactory.build_untrained_network
    call_counter = count()

    def corrupt_second_network(*arguments):
        network = original(*arguments)
        if next(call_counter) == 1:
            network.layers[-1].bias.detach().fill_(np.nan)
        return network

    monkeypatch.setattr(NetworkFactory, "build_untrained_network", corrupt_second_network)
    report = run_test_job(
        shapes_data, tmp_path, Watcher(checkpoint_seconds=0), steps=9, compare=True
    )
    assert "No comparison" in report.comparison.verdict


def test_comparison_is_planned_if_start_up_used_most_of_the_budget(shapes_data):
    profile = replace(LAPTOP_PROFILE, estimate_export_seconds=lambda plan: 2.5)
    plan = make_plan(shapes_data.report, JobOptions(budget="10s", compare=True), profile, 4)
    assert plan.baseline.stage.length > 0


def test_completed_network_is_validated_before_the_next_reference_model(shapes_data, tmp_path):
    events = []
    watcher = Watcher(events.append, on_preview=lambda directory: None)
    run_test_job(shapes_data, tmp_path, watcher, steps=30, compare=True)
    assert {10, 20} <= {event.step for event in events if event.kind == "validated"}


def test_changed_budget_invalidates_the_comparison(shapes_data, tmp_path):
    watcher = Watcher(wanted_budget=lambda: 6)
    report = run_test_job(
        shapes_data, tmp_path, watcher, budget="1m", compare=True, max_params=5000
    )
    assert report.comparison.verdict.startswith("The budget was changed")
