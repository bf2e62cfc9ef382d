"""Several ranks, as real processes. Each backend's group starts once, and runs every scenario."""

import hashlib
import shutil
from contextlib import suppress
from dataclasses import replace
from itertools import count

import numpy as np
import psutil
import pytest
import torch

from benchmarks.ranks import run_on_ranks
from nas_core import JobOptions, Watcher
from nas_core.core.errors import JobStoppedError
from nas_core.core.tensor_serialization import serialize_with_tensors
from nas_core.data.packed import PackedDataset
from nas_core.distributed.process_group import SINGLE_PROCESS
from nas_core.nn.mixing import Path
from nas_core.planning.planner import make_plan
from nas_core.runner import phases
from nas_core.runner.job import assist_job, run_job
from nas_core.schema.plan import DeviceProfile, Recipe
from nas_core.search.registry import get_strategy_class
from nas_core.search.strategy import SearchContext
from nas_core.training.budget_clock import BudgetClock
from nas_core.training.components import build_components
from nas_core.training.environment import Environment
from nas_core.training.objective import TrainingBatch
from nas_core.training.trainer import Trainer
from nas_core.training.trial import Trial
from tests.requirements import require_horovod
from tests.sockets import get_local_addresses

SMALL_SPACE = {"nodes": 1, "channels": 8, "cells": 1}
SEARCHES = {
    "baseline": {"strategy": "baseline", "steps": 12},
    "auto": {"steps": 45, "compare": True, "max_latency_ms": 1000},
    "evolution": {"strategy": "evolution", "steps": 50},
    "darts": {"strategy": "darts", "space": SMALL_SPACE, "second_order": True, "steps": 24},
    "oneshot": {"strategy": "oneshot", "space": SMALL_SPACE, "steps": 40},
    "proxyless": {"strategy": "proxyless", "space": SMALL_SPACE, "steps": 40},
}
RESUMED_SEARCHES = ["evolution", "oneshot"]
STOP_INTERVAL_STEPS = 9
EPOCH_ROW_COUNT = 120
"""A whole number of batches, whatever the size of the training split."""


def set_up_training(dataset, process_group, **options):
    torch.manual_seed(0)
    plan = make_plan(
        dataset.report, JobOptions(steps=100, **options), DeviceProfile("float32", 0, 32)
    )
    components = build_components(Environment(dataset, plan, torch.device("cpu"), process_group))
    return plan, components, Trainer(components, BudgetClock("steps", 0, process_group))


def run_supernet_step(dataset, process_group, batches_by_rank=None):
    """Return the weight updates and the local batch of a step in which ranks use different paths.

    With `batches_by_rank`, this process computes the losses of all ranks serially.
    """
    plan, components, trainer = set_up_training(
        dataset, process_group, strategy="proxyless", space=SMALL_SPACE
    )
    search = get_strategy_class("proxyless")(SearchContext(plan, components, trainer, None, print))
    network, stage = search.propose(0)
    plain_sgd = Recipe(optimizer="sgd", learning_rate=1, weight_decay=0, momentum=0)
    trial = Trial(network, replace(stage, recipe=plain_sgd), "float32", process_group)
    initial = {name: weight.detach().clone() for name, weight in network.named_parameters()}
    batches_by_rank = batches_by_rank or {process_group.rank: trainer.load_next_batch(trial)}
    losses = []
    for rank, batch in batches_by_rank.items():
        mixing = {
            group: [Path(len(choices) - 1 - 2 * (rank % 2))]
            for group, choices in search.choices.items()
        }
        losses.append(components.objective.compute_loss(network, batch, mixing))
    trial.apply_gradients(trial.compute_gradients(sum(losses) / len(losses)), 0)
    updates = {
        name: (initial[name] - weight).detach().numpy()
        for name, weight in network.named_parameters()
    }
    return updates, [tensor.numpy() for tensor in batches_by_rank[process_group.rank]]


def read_local_epoch(dataset, process_group):
    plan, components, trainer = set_up_training(dataset, process_group, strategy="baseline")
    unaugmented = replace(plan.final.recipe, shift=0)
    stage = replace(plan.final, recipe=unaugmented, length=1, batch_size=6)
    network = components.network_factory.build_untrained_network(plan.initial_blueprint)
    trial = Trial(network, stage, "float32", process_group)
    trainer.set_train_rows(components.environment.splits.train_rows[:EPOCH_ROW_COUNT])
    batch_count = EPOCH_ROW_COUNT // stage.batch_size
    batches = [trainer.load_next_batch(trial) for _ in range(batch_count)]
    return [image.numpy().tobytes() for batch in batches for image in batch.inputs]


def compute_scores(dataset, process_group):
    plan, components, _ = set_up_training(dataset, process_group, strategy="baseline")
    network = components.network_factory.build_untrained_network(plan.initial_blueprint)
    validator = components.validator
    return validator.compute_score(network), validator.compute_fitness(network)


def run_job_on_rank(dataset, process_group, directory, options, stop_interval=None):
    """Run a job, and return any report, a digest of this rank's final state, and its events.

    With `stop_interval`, the last rank stops the job at that interval, and all ranks resume it.
    """
    options = JobOptions(devices=process_group.world_size, **options)
    events = []
    digests = []
    poll_counter = count(1)
    stops_job = bool(stop_interval) and process_group.rank == process_group.world_size - 1
    watcher = Watcher(
        events.append, wants_stop=lambda: stops_job and next(poll_counter) % stop_interval == 0
    )
    work_directory = directory / str(process_group.rank)
    train = phases.JobRunner.train

    def train_and_record_digest(self):
        result = train(self)
        state = [result.models[0].network.weights(), self._strategy.state_dict()]
        digests.append(hashlib.sha256(serialize_with_tensors(state)).hexdigest())
        return result

    def run_rank():
        if not process_group.is_leader:
            return assist_job(dataset, options, work_directory, watcher, process_group)
        return run_job(
            dataset,
            options,
            directory / "out",
            work_directory,
            watcher,
            team=process_group,
        )

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(phases.JobRunner, "train", train_and_record_digest)
        while True:
            with suppress(JobStoppedError):
                return run_rank(), *digests, events
            process_group.all_gather_object("barrier: the checkpoint is written")
            if not process_group.is_leader:
                shutil.rmtree(work_directory)
                shutil.copytree(directory / "0" / "checkpoints", work_directory / "checkpoints")
            process_group.all_gather_object("barrier: the checkpoint is copied")


def run_scenarios(process_group, shapes_directory, scenes_directory, directory, search_names):
    shapes = PackedDataset(shapes_directory)
    scenes = PackedDataset(scenes_directory)
    rank = process_group.rank
    results = {
        "gathered": process_group.all_gather_object({"rank": rank, "payload": [0] * 1000 * rank}),
        "sockets": get_local_addresses(psutil.Process()),
        "step": run_supernet_step(shapes, process_group),
        "epoch": read_local_epoch(shapes, process_group),
        "scores": [compute_scores(shapes, process_group), compute_scores(scenes, process_group)],
    }
    for name in search_names:
        results[name] = run_job_on_rank(shapes, process_group, directory / name, SEARCHES[name])
    for name in RESUMED_SEARCHES if search_names else []:
        results[name, "resumed"] = run_job_on_rank(
            shapes,
            process_group,
            directory / f"{name}-resumed",
            SEARCHES[name],
            STOP_INTERVAL_STEPS,
        )
    return results


def run_scenarios_on_ranks(world_size, collectives, search_names, request):
    datasets = [request.getfixturevalue(name).directory for name in ("shapes_data", "scenes_data")]
    directory = request.getfixturevalue("tmp_path_factory").mktemp("ranks")
    return run_on_ranks(world_size, collectives, run_scenarios, *datasets, directory, search_names)


@pytest.fixture(scope="module")
def torch_results(request):
    return run_scenarios_on_ranks(2, "torch", list(SEARCHES), request)


@pytest.fixture(scope="module")
def horovod_results(request):
    require_horovod()
    return run_scenarios_on_ranks(3, "horovod", [], request)


@pytest.fixture(params=["torch_results", "horovod_results"])
def results(request):
    """The result of `run_scenarios` on each rank."""
    return request.getfixturevalue(request.param)


def test_every_rank_gathers_the_values_of_all_ranks(results):
    expected = [{"rank": rank, "payload": [0] * 1000 * rank} for rank in range(len(results))]
    assert [result["gathered"] for result in results] == [expected] * len(results)


def test_every_socket_is_on_loopback(results):
    assert [result["sockets"] for result in results] == [{"127.0.0.1"}] * len(results)


def test_averaged_gradients_equal_those_computed_serially(results, shapes_data):
    batches_by_rank = {
        rank: TrainingBatch(*map(torch.from_numpy, result["step"][1]))
        for rank, result in enumerate(results)
    }
    expected, _ = run_supernet_step(shapes_data, SINGLE_PROCESS, batches_by_rank)
    assert 0 < sum(not update.any() for update in expected.values()) < len(expected)
    for name, update in expected.items():
        first, *others = (result["step"][0][name] for result in results)
        np.testing.assert_allclose(first, update, atol=1e-5)
        assert first.any() == update.any()
        assert all(np.array_equal(first, other) for other in others)


def test_the_ranks_partition_an_epoch(results):
    images = [image for result in results for image in result["epoch"]]
    assert len(images) == len(set(images)) == EPOCH_ROW_COUNT


def test_scores_equal_those_of_a_single_process(results, shapes_data, scenes_data):
    expected = [
        compute_scores(shapes_data, SINGLE_PROCESS),
        compute_scores(scenes_data, SINGLE_PROCESS),
    ]
    assert [result["scores"] for result in results] == [expected] * len(results)


@pytest.mark.parametrize("name", SEARCHES)
def test_final_weights_and_alpha_are_equal_on_all_ranks(torch_results, name):
    (report, digest, _), (_, other_digest, _) = (result[name] for result in torch_results)
    assert digest == other_digest
    assert (report.devices, report.collectives) == (2, "torch")
    assert not report.cells or report.cells.architecture_steps > 0


def test_evolution_trains_one_candidate_per_rank_in_parallel(torch_results):
    report, _, events = torch_results[0]["evolution"]
    candidate_steps = [event.step for event in events if event.kind == "born"][1:]
    assert len(candidate_steps) >= 4
    assert candidate_steps[::2] == candidate_steps[1::2]
    assert len({candidate.mutations for candidate in report.candidates[1:3]}) == 2


@pytest.mark.parametrize("name", RESUMED_SEARCHES)
def test_a_job_that_any_rank_stops_resumes_to_the_uninterrupted_result(torch_results, name):
    _, digest, events = torch_results[0][name, "resumed"]
    expected_count = SEARCHES[name]["steps"] // STOP_INTERVAL_STEPS
    assert sum(event.kind == "resumed" for event in events) == expected_count
    assert digest == torch_results[0][name][1]
