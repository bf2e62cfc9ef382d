"""Sign-in, browser sessions and the Content-Security-Policy."""

import httpx2
import pytest
from playwright.sync_api import expect

from tests.dashboard.browser_helpers import (
    click_button,
    click_link,
    consume_expected_errors,
    expect_state,
    get_card,
)
from tests.dashboard.fakes import FakeJob


def test_sign_in_link_token_is_not_persisted(page, service):
    assert page.url == f"{service.url}/#/"
    [cookie] = page.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"], cookie["path"]) == (True, "Strict", "/api/v1")
    assert service.token not in str([page.requested_urls, page.context.storage_state()])
    assert page.evaluate("sessionStorage.length") == 0
    expect(page).to_have_title("Jobs · CNASV")
    click_button(page, "Sign out")
    expect(page.get_by_label("Token")).to_be_visible()
    assert page.context.cookies() == []
    assert page.title() == "CNASV"


def test_sign_in_link_survives_outage_and_reload_and_tabs_share_session(anonymous_page, service):
    job_url = f"{service.url}/#/jobs/{FakeJob(service.backends).id}"
    anonymous_page.route("**/session", lambda route: route.fulfill(status=502))
    anonymous_page.goto(service.link)
    expect(anonymous_page.get_by_text("cannot be reached")).to_be_visible()
    assert anonymous_page.url == f"{service.url}/#/"
    anonymous_page.goto(job_url)
    anonymous_page.unroute("**/session")
    anonymous_page.reload()
    expect_state(anonymous_page, "Running")
    consume_expected_errors(anonymous_page, "502")

    storage_before = anonymous_page.context.storage_state()["origins"]
    second_tab = anonymous_page.context.new_page()
    second_tab.goto(job_url)
    expect_state(second_tab, "Running")
    second_tab.goto(service.link)
    expect(second_tab.get_by_role("heading", name="Jobs")).to_be_visible()
    assert anonymous_page.context.storage_state()["origins"] == storage_before


def test_deep_link_opens_after_keyboard_sign_in(anonymous_page, service):
    anonymous_page.goto(f"{service.url}/#/cluster")
    for token, expected_text in [("invalid", "revoked"), (service.token, "No workers")]:
        anonymous_page.get_by_label("Token").fill(token)
        anonymous_page.keyboard.press("Enter")
        expect(anonymous_page.get_by_text(expected_text)).to_be_visible()
    consume_expected_errors(anonymous_page, "401")


def test_new_user_signs_in_by_link_and_revocation_signs_them_out(page, service):
    click_link(page, "Cluster")
    click_button(page, "New token")
    page.get_by_role("dialog").get_by_label("User", exact=True).fill("guest")
    click_button(page, "Create")
    page.goto(get_card(page, "Tokens").locator("code").inner_text())
    expect(page.get_by_role("banner")).to_contain_text("guest")
    click_link(page, "Cluster")
    expect(get_card(page, "Queue")).to_be_visible()
    expect(get_card(page, "Tokens")).to_have_count(0)
    with create_api_client(service, Authorization=f"Bearer {service.token}") as admin:
        admin.delete(f"tokens/{admin.get('tokens').json()[-1]['id']}").raise_for_status()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    consume_expected_errors(page, "401")


def create_api_client(service, **headers):
    """Return an HTTP client for the API, with its own cookie jar."""
    return httpx2.Client(base_url=f"{service.url}/api/v1/", headers=headers, trust_env=False)


def test_session_requires_both_cookie_and_key(service):
    with (
        create_api_client(service) as cookie_client,
        create_api_client(service) as cookieless_client,
    ):
        bearer = {"Authorization": f"Bearer {service.token}"}
        key = cookie_client.post("session", headers=bearer).json()["key"]
        assert cookie_client.get("session", params={"session_key": key}).json()["user"] == "admin"
        assert cookieless_client.get("session", params={"session_key": key}).status_code == 401
        for invalid_key in ("", "zz", key[2:], key[::-1]):
            assert (
                cookie_client.get("session", headers={"X-Session-Key": invalid_key}).status_code
                == 401
            )


@pytest.mark.parametrize("route", ["", "docs", "static/index.html", "api/v1/jobs"])
def test_every_response_has_strict_content_security_policy(service, route):
    response = httpx2.get(f"{service.url}/{route}", trust_env=False)
    policy = response.headers["Content-Security-Policy"]
    assert "default-src 'none'; script-src 'self';" in policy
    assert "unsafe" not in policy


def test_api_documentation_loads_without_external_hosts(anonymous_page, service):
    anonymous_page.goto(f"{service.url}/docs")
    anonymous_page.get_by_text("Submit Job").click()
    expect(anonymous_page.get_by_text("Queue a job.")).to_be_visible()
