"""HTTP requests to the gateway. Error responses raise `ServiceError`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import parse_qs, quote, urldefrag

import httpx2
from pydantic import TypeAdapter

from cnasv.errors import ServiceError
from nas_core.core.errors import InputError

DEFAULT_URL = "http://127.0.0.1:8000"
RECONNECT_SECONDS = 60
"""How long an upload or an event stream retries an unreachable gateway."""
UNREACHABLE_STATUS = 503


class Connection:
    """An authenticated HTTP client for one gateway."""

    def __init__(self, url: str | None, token: str | None) -> None:
        self.url, fragment = urldefrag(url or os.environ.get("CNASV_URL") or DEFAULT_URL)
        token = token or parse_qs(fragment).get("token", [os.environ.get("CNASV_TOKEN")])[0]
        if not self.url.startswith(("http://", "https://")):
            raise InputError(f"CNASV_URL must start with http:// or https://, got {self.url!r}.")
        if not token or not token.isascii():
            raise InputError("Set CNASV_TOKEN to your token. `cnasv up` prints the first one.")
        self._http = httpx2.Client(
            base_url=f"{self.url.rstrip('/')}/api/v1",
            headers={"Authorization": f"Bearer {token.strip()}"},
            timeout=httpx2.Timeout(120, connect=10),
            # A proxy cannot reach this machine's own gateway, and must not see its token.
            mounts={"all://127.0.0.1": None, "all://localhost": None},
        )

    def close(self) -> None:
        """Close the pooled connections."""
        self._http.close()

    def call[Result](
        self, result_type: type[Result], method: str, *path: str, **request_options: Any
    ) -> Result:
        """Send a request, and validate its JSON response as `result_type`."""
        with self.stream(method, *path, **request_options) as response:
            return TypeAdapter(result_type).validate_json(response.read())

    def delete(self, *path: str) -> None:
        """Send a DELETE request."""
        with self.stream("DELETE", *path):
            pass

    @contextmanager
    def stream(self, method: str, *path: str, **request_options: Any) -> Iterator[httpx2.Response]:
        """Send a request to the URL-quoted segments `path`, and yield the unread response."""
        route = "/".join(quote(part, safe="") for part in path)
        try:
            with self._http.stream(method, route, **request_options) as response:
                if not response.is_success:
                    response.read()
                    raise ServiceError(_get_error_detail(response), response.status_code)
                yield response
        except httpx2.TransportError as error:
            message = f"Cannot reach the gateway at {self.url}: {error or 'no response'}."
            raise ServiceError(message, UNREACHABLE_STATUS) from None


def _get_error_detail(response: httpx2.Response) -> str:
    if response.headers.get("Content-Type") == "application/problem+json":
        return str(response.json()["detail"])
    return f"{response.url} returned {response.status_code} {response.reason_phrase}."
