"""Interrupted uploads, and imports with an ambiguous layout."""

import random

import httpx2
import pytest

from cnasv.client import packing, uploading
from cnasv.errors import ServiceError
from nas_core.core.errors import AmbiguousDatasetError, InputError
from tests.samples import make_scene_files, make_shape_files, write_directory


def test_interrupted_upload_resumes_without_resending_parts(service, shapes_directory, monkeypatch):
    monkeypatch.setattr(packing, "PART_BYTES", 8000)
    monkeypatch.setattr(uploading, "CONNECTION_COUNT", 1)
    parts = list(packing.iter_dataset_parts(shapes_directory))
    sent = []
    send = httpx2.Client.send

    def send_until_interrupted(http, request, **options):
        if request.method == "POST" and request.url.path.endswith("/parts"):
            if should_interrupt and len(sent) == len(parts) // 2:
                raise KeyboardInterrupt
            sent.append(request.content)
        return send(http, request, **options)

    monkeypatch.setattr(httpx2.Client, "send", send_until_interrupted)
    should_interrupt = True
    with pytest.raises(KeyboardInterrupt):
        service.client().upload(shapes_directory)
    should_interrupt = False
    dataset = service.client().wait_for_import(service.client().upload(shapes_directory).id)
    assert len(parts) > 10 and sent == parts
    assert sum(dataset.report.splits.values()) == 180


def test_dropped_connection_is_retried(service, tmp_path, monkeypatch):
    send = httpx2.Client.send
    pending_errors = [httpx2.ReadError("reset")]

    def drop_once(http, request, **options):
        if request.url.path.endswith("/parts") and pending_errors:
            raise pending_errors.pop()
        return send(http, request, **options)

    monkeypatch.setattr(httpx2.Client, "send", drop_once)
    dataset = service.client().upload(write_directory(tmp_path, make_shape_files(seed=7)))
    assert not pending_errors and service.client().wait_for_import(dataset.id).state == "ready"


def test_oversized_upload_is_rejected_whatever_its_part_size(service, tmp_path):
    (tmp_path / "large.zip").write_bytes(random.Random(0).randbytes(3_000_001))
    with pytest.raises(InputError, match="upload limit of 3,000,000"):
        service.client().upload(tmp_path / "large.zip")
    gateway = service.client()._gateway
    body = {"name": "x", "parts": [uploading._upload_part(gateway, bytes(1_000_000))] * 4}
    with pytest.raises(ServiceError, match="larger than the limit"):
        gateway.call(dict, "POST", "uploads", json=body)


def test_ambiguous_layout_is_resolved_without_uploading_again(service, tmp_path):
    files = make_scene_files(12) | make_scene_files(12, mask="second opinion/{}.png")
    error_output = service.run_command("upload", write_directory(tmp_path, files), status=2).stderr
    client = service.client()
    dataset_id = client.datasets()[0].id
    assert f"cnasv reimport {dataset_id}" in error_output
    with pytest.raises(AmbiguousDatasetError) as raised:
        client.wait_for_import(dataset_id)
    assert raised.value.question.option == "mask_folder"
    assert sorted(raised.value.question.candidates) == ["masks", "second opinion"]
    assert (
        dataset_id in service.run_command("reimport", dataset_id, "--mask-folder", "masks").stdout
    )
    sample = client.dataset(dataset_id).report.samples[0]
    with client._stream("GET", "datasets", dataset_id, "thumbnails", sample.thumbnail) as response:
        assert response.read().startswith(b"\xff\xd8")
    with pytest.raises(ServiceError, match="no thumbnail"):
        client._call(dict, "GET", "datasets", dataset_id, "thumbnails", "test.zip")
