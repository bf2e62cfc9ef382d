"""Runs the client's long operations with progress output."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from cnasv.cli.output import print_stderr
from cnasv.cli.progress import show_progress_bar
from cnasv.cli.summaries import describe_dataset
from cnasv.cli.tasks import METRIC_LABELS
from cnasv.client import Client
from cnasv.errors import ServiceError
from cnasv.schemas import Dataset, Job, JobEvent, Previewed, StateChanged
from nas_core.data.options import ImportOptions
from nas_core.schema import events

WAIT_POLL_SECONDS = 1.0
_PHASE_LABELS = {
    "search": "Searching",
    "training": "Training",
    "comparison": "Comparing",
    "export": "Exporting",
}


def upload_dataset(
    client: Client, path: Path, import_options: ImportOptions, output_directory: Path | None = None
) -> Dataset:
    """Upload a dataset with a progress bar."""
    with show_progress_bar("Uploading") as progress_bar:
        return client.upload(
            path,
            lambda sent, total: progress_bar.update(sent / max(total, 1)),
            output_directory=output_directory,
            **asdict(import_options),
        )


def follow_import(client: Client, dataset_id: str) -> Dataset:
    """Wait for an import with a progress bar, and print the dataset's summary."""
    with (
        show_progress_bar("Importing") as progress_bar,
        _show_wait_reasons(lambda: client.dataset(dataset_id).waiting),
    ):
        dataset = client.wait_for_import(dataset_id, progress_bar.update)
    assert dataset.report
    print_stderr(describe_dataset(dataset.report))
    return dataset


def follow_job(client: Client, job_id: str, on_preview: Callable[[], None] = lambda: None) -> Job:
    """Print a job's progress until it ends, and call `on_preview` after each new preview."""
    score_text = ""
    metric: str | None = None
    is_queued = True

    def on_event(event: JobEvent) -> None:
        nonlocal score_text, metric, is_queued
        if isinstance(event, StateChanged):
            is_queued = event.state == "queued"
        match event:
            case events.Planned(plan=plan):
                if metric is None:  # Every attempt repeats the plan.
                    print_stderr(list(plan.reasons))
                metric = plan.metric
            case events.Phase(name=name):
                progress_bar.label = _PHASE_LABELS[name]
            case events.Progress():
                loss = "diverged" if event.loss is None else f"loss {event.loss:.3f}"
                progress_bar.update(event.done, event.seconds_left, f"{loss}{score_text}")
            case events.Validated():
                label = METRIC_LABELS[metric] if metric else "score"
                score_text = f"  validation {label} {event.score:.1%}"
            case events.CandidateEvaluated():
                print_stderr(_describe_candidate(event))
            case Previewed():
                on_preview()
            case events.Resumed(step=step):
                print_stderr(f"Resumed from step {step:,}.")
            case StateChanged(state="paused", reason=reason):
                print_stderr(f"Paused. {reason}" if reason else "Paused.")
            case StateChanged(state="running", reason=str(reason)):
                print_stderr(reason)
            case StateChanged(state="queued", reason=str(reason)):
                print_stderr(f"Retrying. {reason}")

    def get_wait_reason() -> str | None:
        return client.job(job_id).waiting if is_queued else None

    with show_progress_bar("Waiting") as progress_bar, _show_wait_reasons(get_wait_reason):
        return client.wait(job_id, on_event)


@contextmanager
def _show_wait_reasons(get_reason: Callable[[], str | None]) -> Iterator[None]:
    """Poll `get_reason` from a thread, and print each new reason that two polls in a row return."""
    finished = threading.Event()

    def poll() -> None:
        previous_reason = None
        printed_reason = None
        while not finished.wait(WAIT_POLL_SECONDS):
            try:
                reason = get_reason()
            except ServiceError:  # The main thread's own requests report a lasting error.
                continue
            if reason == previous_reason and reason != printed_reason:
                printed_reason = reason
                if reason:
                    print_stderr(reason)
            previous_reason = reason

    thread = threading.Thread(target=poll, name="wait reasons", daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join(WAIT_POLL_SECONDS)  # Bounded, so that a hung gateway does not delay Ctrl-C.


def _describe_candidate(event: events.CandidateEvaluated) -> str:
    candidate = event.candidate
    origin: str = candidate.origin
    if origin == "mutation":
        origin = "+".join(mutation.type for mutation in candidate.mutations) or "copy"
    if candidate.parents:
        origin += " of " + " × ".join(f"#{parent}" for parent in candidate.parents)
    if candidate.is_scored:
        result = f"{candidate.fitness:.1%}"
    else:
        result = "stopped" if candidate.stopped else "diverged"
    return f"  #{candidate.id:<3} {origin:<24} {candidate.parameters:>11,} parameters  {result}"
