"""The `Client` class, with one method per API operation."""

import time
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self, cast
from zipfile import ZipFile

import httpx2
from pydantic import TypeAdapter

from cnasv import schemas
from cnasv.client.connection import RECONNECT_SECONDS, Connection
from cnasv.errors import ConflictError, ServiceError
from nas_core.core.errors import AmbiguousDatasetError, InputError
from nas_core.data.options import read_import_options
from nas_core.data.output_directory import (
    contains_final_bundle,
    create_temporary_directory,
    move_bundle,
    remove_stale_temporaries,
)
from nas_core.schema.bundle import BUNDLE_FILES, require_no_bundle
from nas_core.schema.options import load_architecture_file, read_options

POLL_SECONDS = 0.25


class Client:
    """A connection to a gateway.

    An error response raises `ServiceError` with its HTTP status. Invalid local input raises
    `InputError`.
    """

    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        """Default to CNASV_URL and CNASV_TOKEN. The link that `cnasv up` prints holds both."""
        self._gateway = Connection(url, token)
        self._call = self._gateway.call
        self._stream = self._gateway.stream

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._gateway.close()

    def upload(
        self,
        path: str | Path,
        on_progress: Callable[[int, int], None] = lambda sent, total: None,
        *,
        output_directory: Path | None = None,
        **options: Any,
    ) -> schemas.Dataset:
        """Upload a directory or file, and return before its import ends.

        It skips the parts that were already sent. `options` are the fields of `ImportOptions`.
        If `output_directory` is inside `path`, the bundle and the preview in it are excluded.
        """
        from cnasv.client.uploading import upload_dataset

        import_options = read_import_options(options)
        return upload_dataset(
            self._gateway, Path(path), import_options, on_progress, output_directory
        )

    def import_again(self, dataset_id: str, **options: Any) -> schemas.Dataset:
        """Import an upload with other options. If it has jobs, a new dataset is created."""
        body = asdict(read_import_options(options))
        return self._call(schemas.Dataset, "POST", "datasets", dataset_id, "import", json=body)

    def delete_dataset(self, dataset_id: str) -> None:
        """Delete a dataset that no active job needs."""
        self._gateway.delete("datasets", dataset_id)

    def dataset(self, dataset_id: str) -> schemas.Dataset:
        """Return a dataset and the state of its import."""
        return self._call(schemas.Dataset, "GET", "datasets", dataset_id)

    def datasets(self, limit: int = 100) -> list[schemas.Dataset]:
        """Return up to `limit` datasets, newest first."""
        return self._call(list[schemas.Dataset], "GET", "datasets", params={"limit": limit})

    def wait_for_import(
        self, dataset_id: str, on_progress: Callable[[float], None] = lambda done: None
    ) -> schemas.Dataset:
        """Poll until the import ends, and return the dataset. Raise if the import fails."""
        while (dataset := self.dataset(dataset_id)).state == "importing":
            on_progress(dataset.done)
            time.sleep(POLL_SECONDS)
        if dataset.question:
            raise AmbiguousDatasetError(dataset.error or "", dataset.question)
        _raise_if_failed(dataset)
        return dataset

    def submit(
        self,
        dataset_id: str,
        *,
        name: str | None = None,
        idempotency_key: str | None = None,
        **options: Any,
    ) -> schemas.Job:
        """Queue a job. `options` are the fields of `JobOptions`; `architecture` may be a path."""
        body = asdict(read_options(load_architecture_file(options)))
        body |= {"dataset_id": dataset_id, "name": name}
        headers = {"Idempotency-Key": idempotency_key} if idempotency_key else {}
        return self._call(schemas.Job, "POST", "jobs", json=body, headers=headers)

    def job(self, job_id: str) -> schemas.Job:
        """Return a job and its current state."""
        return self._call(schemas.Job, "GET", "jobs", job_id)

    def jobs(self, limit: int = 100) -> list[schemas.Job]:
        """Return up to `limit` jobs, newest first."""
        return self._call(list[schemas.Job], "GET", "jobs", params={"limit": limit})

    def pause(self, job_id: str) -> schemas.Job:
        """Checkpoint a job and free its devices."""
        return self._call(schemas.Job, "POST", "jobs", job_id, "pause")

    def resume(self, job_id: str) -> schemas.Job:
        """Requeue a paused or failed job."""
        return self._call(schemas.Job, "POST", "jobs", job_id, "resume")

    def cancel(self, job_id: str) -> schemas.Job:
        """Stop a job permanently, without a model."""
        return self._call(schemas.Job, "POST", "jobs", job_id, "cancel")

    def finish(self, job_id: str) -> schemas.Job:
        """Ask a job to export its best network so far."""
        return self._call(schemas.Job, "POST", "jobs", job_id, "finish")

    def change(
        self,
        job_id: str,
        *,
        budget: str | None = None,
        priority: int | None = None,
        name: str | None = None,
    ) -> schemas.Job:
        """Change a job's total budget, priority or name."""
        body = {"budget": budget, "priority": priority, "name": name}
        return self._call(schemas.Job, "PATCH", "jobs", job_id, json=body)

    def delete_job(self, job_id: str) -> None:
        """Delete a job that is not running, with its model."""
        self._gateway.delete("jobs", job_id)

    def events(self, job_id: str, after: int = 0) -> Iterator[tuple[int, schemas.JobEvent]]:
        """Yield each event once and in order, with its id, until the job ends. Reconnects."""
        adapter: TypeAdapter[schemas.JobEvent] = TypeAdapter(schemas.JobEvent)
        self.job(job_id)  # Fails without retrying if the gateway is down from the start.
        reconnect_deadline = None
        while True:
            try:
                headers = {"Last-Event-ID": str(after)}
                with self._stream("GET", "jobs", job_id, "events", headers=headers) as response:
                    reconnect_deadline = None
                    for message in httpx2.EventSource(response, max_event_size=None):
                        after = int(message.id)
                        yield after, adapter.validate_json(message.data)
                return
            except ServiceError as error:
                reconnect_deadline = reconnect_deadline or time.monotonic() + RECONNECT_SECONDS
                if error.status < 500 or time.monotonic() > reconnect_deadline:
                    raise
                time.sleep(1)

    def wait(
        self, job_id: str, on_event: Callable[[schemas.JobEvent], None] = lambda event: None
    ) -> schemas.Job:
        """Pass each event to `on_event` until the job ends. Raise unless it succeeds."""
        last_event_id = 0
        while True:
            for event_id, event in self.events(job_id, last_event_id):
                last_event_id = event_id
                on_event(event)
            if (job := self.job(job_id)).state in schemas.TERMINAL_STATES:
                break
        _raise_if_failed(job)
        if job.state == "cancelled":
            raise ServiceError(f"Job {job_id} was cancelled.")
        return job

    def artifacts(self, job_id: str) -> list[schemas.Artifact]:
        """Return the names and sizes of a job's files."""
        return self._call(list[schemas.Artifact], "GET", "jobs", job_id, "artifacts")

    def download(self, job_id: str, out: str | Path, include_images: bool = False) -> Path:
        """Write the bundle's files into `out`, where they may overwrite only a preview.

        Until the job succeeds, the files are those of its latest preview. `include_images` adds the
        worst-predicted test images to `report.html`.
        """
        route = "jobs", job_id, "artifacts", schemas.BUNDLE_ZIP
        out = Path(out)
        remove_stale_temporaries(out)
        if out.is_file() or contains_final_bundle(out):
            require_no_bundle(out)
        if not (job := self.job(job_id)).has_model:
            raise ConflictError(f"Job {job_id} has no model: it is in state {job.state}.")
        out.mkdir(parents=True, exist_ok=True)
        with create_temporary_directory(out, ".download-") as temporary_directory:
            zip_path = Path(temporary_directory, schemas.BUNDLE_ZIP)
            # As one zip, because a running job may replace its files at any moment.
            with (
                self._stream("GET", *route, params={"include_images": include_images}) as response,
                zip_path.open("wb") as file,
            ):
                file.writelines(response.iter_bytes())
            with ZipFile(zip_path) as archive:
                names = [name for name in BUNDLE_FILES if name in archive.namelist()]
                archive.extractall(temporary_directory, names)
            move_bundle(temporary_directory, out)
        return out

    def predict(
        self, job_id: str, image: str | Path
    ) -> schemas.Prediction | schemas.MaskPrediction:
        """Predict one image file with a job's model, on the gateway."""
        files = {"file": (Path(image).name, Path(image).read_bytes())}
        response_type = cast(type[schemas.Prediction], schemas.Prediction | schemas.MaskPrediction)
        return self._call(response_type, "POST", "jobs", job_id, "predict", files=files)

    def workers(self) -> list[schemas.Worker]:
        """Return the workers and their devices."""
        return self._call(list[schemas.Worker], "GET", "workers")

    def drain(self, worker_name: str, draining: bool = True) -> None:
        """Move a worker's jobs elsewhere and assign it no more, or undo that. Admins only."""
        with self._stream("POST", "workers", worker_name, "drain" if draining else "undrain"):
            pass

    def queue(self, limit: int = 100) -> list[schemas.QueueEntry]:
        """Return the running jobs, then up to `limit` queued ones, of all users."""
        return self._call(list[schemas.QueueEntry], "GET", "queue", params={"limit": limit})

    def create_token(self, user: str, admin: bool = False) -> schemas.NewToken:
        """Create a token for `user`. Admins only."""
        return self._call(schemas.NewToken, "POST", "tokens", json={"user": user, "admin": admin})

    def tokens(self) -> list[schemas.Token]:
        """Return the valid tokens, without their secrets. Admins only."""
        return self._call(list[schemas.Token], "GET", "tokens")

    def revoke_token(self, token_id: str) -> None:
        """Revoke a token. Admins only."""
        self._gateway.delete("tokens", token_id)


def _raise_if_failed(subject: schemas.Dataset | schemas.Job) -> None:
    if subject.state == "failed":
        error_type = InputError if subject.fault == "input" else ServiceError
        raise error_type(subject.error or "Failed.")
