"""The object store: a local directory, or an S3-compatible server."""

from pathlib import Path
from urllib.parse import unquote, urlsplit

from cnasv.infra.store.base import CHUNK_BYTES, ObjectStore
from cnasv.infra.store.directory import DirectoryStore
from nas_core.core.errors import InputError

__all__ = ["CHUNK_BYTES", "DirectoryStore", "ObjectStore", "open_store"]


def open_store(url: str) -> ObjectStore:
    """Open the store that the scheme of `url` selects."""
    parsed_url = urlsplit(url)
    if parsed_url.scheme == "file":
        return DirectoryStore(Path(unquote(parsed_url.path)))
    if parsed_url.scheme not in ("http", "https", "s3") or not parsed_url.path.strip("/"):
        # The message omits `url`, which contains the secret key.
        raise InputError(
            "CNASV_STORE_URL must have the form https://KEY:SECRET@HOST:PORT/BUCKET or "
            "file:///DIRECTORY."
        )
    from cnasv.infra.store.s3 import S3Store

    return S3Store(parsed_url)
