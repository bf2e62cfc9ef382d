"""Creates, lists, reimports and deletes datasets."""

from collections.abc import Sequence
from dataclasses import asdict

from sqlalchemy import exists, select, update
from sqlalchemy.orm import Session

from cnasv.domain import garbage, uploads
from cnasv.domain.import_scheduling import NOT_SCHEDULED
from cnasv.domain.imports import UNASSIGNED
from cnasv.domain.users import Caller
from cnasv.errors import ConflictError, NotFoundError
from cnasv.infra.database import acquire_transaction_lock
from cnasv.infra.tables import Dataset, Job, Json, Part
from cnasv.schemas import TERMINAL_STATES, combine_part_hashes
from nas_core.data.options import ImportOptions

_RESULT_COLUMNS = ("state", "done", "prefix", "files", "report", "error", "fault", "question")


def get_dataset(session: Session, caller: Caller, dataset_id: str) -> Dataset:
    """Return a dataset. Raise `NotFoundError` if it is deleted or the caller may not see it."""
    query = select(Dataset).where(
        Dataset.id == dataset_id, caller.visibility_filter(Dataset.owner_id)
    )
    query = query.where(~Dataset.deleted).execution_options(populate_existing=True)
    if (dataset := session.scalar(query)) is None:
        raise NotFoundError("dataset", dataset_id)
    return dataset


def lock_dataset(session: Session, dataset_id: str) -> Dataset:
    """Return the dataset's current row, locked until the transaction ends.

    Deletion and reimport take this lock before they look for jobs, and so does any code that queues
    a job. It is an update because SQLite has no SELECT FOR UPDATE.
    """
    session.execute(update(Dataset).where(Dataset.id == dataset_id).values(attempt=Dataset.attempt))
    return session.get_one(Dataset, dataset_id, populate_existing=True)


def list_datasets(session: Session, caller: Caller, limit: int, offset: int) -> list[Dataset]:
    """Return a page of the datasets that the caller may see, newest first."""
    query = select(Dataset).where(caller.visibility_filter(Dataset.owner_id), ~Dataset.deleted)
    query = query.order_by(Dataset.created_at.desc(), Dataset.id)
    return list(session.scalars(query.limit(limit).offset(offset)))


def create_dataset(
    session: Session, name: str, parts: Sequence[Part], options: ImportOptions
) -> Dataset:
    """Create a dataset from uploaded `parts`, and queue its import."""
    dataset = Dataset(
        owner_id=parts[0].owner_id,
        name=name,
        bytes=sum(part.bytes for part in parts),
        content=combine_part_hashes(part.sha256 for part in parts),
        options={},
    )
    session.add(dataset)
    session.flush()
    uploads.attach_parts(session, dataset.id, parts)
    return _begin_import(session, dataset, options)


def reimport_dataset(
    session: Session, caller: Caller, dataset_id: str, options: ImportOptions
) -> Dataset:
    """Import an upload with other options, and return the dataset that gets the result.

    A job's data must never change, so a dataset that has jobs is copied to a new one.
    """
    acquire_transaction_lock(session, "uploads")
    dataset = lock_dataset(session, get_dataset(session, caller, dataset_id).id)
    has_jobs = session.scalar(select(exists().where(Job.dataset_id == dataset_id)))
    if has_jobs and dataset.state != "failed":
        return create_dataset(
            session, dataset.name, uploads.list_dataset_parts(session, dataset_id), options
        )
    return _begin_import(session, dataset, options)


def _begin_import(session: Session, dataset: Dataset, options: ImportOptions) -> Dataset:
    """Queue an import, or share the shards of the owner's identical, finished import."""
    explicit_options = {name: value for name, value in asdict(options).items() if value is not None}
    same_upload = Dataset.owner_id == dataset.owner_id, Dataset.content == dataset.content
    ready_datasets = session.scalars(
        select(Dataset).where(*same_upload, Dataset.state == "ready")
    ).all()
    duplicate = next((other for other in ready_datasets if other.options == explicit_options), None)
    results: Json = {"state": "importing", "waiting": NOT_SCHEDULED}
    if duplicate:
        results = {name: getattr(duplicate, name) for name in _RESULT_COLUMNS}
    _replace_results(session, dataset, results | {"options": explicit_options})
    return dataset


def delete_dataset(session: Session, caller: Caller, dataset_id: str) -> None:
    """Mark a dataset as deleted, and free its objects. Finished jobs still refer to its row."""
    acquire_transaction_lock(session, "uploads")
    dataset = lock_dataset(session, get_dataset(session, caller, dataset_id).id)
    active_jobs = select(Job.id).where(
        Job.dataset_id == dataset_id, Job.state.not_in(TERMINAL_STATES)
    )
    if job_id := session.scalar(active_jobs.limit(1)):
        raise ConflictError(
            f"Job {job_id} still needs this dataset. Cancel it, or wait until it ends."
        )
    uploads.detach_parts(session, dataset_id)
    tombstone = {
        "deleted": True,
        "state": "failed",
        "error": "The dataset has been deleted.",
        "fault": "input",
    }
    _replace_results(session, dataset, tombstone | {"name": ""})


def _replace_results(session: Session, dataset: Dataset, values: Json) -> None:
    if dataset.prefix:  # It may be another dataset's prefix, to which this was the last reference.
        garbage.enqueue_prefixes(session, dataset.prefix.rpartition("/")[0])
    if dataset.attempt:
        garbage.enqueue_prefixes(session, f"datasets/{dataset.id}", late_writers=True)
    defaults = dict.fromkeys(_RESULT_COLUMNS) | UNASSIGNED
    defaults |= {"waiting": None, "done": 0, "error_count": 0, "interruption_count": 0}
    session.execute(update(Dataset).where(Dataset.id == dataset.id).values(defaults | values))
    session.refresh(dataset)


def get_published_prefixes(session: Session) -> set[str]:
    """Return the key prefix of every imported dataset."""
    return set(filter(None, session.scalars(select(Dataset.prefix))))
