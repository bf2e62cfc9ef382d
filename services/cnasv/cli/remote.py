"""The client commands for jobs, which talk to the gateway at CNASV_URL with CNASV_TOKEN."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from cnasv.cli.job_flags import with_job_flags
from cnasv.cli.local import IncludeImages
from cnasv.cli.output import (
    AsJson,
    print_json,
    print_stderr,
    print_stdout,
    print_table,
)
from cnasv.cli.summaries import describe_model
from nas_core.core.serialization import to_json
from nas_core.schema.options import JobOptions

if TYPE_CHECKING:
    from cnasv.client import Client
    from cnasv.schemas import Job

JobId = Annotated[str, typer.Argument(help="The id that `submit` printed.")]
DatasetId = Annotated[str, typer.Argument(help="The id that `upload` printed.")]
Name = Annotated[str | None, typer.Option(help="The job's name.")]


def connect() -> "Client":
    """Return a client for the gateway that the environment names."""
    from cnasv.client import Client

    return Client()


@with_job_flags
def submit_job(
    dataset_id: DatasetId,
    options: JobOptions,
    name: Name = None,
    as_json: AsJson = False,
) -> None:
    """Queue a job and print its id."""
    with connect() as client:
        job = client.submit(dataset_id, name=name, **asdict(options))
    if as_json:
        print_json(job)
    else:
        print_stdout(job.id)


def list_jobs(limit: int = 100, as_json: AsJson = False) -> None:
    """List your jobs, newest first."""
    with connect() as client:
        jobs = client.jobs(limit)
    if as_json:
        print_json(jobs)
    else:
        print_table(
            [
                ("job", "name", "dataset", "created", "state", "done", "result"),
                *map(_format_row, jobs),
            ]
        )


def _format_row(job: "Job") -> tuple[str, ...]:
    result = job.error or job.waiting or ""
    if outcome := job.outcome:
        result = f"{outcome.metric} {outcome.test_score:.1%} with {outcome.parameters:,} parameters"
    created = f"{job.created_at.astimezone():%Y-%m-%d %H:%M}"
    return job.id, job.name or "", job.dataset_id, created, job.state, f"{job.done:.0%}", result


def watch_job(job_id: JobId, as_json: AsJson = False) -> None:
    """Follow a job to its end. With --json, print each event on a line."""
    from cnasv.cli.follow import follow_job

    with connect() as client:
        if as_json:
            client.wait(job_id, lambda event: print_json(to_json(event), indent=None))
        else:
            print_table([_format_row(follow_job(client, job_id))])


def pause_job(job_id: JobId, as_json: AsJson = False) -> None:
    """Checkpoint a job and free its devices."""
    with connect() as client:
        _print_state(client.pause(job_id), as_json)


def resume_job(job_id: JobId, as_json: AsJson = False) -> None:
    """Put a paused or failed job back in the queue."""
    with connect() as client:
        _print_state(client.resume(job_id), as_json)


def cancel_job(job_id: JobId, as_json: AsJson = False) -> None:
    """Stop a job permanently."""
    with connect() as client:
        _print_state(client.cancel(job_id), as_json)


def finish_job(job_id: JobId, as_json: AsJson = False) -> None:
    """Export a job's best network so far, within about a minute."""
    with connect() as client:
        _print_state(client.finish(job_id), as_json)


def change_job(
    job_id: JobId,
    budget: Annotated[str | None, typer.Option(help="The new total, such as 2h.")] = None,
    priority: int | None = None,
    name: Name = None,
    as_json: AsJson = False,
) -> None:
    """Change a job's budget, priority or name."""
    with connect() as client:
        _print_state(client.change(job_id, budget=budget, priority=priority, name=name), as_json)


def delete_resource(kind: Literal["job", "dataset"], id: str) -> None:
    """Delete a job with its model, or a dataset with its upload."""
    with connect() as client:
        if kind == "job":
            client.delete_job(id)
        else:
            client.delete_dataset(id)


def _print_state(job: "Job", as_json: bool) -> None:
    if as_json:
        print_json(job)
    elif job.request:
        print_stdout(f"Job {job.id} is about to {job.request}.")
    else:
        print_stdout(f"Job {job.id} is {'finishing' if job.finishing else job.state}.")


def download_model(
    job_id: JobId,
    out: Annotated[
        Path | None, typer.Option(help="The output directory. [default: the job's id]")
    ] = None,
    include_images: IncludeImages = False,
) -> None:
    """Download a job's model, or its latest preview while it runs."""
    from nas_core.schema.bundle import read_report

    with connect() as client:
        directory = client.download(job_id, out or job_id, include_images)
    print_stderr(describe_model(read_report(directory)))
    print_stdout(str(directory))
