"""Concurrency limits for memory-intensive work. A request that waits for one holds no thread."""

from typing import Annotated

from anyio import CapacityLimiter
from fastapi import Depends, Request


class CapacityLimiters:
    """One limiter for each kind of memory-intensive request."""

    def __init__(self) -> None:
        self.storing = CapacityLimiter(8)
        """For upload parts, each of which is in memory while it is hashed and stored."""
        self.small_prediction = CapacityLimiter(2)
        self.large_prediction = CapacityLimiter(1)
        self.test_images = CapacityLimiter(1)
        """For decoding a dataset's test images. A repeated request then finds a cached result."""


async def _get_limiters(request: Request) -> CapacityLimiters:
    limiters: CapacityLimiters = request.app.state.limiters
    return limiters


Limiters = Annotated[CapacityLimiters, Depends(_get_limiters)]
