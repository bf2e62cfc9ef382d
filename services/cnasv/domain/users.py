"""Users, their tokens and their device usage. Only a token's hash is stored."""

import hashlib
from dataclasses import dataclass

from sqlalchemy import ColumnElement, delete, select, true, update
from sqlalchemy.orm import InstrumentedAttribute, Session

from cnasv.errors import ConflictError, ForbiddenError, NotFoundError, UnauthorizedError
from cnasv.infra.database import Now, acquire_transaction_lock
from cnasv.infra.tables import BrowserSession, Token, User

ADMIN_USER_NAME = "admin"
USAGE_HALF_WEIGHT_SECONDS = 86400
"""Usage of this age has half its original weight."""
_RECENT_USAGE = User.usage / (1 + (Now() - User.usage_at) / USAGE_HALF_WEIGHT_SECONDS)
CALLERS = (
    select(User.id, User.name, Token.admin, Token.id).join_from(Token, User).where(~Token.revoked)
)
"""The fields of a `Caller` for each valid token."""


@dataclass(frozen=True)
class Caller:
    """The authenticated user of a request."""

    id: str
    name: str
    admin: bool
    token_id: str
    session_digest: str | None = None
    """Set if a browser session authenticated the request, and not the token itself."""

    def visibility_filter(self, owner_column: InstrumentedAttribute[str]) -> ColumnElement[bool]:
        """Return the SQL condition for the rows that this caller may see."""
        return true() if self.admin else owner_column == self.id

    def can_access(self, owner_id: str) -> bool:
        """Return whether this caller is the given owner or an admin."""
        return self.admin or owner_id == self.id

    def require_admin(self) -> None:
        """Raise `ForbiddenError` unless this caller is an admin."""
        if not self.admin:
            raise ForbiddenError("This operation requires an admin token.")


def authenticate_token(session: Session, secret: str) -> Caller:
    """Return the caller that a token identifies, or raise `UnauthorizedError`."""
    row = session.execute(CALLERS.where(Token.digest == _hash_secret(secret))).first()
    if row is None:
        raise UnauthorizedError("This token is unknown or has been revoked.")
    return Caller(*row)


def is_revoked(session: Session, caller: Caller) -> bool:
    """Return whether the caller's token has been revoked since it was authenticated."""
    return session.get_one(Token, caller.token_id).revoked


def add_token(session: Session, user_name: str, secret: str, admin: bool) -> Token:
    """Store a new token, and create its user if necessary."""
    acquire_transaction_lock(session, "tokens")
    user = session.scalar(select(User).where(User.name == user_name)) or User(name=user_name)
    session.add(user)
    session.flush()
    token = Token(user_id=user.id, digest=_hash_secret(secret), admin=admin)
    session.add(token)
    session.flush()
    return token


def ensure_admin_token(session: Session, secret: str, revoke_previous: bool = False) -> None:
    """Store `secret` as an admin token, unless it is known. A revoked one stays revoked.

    Set `revoke_previous` for a token that the operator chose, since earlier ones may have leaked. A
    token that a gateway generated must not revoke those of other gateways.
    """
    acquire_transaction_lock(session, "tokens")
    if session.scalar(select(Token.id).where(Token.digest == _hash_secret(secret))) is None:
        if revoke_previous:
            session.execute(update(Token).where(Token.is_initial).values(revoked=True))
        add_token(session, ADMIN_USER_NAME, secret, admin=True).is_initial = True


def list_tokens(session: Session) -> list[tuple[Token, str]]:
    """Return each valid token with its user's name, oldest first."""
    query = select(Token, User.name).join_from(Token, User).where(~Token.revoked)
    return [(token, name) for token, name in session.execute(query.order_by(Token.created_at))]


def revoke_token(session: Session, token_id: str) -> None:
    """Revoke a token and delete its sessions, unless it is the only valid admin token."""
    acquire_transaction_lock(session, "tokens")
    if (token := session.get(Token, token_id)) is None:
        raise NotFoundError("token", token_id)
    admin_token_ids = session.scalars(select(Token.id).where(Token.admin, ~Token.revoked)).all()
    if admin_token_ids == [token_id]:
        raise ConflictError(
            f"Cannot revoke token {token_id}: it is the only admin token. Create another first."
        )
    token.revoked = True
    session.execute(delete(BrowserSession).where(BrowserSession.token_id == token_id))


def add_usage(session: Session, user_id: str, device_seconds: ColumnElement[float]) -> None:
    """Add `device_seconds` to a user's decayed usage."""
    statement = update(User).where(User.id == user_id)
    session.execute(statement.values(usage=_RECENT_USAGE + device_seconds, usage_at=Now()))


def get_recent_usage(session: Session) -> dict[str, float]:
    """Return the decayed device-seconds of every user, by id."""
    return dict(session.execute(select(User.id, _RECENT_USAGE)).all())


def _hash_secret(secret: str) -> str:
    # Tokens are long and random, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode()).hexdigest()
