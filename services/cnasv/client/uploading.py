"""Uploads a dataset in parts, skipping those that this user has already sent."""

import hashlib
from dataclasses import asdict
from functools import partial
from pathlib import Path

from tenacity import retry, retry_if_exception, stop_after_delay, wait_fixed

from cnasv import schemas
from cnasv.client.connection import RECONNECT_SECONDS, Connection
from cnasv.client.packing import OnProgress, iter_dataset_parts
from cnasv.errors import ServiceError
from nas_core.core.errors import InputError
from nas_core.data.options import ImportOptions
from nas_core.data.prefetch import prefetch_map

CONNECTION_COUNT = 3


def upload_dataset(
    gateway: Connection,
    path: Path,
    options: ImportOptions,
    on_progress: OnProgress,
    output_directory: Path | None,
) -> schemas.Dataset:
    """Upload the file or directory at `path`, and create a dataset from it."""
    limits = gateway.call(schemas.UploadLimits, "GET", "uploads", "limits")

    def check_and_report(read_bytes: int, total_bytes: int) -> None:
        if total_bytes > limits.max_upload_bytes:
            raise InputError(
                f"{path} has {total_bytes:,} bytes, which exceeds this service's upload limit of "
                f"{limits.max_upload_bytes:,}."
            )
        on_progress(read_bytes, total_bytes)

    parts = iter_dataset_parts(path, check_and_report, output_directory)
    hashes = list(
        prefetch_map(partial(_upload_part, gateway), parts, CONNECTION_COUNT, CONNECTION_COUNT)
    )
    if not hashes:
        raise InputError(f"{path} is empty.")
    name = schemas.sanitize_upload_name(path.resolve().name)
    body = {"name": name, "parts": hashes, "options": asdict(options)}
    return gateway.call(schemas.Dataset, "POST", "uploads", json=body)


@retry(
    retry=retry_if_exception(lambda error: getattr(error, "status", 0) in (502, 503, 504)),
    wait=wait_fixed(1),
    stop=stop_after_delay(RECONNECT_SECONDS),
    reraise=True,
)
def _upload_part(gateway: Connection, content: bytes) -> str:
    sha256 = hashlib.sha256(content).hexdigest()
    try:
        gateway.call(schemas.Part, "GET", "uploads", "parts", sha256)
    except ServiceError as error:
        if error.status != 404:
            raise
        gateway.call(schemas.Part, "POST", "uploads", "parts", content=content)
    # The local hash, so that a part that was corrupted in transit is reported as missing.
    return sha256
