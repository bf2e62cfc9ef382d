"""Every strategy on both tasks, through the library."""

from dataclasses import asdict

import pytest

import nas_core
from benchmarks import finds_things
from nas_core import Watcher
from nas_core.core.errors import InputError, JobStoppedError
from tests.runner.helpers import import_test_dataset, read_exported_weights, run_test_job
from tests.samples import make_scene_files, make_shape_files

SMALL_SPACE = {"nodes": 2, "channels": 8}
SEARCH_OPTIONS = {
    "evolution": {"strategy": "evolution"},
    "darts": {"strategy": "darts", "space": SMALL_SPACE},
    "second order, partial": {
        "strategy": "darts",
        "space": SMALL_SPACE,
        "second_order": True,
        "partial_channels": True,
    },
    "oneshot": {"strategy": "oneshot", "space": SMALL_SPACE},
    "proxyless": {"strategy": "proxyless", "space": SMALL_SPACE},
    "random": {"strategy": "random", "space": SMALL_SPACE},
}


@pytest.mark.parametrize("data_fixture", ["shapes_data", "scenes_data"])
@pytest.mark.parametrize("name", SEARCH_OPTIONS)
def test_resumed_search_matches_an_uninterrupted_one_within_max_params(
    name, data_fixture, request, tmp_path
):
    data = request.getfixturevalue(data_fixture)
    options = SEARCH_OPTIONS[name] | {"steps": 40, "max_params": 60_000}
    events = []
    call_counter = iter(range(1, 100))
    uninterrupted = run_test_job(
        data, tmp_path / "uninterrupted", Watcher(events.append), **options
    )
    for _ in range(3):
        with pytest.raises(JobStoppedError):
            run_test_job(
                data,
                tmp_path / "interrupted",
                Watcher(wants_stop=lambda: next(call_counter) in (7, 11, 30)),
                **options,
            )
    resumed = run_test_job(data, tmp_path / "interrupted", **options)
    assert read_exported_weights(tmp_path / "interrupted") == read_exported_weights(
        tmp_path / "uninterrupted"
    )
    assert resumed.cells == uninterrupted.cells
    assert uninterrupted.parameters <= 60_000
    if name not in ("evolution", "random"):
        streamed = [event.found for event in events if event.kind == "cells"]
        assert len(streamed) > 5 and streamed[-1] == uninterrupted.cells
        assert (
            uninterrupted.cells.architecture_steps > 0
            and max(uninterrupted.cells.skips.values()) <= 2
        )


def test_custom_space_with_the_fcn_backbone(scenes_data, tmp_path):
    space = {"operations": ["conv", "dep_conv"], "nodes": 1, "cells": 1, "backbone": "fcn"}
    report = run_test_job(scenes_data, tmp_path, strategy="darts", space=space, steps=80)
    edges = [edge for cell in report.cells.genotype.values() for node in cell for edge in node]
    assert len(edges) == 4 and {edge.operation for edge in edges} <= {"conv", "dep_conv"}
    assert report.test.miou > 0.6


def test_the_darts_recipe_trains_an_auxiliary_head_that_is_not_exported(shapes_data, tmp_path):
    source_report = run_test_job(
        shapes_data,
        tmp_path / "source",
        strategy="random",
        space=SMALL_SPACE | {"operations": "darts"},
        steps=1,
    )
    blueprint = asdict(nas_core.load(tmp_path / "source/out").network.blueprint)
    options = {"preset": "darts-paper", "architecture": blueprint, "steps": 6}
    uninterrupted = run_test_job(shapes_data, tmp_path / "uninterrupted", **options)
    with pytest.raises(JobStoppedError):
        run_test_job(
            shapes_data, tmp_path / "interrupted", Watcher(wants_stop=lambda: True), **options
        )
    run_test_job(shapes_data, tmp_path / "interrupted", **options)
    assert read_exported_weights(tmp_path / "interrupted") == read_exported_weights(
        tmp_path / "uninterrupted"
    )
    assert uninterrupted.parameters == source_report.parameters


def test_an_architecture_for_the_other_task_is_rejected(scenes_data, tmp_path):
    with pytest.raises(InputError, match="not made for segmentation"):
        run_test_job(scenes_data, tmp_path, architecture="darts-v2", steps=1)


@pytest.mark.parametrize(
    ("data_fixture", "strategy"), [("shapes_data", "darts"), ("scenes_data", "proxyless")]
)
def test_cell_search_with_a_time_budget(data_fixture, strategy, request, tmp_path):
    report = run_test_job(
        request.getfixturevalue(data_fixture), tmp_path, strategy=strategy, budget="4s"
    )
    assert (report.plan.unit, bool(report.cells.genotype)) == ("seconds", True)


@pytest.mark.parametrize("required_operation", finds_things.TASKS)
def test_each_search_finds_the_only_operation_that_solves_a_task(required_operation, tmp_path):
    data = finds_things.make_dataset(finds_things.TASKS[required_operation], tmp_path)
    for strategy in finds_things.STEPS:
        assert required_operation in finds_things.run_search(data, strategy, seed=0), strategy


@pytest.mark.parametrize(
    ("preset", "strategy", "is_segmentation"),
    [
        ("cnasv-paper", "darts", False),
        ("cnasv-paper", "proxyless", True),
        ("darts-paper", "darts", False),
    ],
)
def test_a_preset_runs_from_its_search_to_its_export(preset, strategy, is_segmentation, tmp_path):
    files = (
        make_scene_files(5, (16, 16))
        if is_segmentation
        else make_shape_files({"across": 4, "down": 4}, (8, 8))
    )
    report = run_test_job(
        import_test_dataset(tmp_path, files), tmp_path, preset=preset, strategy=strategy, steps=14
    )
    assert report.cells.architecture_steps > 0 and report.steps == 14
    assert report.parameters > 400_000
