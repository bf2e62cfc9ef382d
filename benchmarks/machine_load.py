"""Run one latency-limited job on an idle machine and beside a busy process, and compare plans.

python benchmarks/machine_load.py DATASET --max-latency-ms X [--seconds N]

The runs use an empty speed history. The last has another empty one, so it shows what a machine's
first job plans if it starts under load.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

from nas_core.networks.blueprint import Blueprint

RUNS = [("idle", False, "shared"), ("busy", True, "shared"), ("busy, no history", True, "empty")]
"""Each run is (name, whether a busy process runs, the name of its cache directory)."""


@contextmanager
def run_busy_process() -> Iterator[None]:
    """Keep one core busy for the duration of the context."""
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--max-latency-ms", required=True)
    parser.add_argument("--seconds", type=int, default=60)
    arguments = parser.parse_args()
    options = ["--budget", f"{arguments.seconds}s", "--max-latency-ms", arguments.max_latency_ms]
    with TemporaryDirectory() as temporary_directory:
        for name, is_busy, cache_name in RUNS:
            output_directory = Path(temporary_directory, name)
            command = ["cnasv", "run", arguments.dataset, "--out", output_directory, *options]
            environment = os.environ | {
                "XDG_CACHE_HOME": str(Path(temporary_directory, cache_name))
            }
            with run_busy_process() if is_busy else nullcontext():
                subprocess.run(
                    [sys.executable, "-m", *command], env=environment, stdout=sys.stderr, check=True
                )
            report = json.loads((output_directory / "report.json").read_bytes())
            row = {
                "run": name,
                "planned_multiply_adds": Blueprint.from_json(report["plan"]["start"]).multiply_adds,
                "reference_ms": report["plan"]["latency_reference"]["milliseconds"],
                "test_accuracy": report["test"].get("accuracy"),
                **{key: report[key] for key in ("latency_ms", "steps", "seconds")},
            }
            print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
