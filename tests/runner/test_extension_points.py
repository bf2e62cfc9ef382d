"""Event sinks, loss terms, the registries, and the job's single latency profiler."""

from collections import Counter
from dataclasses import replace
from typing import get_args

import pytest
import torch

from nas_core import JobOptions, Watcher, run_job
from nas_core.export.latency_profiler import LatencyProfiler
from nas_core.networks.tasks import TaskName
from nas_core.planning import registry as planning_registry
from nas_core.planning.planner import make_plan
from nas_core.planning.tasks import get_task_rules
from nas_core.schema.strategies import BUILT_IN_STRATEGIES, FIXED_ARCHITECTURE_STRATEGY
from nas_core.search import registry as search_registry
from nas_core.training.tasks import get_training_task
from nas_core.training.trial import Trial
from tests.planning.test_planner import LAPTOP_PROFILE
from tests.runner.helpers import run_test_job
from tests.training.helpers import make_components, make_strategy


def test_every_strategy_has_a_spec_a_planner_and_an_implementation():
    names = {*BUILT_IN_STRATEGIES, FIXED_ARCHITECTURE_STRATEGY}
    assert set(planning_registry._PLANNERS) == set(search_registry._BUILT_IN) == names


@pytest.mark.parametrize("task", get_args(TaskName))
def test_every_task_has_planning_rules_and_an_objective(task):
    assert get_task_rules(task)
    assert get_training_task(task)


def test_every_sink_receives_every_event(shapes_data, tmp_path):
    watcher_events = []
    first_events = []
    second_events = []
    run_job(
        shapes_data,
        JobOptions(steps=3),
        tmp_path / "out",
        tmp_path / "work",
        Watcher(watcher_events.append),
        event_sinks=[first_events.append, second_events.append],
    )
    assert watcher_events[0].kind == "planned"
    assert watcher_events == first_events == second_events


def test_an_added_loss_term_is_trained_on_but_not_reported(shapes_data):
    plan = make_plan(shapes_data.report, JobOptions(steps=10), LAPTOP_PROFILE)

    def run_step(extra_terms):
        torch.manual_seed(0)
        strategy = make_strategy(make_components(shapes_data, plan))
        trial = Trial(strategy.build_winner(), replace(plan.final, length=1), "float32")
        trial.loss_terms |= extra_terms
        [loss] = strategy.context.trainer.iterate_steps(trial)
        return loss, trial.parameters[-1]

    loss, bias = run_step({})
    penalized_loss, penalized_bias = run_step({"penalty": lambda _, __, logits: 9 * logits.mean()})
    assert penalized_loss == loss
    assert not torch.equal(penalized_bias, bias)


def test_a_job_measures_each_latency_once(shapes_data, tmp_path, monkeypatch):
    measurement_counts = Counter()

    def count_measurement(profiler, blueprint):
        measurement_counts[blueprint.signature] += 1
        return 1.0

    monkeypatch.setattr(LatencyProfiler, "_measure", count_measurement)
    run_test_job(shapes_data, tmp_path, strategy="evolution", steps=30, max_latency_ms=1000)
    assert len(measurement_counts) > 3
    assert set(measurement_counts.values()) == {1}
