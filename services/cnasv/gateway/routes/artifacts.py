"""Routes that download a job's files and predict with its model."""

import mimetypes
from typing import Annotated

from anyio import to_thread
from fastapi import Query, Request
from fastapi.responses import StreamingResponse

from cnasv.gateway.auth import BackendsDep
from cnasv.gateway.bundles import Bundle
from cnasv.gateway.limiters import Limiters
from cnasv.gateway.request_body import spool_chunks
from cnasv.gateway.routes.common import VisibleJob, create_api_router
from cnasv.gateway.uploads import OPENAPI_BODY, UploadedFile
from cnasv.schemas import Artifact, MaskPrediction, Prediction

MAX_IMAGE_BYTES = 64 << 20

IncludeImages = Annotated[
    bool, Query(description="Embed the worst mistakes' test images and masks in `report.html`.")
]

router = create_api_router("models")


@router.get("/jobs/{job_id}/artifacts")
async def list_artifacts(
    job: VisibleJob,
    backends: BackendsDep,
    limiters: Limiters,
    include_images: IncludeImages = False,
) -> list[Artifact]:
    """List the job's files. Until it succeeds, they are those of its latest preview, if any."""
    if not job.bundle:
        return []
    bundle = Bundle.from_job(backends, job, include_images)
    limiter = limiters.test_images if include_images else None
    sizes = await to_thread.run_sync(bundle.get_sizes, limiter=limiter)
    return [Artifact(name=name, bytes=size) for name, size in sizes.items()]


@router.get("/jobs/{job_id}/artifacts/{name}", response_class=StreamingResponse)
async def download_artifact(
    job: VisibleJob,
    name: str,
    backends: BackendsDep,
    limiters: Limiters,
    include_images: IncludeImages = False,
) -> StreamingResponse:
    """Download one file. None contains a dataset image unless `include_images` is true."""
    bundle = Bundle.from_job(backends, job, include_images)
    limiter = limiters.test_images if include_images else None
    size, chunks = await to_thread.run_sync(bundle.get_content, name, limiter=limiter)
    headers = {"Content-Disposition": f'attachment; filename="{name}"', "Content-Length": str(size)}
    media_type = mimetypes.guess_type(name)[0] or "application/octet-stream"
    return StreamingResponse(chunks, 200, headers, media_type)


@router.post("/jobs/{job_id}/predict", openapi_extra=OPENAPI_BODY)
async def predict(
    job: VisibleJob, request: Request, backends: BackendsDep, limiters: Limiters
) -> Prediction | MaskPrediction:
    """Classify or segment one image with the job's model."""
    from cnasv.gateway.prediction import run_prediction  # Loads ONNX Runtime.

    bundle = Bundle.from_job(backends, job)
    upload = UploadedFile(request, MAX_IMAGE_BYTES)
    async with spool_chunks(upload.iter_chunks(MAX_IMAGE_BYTES)) as file:
        return await run_prediction(bundle, upload.name, file, limiters, request.is_disconnected)
