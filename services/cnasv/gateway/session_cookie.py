"""A browser session's credentials: two random secrets, of which neither works alone.

One is an HttpOnly cookie, which no script can read. The other is the key, which the page keeps
and sends along. A cookie alone would not do: browsers give it to every port of a host, and
attach it to requests that pages on those ports make.
"""

import hashlib
import json
import secrets
from dataclasses import dataclass

from fastapi import Request, Response

from cnasv.domain.sessions import LIFETIME_SECONDS

KEY_HEADER = "X-Session-Key"
KEY_PARAMETER = "session_key"
"""For images and downloads, which cannot send a header."""


@dataclass(frozen=True)
class SessionCredentials:
    """The two secrets of a browser session."""

    cookie: str
    key: str

    @property
    def digest(self) -> str:
        """The session's primary key in the database, which stores neither secret."""
        return hashlib.sha256(json.dumps([self.cookie, self.key]).encode()).hexdigest()


def generate_credentials() -> SessionCredentials:
    """Return new random credentials."""
    return SessionCredentials(cookie=secrets.token_hex(32), key=secrets.token_hex(32))


def read_credentials(request: Request) -> SessionCredentials | None:
    """Return None unless the request has both the cookie and the key."""
    cookie = request.cookies.get(_get_cookie_name(request))
    key = request.headers.get(KEY_HEADER) or request.query_params.get(KEY_PARAMETER)
    return SessionCredentials(cookie, key) if cookie and key else None


def set_cookie(
    request: Request, response: Response, value: str, max_age: int = LIFETIME_SECONDS
) -> None:
    """Set the session cookie on `response`."""
    # Behind a TLS proxy, only the page's origin shows that the browser uses HTTPS.
    secure = request.headers.get("Origin", str(request.base_url)).startswith("https:")
    name = _get_cookie_name(request)
    # Without a path, the browser uses the API's, including any prefix that a proxy adds.
    response.set_cookie(
        name, value, max_age, path=None, secure=secure, httponly=True, samesite="strict"
    )


def delete_cookie(request: Request, response: Response) -> None:
    """Tell the browser to remove the session cookie."""
    set_cookie(request, response, "", max_age=0)


def _get_cookie_name(request: Request) -> str:
    """Return a name that depends on the port, so that services on one host keep their own."""
    return f"cnasv_{hashlib.sha256(request.headers.get('Host', '').encode()).hexdigest()[:8]}"
