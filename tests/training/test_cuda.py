"""Tests that need a GPU. Run with `pytest --gpu`, or `python -m benchmarks.gpu test`."""

import gc
from dataclasses import replace
from itertools import count

import pytest
import torch

import nas_core
from benchmarks.ranks import run_on_ranks
from nas_core import JobOptions, Watcher
from nas_core.core.errors import JobStoppedError
from nas_core.data.batches import BatchLoader
from nas_core.data.packed import PackedDataset
from nas_core.distributed.backends import RankConfig, create_process_group
from nas_core.planning import growth as growth_planning
from nas_core.planning.planner import make_plan
from nas_core.schema.plan import DeviceProfile
from nas_core.training import speedups
from nas_core.training.prefetcher import DevicePrefetcher
from nas_core.training.speedups import select_speedups
from nas_core.training.trial import Trial
from tests.distributed import test_process_group
from tests.runner.helpers import run_test_job
from tests.search.test_strategies import SEARCH_OPTIONS, SMALL_SPACE
from tests.training.helpers import make_components, make_strategy

DARTS_V2 = {"preset": "darts-paper", "architecture": "darts-v2"}

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU, and --gpu")


def compute_weight_updates(data, options, recipe, graphs):
    torch.manual_seed(0)
    plan = make_plan(
        data.report, JobOptions(steps=1000, **options), DeviceProfile("float32", 0, 32)
    )
    search = make_strategy(make_components(data, plan, "cuda"))
    network, stage = search.propose(0) or (search.build_winner(), plan.final)
    stage = replace(stage, length=8, batch_size=8, recipe=replace(stage.recipe, **recipe))
    trial = Trial(network, stage, "float32")
    before = flatten_tensors(network.weights())
    # Side streams reorder the nodes, and with them the draws that decide which paths are dropped.
    trial.graph_cache.enabled = graphs
    network.side_streams = not stage.recipe.drop_path
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        list(search.context.trainer.iterate_steps(trial, search.step))
    assert bool(trial.graph_cache._graphs) == graphs
    alpha = getattr(search, "alpha", {"": before[:0]})
    return flatten_tensors(network.weights()) - before, flatten_tensors(alpha)


def flatten_tensors(tensors):
    return torch.cat([t.detach().flatten() for t in tensors.values() if t.is_floating_point()])


@pytest.mark.parametrize(
    ("data_fixture", "options", "recipe"),
    [
        ("shapes_data", {"strategy": "baseline", "flip": True}, {"mixup": 0.2, "cutout": 4}),
        ("scenes_data", {"strategy": "baseline", "flip": True}, {"zoom": 0.3}),
        ("shapes_data", {"strategy": "darts", "space": SMALL_SPACE}, {}),
        ("shapes_data", DARTS_V2, {"learning_rate": 1e-4, "drop_path": 0}),
        ("shapes_data", DARTS_V2, {"learning_rate": 1e-4}),
    ],
)
def test_cuda_graphs_on_side_streams_match_eager_steps(data_fixture, options, recipe, request):
    data = request.getfixturevalue(data_fixture)
    eager, replayed = (
        compute_weight_updates(data, options, recipe, graphs) for graphs in (False, True)
    )
    for expected, actual in zip(eager, replayed, strict=True):
        assert (actual - expected).norm() <= 0.01 * expected.norm()


@pytest.mark.parametrize(
    ("data_fixture", "metric"), [("shapes_data", "accuracy"), ("scenes_data", "miou")]
)
@pytest.mark.parametrize("name", SEARCH_OPTIONS)
def test_every_strategy_resumes_and_learns(name, data_fixture, metric, request, tmp_path):
    data = request.getfixturevalue(data_fixture)
    options = SEARCH_OPTIONS[name] | {"steps": 150}
    call_counter = count()
    with pytest.raises(JobStoppedError):
        run_test_job(
            data, tmp_path, Watcher(wants_stop=lambda: next(call_counter) == 20), **options
        )
    report = run_test_job(data, tmp_path, **options)
    assert report.device == torch.cuda.get_device_name()
    assert getattr(report.test, metric) > 0.75


@pytest.mark.parametrize("data_fixture", ["shapes_data", "scenes_data"])
def test_auto_grows_writes_previews_and_compares(data_fixture, request, tmp_path, monkeypatch):
    monkeypatch.setattr(growth_planning, "MIN_STEPS_TO_GROW", 0)
    monkeypatch.setattr(growth_planning, "MIN_RESIZED_SIDE", 8)
    monkeypatch.setattr(speedups, "MIN_SECONDS_TO_BENCHMARK", 1)
    previews = []
    options = {"budget": "25s", "compare": True, "max_params": 10**8, "width": 16}
    report = run_test_job(
        request.getfixturevalue(data_fixture),
        tmp_path,
        Watcher(on_preview=previews.append),
        **options,
    )
    assert previews and report.candidates and len(report.comparison.entrants) == 3
    assert getattr(report.test, report.plan.metric) > 0.75


@pytest.mark.parametrize("preset", ["eena-paper", "cnasv-paper", "darts-paper"])
def test_a_preset_runs_from_search_to_export(preset, shapes_data, tmp_path):
    assert run_test_job(shapes_data, tmp_path, preset=preset, steps=60).steps == 60


def test_gpu_out_of_memory_halves_the_batch_size(shapes_directory, tmp_path):
    gc.collect()
    torch.cuda.empty_cache()
    allowed_bytes = torch.cuda.memory_reserved() + 6e8
    torch.cuda.set_per_process_memory_fraction(allowed_bytes / torch.cuda.mem_get_info()[1])
    try:
        report = nas_core.train(shapes_directory, tmp_path, architecture="darts-v2", steps=6)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert report.batch_halvings > 0


@pytest.mark.parametrize("data_fixture", ["shapes_data", "scenes_data"])
def test_batches_are_the_same_whether_or_not_the_data_stays_on_the_gpu(data_fixture, request):
    data = request.getfixturevalue(data_fixture)
    prefetcher = DevicePrefetcher(torch.device("cuda"))
    loaders = {
        capacity: BatchLoader(data, data.rows["train"], 0)
        for capacity in (0, prefetcher.capacity_bytes)
    }
    for _ in range(20):
        transferred, resident = (
            loader.next_batch((8, 8), 8, device_cache_bytes=capacity)
            for capacity, loader in loaders.items()
        )
        assert transferred.indices is None and resident.indices is not None
        assert all(
            map(torch.equal, prefetcher.transfer(transferred), prefetcher.transfer(resident))
        )
    for loader in loaders.values():
        loader.close()


def test_speedup_benchmark_selects_cuda_graphs(shapes_data):
    options = JobOptions(strategy="darts", steps=1000, space=SMALL_SPACE)
    plan = make_plan(shapes_data.report, options, DeviceProfile("bfloat16", 0, 32))
    components = make_components(shapes_data, plan, "cuda")
    search = make_strategy(components)
    trial = Trial(*search.propose(0), "bfloat16")
    batch = search.context.trainer.load_next_batch(trial)
    assert select_speedups(trial.network, components, batch, ["graphs", "side_streams"]).graphs


def run_distributed_jobs(process_group, packed, directory):
    data = PackedDataset(packed)
    return [
        test_process_group.run_job_on_rank(data, process_group, directory / name, options)[:2]
        for name, options in test_process_group.SEARCHES.items()
    ]


def test_two_ranks_end_with_the_same_weights(shapes_data, tmp_path):
    leader, follower = run_on_ranks(
        2, "torch", run_distributed_jobs, shapes_data.directory, tmp_path
    )
    assert [digest for _, digest in leader] == [digest for _, digest in follower]


def test_nccl_allreduce_on_loopback():
    rank_config = RankConfig(collectives="torch", rank=0, size=1, interface="lo")
    process_group = create_process_group(rank_config, "127.0.0.1", lambda _: None)
    ones = torch.ones(9, device="cuda")
    assert "nccl" in torch.distributed.get_backend()
    process_group.all_reduce_sum(ones)
    process_group.destroy_group()
    assert ones.tolist() == [1] * 9
