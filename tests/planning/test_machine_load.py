"""Latencies and plans are independent of the machine's load. The clocks are simulated."""

import os
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nas_core import JobOptions, Watcher
from nas_core.core.errors import JobStoppedError
from nas_core.core.machine import HISTORY_LENGTH, record_measurement
from nas_core.inference import latency
from nas_core.inference.predictor import Predictor
from nas_core.planning.planner import make_plan
from nas_core.training import device_profile
from tests.planning.test_constraints import simulate_latency_ms
from tests.planning.test_planner import LAPTOP_PROFILE, make_dataset_report
from tests.runner.helpers import run_test_job

MODEL_MS = 2.0
REFERENCE_MS = 0.5


class SimulatedProcessor:
    def __init__(self):
        self.seconds = 0.0
        self.slowdown = 1.0
        self.resolution = 1e-9

    def advance_clock(self, milliseconds):
        self.seconds += self.slowdown * milliseconds / 1000

    def read_clock(self):
        return self.seconds // self.resolution * self.resolution


@pytest.fixture(autouse=True)
def empty_history(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def processor(monkeypatch):
    """Return a simulated processor on which every model takes `MODEL_MS` times its slowdown."""
    processor = SimulatedProcessor()
    predict = Predictor.probabilities

    def predict_and_advance_clock(predictor, images):
        processor.advance_clock(MODEL_MS)
        return predict(predictor, images)

    monkeypatch.setattr(Predictor, "probabilities", predict_and_advance_clock)
    monkeypatch.setattr(latency, "time", SimpleNamespace(thread_time=processor.read_clock))
    monkeypatch.setattr(
        latency, "_load_reference_network", lambda: lambda: processor.advance_clock(REFERENCE_MS)
    )
    return processor


def test_a_job_succeeds_if_the_machine_slows_after_planning(processor, shapes_data, tmp_path):
    def slow_down(event):
        processor.slowdown = 5

    report = run_test_job(shapes_data, tmp_path, Watcher(slow_down), steps=10, max_latency_ms=3)
    assert report.latency_ms == pytest.approx(MODEL_MS, rel=1e-3)


def test_a_resumed_job_keeps_its_reference(processor, shapes_data, tmp_path, monkeypatch):
    with pytest.raises(JobStoppedError):
        run_test_job(
            shapes_data, tmp_path, Watcher(wants_stop=lambda: True), steps=10, max_latency_ms=3
        )
    processor.slowdown = 5
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another machine"))
    report = run_test_job(shapes_data, tmp_path, steps=10, max_latency_ms=3)
    assert report.latency_ms == pytest.approx(MODEL_MS, rel=1e-3)


def test_latency_reference_tracks_only_a_persistent_slowdown(processor):
    latency.calibrate_reference()
    processor.slowdown = 2
    references = [latency.calibrate_reference().milliseconds for _ in range(2)]
    assert references == pytest.approx([REFERENCE_MS, 2 * REFERENCE_MS], rel=1e-3)


def test_a_coarse_clock_still_gives_the_latency(processor):
    processor.resolution = 0.01
    measured_ms = latency.measure_median_ms(lambda: processor.advance_clock(0.3), 0.03)
    assert measured_ms == pytest.approx(0.3, rel=0.05)


def test_temporary_slowdown_does_not_change_the_device_profile(monkeypatch):
    def measure_profile(slowdown):
        monkeypatch.setattr(device_profile, "_time_step", lambda *_: 0.1 * slowdown)
        profile = device_profile.profile_device(torch.device("cpu"), budget_seconds=0)
        return profile.macs_per_second, profile.measure_step_seconds(None, 8, False)

    idle = measure_profile(1)
    assert measure_profile(4) == pytest.approx(idle)


def test_measurement_history_is_bounded_and_survives_corruption(tmp_path):
    for value in range(20):
        history = record_measurement(["key"], value)
    assert history == list(range(20 - HISTORY_LENGTH, 20))
    [path] = (tmp_path / "cache").rglob("*.json")
    path.write_text("[1.0, 2")
    assert record_measurement(["key"], 3.0) == [3.0]


@given(speed_factor=st.floats(0.6, 1), side=st.sampled_from([32, 224]))
def test_network_is_independent_of_training_speed_under_a_tight_latency_limit(speed_factor, side):
    data = make_dataset_report([500] * 10, (side, side))
    options = JobOptions(max_latency_ms=0.5)
    networks = [
        make_plan(
            data,
            options,
            replace(LAPTOP_PROFILE, macs_per_second=speed, measure_latency_ms=simulate_latency_ms),
        ).initial_blueprint
        for speed in (LAPTOP_PROFILE.macs_per_second, speed_factor * LAPTOP_PROFILE.macs_per_second)
    ]
    assert networks[0] == networks[1]


@pytest.mark.parametrize(
    ("environment", "expected"),
    [({}, "1000"), ({"GOMP_SPINCOUNT": "7"}, "7"), ({"OMP_WAIT_POLICY": "active"}, "None")],
)
def test_a_rank_limits_openmp_spinning_before_torch_loads(environment, expected):
    code = (
        "import os, sys, cnasv.worker.rank; "
        "print(os.getenv('GOMP_SPINCOUNT'), 'torch' in sys.modules)"
    )
    environment = environment | {"PYTHONPATH": os.environ.get("PYTHONPATH", "")}
    output = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert output.split() == [expected, "False"]
