"""Routes with which admins manage tokens."""

from cnasv.domain import users
from cnasv.gateway.auth import BackendsDep, Caller
from cnasv.gateway.routes.common import Id, create_api_router
from cnasv.infra import tables
from cnasv.infra.settings import generate_secret
from cnasv.schemas import NewToken, Token, TokenRequest

router = create_api_router("tokens")


@router.post("/tokens", status_code=201)
def create_token(request: TokenRequest, backends: BackendsDep, caller: Caller) -> NewToken:
    """Create a token, and its user if necessary. The secret is returned only once."""
    caller.require_admin()
    secret = generate_secret()
    with backends.transaction() as session:
        token = users.add_token(session, request.user, secret, request.admin)
        return NewToken(**dict(_describe_token(token, request.user)), token=secret)


@router.get("/tokens")
def list_tokens(backends: BackendsDep, caller: Caller) -> list[Token]:
    """List the valid tokens, without their secrets."""
    caller.require_admin()
    with backends.transaction() as session:
        return [_describe_token(token, user) for token, user in users.list_tokens(session)]


@router.delete("/tokens/{token_id}", status_code=204)
def revoke_token(token_id: Id, backends: BackendsDep, caller: Caller) -> None:
    """Revoke a token and end its sessions."""
    caller.require_admin()
    with backends.transaction() as session:
        users.revoke_token(session, token_id)


def _describe_token(token: tables.Token, user: str) -> Token:
    fields = {"id": token.id, "user": user, "admin": token.admin, "created_at": token.created_at}
    return Token.model_validate(fields)
