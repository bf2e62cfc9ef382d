"""`cnasv run`: starts an embedded service, runs one job on it, and downloads the model."""

import os
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cnasv.cli.job_flags import with_import_flags, with_job_flags
from cnasv.cli.local import DatasetPath, IncludeImages
from cnasv.cli.output import print_stderr, print_stdout
from cnasv.cli.summaries import describe_model
from cnasv.errors import ServiceError
from nas_core.core.errors import InputError
from nas_core.data.options import ImportOptions
from nas_core.schema.options import JobOptions

if TYPE_CHECKING:
    from cnasv.cli.run_directory import RunDirectory, RunRecord
    from cnasv.client import Client

MAX_REQUEST_ATTEMPTS = 4
_CLUSTER_VARIABLES = (
    *("CNASV_DATABASE_URL", "CNASV_BROKER_URL", "CNASV_STORE_URL"),
    *("CNASV_SECRETS_DIR", "CNASV_ADMIN_TOKEN", "CNASV_WORKER_NAME"),
)
"""Unset for the run: in an operator's shell, they would send the images to a cluster."""


@with_import_flags
@with_job_flags
def run_training(
    dataset: DatasetPath,
    out: Annotated[Path, typer.Option(help="The output directory.")],
    options: JobOptions,
    import_options: ImportOptions,
    include_images: IncludeImages = False,
) -> None:
    """Train a model on this machine. After an interruption, the same command resumes."""
    from cnasv.cli.run_directory import RunDirectory
    from nas_core.planning.pretrained import split_local_path
    from nas_core.schema.bundle import ONNX_FILE, read_report

    if not dataset.exists():
        raise InputError(f"{dataset} does not exist.")
    if options.pretrained:
        name, pretrained_directory = split_local_path(options.pretrained)
        options = replace(options, pretrained=name)
        if pretrained_directory:
            os.environ["CNASV_PRETRAINED_DIR"] = str(pretrained_directory)
    run_directory = RunDirectory(out)
    record = run_directory.load_matching_record(dataset, options, import_options)
    if record and run_directory.is_complete():
        print_stderr("This run is already complete.")
    else:
        create_record = partial(_upload_and_create_record, dataset, out, options, import_options)
        _run_service(run_directory, options.devices, record, create_record, include_images)
    run_directory.finish()
    print_stdout(describe_model(read_report(out)))
    print_stdout(f"The model is {out / ONNX_FILE}")


def _run_service(
    run_directory: "RunDirectory",
    device_count: int,
    record: "RunRecord | None",
    create_record: "Callable[[Client], RunRecord]",
    include_images: bool,
) -> None:
    from cnasv.cli.launcher import launch_service
    from cnasv.client import Client
    from cnasv.infra.settings import load_settings

    for name in [name for name in os.environ if name.upper() in _CLUSTER_VARIABLES]:
        del os.environ[name]
    should_discard = False
    try:
        with (
            launch_service(
                load_settings(home=run_directory.home, slots=device_count), port=0
            ) as service,
            Client(service.url, service.token) as client,
        ):
            try:
                _require_devices(client, device_count)
                record = record or create_record(client)
                retry_on_disconnect(
                    partial(_run_to_completion, client, run_directory, record, include_images)
                )
            except (InputError, ServiceError) as error:
                if isinstance(error, InputError) or error.status < 500:
                    should_discard = not (record and _has_trained(client, record))
                raise
    except KeyboardInterrupt:
        print_stderr("Interrupted. Run the same command again to resume.")
        raise typer.Exit(1) from None
    finally:
        if should_discard:
            run_directory.abandon()


def retry_on_disconnect(operation: Callable[[], None]) -> None:
    """Repeat idempotent `operation` if a request in it failed because the gateway restarted."""
    from tenacity import Retrying, retry_if_exception, stop_after_attempt

    is_disconnect = retry_if_exception(
        lambda error: isinstance(error, ServiceError) and error.status == 503
    )
    Retrying(retry=is_disconnect, stop=stop_after_attempt(MAX_REQUEST_ATTEMPTS), reraise=True)(
        operation
    )


def _require_devices(client: "Client", device_count: int) -> None:
    if device_count > (available_count := sum(len(worker.devices) for worker in client.workers())):
        raise InputError(
            f"devices must be at most {available_count} on this machine, got {device_count}."
        )


def _has_trained(client: "Client", record: "RunRecord") -> bool:
    return any(job.done for job in client.jobs() if job.dataset_id == record.dataset_id)


def _upload_and_create_record(
    dataset: Path,
    output_directory: Path,
    options: JobOptions,
    import_options: ImportOptions,
    client: "Client",
) -> "RunRecord":
    from cnasv.cli import follow
    from cnasv.cli.run_directory import RunRecord

    uploaded = follow.upload_dataset(client, dataset, import_options, output_directory)
    return RunRecord(
        dataset_path=str(dataset),
        dataset_content=uploaded.content,
        dataset_id=uploaded.id,
        options=options,
        import_options=import_options,
    )


def _run_to_completion(
    client: "Client", run_directory: "RunDirectory", record: "RunRecord", include_images: bool
) -> None:
    """Import, train and download, skipping the stages that an earlier run completed."""
    from cnasv.cli import follow

    run_directory.save(record)
    if client.dataset(record.dataset_id).fault == "service":
        client.import_again(record.dataset_id, **asdict(record.import_options))
    follow.follow_import(client, record.dataset_id)
    while True:
        idempotency_key = f"run-{record.dataset_id}-{record.cancelled_count}"
        job = client.submit(
            record.dataset_id, idempotency_key=idempotency_key, **asdict(record.options)
        )
        if job.state != "cancelled":
            break
        record.cancelled_count += 1
        run_directory.save(record)
    if job.state == "failed":
        client.resume(job.id)
    follow.follow_job(
        client, job.id, lambda: run_directory.save_preview(partial(client.download, job.id))
    )
    run_directory.save_result(partial(client.download, job.id, include_images=include_images))
