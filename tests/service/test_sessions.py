"""Browser sessions end on the server, and an admin token always remains."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
from sqlalchemy import select, update

from cnasv.domain import sessions, users
from cnasv.errors import ConflictError
from cnasv.infra.database import Now
from cnasv.infra.tables import BrowserSession
from tests.service.gateway import run_gateway


@pytest.fixture
def gateway(backends):
    with run_gateway(backends) as running_gateway:
        yield running_gateway


def sign_in(gateway, token=None, headers=None):
    """Return the headers that a browser would send afterwards."""
    with gateway.create_client(token or gateway.token) as client:
        response = client.post("session", headers=headers).raise_for_status()
    cookie = response.headers["Set-Cookie"].split(";")[0]
    return {"Cookie": cookie, "X-Session-Key": response.json()["key"]}


def send_request(gateway, headers, method="GET"):
    with gateway.create_client() as client:
        return client.request(method, "session", headers=headers).status_code


def list_sessions(gateway):
    with gateway.backends.transaction() as session:
        return session.scalars(select(BrowserSession)).all()


def set_lifetime(gateway, seconds):
    with gateway.backends.transaction() as session:
        session.execute(update(BrowserSession).values(expires_at=Now() + seconds))


def test_signing_out_ends_that_session_and_no_other(gateway):
    first = sign_in(gateway)
    second = sign_in(gateway)
    assert send_request(gateway, first, "DELETE") == 204
    assert send_request(gateway, first) == 401
    assert send_request(gateway, second) == 200
    assert send_request(gateway, sign_in(gateway, headers=first)) == 200
    assert send_request(gateway, first) == 401


def test_neither_the_cookie_nor_the_database_reveals_a_secret(gateway):
    headers = sign_in(gateway)
    cookie = headers["Cookie"].partition("=")[2]
    key = headers["X-Session-Key"]
    combined = bytes(a ^ b for a, b in zip(bytes.fromhex(cookie), bytes.fromhex(key), strict=True))
    assert gateway.token.encode()[:16] not in combined
    [row] = list_sessions(gateway)
    assert row.digest not in (cookie, key)


def test_a_session_expires_and_the_next_sign_in_deletes_its_row(gateway):
    expired = sign_in(gateway)
    set_lifetime(gateway, -1)
    assert send_request(gateway, expired) == 401
    sign_in(gateway)
    assert len(list_sessions(gateway)) == 1


def test_only_the_token_extends_a_session(gateway):
    headers = sign_in(gateway)
    set_lifetime(gateway, 600)
    [before] = list_sessions(gateway)
    assert send_request(gateway, headers, "POST") == 201
    assert [row.expires_at for row in list_sessions(gateway)] == [before.expires_at]
    assert sign_in(gateway, headers=headers) == headers
    assert list_sessions(gateway)[0].expires_at > before.expires_at + 86400


def test_a_session_ends_when_it_is_replaced_or_its_token_is_revoked(gateway):
    guest = gateway.admin.post("tokens", json={"user": "guest"}).json()
    admin_headers = sign_in(gateway)
    guest_headers = sign_in(gateway, guest["token"], admin_headers)
    assert send_request(gateway, admin_headers) == 401
    assert send_request(gateway, guest_headers) == 200
    gateway.admin.delete(f"tokens/{guest['id']}").raise_for_status()
    assert send_request(gateway, guest_headers) == 401
    assert list_sessions(gateway) == []


def test_an_open_stream_is_unauthenticated_once_its_session_ends(harness):
    harness(sessions.create_session, harness.user.token_id, "digest")
    caller = harness(sessions.authenticate_session, "digest")
    assert harness(sessions.is_still_authenticated, caller)
    harness(sessions.delete_session, "digest")
    assert not harness(sessions.is_still_authenticated, caller)
    assert harness(sessions.is_still_authenticated, harness.user)


def test_the_only_admin_token_cannot_be_revoked(gateway):
    [token] = gateway.admin.get("tokens").json()
    gateway.admin.post("tokens", json={"user": "guest"}).raise_for_status()
    response = gateway.admin.delete(f"tokens/{token['id']}")
    assert response.status_code == 409
    assert "only admin token" in response.json()["detail"]
    gateway.admin.post("tokens", json={"user": "other", "admin": True}).raise_for_status()
    assert gateway.admin.delete(f"tokens/{token['id']}").status_code == 204


def test_concurrent_requests_create_one_user_and_leave_one_admin_token(harness):
    barrier = Barrier(4)

    def create_and_revoke(secret):
        barrier.wait(30)
        token = harness(users.add_token, "new admin", secret, True)
        barrier.wait(30)
        try:
            harness(users.revoke_token, token.id)
        except ConflictError:
            return False
        return True

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(create_and_revoke, "wxyz")) == [False, True, True, True]
    assert sum(token.admin for token, _ in harness(users.list_tokens)) == 1
