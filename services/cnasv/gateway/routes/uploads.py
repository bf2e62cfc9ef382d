"""Routes for resumable multipart uploads, and the single-request upload built on them."""

import hashlib
from collections.abc import AsyncIterator
from typing import IO, Annotated

from anyio import to_thread
from fastapi import Path, Request
from fastapi.concurrency import run_in_threadpool

from cnasv.domain import datasets, uploads
from cnasv.errors import PayloadTooLargeError
from cnasv.gateway.auth import BackendsDep, Caller
from cnasv.gateway.limiters import Limiters
from cnasv.gateway.request_body import spool_chunks, stream_body
from cnasv.gateway.routes.common import create_api_router
from cnasv.gateway.uploads import OPENAPI_BODY, UploadedFile
from cnasv.infra.backends import Backends
from cnasv.schemas import PART_BYTES, SHA256_PATTERN, Dataset, Part, UploadLimits, UploadRequest
from nas_core.core.errors import InputError
from nas_core.data.options import ImportOptions

MAX_PART_BYTES = 32 << 20
_BINARY_CONTENT = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}

router = create_api_router("datasets")


@router.post("/datasets", status_code=202, openapi_extra=OPENAPI_BODY)
async def upload_dataset(
    request: Request, backends: BackendsDep, caller: Caller, limiters: Limiters
) -> Dataset:
    """Store an archive of labelled images. The import runs in the background."""
    file = UploadedFile(request, backends.settings.max_upload_bytes)
    hashes = []
    while await file.has_data():
        part = await _receive_part(file.iter_chunks(PART_BYTES), backends, caller.id, limiters)
        hashes.append(part.sha256)
    if not hashes:
        raise InputError(f"{file.name} is empty.")
    return await run_in_threadpool(
        _create_dataset_from_parts, backends, caller.id, file.name, hashes, ImportOptions()
    )


@router.get("/uploads/limits")
def get_upload_limits(backends: BackendsDep, caller: Caller) -> UploadLimits:
    """Return the recommended part size and the maximum upload size."""
    return UploadLimits(part_bytes=PART_BYTES, max_upload_bytes=backends.settings.max_upload_bytes)


@router.post(
    "/uploads/parts",
    status_code=201,
    openapi_extra={"requestBody": {"required": True, "content": _BINARY_CONTENT}},
)
async def upload_part(
    request: Request, backends: BackendsDep, caller: Caller, limiters: Limiters
) -> Part:
    """Store one part of a file. It is kept for a week unless a dataset uses it."""
    chunks = stream_body(request, min(MAX_PART_BYTES, backends.settings.max_upload_bytes))
    return await _receive_part(chunks, backends, caller.id, limiters)


@router.get("/uploads/parts/{sha256}")
def get_part(
    sha256: Annotated[str, Path(pattern=SHA256_PATTERN)], backends: BackendsDep, caller: Caller
) -> Part:
    """Return a part that the caller has uploaded before, or 404."""
    with backends.transaction() as session:
        return Part.model_validate(uploads.get_part(session, caller.id, sha256))


@router.post("/uploads", status_code=202)
def complete_upload(request: UploadRequest, backends: BackendsDep, caller: Caller) -> Dataset:
    """Create a dataset from the file that these parts form, in this order."""
    return _create_dataset_from_parts(
        backends, caller.id, request.name, request.parts, request.options
    )


async def _receive_part(
    chunks: AsyncIterator[bytes], backends: Backends, owner_id: str, limiters: Limiters
) -> Part:
    async with spool_chunks(chunks) as file:
        return await to_thread.run_sync(
            _store_part, backends, owner_id, file, limiter=limiters.storing
        )


def _store_part(backends: Backends, owner_id: str, file: IO[bytes]) -> Part:
    if not (content := file.read()):
        raise InputError("The part is empty.")
    sha256 = hashlib.sha256(content).hexdigest()
    with backends.transaction() as session:
        reserved_part = uploads.share_or_reserve_part(session, owner_id, sha256, len(content))
    if reserved_part:
        backends.store.put(reserved_part.key, content)
        with backends.transaction() as session:
            session.add(reserved_part)
    return Part(sha256=sha256, bytes=len(content))


def _create_dataset_from_parts(
    backends: Backends, owner_id: str, name: str, hashes: list[str], options: ImportOptions
) -> Dataset:
    with backends.transaction() as session:
        parts = uploads.find_parts(session, owner_id, hashes)
        if sum(part.bytes for part in parts) > backends.settings.max_upload_bytes:
            raise PayloadTooLargeError(backends.settings.max_upload_bytes)
        return Dataset.model_validate(datasets.create_dataset(session, name, parts, options))
