"""Writers of the fixtures that `nas_core` alone produces."""

import json
import shutil
from contextlib import suppress
from itertools import count
from unittest.mock import patch

import numpy as np

from nas_core import JobOptions, Predictor, Watcher, import_dataset, run_job
from nas_core.core.errors import JobStoppedError
from nas_core.planning import growth as growth_planning
from tests.planning.test_pretrained import save_reference_resnet
from tests.samples import draw_scene, make_scene_files, make_shape_files, write_directory

SPACE = {"nodes": 1, "channels": 4}
COMMON_OPTIONS = {"steps": 60, "batch_size": 8, "max_params": 8000}
CHECKPOINTS = {
    # name: (dataset, the step to stop after, options)
    "auto": ("shapes", 20, {"max_params": None, "width": 4, "search_share": 0.6}),
    "auto-masks": ("scenes", 20, {"max_params": None, "width": 4}),
    "baseline": ("shapes", 30, {"strategy": "baseline"}),
    "evolution": ("shapes", 18, {"strategy": "evolution"}),
    "darts": ("shapes", 10, {"strategy": "darts", "space": SPACE}),
    "darts-masks": ("scenes", 10, {"strategy": "darts", "space": SPACE}),
    "oneshot": ("shapes", 10, {"strategy": "oneshot", "space": SPACE}),
    "proxyless": ("shapes", 10, {"strategy": "proxyless", "space": SPACE}),
    "random": ("shapes", 30, {"strategy": "random", "space": SPACE}),
    "comparison": ("shapes", 30, {"compare": True}),
    "pretrained": ("shapes", 30, {"pretrained": "resnet"}),
    "latency-limit": ("shapes", 18, {"strategy": "evolution", "max_latency_ms": 1000}),
}


def write_checkpoints(output, scratch):
    """Write two packed datasets, a mid-job workspace per entry, and the result of resuming each."""
    datasets = {
        "shapes": import_shapes(scratch, output / "shapes"),
        "scenes": import_scenes(scratch, output / "scenes"),
    }
    _, weights = save_reference_resnet(output / "resnet")
    expected = {}
    for name, (dataset, stop_step, overrides) in CHECKPOINTS.items():
        options = COMMON_OPTIONS | overrides
        workspace = output / "workspaces" / name
        weights_path = weights if "pretrained" in options else None
        stop_job(datasets[dataset], options, workspace, stop_step, weights_path)
        copy = shutil.copytree(workspace, scratch / name)
        report, events = resume_job(datasets[dataset], options, copy, weights_path)
        expected[name] = {
            "dataset": dataset,
            "options": options,
            "stop_step": stop_step,
            "next_loss": get_first_loss(events),
            "steps": report.steps,
            "candidate_count": len(report.candidates),
        }
    (output / "expected.json").write_text(json.dumps(expected, indent=1))


def write_segmenter(output, scratch):
    """Write a segmentation bundle, and its probabilities for one image."""
    data = import_scenes(scratch, scratch / "packed")
    run_job(data, JobOptions(steps=150, max_params=8000), output / "bundle", scratch / "workspace")
    image, mask = draw_scene(np.random.default_rng(1), (31, 37))
    probabilities = Predictor.open(output / "bundle").probabilities(image[None])
    np.savez(output / "expected.npz", image=image, mask=mask, probabilities=probabilities)


def import_shapes(scratch, packed):
    files = make_shape_files(dict.fromkeys(["across", "checked", "down"], 20), (12, 12))
    return import_dataset(write_directory(scratch / "shapes", files), packed)


def import_scenes(scratch, packed):
    files = make_scene_files(20) | {"classes.txt": b"ground\nred\ngreen\n"}
    return import_dataset(write_directory(scratch / "scenes", files), packed)


def stop_job(data, options, workspace, stop_step, weights_path):
    steps = count(1)
    watcher = Watcher(wants_stop=lambda: next(steps) == stop_step)
    with (
        # The plan is stored, so `auto` then grows in a job this short.
        patch.multiple(growth_planning, MIN_STEPS_TO_GROW=0, FINAL_MACS_FACTOR=2.0),
        suppress(JobStoppedError),
    ):
        run_job(data, JobOptions(**options), workspace, workspace, watcher, pretrained=weights_path)
    shutil.rmtree(workspace / "files")


def resume_job(data, options, workspace, weights_path):
    """Run the job in `workspace` to its end, and return its report and events."""
    events = []
    bundle = workspace / "bundle"
    watcher = Watcher(events.append)
    report = run_job(
        data, JobOptions(**options), bundle, workspace, watcher, pretrained=weights_path
    )
    return report, events


def get_first_loss(events):
    return next(event.loss for event in events if event.kind == "progress")
