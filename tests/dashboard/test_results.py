"""The gateway's error analysis and report.html, from synthetic predictions."""

import io
from dataclasses import asdict, replace
from unittest.mock import patch
from zipfile import ZipFile

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from cnasv.domain import datasets
from cnasv.gateway.bundles import Bundle
from cnasv.gateway.report_page import render_report
from cnasv.infra import tables
from cnasv.worker.bundles import store_bundle
from nas_core.data.decoding import VOID
from nas_core.data.packed import MANIFEST_FILE_NAME, TEST_ARCHIVE_NAME
from nas_core.inference.metadata import create_metadata
from nas_core.inference.tasks.classification import Prediction, write_label_table
from nas_core.inference.tasks.segmentation import MaskPrediction, write_masks
from nas_core.metrics.tasks.classification import score_labels
from nas_core.schema.bundle import (
    ARCHITECTURE_FILE,
    MASK_ARCHIVE_FILE,
    PREDICTIONS_FILE,
    REPORT_FILE,
    REPORT_PAGE_FILE,
)
from tests.dashboard.browser_helpers import open_monitored_page
from tests.dashboard.fakes import FakeJob
from tests.samples import write_directory

DATASET_PREFIX = "datasets/staged/import-1"


@pytest.fixture
def bundle_directory(tmp_path):
    """Return a bundle without a model file, because the report must not depend on one."""
    return write_directory(tmp_path / "bundle", {REPORT_FILE: b"{}", ARCHITECTURE_FILE: b"{}"})


def store_finished_job(backends, job, data, bundle_directory):
    """Store the test set and the bundle, mark `job` as succeeded and return its `Bundle`."""
    for name in (MANIFEST_FILE_NAME, TEST_ARCHIVE_NAME):
        backends.store.put_file(f"{DATASET_PREFIX}/{name}", data.directory / name)
    job.set_state(
        "succeeded", bundle=store_bundle(backends.store, bundle_directory, f"jobs/{job.id}")
    )
    row = job.get_row()
    with backends.transaction() as session:
        session.get_one(tables.Dataset, row.dataset_id).prefix = DATASET_PREFIX
    return Bundle.from_job(backends, row, include_images=True)


def test_most_confident_errors_are_computed_once_with_few_reads(
    backends, shapes_data, bundle_directory
):
    labels = shapes_data.manifest.test_labels
    classes = shapes_data.report.classes
    uncertain_file, confident_file, *_ = labels
    error_confidences = {uncertain_file: 0.5, confident_file: 0.75}

    def make_prediction(file):
        confidence = error_confidences.get(file, 0.9)
        class_index = labels.get(file, 0)
        if file in error_confidences:
            class_index += 1
        probabilities = [confidence, (1 - confidence) / 2, (1 - confidence) / 2]
        return Prediction(file, np.roll(probabilities, class_index))

    unlabelled = [f'new, "odd"\nnames/{number}.png' for number in range(8000)]
    write_label_table(
        bundle_directory / PREDICTIONS_FILE, classes, map(make_prediction, [*unlabelled, *labels])
    )
    bundle = store_finished_job(backends, FakeJob(backends), shapes_data, bundle_directory)
    with patch.object(backends.store, "chunks", wraps=backends.store.chunks) as read_spy:
        sizes = bundle.get_sizes()
        mistakes = bundle.get_mistakes()
    assert mistakes.examined == len(labels)
    assert [(m.file, m.truth, m.predicted, m.probability) for m in mistakes.worst] == [
        (file, classes[labels[file]], classes[(labels[file] + 1) % 3], error_confidences[file])
        for file in (confident_file, uncertain_file)
    ]
    read_names = [call.args[0].rpartition("/")[2] for call in read_spy.call_args_list]
    assert read_names.count(MANIFEST_FILE_NAME) == 1
    assert read_names.count(PREDICTIONS_FILE) < 10
    size, chunks = bundle.get_content("bundle.zip")
    assert size == len(b"".join(chunks)) == sizes["bundle.zip"]


def test_report_includes_worst_mask_on_request_until_dataset_is_deleted(
    backends, scenes_data, bundle_directory
):
    with ZipFile(scenes_data.directory / TEST_ARCHIVE_NAME) as test_archive:
        true_masks = {
            file: np.asarray(Image.open(io.BytesIO(test_archive.read(mask))))
            for file, mask in scenes_data.manifest.test_masks.items()
        }
    mispredicted_file = min(true_masks)
    true_mask = true_masks[mispredicted_file]
    # The predictions equal the ground truth, except for one mask that is all background.
    predictions = [
        MaskPrediction(file, mask * (mask != VOID) * (file != mispredicted_file), 1)
        for file, mask in true_masks.items()
    ]
    with ZipFile(bundle_directory / MASK_ARCHIVE_FILE, "w") as archive:
        write_masks(
            bundle_directory.parent / "table",
            create_metadata(scenes_data.manifest),
            predictions,
            archive.writestr,
        )
    job = FakeJob(backends)
    bundle = store_finished_job(backends, job, scenes_data, bundle_directory)
    worst, *others = bundle.get_mistakes().worst
    assert worst.file == mispredicted_file
    assert worst.wrong_share == pytest.approx((true_mask[true_mask != VOID] > 0).mean())
    assert {other.wrong_share for other in others} == {0}
    for image in (worst.image, worst.truth, worst.predicted, worst.errors):
        assert image.encode() in bundle.read(REPORT_PAGE_FILE)
        assert image.encode() not in replace(bundle, include_images=False).read("bundle.zip")

    with backends.transaction() as session:
        datasets.delete_dataset(session, job.owner, job.get_row().dataset_id)
    assert worst.image.encode() not in bundle.read(REPORT_PAGE_FILE)


@pytest.mark.parametrize(
    ("metric", "confusion", "expected_baseline", "warning_count"),
    [
        ("accuracy", [[900, 50], [5, 45]], "95.0%", 1),
        ("balanced_accuracy", [[900, 50], [5, 45]], "50.0%", 0),
        ("balanced_accuracy", [[950, 0], [49, 1]], "50.0%", 1),
    ],
)
def test_model_is_compared_with_majority_class_baseline_on_job_metric(
    browser, tmp_path, metric, confusion, expected_baseline, warning_count
):
    classes = ["majority", "minority"]
    true_labels, predicted_labels = np.divmod(np.arange(4).repeat(np.ravel(confusion)), 2)
    scores = asdict(score_labels(true_labels, predicted_labels, classes, "made"))
    report = {
        "task": "classification",
        "classes": classes,
        "strategy": "baseline",
        "plan": {"metric": metric},
        "test": scores,
        "validation": scores,
        "latency_image_size": [8, 8],
        "device": "H100",
        "devices": 4,
        "comparison": {"verdict": "No comparison was run.", "entrants": []},
        "front": [],
    }
    report_path = tmp_path / REPORT_PAGE_FILE
    report_path.write_bytes(render_report({"name": "A", "report": report, "events": []}))
    with open_monitored_page(browser, report_path.as_uri()) as page:
        page.goto(report_path.as_uri())
        expect(page.locator(".stats")).to_contain_text(
            f"Majority-class baseline{expected_baseline}"
        )
        expect(page.get_by_text("not significantly better")).to_have_count(warning_count)
        expect(page.locator(".page-header")).to_contain_text("4 × H100")
