"""Checks the token of every API request before any of its body is read."""

from typing import Annotated

from fastapi import Depends, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from fastapi.security.utils import get_authorization_scheme_param
from starlette.types import Receive, Scope, Send

from cnasv.domain import sessions, users
from cnasv.errors import UnauthorizedError
from cnasv.gateway import session_cookie
from cnasv.gateway.request_body import preload_body
from cnasv.infra.backends import Backends

MAX_JSON_BODY_BYTES = 8 << 20


class AuthenticatedRoute(APIRoute):
    """Authenticates before the body is read. FastAPI runs dependencies only afterwards."""

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Authenticate the caller, read any JSON body within its limit, and run the route."""
        request = Request(scope, receive)
        request.state.caller = await run_in_threadpool(_authenticate, request)
        if self.body_field:
            receive = await preload_body(request, MAX_JSON_BODY_BYTES)
        await super().handle(scope, receive, send)


def _authenticate(request: Request) -> users.Caller:
    scheme, secret = get_authorization_scheme_param(request.headers.get("Authorization"))
    with _get_backends(request).transaction() as session:
        if scheme.lower() == "bearer" and secret:
            return users.authenticate_token(session, secret)
        if credentials := session_cookie.read_credentials(request):
            return sessions.authenticate_session(session, credentials.digest)
    raise UnauthorizedError("Send a token as 'Authorization: Bearer TOKEN'.")


def _get_backends(request: Request) -> Backends:
    backends: Backends = request.app.state.backends
    return backends


async def _get_backends_dependency(request: Request) -> Backends:
    return _get_backends(request)


async def _get_caller(
    request: Request,
    _openapi_security_scheme: Annotated[object, Depends(HTTPBearer(auto_error=False))],
) -> users.Caller:
    caller: users.Caller = request.state.caller
    return caller


BackendsDep = Annotated[Backends, Depends(_get_backends_dependency)]
Caller = Annotated[users.Caller, Depends(_get_caller)]
