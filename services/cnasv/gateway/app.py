"""Assembles the FastAPI application."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI

from cnasv.domain import users
from cnasv.gateway.event_poller import EventPoller
from cnasv.gateway.limiters import CapacityLimiters
from cnasv.gateway.pages import install_pages
from cnasv.gateway.problems import install_error_handlers
from cnasv.gateway.routes import ROUTERS
from cnasv.infra.backends import Backends
from nas_core.core import plugins
from nas_core.schema.strategies import BUILT_IN_STRATEGIES


class _Gateway(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Add the strategy names for forms to offer. Plug-ins prevent an enum."""
        document = super().openapi()
        strategy = document["components"]["schemas"]["JobRequest"]["properties"]["strategy"]
        strategy["examples"] = [*BUILT_IN_STRATEGIES, *plugins.find_entry_points("strategies")]
        return document


def create_app(backends: Backends) -> FastAPI:
    """Create the application, and store the initial admin token."""
    settings = backends.settings
    with backends.transaction() as session:
        users.ensure_admin_token(
            session, settings.get_admin_token(), revoke_previous=bool(settings.admin_token)
        )

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        polling_task = asyncio.create_task(app.state.event_poller.poll())
        yield
        polling_task.cancel()

    app = _Gateway(
        title="CNASV", version=version("cnasv"), lifespan=lifespan, docs_url=None, redoc_url=None
    )
    app.state.backends = backends
    app.state.event_poller = EventPoller(backends)
    app.state.limiters = CapacityLimiters()
    install_error_handlers(app)
    for router in ROUTERS:
        app.include_router(router)
    install_pages(app)
    return app
