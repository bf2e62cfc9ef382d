"""The object store on MinIO or another S3-compatible server."""

import io
import logging
import math
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO
from urllib.parse import SplitResult, parse_qs, unquote

import urllib3
from minio import Minio, S3Error
from minio.helpers import MAX_MULTIPART_COUNT, ObjectWriteResult

from cnasv.infra.store.base import CHUNK_BYTES, ObjectStore
from nas_core.core.filesystem import RangeReader

RANGE_BYTES = 128 << 10
PART_BYTES = 10 << 20
"""Objects up to this size, which include a dataset's shards, are stored in one request."""
UPLOAD_MARKER_SUFFIX = ".multipart-upload"
"""Names the empty object that exists next to a key during its multipart upload.

The parts of an interrupted upload stay until it is aborted, and MinIO finds it only by its exact
key, not by a prefix. Listings show the marker, and deleting the marker aborts the upload.
"""

log = logging.getLogger(__name__)


class S3Store(ObjectStore):
    """Stores objects in the bucket that `url` names, and creates the bucket if needed."""

    def __init__(self, url: SplitResult) -> None:
        self._bucket = url.path.strip("/")
        # urllib3 applies the connect timeout to sending the whole request body.
        self._client = _connect(url, connect_timeout_seconds=5)
        self._upload_client = _connect(url, connect_timeout_seconds=120)
        try:
            if not self._client.bucket_exists(self._bucket):
                self._client.make_bucket(self._bucket)
        except S3Error as error:
            if error.code != "BucketAlreadyOwnedByYou":  # Another role created it first.
                raise

    def put(self, key: str, content: bytes) -> None:
        self._upload(key, io.BytesIO(content), len(content))

    def put_file(self, key: str, path: Path) -> None:
        with path.open("rb") as file:
            self._upload(key, file, path.stat().st_size)

    def _upload(self, key: str, stream: BinaryIO, size: int) -> None:
        is_multipart = size > PART_BYTES
        if is_multipart:
            self.put(key + UPLOAD_MARKER_SUFFIX, b"")
        part_size = max(PART_BYTES, math.ceil(size / MAX_MULTIPART_COUNT))
        result = self._upload_client.put_object(
            self._bucket, key, stream, size, part_size=part_size
        )
        _require_stored(key, result)
        if is_multipart:  # This also aborts earlier, failed uploads of the same key.
            self.delete(key + UPLOAD_MARKER_SUFFIX)

    def get_file(self, key: str, path: Path) -> None:
        self._client.fget_object(self._bucket, key, str(path))

    def chunks(self, key: str, offset: int = 0, length: int = 0) -> Iterator[bytes]:
        response = self._client.get_object(self._bucket, key, offset, length)
        try:
            yield from response.stream(CHUNK_BYTES)
        finally:
            response.close()
            response.release_conn()

    def open(self, key: str) -> BinaryIO:
        size = self._client.stat_object(self._bucket, key).size or 0
        range_reader = RangeReader(
            size, lambda offset, length: b"".join(self.chunks(key, offset, length))
        )
        return io.BufferedReader(range_reader, RANGE_BYTES)

    def list_keys(self, prefix: str) -> list[str]:
        entries = self._client.list_objects(self._bucket, f"{prefix}/", recursive=True)
        return [entry.object_name for entry in entries if entry.object_name]

    def delete(self, key: str) -> None:
        if key.endswith(UPLOAD_MARKER_SUFFIX):
            self._abort_uploads(key.removesuffix(UPLOAD_MARKER_SUFFIX))
        self._client.remove_object(self._bucket, key)

    def _abort_uploads(self, key: str) -> None:
        """Abort the incomplete multipart uploads of `key`. The client has no public call for it."""
        try:
            uploads = self._client._list_multipart_uploads(self._bucket, prefix=key).uploads
            for upload in uploads:
                if upload.object_name == key and upload.upload_id:
                    self._client._abort_multipart_upload(self._bucket, key, upload.upload_id)
        except S3Error as error:
            if error.code != "AccessDenied":
                raise
            # Credentials that may only read, write and delete objects must keep working.
            log.warning(
                "Cannot abort incomplete uploads: the store's credentials need "
                "s3:ListBucketMultipartUploads and s3:AbortMultipartUpload",
                extra={"key": key},
            )

    def delete_prefix(self, prefix: str) -> None:
        for key in self.list_keys(prefix):
            self.delete(key)


def _connect(url: SplitResult, connect_timeout_seconds: float) -> Minio:
    return Minio(
        url.netloc.rpartition("@")[2],
        access_key=unquote(url.username or ""),
        secret_key=unquote(url.password or ""),
        secure=url.scheme != "http",
        region=parse_qs(url.query).get("region", [None])[0],
        # The client's default is a five-minute timeout with five retries.
        http_client=urllib3.PoolManager(
            timeout=urllib3.Timeout(connect=connect_timeout_seconds, read=60),
            retries=urllib3.Retry(3, backoff_factor=0.5, status_forcelist=(500, 502, 503, 504)),
            maxsize=16,
        ),
    )


def _require_stored(key: str, result: ObjectWriteResult) -> None:
    """Detect a failure to complete a multipart upload after a 200, which minio ignores."""
    if not result.etag:
        raise ConnectionError(f"The store did not confirm {key}")
