"""The client commands for datasets."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from cnasv.cli.job_flags import with_import_flags
from cnasv.cli.local import DatasetPath
from cnasv.cli.output import AsJson, print_json, print_stdout, print_table
from cnasv.cli.remote import DatasetId, connect
from nas_core.core.errors import AmbiguousDatasetError
from nas_core.data.options import ImportOptions

if TYPE_CHECKING:
    from cnasv.client import Client
    from cnasv.schemas import Dataset

Wait = Annotated[bool, typer.Option(help="Wait for the import.")]


@with_import_flags
def upload_dataset(
    dataset: DatasetPath, import_options: ImportOptions, wait: Wait = True, as_json: AsJson = False
) -> None:
    """Upload a dataset and print its id. Repeat the command to resume an interrupted upload."""
    from cnasv.cli import follow

    with connect() as client:
        _report_import(
            client, follow.upload_dataset(client, dataset, import_options), wait, as_json
        )


@with_import_flags
def reimport_dataset(
    dataset_id: DatasetId, import_options: ImportOptions, wait: Wait = True, as_json: AsJson = False
) -> None:
    """Import an upload again with other options, and print the dataset id to use."""
    with connect() as client:
        _report_import(
            client, client.import_again(dataset_id, **asdict(import_options)), wait, as_json
        )


def _report_import(client: "Client", dataset: "Dataset", wait: bool, as_json: bool) -> None:
    from cnasv.cli import follow

    try:
        dataset = follow.follow_import(client, dataset.id) if wait else dataset
    except AmbiguousDatasetError as error:
        hint = f"To resolve this without uploading again: cnasv reimport {dataset.id} OPTION"
        raise AmbiguousDatasetError(f"{error} {hint}", error.question) from None
    if as_json:
        print_json(dataset)
    else:
        print_stdout(dataset.id)


def list_datasets(limit: int = 100, as_json: AsJson = False) -> None:
    """List your datasets, newest first."""
    with connect() as client:
        datasets = client.datasets(limit)
    if as_json:
        print_json(datasets)
    else:
        print_table(
            [("dataset", "name", "created", "state", "contents"), *map(_format_row, datasets)]
        )


def _format_row(dataset: "Dataset") -> tuple[str, ...]:
    contents = dataset.error or dataset.waiting or ""
    if report := dataset.report:
        image_count = sum(report.splits.values())
        contents = f"{report.task}, {len(report.classes):,} classes, {image_count:,} images"
    created = f"{dataset.created_at.astimezone():%Y-%m-%d %H:%M}"
    return dataset.id, dataset.name, created, dataset.state, contents
