"""End-to-end jobs through the library, on datasets that take a second to learn."""

import csv
import io
import json
import subprocess
import sys
import zipfile
from copy import deepcopy
from dataclasses import replace
from itertools import count

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

import nas_core
from nas_core import JobOptions, Watcher
from nas_core.core.errors import InputError, JobStoppedError
from nas_core.core.serialization import to_json
from nas_core.nn.network import Network
from nas_core.planning.planner import make_plan
from nas_core.training.batch_norm import iterate_fixed_batches, make_recalibrated_copy
from nas_core.training.trial import Trial
from tests.planning.test_planner import LAPTOP_PROFILE
from tests.runner.helpers import import_test_dataset, read_exported_weights, run_test_job
from tests.samples import FASHION, encode_image, make_noise, make_shape_files, write_directory
from tests.training.helpers import make_components


def test_training_on_real_images_gives_a_scored_and_loadable_bundle(tmp_path):
    report = nas_core.train(FASHION, tmp_path, strategy="evolution", steps=400)
    assert report.test.accuracy > 0.75
    assert len(report.candidates) >= 10
    assert sum(candidate.origin == "crossover" for candidate in report.candidates) >= 2
    assert report.steps == 400
    assert json.loads((tmp_path / "report.json").read_text()) == to_json(report)

    with zipfile.ZipFile(FASHION) as archive:
        names = [name for name in archive.namelist() if name.startswith("test/")]
        images = np.stack(
            [Image.open(io.BytesIO(archive.read(name))).convert("RGB") for name in names]
        )
    [probabilities] = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(
        None, {"image": images}
    )
    predictions = {
        name: report.classes[index]
        for name, index in zip(names, probabilities.argmax(1), strict=True)
    }
    assert (
        np.mean([predictions[name] == name.split("/")[1] for name in names]) == report.test.accuracy
    )
    with (tmp_path / "predictions.csv").open() as stream:
        assert {row["file"]: row["label"] for row in csv.DictReader(stream)} == predictions
    assert probabilities.max(1).mean() == pytest.approx(report.test.accuracy, abs=0.06)

    model = nas_core.load(tmp_path)
    assert sum(parameter.numel() for parameter in model.parameters()) == report.parameters
    np.testing.assert_allclose(model(torch.from_numpy(images)).detach(), probabilities, atol=1e-4)
    with pytest.raises(InputError, match="already holds"):
        nas_core.train(FASHION, tmp_path, steps=1)


def test_the_same_seed_and_steps_give_the_same_result(shapes_data, tmp_path):
    reports = [
        run_test_job(shapes_data, tmp_path / name, strategy="evolution", steps=60, seed=seed)
        for name, seed in (("a", 1), ("b", 1), ("c", 2))
    ]
    assert (
        read_exported_weights(tmp_path / "a")
        == read_exported_weights(tmp_path / "b")
        != read_exported_weights(tmp_path / "c")
    )
    assert reports[0].candidates == reports[1].candidates != reports[2].candidates


@pytest.mark.parametrize(
    "options",
    [
        {"steps": 60, "strategy": "evolution"},
        {"steps": 30, "strategy": "baseline"},
        {"steps": 24, "preset": "eena-paper"},
    ],
    ids=["evolution", "baseline", "eena-paper"],
)
def test_repeatedly_resumed_job_matches_an_uninterrupted_one(options, tmp_path):
    data = import_test_dataset(tmp_path, make_shape_files({"across": 30, "down": 30}, size=(8, 8)))
    uninterrupted = run_test_job(data, tmp_path / "uninterrupted", **options)
    call_counter = count(1)
    stop_count = 0
    while True:
        try:
            watcher = Watcher(wants_stop=lambda: next(call_counter) % 7 == 0)
            resumed = run_test_job(data, tmp_path / "interrupted", watcher, **options)
            break
        except JobStoppedError:
            stop_count += 1
    assert stop_count == options["steps"] // 7
    assert read_exported_weights(tmp_path / "interrupted") == read_exported_weights(
        tmp_path / "uninterrupted"
    )
    assert resumed.candidates == uninterrupted.candidates


def test_a_checkpoint_is_not_resumed_with_other_options(shapes_data, tmp_path):
    with pytest.raises(JobStoppedError):
        run_test_job(shapes_data, tmp_path, Watcher(wants_stop=lambda: True), steps=10)
    with pytest.raises(InputError, match="other data or options"):
        run_test_job(shapes_data, tmp_path, steps=11)


def test_preset_reports_the_validation_score_from_before_final_training(shapes_data, tmp_path):
    report = run_test_job(shapes_data, tmp_path, preset="eena-paper", steps=10)
    assert report.validated == "before final training"
    assert report.validation.accuracy == report.candidates[report.winner].fitness
    assert report.validation.images == 29


def test_searched_architecture_transfers_to_another_dataset(shapes_data, tmp_path):
    first_report = run_test_job(shapes_data, tmp_path, steps=60)
    other_dataset = write_directory(
        tmp_path / "other", make_shape_files({"rising": 40, "down": 40}, size=(19, 13))
    )
    report = nas_core.train(
        other_dataset, tmp_path / "transferred", steps=40, architecture=tmp_path / "out"
    )
    before, after = (
        nas_core.load(tmp_path / name).network.blueprint for name in ("out", "transferred")
    )
    assert before.nodes[1:-1] == after.nodes[1:-1]
    assert (after.size, report.classes, report.candidates) == ((19, 13), ["down", "rising"], [])
    assert min(first_report.test.accuracy, report.test.accuracy) > 0.9


def test_exported_model_is_within_max_params(shapes_data, tmp_path):
    import onnx

    report = run_test_job(shapes_data, tmp_path, strategy="evolution", steps=60, max_params=6000)
    constants = onnx.load(tmp_path / "out" / "model.onnx").graph.initializer
    assert sum(np.prod(constant.dims) for constant in constants) <= 6000
    assert max(candidate.parameters for candidate in report.candidates) <= 6000
    assert len(report.candidates) > 5


@pytest.mark.parametrize(
    ("kinds", "flipped"), [(("across", "down"), True), (("rising", "falling"), False)]
)
def test_flips_are_enabled_only_if_they_preserve_labels(kinds, flipped, tmp_path):
    data = import_test_dataset(tmp_path, make_shape_files(dict.fromkeys(kinds, 200), size=(8, 8)))
    report = run_test_job(data, tmp_path, strategy="baseline", steps=200)
    assert (report.flipped, report.test.accuracy) == (flipped, 1)


def test_a_rare_class_is_learned(tmp_path):
    data = import_test_dataset(tmp_path, make_shape_files({"across": 600, "down": 15}, size=(8, 8)))
    report = run_test_job(data, tmp_path, strategy="baseline", steps=80)
    assert (report.plan.metric, report.test.balanced_accuracy) == ("balanced_accuracy", 1)


@pytest.mark.parametrize("image_count", [2, 63, 64, 65])
def test_training_sets_around_the_batch_size(image_count, tmp_path):
    files = make_shape_files({"across": image_count - 1, "down": 1}, (8, 8), "train/")
    for seed, split in enumerate(["val/", "test/"], 1):
        files |= make_shape_files({"across": 1, "down": 1}, (8, 8), split, seed)
    assert run_test_job(import_test_dataset(tmp_path, files), tmp_path, steps=8).steps == 8


def test_time_budget_runs_every_phase_and_restores_the_rng_state(shapes_data, tmp_path):
    events = []
    rng_state = torch.get_rng_state()
    report = run_test_job(
        shapes_data, tmp_path, Watcher(events.append), strategy="evolution", budget="6s"
    )
    assert [event.name for event in events if event.kind == "phase"] == [
        "search",
        "training",
        "export",
    ]
    assert [event.candidate for event in events if event.kind == "born"] == report.candidates
    fractions = [event.done for event in events if event.kind == "progress"]
    assert fractions == sorted(fractions) and fractions[-1] <= 1
    assert torch.equal(rng_state, torch.get_rng_state())


def test_only_training_loads_torch():
    modules = "nas_core, nas_core.inference.latency, nas_core.data.ingest.pipeline"
    modules += ", nas_core.planning.planner"
    code = f"import sys, {modules}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_fitness_images_include_a_rare_mask_class(tmp_path):
    files = {}
    for index in range(240):
        split = ("train", "val", "val", "test")[index % 4]
        mask = np.zeros((16, 16), np.uint8)
        mask[:4, :4] = index < 8
        files |= {
            f"{split}/{index}.png": encode_image(make_noise(index, (16, 16))),
            f"{split}annot/{index}.png": encode_image(mask),
        }
    data = import_test_dataset(tmp_path, files)
    plan = replace(make_plan(data.report, JobOptions(), LAPTOP_PROFILE), fitness_image_count=2)
    masks = make_components(data, plan).validator.fitness_labels
    assert masks.any(axis=(1, 2)).sum() == 4 and len(masks) <= 8


def test_single_image_class_does_not_change_the_default_metric(tmp_path):
    data = import_test_dataset(
        tmp_path, make_shape_files() | {"stray/1.png": encode_image(make_noise(0, (16, 16)))}
    )
    assert make_plan(data.report, JobOptions(), LAPTOP_PROFILE).metric == "accuracy"


def test_batch_norm_recalibration_changes_only_a_copy(scenes_data):
    plan = make_plan(scenes_data.report, JobOptions(steps=1, batch_size=48), LAPTOP_PROFILE)
    components = make_components(scenes_data, plan)
    trial = Trial(
        components.network_factory.build_initial_network(), replace(plan.final, length=1), "float32"
    )
    before = deepcopy(trial.network.weights())
    rng_state = torch.get_rng_state()
    recalibrated = make_recalibrated_copy(trial, components)
    assert all(
        torch.equal(before[name], tensor) for name, tensor in trial.network.weights().items()
    )
    assert torch.equal(rng_state, torch.get_rng_state())
    with components.environment.use_fixed_seed():
        Network(plan.initial_blueprint)
        [batch] = iterate_fixed_batches(trial, components, 1)
    torch.testing.assert_close(
        recalibrated(batch.inputs), trial.network(batch.inputs), atol=0.02, rtol=0.02
    )
