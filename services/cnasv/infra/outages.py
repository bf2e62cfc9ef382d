"""Distinguishes an unavailable server from a request that the server rejected."""

import sqlalchemy.exc
import urllib3.exceptions

_S3_FULL_CODES = ("XMinioStorageFull", "XMinioAdminBucketQuotaExceeded", "QuotaExceeded")


class StoreFullError(OSError):
    """The file system of the object store is full, as opposed to that of a worker."""


def is_store_full(error: BaseException) -> bool:
    """Return whether the object store refused a write for lack of space."""
    return isinstance(error, StoreFullError) or getattr(error, "code", None) in _S3_FULL_CODES


def is_outage(error: BaseException) -> bool:
    """Return whether `error` means that the database or the store is temporarily unavailable."""
    if isinstance(error, sqlalchemy.exc.DBAPIError):
        return error.connection_invalidated or isinstance(error, sqlalchemy.exc.OperationalError)
    # Checked by name, because importing minio would slow the embedded mode's start-up.
    if type(error).__module__.startswith("minio"):
        # Each of minio's three error types stores the status in a different attribute.
        status = getattr(getattr(error, "response", None), "status", None)
        status = status or getattr(error, "status_code", None) or getattr(error, "_code", 500)
        is_throttled_or_timed_out = (
            status in (408, 429) or getattr(error, "code", None) == "RequestTimeout"
        )
        return is_throttled_or_timed_out or int(status) >= 500
    return isinstance(
        error, urllib3.exceptions.HTTPError | sqlalchemy.exc.TimeoutError | ConnectionError
    )
