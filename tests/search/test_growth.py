"""`auto`'s plan and its growth, previews, and the parts of a plan that a user overrides."""

import shutil
from dataclasses import replace
from itertools import count, pairwise

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import nas_core
from nas_core import JobOptions, Predictor, Watcher
from nas_core.core.errors import InputError, JobStoppedError
from nas_core.planning import growth as growth_planning
from nas_core.planning.planner import make_plan
from nas_core.planning.tasks.classification import ClassificationRules
from nas_core.schema.bundle import read_report
from nas_core.training.schedules import compute_rate_factor
from tests.planning.test_planner import GPU_PROFILE, LAPTOP_PROFILE, make_dataset_report
from tests.runner.helpers import import_test_dataset, read_exported_weights, run_test_job
from tests.samples import make_shape_files
from tests.training.helpers import make_components, make_strategy


@pytest.fixture
def force_growth(monkeypatch):
    monkeypatch.setattr(growth_planning, "MIN_STEPS_TO_GROW", 0)
    monkeypatch.setattr(ClassificationRules, "min_epochs_to_grow", 0)
    monkeypatch.setattr(growth_planning, "FINAL_MACS_FACTOR", 2.0)
    monkeypatch.setattr(growth_planning, "MIN_RESIZED_SIDE", 20)


@given(seconds=st.integers(30, 30_000), profile=st.sampled_from([LAPTOP_PROFILE, GPU_PROFILE]))
def test_growth_stages_and_final_training_form_one_schedule(seconds, profile):
    plan = make_plan(
        make_dataset_report([5000] * 10, (32, 32)), JobOptions(budget=f"{seconds}s"), profile
    )
    assert plan.strategy == "auto"
    recipes = [
        *(growth_stage.stage.recipe for growth_stage in plan.growth_stages),
        plan.final.recipe,
    ]
    assert (
        compute_rate_factor(recipes[0], 0),
        compute_rate_factor(recipes[-1], 1),
        plan.final.resolution_scale,
    ) == (0, 0, 1)
    for earlier, later in pairwise(recipes):
        assert compute_rate_factor(earlier, 1) == pytest.approx(compute_rate_factor(later, 0))
    assert sum(growth_stage.stage.length for growth_stage in plan.growth_stages) < 0.9 * seconds


def test_classifier_grows_only_with_enough_steps():
    data = make_dataset_report([5000] * 10, (32, 32))
    grows = [
        any(
            growth_stage.max_multiply_adds
            for growth_stage in make_plan(data, JobOptions(), profile).growth_stages
        )
        for profile in (LAPTOP_PROFILE, GPU_PROFILE)
    ]
    assert grows == [False, True]


def test_candidate_layers_preserve_the_function_and_useless_ones_are_pruned(
    force_growth, shapes_data, tmp_path
):
    plan = make_plan(shapes_data.report, JobOptions(steps=100), LAPTOP_PROFILE)
    components = make_components(shapes_data, plan)
    search = make_strategy(components, tmp_path)
    search.record(root := search.propose(0)[0])
    expanded = search.propose(0)[0]
    pixels = components.environment.load_sample_inputs(plan.initial_blueprint)
    assert expanded.blueprint.parameters > root.blueprint.parameters
    torch.testing.assert_close(expanded.eval()(pixels), root.eval()(pixels))
    search.record(expanded)  # Untrained, the gates are zero, so no layer helps.
    assert search.build_winner().blueprint == root.blueprint


@pytest.mark.parametrize("data_fixture", ["shapes", "scenes_data"])
def test_resumed_growth_matches_an_uninterrupted_job(data_fixture, force_growth, request, tmp_path):
    is_classification = data_fixture == "shapes"
    data = (
        import_test_dataset(tmp_path, make_shape_files(size=(28, 28)))
        if is_classification
        else request.getfixturevalue(data_fixture)
    )
    uninterrupted = run_test_job(data, tmp_path / "uninterrupted", steps=60)
    call_counter = count(1)
    assert [
        growth_stage.stage.resolution_scale < 1 for growth_stage in uninterrupted.plan.growth_stages
    ] == [is_classification] * 3
    root, *layer_candidates, grown = uninterrupted.candidates
    assert all(len(candidate.mutations) == 1 for candidate in layer_candidates)
    assert root.parameters < grown.parameters == uninterrupted.parameters
    assert grown.multiply_adds <= uninterrupted.plan.growth_stages[1].max_multiply_adds
    assert uninterrupted.steps == 60
    while True:
        try:
            watcher = Watcher(wants_stop=lambda: next(call_counter) % 5 == 0)
            report = run_test_job(data, tmp_path / "interrupted", watcher, steps=60)
            break
        except JobStoppedError:
            continue
    assert report.candidates == uninterrupted.candidates
    assert read_exported_weights(tmp_path / "interrupted") == read_exported_weights(
        tmp_path / "uninterrupted"
    )


@pytest.mark.parametrize("strategy", ["auto", "evolution"])
def test_first_preview_is_within_20_percent_and_later_ones_improve(strategy, shapes_data, tmp_path):
    previews = []

    def copy_preview(directory):
        previews.append(shutil.copytree(directory, tmp_path / directory.name))

    run_test_job(
        shapes_data,
        tmp_path / "with_previews",
        Watcher(on_preview=copy_preview),
        steps=100,
        strategy=strategy,
    )
    reports = list(map(read_report, previews))
    assert reports[0]["steps"] <= 20
    scores = [report["validation"]["accuracy"] for report in reports]
    assert scores == sorted(set(scores))
    assert "test" not in reports[0]
    images = shapes_data.read(shapes_data.rows["val"], (16, 16))
    torch_probabilities = nas_core.load(previews[0])(torch.from_numpy(images)).detach().numpy()
    assert Predictor.open(previews[0]).probabilities(images) == pytest.approx(
        torch_probabilities, abs=1e-3
    )
    run_test_job(shapes_data, tmp_path / "without_previews", steps=100, strategy=strategy)
    assert read_exported_weights(tmp_path / "without_previews") == read_exported_weights(
        tmp_path / "with_previews"
    )


@pytest.mark.parametrize("strategy", ["auto", "evolution", "darts"])
def test_options_override_the_planner(strategy):
    overrides = {"resolution": 48, "batch_size": 24, "learning_rate": 0.03, "augmentation": "none"}
    options = JobOptions(strategy=strategy, search_share=0.2, **overrides)
    plan = make_plan(make_dataset_report([5000] * 10, (64, 64)), options, LAPTOP_PROFILE)
    recipe = plan.final.recipe
    assert (plan.initial_blueprint.size, plan.final.batch_size, recipe.learning_rate) == (
        (48, 48),
        24,
        0.03,
    )
    assert not (recipe.shift or recipe.cutout or recipe.mixup)
    search_seconds = sum(growth_stage.stage.length for growth_stage in plan.growth_stages) or (
        plan.evolution.end_position if plan.evolution else plan.cells.search.length
    )
    assert search_seconds == pytest.approx(120)


def test_width_and_crop_options_override_the_planner(scenes_data):
    plan = make_plan(scenes_data.report, JobOptions(width=48, crop=16), LAPTOP_PROFILE)
    assert (plan.initial_blueprint.size, plan.initial_blueprint.nodes[1].operation.channels) == (
        (16, 16),
        48,
    )
    with pytest.raises(InputError, match="crop is for segmentation"):
        make_plan(make_dataset_report([50, 50], (32, 32)), JobOptions(crop=16), LAPTOP_PROFILE)


def test_comparison_is_the_default_only_if_epochs_saturate():
    small_dataset = make_dataset_report([50] * 4, (32, 32))
    large_dataset = make_dataset_report([5000] * 10, (32, 32))
    options = JobOptions(budget="1h")
    assert make_plan(small_dataset, options, LAPTOP_PROFILE).baseline
    assert not make_plan(small_dataset, replace(options, compare=False), LAPTOP_PROFILE).baseline
    assert not make_plan(large_dataset, options, LAPTOP_PROFILE).baseline
