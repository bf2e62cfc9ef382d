"""Routes that list, reimport and delete datasets."""

from fastapi import Response

from cnasv.domain import datasets
from cnasv.errors import NotFoundError
from cnasv.gateway.auth import BackendsDep, Caller
from cnasv.gateway.routes.common import Id, Limit, Offset, create_api_router
from cnasv.schemas import Dataset, ImportRequest

router = create_api_router("datasets")


@router.get("/datasets")
def list_datasets(
    backends: BackendsDep, caller: Caller, limit: Limit = 100, offset: Offset = 0
) -> list[Dataset]:
    """List the caller's datasets, newest first. Admins see everyone's."""
    with backends.transaction() as session:
        return [
            Dataset.model_validate(dataset)
            for dataset in datasets.list_datasets(session, caller, limit, offset)
        ]


@router.get("/datasets/{dataset_id}")
def get_dataset(dataset_id: Id, backends: BackendsDep, caller: Caller) -> Dataset:
    """Return a dataset and the state of its import."""
    with backends.transaction() as session:
        return Dataset.model_validate(datasets.get_dataset(session, caller, dataset_id))


@router.post("/datasets/{dataset_id}/import", status_code=202)
def import_dataset_again(
    dataset_id: Id, backends: BackendsDep, caller: Caller, options: ImportRequest | None = None
) -> Dataset:
    """Import the same upload with other options. If it has jobs, a new dataset is created."""
    with backends.transaction() as session:
        dataset = datasets.reimport_dataset(session, caller, dataset_id, options or ImportRequest())
        return Dataset.model_validate(dataset)


@router.get("/datasets/{dataset_id}/thumbnails/{name}", response_class=Response)
def get_thumbnail(dataset_id: Id, name: str, backends: BackendsDep, caller: Caller) -> Response:
    """Return a JPEG thumbnail that the report's `samples` name."""
    with backends.transaction() as session:
        dataset = datasets.get_dataset(session, caller, dataset_id)
    if name not in (sample["thumbnail"] for sample in (dataset.report or {}).get("samples", [])):
        raise NotFoundError("thumbnail", name)
    return Response(backends.store.read(f"{dataset.prefix}/{name}"), media_type="image/jpeg")


@router.delete("/datasets/{dataset_id}", status_code=204)
def delete_dataset(dataset_id: Id, backends: BackendsDep, caller: Caller) -> None:
    """Delete the dataset's upload and images. Jobs that have ended keep their models."""
    with backends.transaction() as session:
        datasets.delete_dataset(session, caller, dataset_id)
