"""Browser sessions, which end on sign-out, on expiry and when their token is revoked."""

from dataclasses import replace

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from cnasv.domain import users
from cnasv.domain.users import Caller
from cnasv.errors import UnauthorizedError
from cnasv.infra.database import Now
from cnasv.infra.tables import BrowserSession

LIFETIME_SECONDS = 30 * 86400
_IS_UNEXPIRED = BrowserSession.expires_at > Now()


def create_session(session: Session, token_id: str, digest: str) -> None:
    """Store a new session, and delete every expired one."""
    session.execute(delete(BrowserSession).where(~_IS_UNEXPIRED))
    expires_at = Now() + LIFETIME_SECONDS
    session.add(BrowserSession(digest=digest, token_id=token_id, expires_at=expires_at))


def renew_session(session: Session, token_id: str, digest: str) -> bool:
    """Restart a session's lifetime. Return False unless it is a valid session of `token_id`."""
    statement = (
        update(BrowserSession)
        .where(BrowserSession.digest == digest, BrowserSession.token_id == token_id, _IS_UNEXPIRED)
        .values(expires_at=Now() + LIFETIME_SECONDS)
        .returning(BrowserSession.digest)
    )
    return session.scalar(statement) is not None


def delete_session(session: Session, digest: str) -> None:
    """Delete a session, if it exists."""
    session.execute(delete(BrowserSession).where(BrowserSession.digest == digest))


def authenticate_session(session: Session, digest: str) -> Caller:
    """Return the caller of a valid session, or raise `UnauthorizedError`."""
    query = users.CALLERS.join(BrowserSession).where(BrowserSession.digest == digest, _IS_UNEXPIRED)
    row = session.execute(query).first()
    if row is None:
        raise UnauthorizedError(
            "This session has ended, or its token has been revoked. Sign in again."
        )
    return replace(Caller(*row), session_digest=digest)


def is_still_authenticated(session: Session, caller: Caller) -> bool:
    """Return whether the token and the session, if any, of a long request are still valid."""
    if users.is_revoked(session, caller):
        return False
    if caller.session_digest is None:
        return True
    query = select(BrowserSession).where(
        BrowserSession.digest == caller.session_digest, _IS_UNEXPIRED
    )
    return session.scalar(query) is not None
