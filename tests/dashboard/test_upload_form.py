"""Uploading files and directories from the browser."""

import io
import tarfile
from random import Random

from playwright.sync_api import expect

from cnasv.domain import uploads
from cnasv.schemas import PART_BYTES
from tests.dashboard.browser_helpers import (
    click_button,
    click_link,
    consume_expected_errors,
    drop_file,
    expect_state,
)
from tests.samples import write_directory


def read_uploaded_bytes(page, service):
    """Wait for the dataset's page, and return the upload as the service stored it."""
    expect_state(page, "Importing")
    with service.backends.transaction() as session:
        upload_parts = uploads.list_dataset_parts(session, page.url.rpartition("/")[2])
    return b"".join(service.backends.store.read(part.key) for part in upload_parts)


def drop_directory(page, directory):
    """Drop a directory through the DevTools protocol, as the operating system would."""
    box = page.locator(".drop-zone").bounding_box()
    cdp_session = page.context.new_cdp_session(page)
    data = {"items": [], "files": [str(directory)], "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        event = {"type": kind, "x": box["x"] + 20, "y": box["y"] + 20, "data": data}
        cdp_session.send("Input.dispatchDragEvent", event)


def test_dropped_directory_is_uploaded_as_tar_of_same_files(page, service, tmp_path):
    sizes = {"empty": 0, "a/block": 512, "猫/ü.png": 7, f"{'long/' * 30}x": PART_BYTES, "z": 513}
    sizes |= {f"many/{number}": number for number in range(120)}
    files = {name: Random(size).randbytes(size) for name, size in sizes.items()}
    click_link(page, "Datasets")
    drop_directory(page, write_directory(tmp_path / "set", files))
    with tarfile.open(fileobj=io.BytesIO(read_uploaded_bytes(page, service))) as archive:
        archived_files = {member.name: archive.extractfile(member).read() for member in archive}
    assert archived_files == {f"set/{name}": content for name, content in files.items()}


def test_resumed_upload_sends_only_missing_parts(page, service, tmp_path):
    last_part_bytes = 100
    archive = tmp_path / "large.zip"
    archive.write_bytes(Random(1).randbytes(2 * PART_BYTES + last_part_bytes))

    def abort_last_part(route):
        if len(route.request.post_data_buffer) == last_part_bytes:
            route.abort()
        else:
            route.continue_()

    page.route("**/uploads/parts", abort_last_part)
    click_link(page, "Datasets")
    page.get_by_label("Choose an archive").set_input_files(archive)
    expect(page.get_by_role("progressbar")).to_have_js_property(
        "value", 2 * PART_BYTES / archive.stat().st_size
    )
    click_button(page, "Stop")
    page.unroute("**/uploads/parts")
    page.reload()
    page.requested_urls.clear()
    page.get_by_label("Choose an archive").set_input_files(archive)
    assert read_uploaded_bytes(page, service) == archive.read_bytes()
    assert sum(url.endswith("/uploads/parts") for url in page.requested_urls) == 1
    consume_expected_errors(page, "net::ERR_FAILED")


def test_sign_out_clears_upload_state(page, service):
    click_link(page, "Datasets")
    drop_file(page, "private.zip", b"")
    expect(page.get_by_role("alert")).to_have_text("private.zip is empty.")
    click_button(page, "Sign out")
    page.get_by_label("Token").fill(service.token)
    click_button(page, "Sign in")
    expect(page.locator(".drop-zone")).to_be_visible()
    expect(page.get_by_role("alert")).to_have_count(0)
