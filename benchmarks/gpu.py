"""GPU benchmarks. They need only `nas_core`, and also run on a CPU, slowly.

python -m benchmarks.gpu test             the tests that need a GPU
python -m benchmarks.gpu ablate           a step of each kind, with each speed-up on and off
python -m benchmarks.gpu job DATASET      whole jobs, scored from model.onnx on the test files
"""

import argparse
import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.steps import create_noise_dataset, time_steps
from nas_core import JobOptions, import_dataset, run_job
from nas_core.data.packed import PackedDataset
from nas_core.planning.planner import make_plan
from nas_core.schema.plan import DeviceProfile
from nas_core.training import prefetcher
from nas_core.training.device_profile import get_default_device
from nas_core.training.speedups import Speedups
from nas_core.training.trial import Trial

STEP_CASES = {
    "darts-supernet": JobOptions(preset="darts-paper", second_order=False),
    "cnasv-supernet": JobOptions(preset="cnasv-paper"),
    "darts-v2": JobOptions(preset="darts-paper", architecture="darts-v2"),
    "baseline": JobOptions(strategy="baseline", budget="30s"),
}
DEFAULT_RESIDENT_FRACTION = prefetcher.RESIDENT_MEMORY_FRACTION
VARIANTS = {
    "eager": ("float32", Speedups(False, False), 0),
    "bfloat16": ("bfloat16", Speedups(False, False), 0),
    "graphs": ("bfloat16", Speedups(True, False), 0),
    "side streams": ("bfloat16", Speedups(), 0),
    "resident data": ("bfloat16", Speedups(), DEFAULT_RESIDENT_FRACTION),
    "compiled": ("bfloat16", Speedups(compiled=True), DEFAULT_RESIDENT_FRACTION),
}
"""Each variant is (precision, speedups, resident data fraction), and extends the previous one."""
EVALUATED_SPLITS = "validation", "test"


def time_step(data: PackedDataset, options: JobOptions, variant: str) -> float:
    """Return the milliseconds per training step with one of `VARIANTS`."""
    precision, speedups, resident_fraction = VARIANTS[variant]
    prefetcher.RESIDENT_MEMORY_FRACTION = resident_fraction

    def prepare(trial: Trial) -> Trial:
        speedups.apply(trial.network, trial.graph_cache)
        return trial

    if get_default_device().type == "cuda":
        device_profile = DeviceProfile(precision, 3e13, 256)
        timing_options = {"warmup_steps": 5, "steps_per_round": 3 if options.preset else 50}
    else:
        device_profile = DeviceProfile(precision, 1e10, 32)
        timing_options = {"round_count": 1}
    results = time_steps(
        data, make_plan(data.report, options, device_profile), prepare, **timing_options
    )
    return round(1000 * results["step_seconds"], 1)


def run_ablation(names: list[str], temporary_directory: Path) -> None:
    """Print the step time of each named case with each variant."""
    data = create_noise_dataset(temporary_directory, 4000)
    for name in names:
        variants = [
            variant for variant in VARIANTS if variant != "compiled" or not STEP_CASES[name].preset
        ]
        row = {variant: time_step(data, STEP_CASES[name], variant) for variant in variants}
        print(json.dumps({"step": name, "milliseconds": row}), flush=True)


def run_jobs(dataset: Path, runs: list[str], temporary_directory: Path) -> None:
    """Run a job for each STRATEGY:BUDGET in `runs`, and print its scores and throughput."""
    data = import_dataset(dataset, temporary_directory / "packed")
    for index, run in enumerate(runs):
        strategy, budget = run.split(":")
        workspace = temporary_directory / str(index)
        report = run_job(
            data, JobOptions(strategy=strategy, budget=budget), workspace / "out", workspace
        )
        report_fields = "seconds", "steps", "images_per_second", "parameters", "flipped", "device"
        row = {"run": run}
        for split in EVALUATED_SPLITS:
            row[split] = getattr(getattr(report, split), report.plan.metric)
        row |= {name: getattr(report, name) for name in report_fields}
        row |= {"candidates": len(report.candidates), "reasons": report.plan.reasons}
        print(json.dumps(row), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["test", "ablate", "job"])
    parser.add_argument("dataset", type=Path, nargs="?")
    parser.add_argument("--runs", nargs="+", default=["baseline:30s", "auto:6m"])
    parser.add_argument("--steps", nargs="+", choices=STEP_CASES, default=list(STEP_CASES))
    arguments = parser.parse_args()
    if arguments.command == "test":
        import pytest

        test_file = Path(__file__).parents[1] / "tests/training/test_cuda.py"
        sys.exit(pytest.main(["--gpu", str(test_file)]))
    with TemporaryDirectory() as temporary_directory:
        if arguments.command == "ablate":
            run_ablation(arguments.steps, Path(temporary_directory))
        else:
            run_jobs(arguments.dataset, arguments.runs, Path(temporary_directory))


if __name__ == "__main__":
    main()
