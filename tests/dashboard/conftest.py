"""Browser and service fixtures for the dashboard's tests."""

import pytest
from playwright.sync_api import expect

from tests.dashboard.browser_helpers import CHROMIUM_PATH, launch_chromium, open_monitored_page
from tests.dashboard.fakes import GatewayProcess
from tests.requirements import skip_or_fail
from tests.service.conftest import (
    backends,  # noqa: F401
    cluster_urls,  # noqa: F401
    urls,  # noqa: F401
)

TIMEOUT_MS = 90_000

expect.set_options(timeout=TIMEOUT_MS)


@pytest.fixture(scope="module")
def browser():
    """Yield a Chromium that the tests of one module share."""
    if not CHROMIUM_PATH:
        skip_or_fail("chromium is not on PATH")
    with launch_chromium() as chromium:
        yield chromium


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """Yield a gateway without workers. The end-to-end tests override it with `cnasv up`."""
    with GatewayProcess(tmp_path_factory.mktemp("home")) as gateway:
        yield gateway


@pytest.fixture
def anonymous_page(browser, service):
    """Yield a blank page that is not signed in."""
    with open_monitored_page(browser, service.url) as page:
        page.set_default_timeout(TIMEOUT_MS)
        yield page


@pytest.fixture
def page(anonymous_page, service):
    """Return a page that is signed in as the admin."""
    anonymous_page.goto(service.link)
    expect(anonymous_page.get_by_role("button", name="Sign out")).to_be_visible()
    return anonymous_page
