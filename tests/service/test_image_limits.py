"""The gateway decodes images with bounded pixels, concurrency and memory, and leaks none."""

import io
import time
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor
from threading import Lock
from zipfile import ZipFile

import httpx2
import psutil
import pytest
from PIL import Image

import nas_core
from cnasv.client import Client
from cnasv.gateway import error_analysis, prediction
from cnasv.gateway.mistakes import Mistakes, WrongLabel
from cnasv.infra import tables
from cnasv.infra.backends import Backends
from cnasv.infra.settings import Settings
from cnasv.worker.bundles import store_bundle
from tests.dashboard.fakes import FakeJob, GatewayProcess
from tests.samples import encode_image, make_noise
from tests.service.gateway import run_gateway


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with run_gateway(Backends(Settings(home=tmp_path_factory.mktemp("home")))) as running_gateway:
        yield running_gateway


@pytest.fixture(scope="module")
def bundle_directories(shapes_directory, scenes_directory, tmp_path_factory):
    directories = {}
    for task, dataset in {"classifier": shapes_directory, "segmenter": scenes_directory}.items():
        directories[task] = tmp_path_factory.mktemp(task) / "bundle"
        nas_core.train(dataset, directories[task], steps=2, strategy="baseline")
    return directories


def create_finished_job(backends, bundle_directory):
    job = FakeJob(backends)
    job.set_state(
        "succeeded", bundle=store_bundle(backends.store, bundle_directory, f"jobs/{job.id}")
    )
    with backends.transaction() as session:
        session.get_one(tables.Dataset, job.get_row().dataset_id).prefix = "datasets/staged"
    return job.id


@pytest.fixture(scope="module")
def job_ids(gateway, bundle_directories):
    return {
        task: create_finished_job(gateway.backends, directory)
        for task, directory in bundle_directories.items()
    }


def post_image(client, job_id, content):
    return client.post(f"jobs/{job_id}/predict", files={"file": ("a.png", content)})


class ConcurrencyProbe:
    """A stub function that counts its calls, and records how many of them overlapped."""

    def __init__(self, result):
        self.result = result
        self.call_count = 0
        self.max_concurrency = 0
        self._active_count = 0
        self._lock = Lock()

    def __call__(self, *_):
        with self._lock:
            self.call_count += 1
            self._active_count += 1
            self.max_concurrency = max(self.max_concurrency, self._active_count)
        time.sleep(0.1)
        with self._lock:
            self._active_count -= 1
        if isinstance(self.result, Exception):
            raise self.result
        return self.result


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("size", [(12_000, 12_000), (8193, 8192), (1, 65_536)])
def test_too_many_pixels_are_refused(gateway, job_ids, size):
    response = post_image(gateway.admin, job_ids["classifier"], encode_image(Image.new("1", size)))
    assert response.status_code == 422
    assert f"a.png: {size[0]:,}×{size[1]:,} pixels exceeds the limit" in response.json()["detail"]


@pytest.mark.parametrize("task", ["classifier", "segmenter"])
def test_subprocess_and_in_process_predictions_are_equal(gateway, job_ids, task, monkeypatch):
    content = encode_image(make_noise(0, (40, 50)))
    expected = post_image(gateway.admin, job_ids[task], content).raise_for_status().json()
    monkeypatch.setattr(prediction, "MAX_IN_PROCESS_PIXELS", 0)
    assert post_image(gateway.admin, job_ids[task], content).json() == expected
    if task == "segmenter":
        assert Image.open(io.BytesIO(b64decode(expected["mask_png"]))).size == (50, 40)


def test_the_subprocess_reports_a_truncated_image_and_a_timeout(gateway, job_ids, monkeypatch):
    monkeypatch.setattr(prediction, "MAX_IN_PROCESS_PIXELS", 0)
    content = encode_image(make_noise(0, (40, 50)))
    response = post_image(gateway.admin, job_ids["classifier"], content[:500])
    assert response.status_code == 422
    assert "a.png: cannot be decoded" in response.json()["detail"]
    monkeypatch.setattr(prediction, "SUBPROCESS_TIMEOUT_SECONDS", 0.01)
    response = post_image(gateway.admin, job_ids["classifier"], content)
    assert response.status_code == 422
    assert "timeout of 0.01 s" in response.json()["detail"]


@pytest.mark.parametrize(
    ("side", "function_name", "limit"), [(8, "_predict_in_process", 2), (2000, "_write_inputs", 1)]
)
def test_predictions_have_bounded_concurrency(
    gateway, job_ids, side, function_name, limit, monkeypatch
):
    probe = ConcurrencyProbe(nas_core.InputError("Stopped by the test."))
    monkeypatch.setattr(prediction, function_name, probe)
    content = encode_image(Image.new("1", (side, side)))
    with ThreadPoolExecutor(6) as pool:
        list(
            pool.map(lambda _: post_image(gateway.admin, job_ids["classifier"], content), range(6))
        )
    assert probe.call_count == 6
    assert probe.max_concurrency <= limit


@pytest.mark.parametrize(
    ("task", "size"), [("classifier", (8192, 6144)), ("segmenter", (1024, 1024))]
)
def test_a_large_photo_leaves_no_memory_in_the_gateway(bundle_directories, tmp_path, task, size):
    photo = encode_image(Image.new("RGB", size, "teal"), "JPEG")
    with GatewayProcess(tmp_path) as stage:
        job_id = create_finished_job(stage.backends, bundle_directories[task])
        headers = {"Authorization": f"Bearer {stage.token}"}
        url = f"{stage.url}/api/v1/"
        with httpx2.Client(base_url=url, headers=headers, timeout=120, trust_env=False) as client:
            assert post_image(client, job_id, photo).status_code == 200
        [process] = [
            child for child in psutil.Process().children() if str(tmp_path) in child.cmdline()
        ]
        assert process.memory_info().rss < 500e6


@pytest.fixture
def find_mistakes(monkeypatch):
    image = "data:image/png;base64,TESTIMAGE"
    mistake = WrongLabel(file="a.png", image=image, truth="a", predicted="b", probability=1)
    probe = ConcurrencyProbe(Mistakes(worst=[mistake], examined=1, colours=[]))
    monkeypatch.setattr(error_analysis, "find_mistakes", probe)
    return probe


def test_test_images_are_decoded_once_and_for_one_job_at_a_time(
    gateway, bundle_directories, find_mistakes
):
    job_ids = [
        create_finished_job(gateway.backends, bundle_directories["classifier"]) for _ in "ab"
    ]
    routes = ["mistakes", "artifacts", "artifacts/report.html", "artifacts/bundle.zip"]
    urls = [f"jobs/{job_id}/{route}?include_images=true" for job_id in job_ids for route in routes]
    with ThreadPoolExecutor(len(urls)) as pool:
        assert {response.status_code for response in pool.map(gateway.admin.get, urls)} == {200}
    assert (find_mistakes.call_count, find_mistakes.max_concurrency) == (2, 1)


def test_a_download_has_dataset_images_only_on_request(gateway, bundle_directories, find_mistakes):
    job_id = create_finished_job(gateway.backends, bundle_directories["classifier"])
    route = f"jobs/{job_id}/artifacts"
    assert "TESTIMAGE" in gateway.admin.get(f"jobs/{job_id}/mistakes").text
    for parameters in ({}, {"include_images": True}, {}):
        listing = gateway.admin.get(route, params=parameters).json()
        sizes = {artifact["name"]: artifact["bytes"] for artifact in listing}
        files = {
            name: gateway.admin.get(f"{route}/{name}", params=parameters).content for name in sizes
        }
        assert {name: len(content) for name, content in files.items()} == sizes
        with_images = {name for name, content in files.items() if b"TESTIMAGE" in content}
        assert with_images == ({"report.html", "bundle.zip"} if parameters else set())
        assert ZipFile(io.BytesIO(files["bundle.zip"])).read("report.html") == files["report.html"]


def test_client_requests_images_only_with_include_images(
    gateway, bundle_directories, find_mistakes, tmp_path
):
    job_id = create_finished_job(gateway.backends, bundle_directories["classifier"])
    with Client(f"http://127.0.0.1:{gateway.port}", gateway.token) as client:
        default = client.download(job_id, tmp_path / "default")
        requested = client.download(job_id, tmp_path / "requested", include_images=True)
    assert "TESTIMAGE" not in (default / "report.html").read_text()
    assert "TESTIMAGE" in (requested / "report.html").read_text()
