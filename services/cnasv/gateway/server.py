"""The HTTP server: uvicorn, with the two connection timeouts that it lacks."""

import asyncio

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

HEADER_TIMEOUT_SECONDS = 60.0
WRITE_TIMEOUT_SECONDS = 60.0


def create_server(app: ASGIApp) -> uvicorn.Server:
    """Return a server for `app`."""
    config = uvicorn.Config(
        app,
        http=_TimeoutProtocol,
        log_config=None,
        access_log=False,
        timeout_graceful_shutdown=1,  # Event streams never end; their clients reconnect.
    )
    return uvicorn.Server(config)


class _TimeoutProtocol(H11Protocol):
    """Closes a connection whose client sends no complete header, or stops reading a response."""

    _header_timer: asyncio.TimerHandle | None = None
    _write_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        transport.set_write_buffer_limits(0)  # Any unsent byte then calls `pause_writing`.
        self._restart_header_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        _cancel_timer(self._header_timer)
        _cancel_timer(self._write_timer)
        super().connection_lost(exc)

    def on_response_complete(self) -> None:
        self._restart_header_timer()
        super().on_response_complete()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._start_write_timer()

    def resume_writing(self) -> None:
        _cancel_timer(self._write_timer)
        super().resume_writing()

    def _restart_header_timer(self) -> None:
        _cancel_timer(self._header_timer)
        self._header_timer = self.loop.call_later(HEADER_TIMEOUT_SECONDS, self._close_if_idle)

    def _close_if_idle(self) -> None:
        if self.cycle is None or self.cycle.response_complete:
            self.transport.close()

    def _start_write_timer(self) -> None:
        unsent_bytes = self.transport.get_write_buffer_size()
        self._write_timer = self.loop.call_later(
            WRITE_TIMEOUT_SECONDS, self._abort_if_stalled, unsent_bytes
        )

    def _abort_if_stalled(self, previous_unsent_bytes: int) -> None:
        if self.transport.get_write_buffer_size() < previous_unsent_bytes:
            self._start_write_timer()
        else:
            self.transport.abort()  # `close` would wait for the buffer to drain.


def _cancel_timer(timer: asyncio.TimerHandle | None) -> None:
    if timer is not None:
        timer.cancel()
