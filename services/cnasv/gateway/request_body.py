"""Limits on a request body: its size, the wait for each chunk, and the memory that it takes."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from tempfile import SpooledTemporaryFile
from typing import IO

from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from starlette.types import Message, Receive

from cnasv.errors import PayloadTooLargeError, RequestTimeoutError

READ_TIMEOUT_SECONDS = 60.0
MAX_SPOOL_MEMORY_BYTES = 256 << 10


async def stream_body(request: Request, max_bytes: int) -> AsyncIterator[bytes]:
    """Yield the body's chunks. A declared length over `max_bytes` is refused before any is read."""
    if int(request.headers.get("Content-Length", 0)) > max_bytes:
        raise PayloadTooLargeError(max_bytes)
    chunks = request.stream()
    received_bytes = 0
    while chunk := await _read_chunk(chunks):
        received_bytes += len(chunk)
        if received_bytes > max_bytes:
            raise PayloadTooLargeError(max_bytes)
        yield chunk


async def _read_chunk(chunks: AsyncIterator[bytes]) -> bytes:
    try:
        async with asyncio.timeout(READ_TIMEOUT_SECONDS):
            return await anext(chunks, b"")
    except TimeoutError:
        raise RequestTimeoutError(READ_TIMEOUT_SECONDS) from None


async def preload_body(request: Request, max_bytes: int) -> Receive:
    """Wait for the whole body, and return a `receive` that delivers it in one message."""
    async with spool_chunks(stream_body(request, max_bytes)) as file:
        body = await run_in_threadpool(file.read)
    messages: list[Message] = [{"type": "http.request", "body": body}]

    async def receive_preloaded() -> Message:
        return messages.pop() if messages else await request.receive()

    return receive_preloaded


@asynccontextmanager
async def spool_chunks(chunks: AsyncIterator[bytes]) -> AsyncIterator[IO[bytes]]:
    """Collect `chunks` in a temporary file, so that stalled and queued requests take no memory."""
    with SpooledTemporaryFile(MAX_SPOOL_MEMORY_BYTES) as file:
        async for chunk in chunks:
            await run_in_threadpool(file.write, chunk)
        file.seek(0)
        yield file
