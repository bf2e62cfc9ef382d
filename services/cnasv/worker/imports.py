"""Runs one attempt at importing a dataset."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict

from cnasv.domain import uploads
from cnasv.domain.imports import ImportAttempt
from cnasv.failures import DISK_FULL, AttemptFailure, classify_error
from cnasv.infra.outages import is_store_full
from cnasv.worker.children import ChildFailedError, ChildProcessGroup
from cnasv.worker.context import WorkerContext
from cnasv.worker.disk import Disk
from cnasv.worker.lease_holder import hold_lease, retry_on_outage
from cnasv.worker.messages import ControlMessage, ImporterConfig, ImportProgress
from nas_core.data.packed import PackedDataset
from nas_core.data.prefetch import prefetch_map

RENEWAL_INTERVAL_SECONDS = 0.5
PREFETCH_PART_COUNT = 4


def run_import(context: WorkerContext, attempt: ImportAttempt) -> None:
    """Claim `attempt`, download the upload, import it in a subprocess and publish the result."""
    backends = context.backends
    lease_seconds = context.settings.lease_seconds
    with backends.transaction() as session:
        if not (dataset := attempt.claim(session)):
            return
        part_keys = [part.key for part in uploads.list_dataset_parts(session, dataset.id)]
    importer = ChildProcessGroup(lease_seconds)
    done = 0.0
    wait_reason: str | None = None

    def renew_lease() -> None:
        with backends.transaction() as session:
            is_held = attempt.renew(session, lease_seconds, done, wait_reason)
        if is_held and not context.shutting_down.is_set():
            importer.broadcast(ControlMessage())
        else:
            importer.kill_all()

    with (
        hold_lease(context, renew_lease, RENEWAL_INTERVAL_SECONDS, attempt.release),
        _require_disk_space(context.disk, dataset.bytes),
        context.disk.create_scratch_directory() as scratch_directory,
        importer,
    ):
        config = ImporterConfig(
            upload_path=scratch_directory / "upload",
            output_directory=scratch_directory / "packed",
            dataset_name=dataset.name,
            options=dataset.options,
        )
        with config.upload_path.open("wb") as file:
            for content in prefetch_map(
                backends.store.read, part_keys, PREFETCH_PART_COUNT, PREFETCH_PART_COUNT
            ):
                importer.raise_if_aborted()
                file.write(content)
        importer.start_process("cnasv.worker.importer", config, scratch_directory)
        for message in importer.iter_messages():
            assert isinstance(message, ImportProgress)
            done = message.done
        report = asdict(PackedDataset(config.output_directory).report)

        def store_files() -> list[str]:
            nonlocal wait_reason
            try:
                return context.disk.upload_dataset(config.output_directory, attempt.prefix)
            except Exception as error:
                state = "full" if is_store_full(error) else "unavailable"
                wait_reason = f"Waiting for the object store, which is {state}."
                raise

        file_names = retry_on_outage(store_files, context.shutting_down.is_set)
        wait_reason = None

        def publish_result() -> None:
            with backends.transaction() as session:
                attempt.succeed(session, file_names, report)

        with context.disk.add_to_cache(config.output_directory, attempt.prefix):
            retry_on_outage(publish_result, context.shutting_down.is_set)


@contextmanager
def _require_disk_space(disk: Disk, upload_bytes: int) -> Iterator[None]:
    """Reject an import that does not fit on this disk, before it starts or once it has filled it.

    Enter it outside the import's scratch directory. A disk that is full even without the import
    is the worker's problem, and the import waits.
    """
    if not disk.make_space(upload_bytes):
        raise ChildFailedError(DISK_FULL if disk.is_full else _make_rejection(disk, upload_bytes))
    try:
        yield
    except (ChildFailedError, OSError) as error:
        failure = error.failure if isinstance(error, ChildFailedError) else classify_error(error)
        if failure != DISK_FULL or is_store_full(error) or disk.is_full or disk.evict_unused():
            raise
        raise ChildFailedError(_make_rejection(disk, upload_bytes)) from error


def _make_rejection(disk: Disk, upload_bytes: int) -> AttemptFailure:
    return AttemptFailure(
        f"The import needs disk space for the upload ({upload_bytes / 1e6:,.0f} MB) and its "
        f"decoded images, and the worker has only {disk.free_bytes / 1e6:,.0f} MB free. "
        "Free disk space and import it again, or upload a smaller dataset.",
        "disk_space",
    )
