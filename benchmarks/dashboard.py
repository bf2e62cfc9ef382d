"""Measure how soon the dashboard shows a very long job, a new event and a prediction.

Run it from the repository's root as `python -m benchmarks.dashboard BUNDLE IMAGE`. A real gateway
and Chromium share this machine. Each page opens in a new profile, so nothing is cached.
"""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path
from random import Random
from statistics import median
from tempfile import TemporaryDirectory

from playwright.sync_api import Browser, Page

from cnasv.client import Client
from nas_core.schema.bundle import ONNX_FILE
from nas_core.schema.events import BestNetworkChanged, Progress
from tests.dashboard.browser_helpers import launch_chromium
from tests.dashboard.fakes import (
    FakeJob,
    GatewayProcess,
    make_candidate_events,
    make_progress_events,
)

POINT_COUNT = 100_000
CANDIDATE_COUNT = 500
_IS_RENDERED_SCRIPT = f"""() =>
    document.querySelectorAll("[role=option]").length === {CANDIDATE_COUNT}
    && document.querySelectorAll("canvas").length === 4"""
_HAS_LAST_STEP_SCRIPT = """(step) =>
    echarts.getInstanceByDom(document.querySelector("[aria-label^='Loss:']"))
    .getOption().series[0].data.at(-1)[0] === step"""


def create_long_job(gateway: GatewayProcess) -> FakeJob:
    """Return a job with `POINT_COUNT` progress events and `CANDIDATE_COUNT` candidates."""
    job = FakeJob(gateway.backends)
    steps_per_candidate = POINT_COUNT // CANDIDATE_COUNT
    best_fitness = 0.0
    for event in make_candidate_events(CANDIDATE_COUNT, steps_per_candidate):
        job.emit_events(
            *make_progress_events(range(event.step - steps_per_candidate + 1, event.step + 1)),
            event,
        )
        if event.candidate.fitness > best_fitness:
            best_fitness = event.candidate.fitness
            job.emit_events(BestNetworkChanged(job.plan.initial_blueprint))
    return job


def time_page_load(browser: Browser, gateway: GatewayProcess, job: FakeJob) -> tuple[Page, float]:
    """Open the job's page with an empty cache, and return it with the seconds until painted."""
    with browser.new_context() as sign_in_context:
        page = sign_in_context.new_page()
        page.goto(gateway.link)
        page.get_by_text("Sign out").wait_for()
        storage_state = sign_in_context.storage_state()
    page = browser.new_page(storage_state=storage_state, viewport={"width": 1440, "height": 1400})
    start = time.monotonic()
    page.goto(f"{gateway.url}/#/jobs/{job.id}", wait_until="commit")
    wait_until_painted(page, _IS_RENDERED_SCRIPT)
    return page, time.monotonic() - start


def time_event_display(page: Page, job: FakeJob, step: int) -> float:
    """Return the seconds from storing an event to painting it, at a random polling phase."""
    time.sleep(Random(step).random() / 2)
    start = time.monotonic()
    job.emit_events(Progress(step, 0.5, 60, 0.1, 1000))
    wait_until_painted(page, _HAS_LAST_STEP_SCRIPT, step)
    return time.monotonic() - start


def wait_until_painted(page: Page, condition: str, argument: object = None) -> None:
    """Wait until the JavaScript function `condition` is true and the next frame is painted."""
    page.evaluate(
        f"""async (argument) => {{
            while (!({condition})(argument))
                await new Promise((resolve) => setTimeout(resolve, 15));
            await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
        }}""",
        argument,
    )


def time_predictions(gateway: GatewayProcess, bundle: Path, image: Path) -> list[float]:
    """Return the seconds of 30 prediction requests, after one warmup request."""
    job = FakeJob(gateway.backends)
    key = f"jobs/{job.id}/{ONNX_FILE}"
    gateway.backends.store.put_file(key, bundle / ONNX_FILE)
    job.set_state("succeeded", bundle={ONNX_FILE: {"key": key}})
    with Client(gateway.url, gateway.token) as client:
        return [time_call(lambda: client.predict(job.id, image)) for _ in range(31)][1:]


def time_call(function: Callable[[], object]) -> float:
    """Return the wall-clock seconds of one call."""
    start = time.monotonic()
    function()
    return time.monotonic() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("image", type=Path)
    arguments = parser.parse_args()
    seconds: dict[str, list[float]] = {"open": []}
    with (
        TemporaryDirectory() as home,
        GatewayProcess(Path(home)) as gateway,
        launch_chromium() as browser,
    ):
        seconds["predict"] = time_predictions(gateway, arguments.bundle, arguments.image)
        job = create_long_job(gateway)
        for _ in range(5):
            for context in browser.contexts:
                context.close()
            page, load_seconds = time_page_load(browser, gateway, job)
            seconds["open"].append(load_seconds)
        seconds["event"] = [
            time_event_display(page, job, POINT_COUNT + offset) for offset in range(1, 13)
        ]
    summary = {
        name: {"median": median(samples), "slowest": max(samples)}
        for name, samples in seconds.items()
    }
    print(json.dumps(summary))


if __name__ == "__main__":
    main()
