"""End-to-end browser tests against `cnasv up`: from an upload to a downloaded model."""

import csv
import io
import json
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.dashboard.browser_helpers import (
    click_button,
    click_link,
    drop_file,
    get_card,
    open_monitored_page,
)
from tests.samples import (
    draw_scene,
    encode_image,
    make_scene_files,
    make_shape_files,
    write_directory,
    write_zip,
)
from tests.service.processes import run_service

MARKUP = "<img src=x onerror=alert(1)><!--<script>"
FORMULA = "=1+1"
JOB_NAME = f"</script>{MARKUP}"


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """Yield the whole service, with a worker."""
    with run_service(tmp_path_factory.mktemp("home")) as running_service:
        yield running_service


def start_job(page, **options):
    """Submit a job from a dataset's page. `options` are keyed by their fields' labels."""
    click_link(page, "Train a model")
    page.get_by_text("More options").click()
    for label, value in options.items():
        field = page.get_by_label(label, exact=True)
        if label == "Strategy":
            field.select_option(value)
        else:
            field.fill(value)
    click_button(page, "Start the job")


def download_bundle(page, directory):
    """Download the job's bundle, extract it into `directory` and return that."""
    with page.expect_download() as download:
        click_link(page, "Download the model")
    zipfile.ZipFile(download.value.path()).extractall(directory)
    return directory


def expect_images_loaded(scope):
    """Assert that `scope` has an image, and that all its images decode."""
    expect(scope.locator("img").first).to_be_visible()
    scope.locator("img").evaluate_all("(images) => Promise.all(images.map((i) => i.decode()))")


def expect_escaped_text(scope, *texts):
    """Assert that `scope` contains `texts`, and that `MARKUP` was not parsed as HTML."""
    for text in texts:
        expect(scope).to_contain_text(text)
    expect(scope.locator("img[src=x]")).to_have_count(0)


def expect_no_overflow_on_mobile(page):
    """Assert that the page does not scroll horizontally in a 360-pixel viewport."""
    page.set_viewport_size({"width": 360, "height": 720})
    expect(page.locator("html")).to_have_js_property("scrollWidth", 360)


def test_classification_with_markup_and_formulas_in_names(page, browser, tmp_path):
    class_names = {"across": MARKUP, "checked": FORMULA, "down": "down"}
    files = {}
    for seed, (split, count) in enumerate([("train", 60), ("test", 10)]):
        for path, content in make_shape_files(dict.fromkeys(class_names, count), seed=seed).items():
            pattern, file_name = path.split("/")
            files[f"{split}/{class_names[pattern]}/{FORMULA}{MARKUP}{file_name}"] = content
    files[f"test/{FORMULA}/{MARKUP}.png"] = make_shape_files({"down": 1}, seed=7)["down/0.png"]
    files[f"train/down/{MARKUP} cut.png"] = b"no image"
    click_link(page, "Datasets")
    drop_file(page, f"{MARKUP}.zip", write_zip(tmp_path / "data.zip", files).read_bytes())
    expect_escaped_text(get_card(page, "Class balance"), MARKUP, FORMULA)
    expect_escaped_text(get_card(page, "Skipped files"), f"{MARKUP} cut.png")
    expect_images_loaded(get_card(page, "Samples"))

    start_job(page, Name=JOB_NAME, Strategy="evolution", Steps="120")
    expect(page.get_by_role("heading", level=1)).to_have_text(JOB_NAME)
    misclassification_caption = f"{FORMULA}as down"
    expect_escaped_text(get_card(page, "Worst mistakes"), misclassification_caption)
    expect_images_loaded(get_card(page, "Worst mistakes"))
    for title in ("Confusion matrix", "Scores by class"):
        expect_escaped_text(get_card(page, title), MARKUP, FORMULA)
    drop_file(page, "new.png", make_shape_files({"across": 1}, seed=9)["across/0.png"])
    expect_escaped_text(get_card(page, "Try the model").get_by_role("listitem").first, MARKUP)

    bundle = download_bundle(page, tmp_path / "model")
    page.get_by_label("Include the worst mistakes' test images").check()
    with page.expect_download() as download:
        click_link(page, "report.html")
    report_with_images = tmp_path / "report.html"
    download.value.save_as(report_with_images)
    report = json.loads((bundle / "report.json").read_bytes())
    prediction_rows = list(csv.reader(io.StringIO((bundle / "predictions.csv").read_text())))
    assert f"'{FORMULA}" in {row[1] for row in prediction_rows}
    assert not any(cell.startswith("=") for row in prediction_rows for cell in row)
    (tmp_path / "photo.png").write_bytes(make_shape_files({"down": 1}, seed=8)["down/0.png"])
    example_command = [
        sys.executable,
        "-c",
        get_card(page, "Use the model").locator("code").inner_text(),
    ]
    assert subprocess.check_output(example_command, cwd=tmp_path, text=True) == "down\n"
    click_link(page, "Search and training")
    expect(get_card(page, "Family tree").get_by_role("option")).to_have_count(
        len(report["candidates"])
    )
    expect_escaped_text(get_card(page, "Architecture"), "3 classes")
    expect_no_overflow_on_mobile(page)
    for section, name in [("Jobs", JOB_NAME), ("Datasets", MARKUP), ("Compare", JOB_NAME)]:
        click_link(page, section)
        expect(page.get_by_role("heading", level=1)).to_have_text(section)
        expect_escaped_text(page.get_by_role("main"), name)
        expect_no_overflow_on_mobile(page)
    expect(get_card(page, "Curves").get_by_role("img")).to_have_accessible_name("Score of 1 job")

    report_url = (bundle / "report.html").as_uri()
    with open_monitored_page(browser, report_url, offline=True) as offline_page:
        offline_page.goto(report_url)
        expect_escaped_text(get_card(offline_page, "Worst mistakes"), "contains no dataset images")
        expect(offline_page.get_by_role("main").locator("img")).to_have_count(0)

    report_url = report_with_images.as_uri()
    with open_monitored_page(browser, report_url, offline=True) as offline_page:
        offline_page.goto(report_url)
        expect_images_loaded(get_card(offline_page, "Worst mistakes"))
        expect(offline_page.get_by_role("heading", level=1)).to_have_text(JOB_NAME)
        expect_escaped_text(
            offline_page.get_by_role("main"),
            f"{report['test']['accuracy']:.1%}",
            misclassification_caption,
        )
        expect(offline_page.get_by_role("option")).to_have_count(len(report["candidates"]))
        expect(get_card(offline_page, "Loss").locator("canvas")).to_be_visible()


def test_segmentation_from_directory_with_ambiguous_layout(page, tmp_path):
    files = make_scene_files(mask="first/{}.png") | make_scene_files(mask="zwëite/{}.png")
    directory = write_directory(
        tmp_path / "scenes", files | {"classes.txt": b"ground\nred\ngreen\n"}
    )
    click_link(page, "Datasets")
    page.get_by_label("Choose a folder").set_input_files(directory)
    page.get_by_role("radio", name="zwëite").check()
    click_button(page, "Import")
    expect_escaped_text(get_card(page, "Class balance"), "ground", "red", "green")
    expect_images_loaded(get_card(page, "Samples"))
    assert sum(url.endswith("/uploads/parts") for url in page.requested_urls) == 1

    start_job(page, Strategy="proxyless", Steps="24")
    expect_escaped_text(get_card(page, "Worst mistakes"), "% pixel error", "green")
    click_button(page, "Errors")
    expect_images_loaded(get_card(page, "Worst mistakes"))
    drop_file(page, "new.png", encode_image(draw_scene(np.random.default_rng(5), (40, 50))[0]))
    expect(get_card(page, "Try the model").get_by_alt_text("Mask", exact=True)).to_have_js_property(
        "naturalWidth", 50
    )
    expect_no_overflow_on_mobile(page)
    assert (download_bundle(page, tmp_path / "model") / "predictions.zip").is_file()

    click_link(page, "Search and training")
    cells = get_card(page, "Cells")
    expect(cells.locator("[data-selected=true]").first).to_be_visible()
    latest_step_label = cells.locator(".slider").inner_text()
    cells.get_by_role("slider").press("Home")
    expect(cells.locator(".slider")).not_to_have_text(latest_step_label)
    expect_no_overflow_on_mobile(page)
