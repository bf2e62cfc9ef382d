"""Routes that sign a browser in and out."""

from fastapi import Request, Response
from pydantic import BaseModel

from cnasv.domain import sessions
from cnasv.gateway import session_cookie
from cnasv.gateway.auth import BackendsDep, Caller
from cnasv.gateway.routes.common import create_api_router

router = create_api_router("session")


class Identity(BaseModel):
    """The authenticated user."""

    user: str
    admin: bool


class NewSession(Identity):
    """A browser session's user, and the key to send with its cookie."""

    key: str


@router.get("/session")
def get_identity(caller: Caller) -> Identity:
    """Return the user whom the token or session identifies."""
    return Identity(user=caller.name, admin=caller.admin)


@router.post("/session", status_code=201)
def sign_in(
    request: Request, response: Response, backends: BackendsDep, caller: Caller
) -> NewSession:
    """Start a session of 30 days.

    Its cookie replaces the token when it is sent with `key`, as the header `X-Session-Key` or the
    parameter `session_key`.
    """
    credentials = session_cookie.read_credentials(request)
    if credentials and caller.session_digest:  # Only the token itself extends a session.
        return NewSession(user=caller.name, admin=caller.admin, key=credentials.key)
    with backends.transaction() as session:
        # The same token keeps its session, which the browser's other tabs are using.
        if credentials and not sessions.renew_session(session, caller.token_id, credentials.digest):
            sessions.delete_session(session, credentials.digest)
            credentials = None
        if credentials is None:
            credentials = session_cookie.generate_credentials()
            sessions.create_session(session, caller.token_id, credentials.digest)
    session_cookie.set_cookie(request, response, credentials.cookie)
    return NewSession(user=caller.name, admin=caller.admin, key=credentials.key)


@router.delete("/session", status_code=204)
def sign_out(request: Request, response: Response, backends: BackendsDep, _: Caller) -> None:
    """End the session and remove its cookie. The token itself stays valid."""
    if credentials := session_cookie.read_credentials(request):
        with backends.transaction() as session:
            sessions.delete_session(session, credentials.digest)
    session_cookie.delete_cookie(request, response)
