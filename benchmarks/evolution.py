"""Run only the evolutionary search, with a ten-minute job's schedules, for a given duration.

All variants resume from one trained root network, whose time counts for each. A row lists when the
best fitness improved, and the fraction of the children's time spent outside training steps: on
mutation, copying, validation, previews and checkpoints. Finished rows in OUT are reused.
"""

import argparse
import json
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic
from unittest.mock import patch

from nas_core import JobOptions, Watcher, import_dataset, run_job
from nas_core.core.errors import JobStoppedError
from nas_core.data.packed import PackedDataset
from nas_core.search.evolution import Evolution

NEVER = 10**9
VARIANTS = {
    "default": {},
    "no-early-stopping": {"early_stopping_fraction": None},
    "no-crossover": {"crossover_interval": NEVER},
}


def train_root(data: PackedDataset, options: JobOptions, workspace: Path) -> None:
    """Run a job until its root network is evaluated, leaving a checkpoint in `workspace`."""
    event_kinds = set()
    watcher = Watcher(
        lambda event: event_kinds.add(event.kind), wants_stop=lambda: "born" in event_kinds
    )
    with suppress(JobStoppedError):
        run_job(data, options, workspace, workspace, watcher)


def run_search(
    data: PackedDataset, options: JobOptions, workspace: Path, variant: str, seconds: float
) -> dict:
    """Resume the search in `workspace` with one of `VARIANTS`, and return its result row."""
    improvements = []
    searches = []
    training_seconds = 0.0
    start = monotonic()

    class TimedEvolution(Evolution):
        def __init__(self, context) -> None:
            super().__init__(context)
            self._settings = replace(
                self._settings,
                end_position=None,
                max_rounds_without_improvement=NEVER,
                **VARIANTS[variant],
            )
            searches.append(self)

        def step(self, trial, progress):
            nonlocal training_seconds
            elapsed_seconds = self.context.trainer.clock.seconds
            step_start = monotonic()
            best = self._find_best()
            if not improvements or best.id != improvements[-1][0]:
                improvements.append((best.id, round(elapsed_seconds), round(best.fitness, 4)))
            if elapsed_seconds >= seconds:
                raise JobStoppedError
            loss = super().step(trial, progress)
            training_seconds += monotonic() - step_start
            return loss

    with (
        patch("nas_core.runner.phases.get_strategy_class", lambda name: TimedEvolution),
        suppress(JobStoppedError),
    ):
        run_job(data, options, workspace, workspace, Watcher(on_preview=lambda _: None))
    overhead = 1 - training_seconds / (monotonic() - start)
    [finished_search] = searches
    children = finished_search.get_result().candidates[1:]
    validator = finished_search.context.components.validator
    winner_score = validator.compute_score(finished_search.build_winner())
    return {
        "variant": variant,
        "children": len(children),
        "stopped": sum(child.stopped for child in children),
        "crossovers": sum(child.origin == "crossover" for child in children),
        "overhead": round(overhead, 3),
        "best_fitness_by_second": [improvement[1:] for improvement in improvements],
        "winner_on_all_validation": winner_score.accuracy,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    options = JobOptions(strategy="evolution", budget="10m", seed=arguments.seed)
    packed_directory = arguments.out / "packed"
    root_workspace = arguments.out / f"root-{arguments.seed}"
    data = (
        PackedDataset(packed_directory)
        if packed_directory.exists()
        else import_dataset(arguments.dataset, packed_directory)
    )
    if not any(root_workspace.glob("checkpoints/*/individual-0*")):
        train_root(data, options, root_workspace)
    for variant in arguments.variants:
        result_path = arguments.out / f"{variant}-{arguments.seconds:.0f}s-{arguments.seed}.json"
        if not result_path.exists():
            with TemporaryDirectory() as temporary_directory:
                workspace = shutil.copytree(root_workspace, Path(temporary_directory, "workspace"))
                result = run_search(data, options, workspace, variant, arguments.seconds)
                result_path.write_text(json.dumps(result))
        print(result_path.read_text(), flush=True)


if __name__ == "__main__":
    main()
