"""A speed-up is enabled only if it works, gives the same gradient and is faster."""

import pytest
import torch

from nas_core import JobOptions
from nas_core.planning.planner import make_plan
from nas_core.training import speedups
from nas_core.training.objective import TrainingBatch
from tests.planning.test_planner import LAPTOP_PROFILE
from tests.training.helpers import make_components


@pytest.mark.parametrize(
    ("seconds", "factor", "expected"),
    [(0.5, 1, True), (2, 1, False), (0.5, 1.5, False), (0.5, None, False)],
)
def test_compilation_is_enabled_only_if_faster_and_accurate(
    seconds, factor, expected, shapes_data, monkeypatch
):
    clock = [0.0]

    def compile_function(function, **_):
        def run_compiled(network, pixels):
            clock[0] += seconds - 1
            return factor * function(network, pixels)

        return run_compiled

    def read_clock():
        clock[0] += 1
        return clock[0]

    monkeypatch.setattr(torch, "compile", compile_function)
    monkeypatch.setattr(speedups, "perf_counter", read_clock)
    plan = make_plan(shapes_data.report, JobOptions(steps=10), LAPTOP_PROFILE)
    components = make_components(shapes_data, plan)
    network = components.network_factory.build_initial_network()
    pixels = components.environment.load_sample_inputs(plan.initial_blueprint)
    before = {name: tensor.clone() for name, tensor in network.weights().items()}
    batch = TrainingBatch(pixels, torch.eye(3)[torch.arange(len(pixels)) % 3])
    assert speedups.select_speedups(network, components, batch, ["compiled"]).compiled == expected
    torch.testing.assert_close(network.weights(), before)
