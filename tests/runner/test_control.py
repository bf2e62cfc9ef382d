"""Changing a job's length while it runs, and recovery from out-of-memory and divergence."""

from itertools import count

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import nas_core
from nas_core import Watcher
from nas_core.core.errors import InputError, JobStoppedError
from nas_core.nn.network import Network
from nas_core.search import evolution
from nas_core.training import budget_clock, optimizers
from nas_core.training.trial import Trial
from tests.runner.helpers import run_test_job

SMALL_SPACE = {"nodes": 1, "channels": 8, "cells": 1}


@pytest.fixture
def rate_factors(monkeypatch):
    """Make each step take one second, and record its learning-rate factor."""
    factors = []
    monkeypatch.setattr(
        budget_clock.BudgetClock, "local_seconds", property(lambda self: self.steps + 1e-3)
    )
    monkeypatch.setattr("nas_core.training.speedups.MIN_SECONDS_TO_COMPILE", 10**9)
    original_step = optimizers.Adam.step

    def record_rate(self, factor):
        factors.append(factor)
        original_step(self, factor)

    monkeypatch.setattr(optimizers.Adam, "step", record_rate)
    return factors


@given(
    st.lists(st.tuples(st.integers(0, 50), st.floats(1, 1000), st.integers(1, 1000)), max_size=5)
)
def test_rescaled_clock_is_continuous_and_ends_on_time(changes):
    clock = budget_clock.BudgetClock("steps", 0)
    for steps, planned_length, actual_length in changes:
        clock.steps += steps
        before = clock.spent
        clock.rescale(planned_length, actual_length)
        assert clock.spent == pytest.approx(before)
        clock.steps += actual_length
        assert clock.spent == pytest.approx(before + planned_length)


@pytest.mark.parametrize("budget", [30, 120])
def test_a_new_budget_rescales_the_remaining_schedule(budget, rate_factors, shapes_data, tmp_path):
    watcher = Watcher(wanted_budget=lambda: budget if len(rate_factors) >= 20 else None)
    report = run_test_job(
        shapes_data, tmp_path, watcher, strategy="baseline", budget="60s", max_params=5000
    )
    assert report.steps == pytest.approx(budget - report.plan.reserve_seconds, abs=1.5)
    assert rate_factors[19:] == sorted(rate_factors[19:], reverse=True)
    assert rate_factors[20] == pytest.approx(rate_factors[19], abs=0.06) and rate_factors[-1] < 0.1


def test_a_budget_changed_during_a_pause_applies_after_resume(rate_factors, shapes_data, tmp_path):
    options = {"strategy": "baseline", "max_params": 5000}
    with pytest.raises(JobStoppedError):
        run_test_job(
            shapes_data,
            tmp_path,
            Watcher(wants_stop=lambda: len(rate_factors) == 9),
            budget="1h",
            **options,
        )
    report = run_test_job(shapes_data, tmp_path, budget="30s", priority=3, **options)
    assert report.steps == pytest.approx(30 - report.plan.reserve_seconds, abs=1.5)


@pytest.mark.parametrize(
    "options",
    [
        {"strategy": "baseline"},
        {},
        {"strategy": "evolution"},
        {"strategy": "proxyless", "space": SMALL_SPACE},
    ],
)
def test_finish_request_runs_a_cooldown_and_exports(options, rate_factors, shapes_data, tmp_path):
    watcher = Watcher(wants_finish=lambda: len(rate_factors) >= 60)
    report = run_test_job(shapes_data, tmp_path, watcher, steps=100_000, max_params=8000, **options)
    assert report.finished_early and 65 <= report.steps <= 68
    assert rate_factors[-1] < 0.2 < max(rate_factors[60:])


def test_out_of_memory_retries_with_half_the_batch_size(shapes_directory, tmp_path, monkeypatch):
    forward = Network.forward
    batch_sizes = set()

    def forward_with_memory_limit(self, pixels, *arguments, until=None):
        if not until and self.training:
            torch.empty(1 << 60 if len(pixels) > 20 else 0, dtype=torch.uint8, device=pixels.device)
            batch_sizes.add(len(pixels))
        return forward(self, pixels, *arguments, until=until)

    monkeypatch.setattr(Network, "forward", forward_with_memory_limit)
    report = nas_core.train(shapes_directory, tmp_path, strategy="baseline", steps=60)
    assert (report.plan.final.batch_size, report.batch_halvings, batch_sizes) == (64, 2, {16})
    assert report.test.accuracy > 0.9


def test_job_fails_if_the_smallest_batch_runs_out_of_memory(
    shapes_directory, tmp_path, monkeypatch
):
    monkeypatch.setattr(Network, "forward", lambda *_, **__: bytearray(1 << 60))
    with pytest.raises(InputError, match="even with the smallest batches"):
        nas_core.train(shapes_directory, tmp_path, strategy="baseline", steps=5)


@pytest.mark.parametrize("data_fixture", ["shapes_data", "scenes_data"])
def test_diverged_candidate_is_excluded_and_the_search_continues(
    data_fixture, request, tmp_path, monkeypatch
):
    mutate = evolution.mutate_network
    call_counter = count()

    def corrupt_second_mutant(*arguments):
        network = mutate(*arguments)
        if next(call_counter) == 1:
            list(network.parameters())[-1].detach().fill_(torch.nan)
        return network

    monkeypatch.setattr(evolution, "mutate_network", corrupt_second_mutant)
    report = run_test_job(
        request.getfixturevalue(data_fixture),
        tmp_path,
        strategy="evolution",
        steps=50,
        max_params=20_000,
    )
    assert [(child.id, child.fitness) for child in report.candidates if child.diverged] == [(2, 0)]
    assert len(report.candidates) > 6 and report.winner != 2
    assert all(2 not in child.parents for child in report.candidates)


def test_diverged_final_network_does_not_replace_the_last_checkpoint(
    shapes_data, tmp_path, monkeypatch
):
    checkpoints = []
    apply_gradients = Trial.apply_gradients
    steps = count(1)

    def corrupt_third_step(trial, *arguments, **options):
        apply_gradients(trial, *arguments, **options)
        trial.parameters[0].detach().mul_(torch.nan if next(steps) == 3 else 1)

    monkeypatch.setattr(Trial, "apply_gradients", corrupt_third_step)
    watcher = Watcher(on_checkpoint=checkpoints.append, checkpoint_seconds=0)
    with pytest.raises(FloatingPointError, match="diverged"):
        run_test_job(shapes_data, tmp_path, watcher, strategy="baseline", steps=30)
    assert len(checkpoints) == 2
    assert run_test_job(shapes_data, tmp_path, strategy="baseline", steps=30).test.accuracy > 0.9


def test_library_train_rejects_several_devices(shapes_directory, tmp_path):
    with pytest.raises(InputError, match="`cnasv run` and the service"):
        nas_core.train(shapes_directory, tmp_path, devices=2)
