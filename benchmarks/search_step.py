"""Measure the time and memory of one search step, in the jobs' code, each in a new process.

The default is the standard DARTS step: 16 channels, 8 cells, batch 64, first order, float32, with
one architecture update and one weight update. `peak_mb` is that of the whole process.
"""

import argparse
import json
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.steps import create_noise_dataset, time_steps
from nas_core import JobOptions
from nas_core.networks.cells import build_cell_network
from nas_core.planning.cell_layouts import build_typical_network
from nas_core.planning.planner import make_plan
from nas_core.planning.proxyless import ALPHA_STEP_INTERVAL
from nas_core.schema.plan import DeviceProfile, Plan
from nas_core.schema.reports import DatasetReport
from nas_core.training.trial import Trial

CASES = {
    "darts": "the standard DARTS step",
    "darts-partial": "the same on a quarter of the channels",
    "darts-sampled": "the same supernet with one sampled path per edge",
    "cnasv": "cnasv-paper's supernet for classification",
    "cnasv-sampled": "the same with one sampled path per edge",
    "cnasv-derived": "a network of typical cells, of that supernet's size",
    "cnasv-masks": "cnasv-paper's supernet for segmentation",
    "cnasv-masks-derived": "a network of typical cells, of that supernet's size",
}
IMPLEMENTATIONS = "fast", "bfloat16", "unmerged", "plain"


def make_case_plan(case: str, report: DatasetReport, precision: str) -> Plan:
    """Return the plan for one of `CASES`, with architecture updates from the first step."""
    options = JobOptions(preset=f"{case.partition('-')[0]}-paper", second_order=False)
    plan = make_plan(report, options, DeviceProfile(precision, 0, 32))
    cells = replace(plan.cells, alpha=replace(plan.cells.alpha, frozen_fraction=0))
    if case.endswith("derived"):
        layout = replace(cells.supernet, affine=True, group_norm=False)
        network = build_typical_network(layout, plan.initial_blueprint.classes, cells.space)
        return replace(plan, strategy="architecture", initial_blueprint=network, cells=None)
    supernet = replace(cells.supernet, partial_channels=case.endswith("partial"))
    return replace(
        plan,
        strategy="proxyless" if case.endswith("sampled") else "darts",
        initial_blueprint=build_cell_network(supernet, plan.initial_blueprint.classes, cells.space),
        cells=replace(cells, supernet=supernet),
    )


def measure_step(case: str, implementation: str) -> dict[str, float]:
    """Return the step time and memory of one case in one of `IMPLEMENTATIONS`."""

    def prepare(trial: Trial) -> Trial:
        trial.network.merge_convolutions = implementation != "unmerged"
        if implementation != "plain":
            return trial
        from tests.plain import PlainNetwork

        return Trial(PlainNetwork(trial.network), trial.stage, "float32")

    with TemporaryDirectory() as temporary_directory:
        with_masks = "masks" in case
        data = create_noise_dataset(
            Path(temporary_directory), 40 if with_masks else 400, with_masks
        )
        plan = make_case_plan(
            case, data.report, "bfloat16" if implementation == "bfloat16" else "float32"
        )
        step_count = ALPHA_STEP_INTERVAL if case.endswith(("sampled", "derived")) else 1
        return time_steps(
            data, plan, prepare, warmup_steps=2 * step_count, steps_per_round=step_count
        )


def main() -> None:
    epilog = "\n".join(f"{name}: {description}" for name, description in CASES.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=epilog, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--cases", nargs="+", choices=CASES, default=["darts"])
    parser.add_argument("--forms", nargs="+", choices=IMPLEMENTATIONS, default=["fast"])
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for case in arguments.cases:
            for implementation in arguments.forms:
                measurements = pool.submit(measure_step, case, implementation).result()
                row = {"case": case, "form": implementation} | measurements
                summary = "{case}, {form}: {step_seconds:.3f} s, {peak_mb:,} MB".format(**row)
                print(json.dumps(row) if arguments.json else summary, flush=True)


if __name__ == "__main__":
    main()
