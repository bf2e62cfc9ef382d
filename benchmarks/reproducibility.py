"""Record what seeded jobs compute, and check that a refactoring reproduces it exactly.

python -m benchmarks.reproducibility record FILE [PATTERN]
python -m benchmarks.reproducibility check FILE [PATTERN]

A record holds digests of every loss, the final weights, the report and the events of short jobs
in `steps`, and of imports and plans. Floating-point results depend on the processor and on the
version of torch, so a record is valid only on the machine that made it.
"""

import argparse
import hashlib
import json
import sys
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import torch

from nas_core import InputError, JobOptions, Watcher, import_dataset, run_job
from nas_core.core.serialization import to_json
from nas_core.data.packed import PackedDataset
from nas_core.planning.planner import make_plan
from nas_core.schema.plan import DeviceProfile
from nas_core.schema.reports import DatasetReport
from tests.planning.test_planner import make_dataset_report
from tests.planning.test_pretrained import save_reference_resnet
from tests.samples import make_scene_files, make_shape_files, write_directory

Digests = dict[str, str]

FILE_FACTORIES: dict[str, Callable[[], dict[str, bytes]]] = {
    "classification": partial(make_shape_files, size=(12, 12)),
    "segmentation": partial(make_scene_files, 20),
}
"""Maps each task to the function that returns its dataset's files."""
PLANNING_REPORT_FACTORIES: dict[str, Callable[[], DatasetReport]] = {
    "classification": partial(make_dataset_report, [300] * 10, (128, 128)),
}
"""Larger, synthetic datasets to plan for. A task without one plans for its imported dataset."""
SPACE = {"nodes": 2, "channels": 4}
JOBS: dict[str, dict[str, Any]] = {
    "auto": {},
    "auto-growth": {"steps": 1500, "batch_size": 2, "width": 4, "search_share": 0.6},
    "baseline": {"strategy": "baseline", "augmentation": "strong"},
    "evolution": {"strategy": "evolution", "steps": 80, "max_params": 30_000},
    "darts": {"strategy": "darts", "space": SPACE},
    "darts-second-order": {
        "strategy": "darts",
        "space": SPACE,
        "second_order": True,
        "partial_channels": True,
    },
    "oneshot": {"strategy": "oneshot", "space": SPACE},
    "proxyless": {"strategy": "proxyless", "space": SPACE},
    "random": {"strategy": "random", "space": SPACE},
    "comparison": {"compare": True},
    "pretrained": {"pretrained": "resnet"},
    "pretrained-evolution": {"pretrained": "resnet", "strategy": "evolution"},
}
MEASURED_FIELDS = {
    "seconds",
    "images_per_second",
    "peak_memory_mb",
    "latency_ms",
    "front",
    "seconds_left",
    "estimated_seconds",
}
"""The fields of reports and events that differ between identical runs."""


def compute_digest(value: object) -> str:
    """Return a truncated SHA-256 of bytes, or of the JSON of any other `value`."""
    content = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
    return hashlib.sha256(content).hexdigest()[:16]


def drop_variable_fields(value: Any) -> Any:
    """Remove timings, and the sentences for users, whose wording is free to change."""
    if isinstance(value, list):
        return [drop_variable_fields(item) for item in value]
    if not isinstance(value, dict):
        return float(value) if type(value) is int else value  # 1 and 1.0 are one JSON number.
    ignored_fields = MEASURED_FIELDS | {"reasons", "verdict", "version"}
    return {
        key: drop_variable_fields(item) for key, item in value.items() if key not in ignored_fields
    }


@cache
def import_task_dataset(task: str, work_directory: Path) -> PackedDataset:
    """Write and import the task's dataset, once per `work_directory`."""
    source_directory = write_directory(work_directory / task, FILE_FACTORIES[task]())
    return import_dataset(source_directory, work_directory / f"{task}-packed")


def record_import(task: str, work_directory: Path) -> Digests:
    """Return the digests of the task's imported dataset."""
    directory = work_directory / f"{task}-packed"
    data = import_task_dataset(task, work_directory)
    shards = b"".join(path.read_bytes() for path in sorted(directory.glob("shard-*")))
    return {"manifest": data.manifest.digest, "shards": compute_digest(shards)}


def record_job(name: str, task: str, work_directory: Path) -> Digests:
    """Run the job `name` of `JOBS`, and return the digests of its results."""
    directory = work_directory / f"{name}-{task}"
    directory.mkdir()
    options = {"steps": 30, "batch_size": 8} | JOBS[name]
    torch.manual_seed(0)
    pretrained = save_reference_resnet(directory / "resnet")[1] if "pretrained" in options else None
    data = import_task_dataset(task, work_directory)
    losses: list[float] = []
    events: list[Any] = []
    original_backward = torch.Tensor.backward

    def record_loss(loss: torch.Tensor, *args: Any, **kwargs: Any) -> None:
        losses.append(loss.item())
        original_backward(loss, *args, **kwargs)

    bundle_directory = directory / "bundle"
    watcher = Watcher(events.append)
    with patch.object(torch.Tensor, "backward", record_loss):
        run_job(
            data,
            JobOptions(**options),
            bundle_directory,
            directory,
            watcher,
            pretrained=pretrained,
        )
    report = json.loads((bundle_directory / "report.json").read_bytes())
    untimed_events = [(event.kind, getattr(event, "step", None)) for event in events]
    return {
        "losses": compute_digest(losses),
        "weights": compute_digest((bundle_directory / "model.safetensors").read_bytes()),
        "architecture": compute_digest(
            json.loads((bundle_directory / "architecture.json").read_bytes())
        ),
        "report": compute_digest(drop_variable_fields(report)),
        "events": compute_digest([event for event in untimed_events if event[0] != "progress"]),
    }


def record_plans(task: str, work_directory: Path) -> Digests:
    """Return the digests of plans for budgets in seconds, on simulated devices."""
    make_report = PLANNING_REPORT_FACTORIES.get(task)
    report = make_report() if make_report else import_task_dataset(task, work_directory).report
    requests: list[dict[str, Any]] = [
        *({"strategy": name} for name in ("auto", "baseline", "evolution", "darts", "proxyless")),
        *({"preset": name} for name in ("eena-paper", "cnasv-paper", "darts-paper")),
        {"max_latency_ms": 2},
        {"max_params": 50_000, "strategy": "oneshot"},
        {"compare": True, "strategy": "random"},
        {"architecture": "darts-v2"},
    ]
    devices = {"cpu": ("float32", 2e10, 32), "gpu": ("bfloat16", 3e13, 256)}
    digests = {}
    for request, device, budget in product(requests, devices, ("2m", "2h")):
        profile = DeviceProfile(
            *devices[device],
            measure_latency_ms=lambda network: network.multiply_adds / 1e7,
            estimate_export_seconds=lambda plan: 3,
        )
        try:
            plan = make_plan(report, JobOptions(budget=budget, **request), profile, 2)
            digest = compute_digest(drop_variable_fields(to_json(plan)))
        except InputError:
            digest = "refused"
        digests[f"{request} {device} {budget}"] = digest
    return digests


def iterate_cases(work_directory: Path) -> Iterator[tuple[str, Callable[[], Digests]]]:
    """Yield each case's name, and the function that computes its digests."""
    for task in FILE_FACTORIES:
        yield f"import/{task}", partial(record_import, task, work_directory)
        yield f"plans/{task}", partial(record_plans, task, work_directory)
        for name in JOBS:
            yield f"{name}/{task}", partial(record_job, name, task, work_directory)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["record", "check"])
    parser.add_argument("file", type=Path)
    parser.add_argument("pattern", nargs="?", default="", help="Only cases that contain this.")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    expected = json.loads(arguments.file.read_bytes()) if arguments.file.exists() else {}
    failure_count = 0
    with TemporaryDirectory() as temporary_directory:
        for name, run_case in iterate_cases(Path(temporary_directory)):
            if arguments.pattern not in name:
                continue
            actual = run_case()
            if arguments.command == "record":
                expected[name] = actual
            differences = [key for key in actual if actual[key] != expected[name][key]]
            failure_count += bool(differences)
            print(name, f"differs in {differences}" if differences else "ok", flush=True)
    if arguments.command == "record":
        arguments.file.write_text(json.dumps(expected, indent=1))
    sys.exit(bool(failure_count))


if __name__ == "__main__":
    main()
