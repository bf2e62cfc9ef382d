"""`max_params` and `max_latency_ms` hold for the exported model."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nas_core import JobOptions
from nas_core.core.errors import InputError
from nas_core.export import bundle, latency_profiler
from nas_core.inference.latency import Latency
from nas_core.planning.context import PlanningContext
from nas_core.planning.planner import make_plan
from nas_core.schema.options import read_options
from tests.planning.test_planner import GPU_PROFILE, LAPTOP_PROFILE, make_dataset_report
from tests.runner.helpers import run_test_job
from tests.search.test_strategies import SEARCH_OPTIONS


def simulate_latency_ms(network):
    return network.multiply_adds / 1e7


@given(
    limit=st.floats(0.01, 50),
    scale=st.sampled_from([0.5, 1, 8]),
    side=st.sampled_from([16, 32, 256]),
    strategy=st.sampled_from(["auto", "baseline", "evolution", "random"]),
    profile=st.sampled_from([LAPTOP_PROFILE, GPU_PROFILE]),
)
def test_plan_meets_the_latency_limit_or_suggests_a_feasible_one(
    limit, scale, side, strategy, profile
):
    data = make_dataset_report([500] * 10, (side, side))
    profile = replace(profile, measure_latency_ms=simulate_latency_ms)
    options = JobOptions(strategy=strategy, max_latency_ms=limit, latency_scale=scale)
    try:
        plan = make_plan(data, options, profile)
    except InputError as error:
        limit = float(str(error).rpartition("at least ")[2].rstrip("."))
        plan = make_plan(data, replace(options, max_latency_ms=limit), profile)
    assert scale * simulate_latency_ms(plan.initial_blueprint) <= limit


def test_max_params_does_not_reduce_the_resolution_under_a_latency_limit():
    data = make_dataset_report([5000] * 10, (256, 256))
    profile = replace(GPU_PROFILE, measure_latency_ms=simulate_latency_ms)
    options = JobOptions(max_params=100_000, budget="1h")
    preferred = make_plan(data, options, profile).initial_blueprint
    start = make_plan(
        data, replace(options, max_latency_ms=0.8 * simulate_latency_ms(preferred)), profile
    ).initial_blueprint
    assert start.parameters <= 100_000 and 0.7 < min(start.size) / min(preferred.size) < 1


@pytest.mark.parametrize("side", [32, 128])
def test_network_uses_at_least_half_of_a_binding_latency_limit(side):
    data = make_dataset_report([5000] * 10, (side, side))
    profile = replace(GPU_PROFILE, measure_latency_ms=simulate_latency_ms)
    for limit in (0.1, 0.15, 0.5, 2, 10, 40):
        plan = make_plan(data, JobOptions(max_latency_ms=limit), profile)
        assert limit / 2 < simulate_latency_ms(plan.initial_blueprint) <= limit


@pytest.mark.parametrize("max_params", [None, 50_000])
def test_non_binding_latency_limit_does_not_change_the_network(max_params):
    data = make_dataset_report([5000] * 10, (32, 32))
    profile = replace(LAPTOP_PROFILE, measure_latency_ms=simulate_latency_ms)
    options = JobOptions(max_params=max_params)
    unconstrained = make_plan(data, options, profile).initial_blueprint
    loose_options = replace(options, max_latency_ms=2 * simulate_latency_ms(unconstrained))
    assert make_plan(data, loose_options, profile).initial_blueprint == unconstrained


@given(limit=st.floats(0.7, 3))
def test_a_small_classifier_uses_most_of_its_limit(limit):
    data = make_dataset_report([5000] * 10, (32, 32))
    profile = replace(LAPTOP_PROFILE, measure_latency_ms=simulate_latency_ms)
    assert (
        simulate_latency_ms(
            make_plan(data, JobOptions(max_latency_ms=limit), profile).initial_blueprint
        )
        > 0.6 * limit
    )


@pytest.fixture
def latency_by_file_size(monkeypatch):
    """Replace timing, which no test may depend on, with the size of the ONNX file."""
    original_init = bundle.Predictor.__init__

    def record_size(predictor, model, threads=0):
        original_init(predictor, model, threads)
        predictor.size = len(model)

    monkeypatch.setattr(bundle.Predictor, "__init__", record_size)
    for module in (bundle, latency_profiler):
        monkeypatch.setattr(
            module,
            "measure_latency",
            lambda predictor, size, *_: Latency(predictor.size / 1e4, "", size),
        )


@pytest.mark.parametrize("name", ["auto", "baseline", *SEARCH_OPTIONS])
def test_every_strategy_exports_a_model_within_max_latency_ms(
    name, latency_by_file_size, shapes_data, tmp_path, monkeypatch
):
    options = SEARCH_OPTIONS.get(name, {"strategy": name})
    options = options | ({"space": {"nodes": 1}} if "space" in options else {})
    options |= {"batch_size": 4, "steps": 24}
    monkeypatch.setattr(PlanningContext, "target_macs", 1e7)
    unconstrained = run_test_job(shapes_data, tmp_path / "unconstrained", **options).latency_ms
    limited = run_test_job(
        shapes_data, tmp_path, max_latency_ms=1.8 * unconstrained, latency_scale=2, **options
    )
    assert limited.latency_ms <= 0.9 * unconstrained


def test_latency_limited_segmenter_has_no_concat_and_still_learns(
    scenes_data, tmp_path, monkeypatch
):
    monkeypatch.setattr(
        latency_profiler.LatencyProfiler,
        "_measure",
        lambda _, network: 1e4 * simulate_latency_ms(network),
    )
    unconstrained = make_plan(
        scenes_data.report, JobOptions(steps=80), LAPTOP_PROFILE
    ).initial_blueprint
    report = run_test_job(
        scenes_data, tmp_path, steps=80, max_latency_ms=1e4 * simulate_latency_ms(unconstrained) / 2
    )
    assert "concat" not in {node.operation.kind for node in report.plan.initial_blueprint.nodes}
    assert report.test.miou > 0.6


def test_job_fails_if_the_exported_model_exceeds_the_latency_limit(
    shapes_data, tmp_path, monkeypatch
):
    monkeypatch.setattr(
        bundle, "measure_latency", lambda predictor, size, *_: Latency(2000, "", size)
    )
    with pytest.raises(RuntimeError, match="over max_latency_ms"):
        run_test_job(shapes_data, tmp_path, steps=3, max_latency_ms=1000)
    assert not (tmp_path / "out" / "report.json").exists()


@pytest.mark.parametrize("count", ["200000", "200,000", "200 000", "200k", "0.2M", "2e5", 2e5])
def test_max_params_accepts_separators_and_suffixes(count):
    assert read_options({"max_params": count}).max_params == 200_000


@pytest.mark.parametrize("count", ["200.000", "1,5M", "0.5", "many", "", float("nan")])
def test_ambiguous_or_invalid_max_params_is_rejected(count):
    with pytest.raises(InputError, match=r"like 200000 or 1\.5M"):
        read_options({"max_params": count})
