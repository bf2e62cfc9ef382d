"""The planner, the EENA preset, and the parsing of options."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nas_core.core.errors import InputError
from nas_core.planning.planner import make_plan
from nas_core.schema.options import JobOptions, parse_duration, read_options
from nas_core.schema.plan import DeviceProfile
from nas_core.schema.reports import DatasetReport
from nas_core.training.schedules import compute_rate_factor

LAPTOP_PROFILE = DeviceProfile("float32", 2e10, 32)
GPU_PROFILE = DeviceProfile("bfloat16", 3e13, 256)


def make_dataset_report(counts=(4500,) * 10, size=(32, 32), val=5000):
    return DatasetReport(
        task="classification",
        classes=[str(index) for index in range(len(counts))],
        splits={"train": sum(counts), "val": val, "test": val},
        split_origins={"train": "given", "val": "made", "test": "given"},
        class_counts={"train": list(counts), "val": list(counts), "test": list(counts)},
        usual_size=size,
        stored_size=size,
        skipped=[],
        warnings=[],
    )


@given(
    counts=st.lists(st.integers(1, 100_000), min_size=2, max_size=20),
    size=st.tuples(st.integers(8, 300), st.integers(8, 300)),
    seconds=st.integers(1, 86400 * 3),
    max_params=st.none() | st.integers(10_000, 10**7),
    strategy=st.sampled_from(["auto", "baseline", "evolution"]),
    profile=st.sampled_from([LAPTOP_PROFILE, GPU_PROFILE]),
)
def test_any_plan_fits_its_data_and_limits(counts, size, seconds, max_params, strategy, profile):
    options = JobOptions(strategy=strategy, budget=f"{seconds}s", max_params=max_params)
    plan = make_plan(make_dataset_report(counts, size), options, profile)
    assert plan.initial_blueprint.parameters <= (max_params or float("inf"))
    assert 2 <= plan.final.batch_size <= sum(counts)
    assert all(
        planned <= stored for planned, stored in zip(plan.initial_blueprint.size, size, strict=True)
    )
    assert plan.total_length == seconds
    if search := plan.evolution:
        assert search.root.length + 10 * search.mutant.length < search.end_position < seconds / 2


def test_network_and_search_grow_with_the_budget():
    minute_plan = make_plan(
        make_dataset_report(), JobOptions(strategy="evolution", budget="1m"), LAPTOP_PROFILE
    )
    day_plan = make_plan(
        make_dataset_report(), JobOptions(strategy="evolution", budget="1d"), GPU_PROFILE
    )
    assert day_plan.initial_blueprint.parameters > 10 * minute_plan.initial_blueprint.parameters
    assert (minute_plan.evolution.population_size, day_plan.evolution.population_size) == (7, 20)
    assert not minute_plan.final.recipe.cutout
    assert day_plan.final.recipe.cutout and day_plan.final.recipe.mixup
    assert any(node.operation.kind == "drop_block" for node in day_plan.initial_blueprint.nodes)


def test_eena_paper_has_the_published_settings():
    plan = make_plan(make_dataset_report(), JobOptions(preset="eena-paper"), GPU_PROFILE)
    search = plan.evolution
    final = plan.final.recipe
    steps_per_epoch = 40_000 / 128
    assert (plan.initial_blueprint.parameters, plan.final.batch_size, plan.holdout) == (
        669_258,
        128,
        0.2,
    )
    stages = search.root, search.mutant, search.offspring
    assert [stage.length / steps_per_epoch for stage in stages] == pytest.approx(
        [63, 15, 22], abs=0.01
    )
    assert search.offspring.recipe.cycles == (1, 2, 4, 1, 2, 4, 8)
    mutant = search.mutant.recipe
    assert (mutant.optimizer, mutant.learning_rate, mutant.weight_decay) == ("sgd", 0.05, 1e-4)
    assert (mutant.shift, mutant.cutout, mutant.mixup, plan.flip) == (4, 0, 0, True)
    assert (search.initial_mutant_count, search.population_size, search.tournament_size) == (
        12,
        20,
        3,
    )
    assert (
        search.crossover_interval,
        search.max_rounds_without_improvement,
        search.end_position,
    ) == (5, 25, None)
    assert plan.final.length / (50_000 / 128) == pytest.approx(511, abs=0.01)
    assert (final.learning_rate, final.cutout, final.mixup) == (0.1, 16, 1)
    assert plan.estimated_seconds > 0


def test_eena_paper_regularizes_less_with_a_hundred_classes():
    plan = make_plan(
        make_dataset_report((450,) * 100), JobOptions(preset="eena-paper"), GPU_PROFILE
    )
    assert [
        node.operation.size
        for node in plan.initial_blueprint.nodes
        if node.operation.kind == "drop_block"
    ] == [
        4,
        3,
    ]
    assert plan.final.recipe.cutout == 8


def test_cosine_schedule_restarts_after_each_cycle():
    recipe = make_plan(
        make_dataset_report(), JobOptions(preset="eena-paper"), GPU_PROFILE
    ).evolution.mutant.recipe
    epochs = [0, 0.5, 0.999, 1.001, 2, 3.001, 5, 7.001, 11, 15]
    expected = [1, 0.5, 0, 1, 0.5, 1, 0.5, 1, 0.5, 0]
    assert [compute_rate_factor(recipe, epoch / 15) for epoch in epochs] == pytest.approx(
        expected, abs=1e-3
    )


def test_imbalance_changes_the_default_metric():
    assert (
        make_plan(make_dataset_report((100, 120)), JobOptions(), LAPTOP_PROFILE).metric
        == "accuracy"
    )
    assert (
        make_plan(make_dataset_report((100, 900)), JobOptions(), LAPTOP_PROFILE).metric
        == "balanced_accuracy"
    )


@pytest.mark.parametrize("options", [{}, {"preset": "eena-paper"}, {"architecture": "eena"}])
def test_infeasible_max_params_error_gives_the_minimum(options):
    with pytest.raises(InputError, match="max_params is 100, but") as error:
        make_plan(make_dataset_report(), JobOptions(max_params=100, **options), LAPTOP_PROFILE)
    min_params = int(str(error.value).split(" has ")[1].split()[0].replace(",", ""))
    plan = make_plan(
        make_dataset_report(), JobOptions(max_params=min_params, **options), LAPTOP_PROFILE
    )
    assert plan.initial_blueprint.parameters == min_params


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90s", 90),
        ("10m", 600),
        ("8h", 28800),
        ("1h30m", 5400),
        (" 1.5 Hours ", 5400),
        ("2d", 172800),
    ],
)
def test_parse_duration(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budgt": "1m"}, "Unknown option 'budgt'. Did you mean 'budget'"),
        ({"budget": "10"}, "needs a number and a unit"),
        ({"budget": 10}, "needs a number and a unit"),
        ({"budget": "-5m"}, "needs a number and a unit"),
        ({"budget": "1,5h"}, "needs a number and a unit"),
        ({"budget": "0s"}, "between 1 second"),
        ({"budget": "1m", "steps": 5}, "not both"),
        ({"strategy": "magic"}, "Unknown strategy .magic.. Choose from: auto, baseline, evolution"),
        ({"space": "darts"}, "space is for a strategy that searches cells"),
        ({"strategy": "oneshot", "second_order": True}, "second_order is for strategy darts"),
        ({"strategy": "oneshot", "preset": "darts-paper"}, "is for strategy darts"),
        ({"steps": 0}, "steps must be between"),
        ({"seed": True}, "must be a whole number"),
        ({"seed": "three"}, "seed must be a whole number"),
        ({"learning_rate": "0,1"}, "learning_rate must be a number"),
        ({"learning_rate": "nan"}, "learning_rate must be"),
    ],
)
def test_invalid_options_are_rejected_with_a_message(options, message):
    with pytest.raises(InputError, match=message):
        read_options(options)


def test_numeric_options_accept_strings():
    text_values = {"steps": "20", "learning_rate": "1e-2", "priority": " -3", "max_params": "9k"}
    expected = JobOptions(steps=20, learning_rate=0.01, priority=-3, max_params=9000)
    assert read_options(text_values) == expected


def test_export_reserve_is_subtracted_from_the_budget_once():
    profile = replace(LAPTOP_PROFILE, estimate_export_seconds=lambda plan: 60)
    options = JobOptions(strategy="evolution", budget="100s")
    plan = make_plan(make_dataset_report(), options, profile, spent_seconds=5)
    assert (plan.total_length, plan.evolution.end_position) == (100, pytest.approx(5 + 0.42 * 35))
    slow_profile = replace(LAPTOP_PROFILE, estimate_export_seconds=lambda plan: 90)
    with pytest.raises(InputError, match="at least 180s"):
        make_plan(make_dataset_report(), JobOptions(budget="100s"), slow_profile)
