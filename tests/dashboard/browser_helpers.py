"""Playwright helpers: a Chromium page that records console errors and requests, and locators."""

import os
import shutil
from base64 import b64encode
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.service.polling import wait_until

CHROMIUM_PATH = shutil.which("chromium") or shutil.which("chromium-browser")
_NO_BACKGROUND_TRAFFIC_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
_DROP_FILE_SCRIPT = """(zone, [name, content]) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([Uint8Array.from(atob(content), (c) => c.charCodeAt(0))], name));
  zone.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
}"""
_GET_POINTS_SCRIPT = (
    "(chart) => echarts.getInstanceByDom(chart)?.getOption()?.series[0]?.data ?? []"
)


@contextmanager
def launch_chromium():
    """Yield a headless Chromium that ignores the proxy environment variables."""
    environment = {
        name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")
    }
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=CHROMIUM_PATH, args=_NO_BACKGROUND_TRAFFIC_FLAGS, env=environment
        )


@contextmanager
def open_monitored_page(browser, base_url, **context_options):
    """Yield a page, and assert on exit that it had no error and no request outside `base_url`.

    A test that causes errors on purpose clears them with `consume_expected_errors`.
    """
    with browser.new_context(**context_options) as context:
        page = context.new_page()
        page.console_errors = []
        page.requested_urls = []

        def record_console_message(message):
            if message.type == "error":
                page.console_errors.append(message.text)

        page.on("console", record_console_message)
        page.on("pageerror", lambda error: page.console_errors.append(str(error)))
        page.on("request", lambda request: page.requested_urls.append(request.url))
        yield page
        assert page.console_errors == []
        allowed_prefixes = (base_url, f"blob:{base_url}", "data:")
        assert [url for url in page.requested_urls if not url.startswith(allowed_prefixes)] == []


def consume_expected_errors(page, text):
    """Assert that a console error contains `text`, and remove all errors that do."""
    assert any(text in error for error in page.console_errors)
    page.console_errors[:] = [error for error in page.console_errors if text not in error]


def drop_file(page, name, content):
    """Drop a file with the bytes `content` on the page's drop zone."""
    page.locator(".drop-zone").evaluate(_DROP_FILE_SCRIPT, [name, b64encode(content).decode()])


def get_card(page, title):
    """Return a locator for the card with this title."""
    return page.get_by_role("region", name=title, exact=True)


def click_button(scope, name):
    """Click the button with this accessible name."""
    scope.get_by_role("button", name=name, exact=True).click()


def click_link(scope, name):
    """Click the link with this accessible name."""
    scope.get_by_role("link", name=name, exact=True).click()


def submit_dialog(page, open_label, submit_label, **values_by_label):
    """Open a dialog with the button `open_label`, fill in its fields and submit it."""
    click_button(page, open_label)
    dialog = page.get_by_role("dialog")
    for label, value in values_by_label.items():
        dialog.get_by_label(label).fill(value)
    click_button(dialog, submit_label)


def expect_state(page, label):
    """Wait until the page header's badge shows `label`."""
    expect(page.locator(".page-header .badge")).to_have_text(label)


def get_chart_points(page, title):
    """Return the points of the first series in the chart of the card `title`."""
    return get_card(page, title).get_by_role("img").evaluate(_GET_POINTS_SCRIPT)


def expect_losses(page, progress_events, title="Loss"):
    """Wait until the chart ends at the last event, and assert that it has exactly these losses."""
    expected = [[event.step, event.loss] for event in progress_events]
    wait_until(lambda: get_chart_points(page, title)[-1:] == expected[-1:])
    assert get_chart_points(page, title) == expected
