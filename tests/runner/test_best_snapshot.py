"""A job exports its best preview's weights if the last ones validate worse."""

from contextlib import suppress

import pytest
import torch

from nas_core import Watcher
from nas_core.core.errors import JobStoppedError
from nas_core.training.trainer import Trainer
from tests.runner.helpers import run_test_job

STEP_COUNT = 60


@pytest.fixture
def corrupt_last_step(monkeypatch):
    """Return a function that makes the last step fill the network's head with a value."""
    run_train_step = Trainer.run_train_step

    def patch_last_step(value):
        def run_and_corrupt_step(trainer, trial, *arguments):
            loss = run_train_step(trainer, trial, *arguments)
            if trainer.clock.steps == STEP_COUNT - 1:
                for parameter in trial.network.layers[-1].parameters():
                    parameter.data.fill_(value)
            return loss

        monkeypatch.setattr(Trainer, "run_train_step", run_and_corrupt_step)

    return patch_last_step


@pytest.mark.parametrize(
    ("data_fixture", "strategy", "value"),
    [
        ("shapes_data", "auto", 0.0),
        ("shapes_data", "evolution", 0.0),
        ("shapes_data", "baseline", torch.nan),
        ("scenes_data", "auto", 0.0),
    ],
)
def test_worse_last_weights_are_not_exported(
    data_fixture, strategy, value, corrupt_last_step, request, tmp_path
):
    corrupt_last_step(value)
    events = []
    data = request.getfixturevalue(data_fixture)
    report = run_test_job(
        data, tmp_path, Watcher(events.append), steps=STEP_COUNT, strategy=strategy
    )
    best = max(
        (event for event in events if event.kind == "validated"), key=lambda event: event.score
    )
    assert report.snapshot_step == best.step
    assert getattr(report.validation, report.plan.metric) == pytest.approx(best.score, abs=0.02)
    assert getattr(report.test, report.plan.metric) > 0.6


def test_the_snapshot_survives_a_resume(corrupt_last_step, shapes_data, tmp_path):
    corrupt_last_step(0.0)
    stop_flags = iter([False] * (STEP_COUNT - 3) + [True])
    with suppress(JobStoppedError):
        run_test_job(
            shapes_data, tmp_path, Watcher(wants_stop=lambda: next(stop_flags)), steps=STEP_COUNT
        )
    report = run_test_job(shapes_data, tmp_path, steps=STEP_COUNT)
    assert report.snapshot_step < STEP_COUNT - 3
    assert report.test.accuracy > 0.9


def test_the_last_weights_win_a_tie(shapes_data, tmp_path):
    report = run_test_job(shapes_data, tmp_path, steps=STEP_COUNT)
    assert (report.validation.accuracy, report.snapshot_step) == (1, None)
