"""The planning of cell searches, and the cell presets."""

from dataclasses import replace

import pytest

from nas_core.core.errors import InputError
from nas_core.networks.cells import build_cell_network
from nas_core.planning.cell_layouts import build_heaviest_network
from nas_core.planning.planner import make_plan
from nas_core.planning.sizing import estimate_training_cost
from nas_core.schema.options import JobOptions
from nas_core.schema.plan import DeviceProfile
from tests.planning.test_planner import GPU_PROFILE, LAPTOP_PROFILE, make_dataset_report

SEGMENTATION_REPORT = replace(
    make_dataset_report((10**6,) * 11, (360, 480), val=100),
    task="segmentation",
    splits={"train": 367, "val": 101, "test": 233},
    stored_scale=1.0,
    training_tiles=367,
)


def make_profile(macs_per_second):
    def simulate_step_seconds(network, batch_size, single_path):
        return (
            estimate_training_cost(network)
            * batch_size
            / macs_per_second
            / (5 if single_path else 1)
        )

    return DeviceProfile("float32", macs_per_second, 32, simulate_step_seconds)


@pytest.mark.parametrize(
    "data", [make_dataset_report(), SEGMENTATION_REPORT], ids=["classification", "segmentation"]
)
def test_supernet_shrinks_until_alpha_gets_300_steps_and_the_alpha_rate_compensates(data):
    step_costs = []
    rates = []
    for minutes in (10, 100, 1000):
        plan = make_plan(
            data, JobOptions(strategy="darts", budget=f"{minutes}m"), make_profile(3e10)
        )
        cells = plan.cells
        step_cost = (
            estimate_training_cost(build_cell_network(cells.supernet, 10, cells.space))
            * cells.search.batch_size
        )
        assert cells.search.length / (step_cost / 3e10 * (1 / 0.7 + 0.8)) >= 300
        step_costs.append(step_cost)
        rates.append(cells.alpha.learning_rate)
    assert step_costs == sorted(step_costs) and step_costs[-1] > 5 * step_costs[0]
    assert rates[0] > 5 * 3e-4 and min(rates) >= 3e-4


def test_plan_warns_if_the_budget_is_too_short_for_a_search():
    plan = make_plan(
        make_dataset_report(), JobOptions(strategy="darts", budget="10s"), make_profile(1e10)
    )
    assert "little better than random" in plan.reasons[0]


@pytest.mark.parametrize(
    "data", [make_dataset_report(), SEGMENTATION_REPORT], ids=["classification", "segmentation"]
)
@pytest.mark.parametrize("strategy", ["darts", "proxyless"])
def test_smallest_layout_is_within_max_params_for_any_genotype(data, strategy):
    plan = make_plan(data, JobOptions(strategy=strategy, max_params=100_000), LAPTOP_PROFILE)
    cells = plan.cells
    assert plan.initial_blueprint.parameters <= 100_000
    assert build_heaviest_network(cells.final_layouts[-1], 11, cells.space).parameters <= 100_000
    with pytest.raises(InputError, match="max_params is 500"):
        make_plan(data, JobOptions(strategy=strategy, max_params=500), LAPTOP_PROFILE)


@pytest.mark.parametrize(
    "data", [make_dataset_report(), SEGMENTATION_REPORT], ids=["classification", "segmentation"]
)
@pytest.mark.parametrize("space", [None, {"channels": 8}, {"cells": 4}])
@pytest.mark.parametrize("budget", ["1s", "1m", "1h"])
def test_the_supernet_has_every_kind_of_cell_that_the_final_network_needs(data, space, budget):
    plan = make_plan(
        data, JobOptions(strategy="darts", space=space, budget=budget), make_profile(1e10)
    )
    assert all(
        set(layout.kinds) <= set(plan.cells.supernet.kinds) for layout in plan.cells.final_layouts
    )
    assert budget == "1h" or len(plan.cells.final_layouts[0].cells) <= 5


def test_budget_shorter_than_a_few_preset_steps_is_rejected():
    with pytest.raises(InputError, match="One step of this preset takes"):
        make_plan(
            make_dataset_report(), JobOptions(preset="darts-paper", budget="1m"), make_profile(1e10)
        )


def count_epochs(stage, image_count):
    return round(stage.length * stage.batch_size / image_count)


def test_darts_paper_has_the_published_settings():
    plan = make_plan(make_dataset_report(), JobOptions(preset="darts-paper"), GPU_PROFILE)
    cells = plan.cells
    final = plan.final
    assert build_cell_network(cells.supernet, 10, cells.space).parameters == 1_930_618
    assert (
        count_epochs(cells.search, 22_500),
        cells.search.batch_size,
        cells.alpha_data_fraction,
    ) == (
        50,
        64,
        0.5,
    )
    sgd = cells.search.recipe
    alpha = cells.alpha
    assert (sgd.learning_rate, sgd.min_rate_fraction * 0.025, sgd.momentum, sgd.weight_decay) == (
        0.025,
        0.001,
        0.9,
        3e-4,
    )
    assert (alpha.learning_rate, alpha.betas, alpha.weight_decay) == (3e-4, (0.5, 0.999), 1e-3)
    assert (
        alpha.second_order,
        alpha.frozen_fraction,
        alpha.beta_decay,
        cells.max_skip_connections,
    ) == (
        True,
        0,
        0,
        None,
    )
    [layout] = cells.final_layouts
    assert (len(layout.cells), layout.channels, count_epochs(final, 45_000), final.batch_size) == (
        20,
        36,
        600,
        96,
    )
    assert (final.recipe.cutout, final.recipe.drop_path, final.recipe.auxiliary_weight) == (
        16,
        0.2,
        0.4,
    )


def test_cnasv_paper_has_the_published_settings():
    plan = make_plan(make_dataset_report(), JobOptions(preset="cnasv-paper"), GPU_PROFILE)
    cells = plan.cells
    sgd = plan.cells.search.recipe
    assert (
        len(cells.supernet.cells),
        cells.supernet.channels,
        count_epochs(cells.search, 22_500),
    ) == (
        6,
        16,
        50,
    )
    assert (sgd.momentum, sgd.min_rate_fraction, sgd.max_gradient_norm) == (
        0.95,
        pytest.approx(0.4),
        5,
    )
    assert (cells.alpha.weight_decay, cells.alpha.second_order) == (1e-4, False)
    assert (len(cells.final_layouts[0].cells), count_epochs(plan.final, 45_000)) == (20, 200)

    cells = make_plan(SEGMENTATION_REPORT, JobOptions(preset="cnasv-paper"), GPU_PROFILE).cells
    assert (cells.supernet.depth, cells.search.batch_size, cells.supernet.group_norm) == (
        3,
        2,
        True,
    )
    assert (count_epochs(cells.search, 367 / 2), cells.alpha.frozen_fraction) == (120, 10 / 120)
    proxyless_plan = make_plan(
        SEGMENTATION_REPORT, JobOptions(preset="cnasv-paper", strategy="proxyless"), GPU_PROFILE
    )
    assert (
        count_epochs(proxyless_plan.cells.search, 367 / 2),
        proxyless_plan.cells.search.batch_size,
    ) == (200, 8)
    assert (proxyless_plan.initial_blueprint.size, proxyless_plan.final.batch_size) == (
        (256, 256),
        10,
    )
