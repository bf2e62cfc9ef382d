"""Serves the dashboard and the API documentation, and adds security headers to every response."""

import mimetypes
from pathlib import Path

from fastapi import FastAPI
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

STATIC_DIRECTORY = Path(__file__).with_name("static")
_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data: blob:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    # No shared cache keeps a user's data, and no browser mixes two releases' modules.
    "Cache-Control": "private, no-cache",
}


def install_pages(app: FastAPI) -> None:
    """Add the static routes and the security-header middleware to `app`."""
    # Some systems map these to a MIME type that browsers refuse to execute.
    for suffix in (".js", ".mjs"):
        mimetypes.add_type("text/javascript", suffix)
    app.mount("/static", StaticFiles(directory=STATIC_DIRECTORY))
    app.add_middleware(_SecurityHeadersMiddleware)

    @app.get("/", include_in_schema=False)
    async def get_dashboard() -> FileResponse:
        return FileResponse(STATIC_DIRECTORY / "index.html")

    @app.get("/docs", include_in_schema=False)
    async def get_documentation() -> FileResponse:
        return FileResponse(STATIC_DIRECTORY / "docs.html")


class _SecurityHeadersMiddleware:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _SECURITY_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        await self._app(scope, receive, send_with_headers)
