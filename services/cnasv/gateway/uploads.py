"""A request's multipart file as an asynchronous stream, which holds no thread while it waits."""

from collections.abc import AsyncIterator
from typing import Any

from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from cnasv.gateway.request_body import stream_body
from cnasv.schemas import sanitize_upload_name
from nas_core.core.errors import InputError

_FILE_FORM = {
    "type": "object",
    "required": ["file"],
    "properties": {"file": {"type": "string", "format": "binary"}},
}
OPENAPI_BODY: dict[str, Any] = {
    "requestBody": {"required": True, "content": {"multipart/form-data": {"schema": _FILE_FORM}}}
}


class UploadedFile:
    """The multipart field `file`, read on demand from the connection."""

    def __init__(self, request: Request, max_body_bytes: int) -> None:
        self._chunks = stream_body(request, max_body_bytes)
        boundary = parse_options_header(request.headers.get("Content-Type"))[1].get(b"boundary")
        if not boundary:
            raise InputError("Send the file as multipart/form-data, in a field named 'file'.")
        self.name = "upload"
        self._buffer = bytearray()
        self._header = bytearray()
        self._is_in_file = False
        self._has_file = False
        self._has_ended = False
        try:
            self._parser = MultipartParser(
                boundary,
                {
                    "on_header_value": lambda data, start, end: self._header.extend(
                        data[start:end]
                    ),
                    "on_header_end": self._on_header_end,
                    "on_part_data": self._on_data,
                    "on_part_end": lambda: setattr(self, "_is_in_file", False),
                    "on_end": lambda: setattr(self, "_has_ended", True),
                },
            )
        except FormParserError as error:
            raise InputError(f"The multipart form is malformed: {error}") from None

    async def has_data(self) -> bool:
        """Wait for more of the file, and return False at its end.

        Raises unless the whole form arrives, so that a truncated upload never becomes a dataset.
        """
        while not self._buffer and not self._has_ended:
            await self._receive()
        if not self._has_file:
            raise InputError("The form has no field named 'file'.")
        return bool(self._buffer)

    async def iter_chunks(self, max_bytes: int) -> AsyncIterator[bytes]:
        """Yield the file's next `max_bytes` bytes, or fewer if it ends."""
        while max_bytes and await self.has_data():
            chunk = bytes(self._buffer[:max_bytes])
            del self._buffer[:max_bytes]
            max_bytes -= len(chunk)
            yield chunk

    async def _receive(self) -> None:
        if not (chunk := await anext(self._chunks, b"")):
            raise InputError("The upload ended before the file was complete.")
        try:
            # In a thread, because content that resembles the boundary is parsed byte by byte.
            await run_in_threadpool(self._parser.write, chunk)
        except FormParserError as error:
            raise InputError(f"The multipart form is malformed: {error}") from None

    def _on_header_end(self) -> None:
        disposition, parameters = parse_options_header(bytes(self._header))
        self._header.clear()
        if disposition.lower() == b"form-data" and parameters.get(b"name") == b"file":
            if self._has_file:
                raise InputError("Send one file at a time.")
            self._is_in_file = True
            self._has_file = True
            name = parameters.get(b"filename", b"").decode(errors="replace")
            self.name = sanitize_upload_name(name)

    def _on_data(self, data: bytes, start: int, end: int) -> None:
        if self._is_in_file:
            self._buffer.extend(memoryview(data)[start:end])
