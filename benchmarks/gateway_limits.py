"""Measure the gateway's memory under very large predictions, and latency under stalled uploads.

It starts a whole service on loopback. Memory is in MB. `peak_rss_mb` is sampled, and includes the
subprocess that predicts a large image.
"""

import argparse
import io
import json
import os
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx2
import psutil
from PIL import Image

from cnasv.client import Client
from cnasv.gateway.prediction import MAX_IN_PROCESS_PIXELS, MAX_PIXELS
from cnasv.schemas import PART_BYTES

OVERSIZED_SIDE = 12_000
OVERSIZED_COUNT = 20


@contextmanager
def start_service(home: str) -> Iterator[tuple[str, psutil.Process]]:
    """Yield the sign-in link and the gateway's process."""
    command = [sys.executable, "-m", "cnasv", "up", "--home", home, "--port", "0"]
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith("CNASV_")
    }
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as service:
        try:
            link = service.stdout.readline().split()[-1]
            roles = psutil.Process(service.pid).children()
            yield link, next(role for role in roles if "gateway" in role.cmdline())
        finally:
            service.terminate()


def encode_square(side: int, mode: str, image_format: str) -> bytes:
    """Return a blank square image, encoded in `image_format`."""
    stream = io.BytesIO()
    Image.new(mode, (side, side)).save(stream, image_format)
    return stream.getvalue()


def get_total_rss(process: psutil.Process) -> int:
    """Return the resident memory of `process` and its children, in bytes."""
    total = process.memory_info().rss
    for child in process.children():
        with suppress(psutil.NoSuchProcess):
            total += child.memory_info().rss
    return total


def measure_predictions(
    http: httpx2.Client, gateway: psutil.Process, job_id: str, image: bytes, count: int
) -> dict[str, object]:
    """Send `count` concurrent predictions of `image`."""
    send = partial(http.post, f"api/v1/jobs/{job_id}/predict", files={"file": image})
    start = time.monotonic()
    peak_rss = 0
    with ThreadPoolExecutor(count) as pool:
        futures = [pool.submit(send) for _ in range(count)]
        while wait(futures, timeout=0.05).not_done:
            peak_rss = max(peak_rss, get_total_rss(gateway))
    final_rss = get_total_rss(gateway)
    return {
        "statuses": Counter(future.result().status_code for future in futures),
        "seconds": round(time.monotonic() - start, 1),
        "rss_after_mb": round(final_rss / 1e6),
        "peak_rss_mb": round(max(peak_rss, final_rss) / 1e6),
    }


def measure_slowest_ms(send: Callable[[], httpx2.Response]) -> int:
    """Return the highest latency of ten requests, in milliseconds."""
    durations = [send().raise_for_status().elapsed.total_seconds() for _ in range(10)]
    return round(1000 * max(durations))


def measure_stalled_uploads(
    http: httpx2.Client, gateway: psutil.Process, count: int
) -> dict[str, object]:
    """Time other requests while `count` uploads have each stalled just short of a whole part."""
    header = (
        "POST /api/v1/datasets HTTP/1.1\r\nHost: gateway\r\n"
        f"Authorization: {http.headers['Authorization']}\r\n"
        f"Content-Type: multipart/form-data; boundary=b\r\nContent-Length: {2 * PART_BYTES}\r\n\r\n"
        '--b\r\nContent-Disposition: form-data; name="file"\r\n\r\n'
    )
    requests = {
        "healthz": lambda: http.get("healthz"),
        "list_jobs": lambda: http.get("api/v1/jobs"),
        "upload_1_mb": lambda: http.post("api/v1/datasets", files={"file": os.urandom(10**6)}),
    }
    with ExitStack() as stack:
        for _ in range(count):
            connection = socket.create_connection(("127.0.0.1", http.base_url.port))
            stack.enter_context(connection).sendall(header.encode() + bytes(PART_BYTES - 1))
        time.sleep(2)  # Until the gateway has read what the socket buffers hold.
        return {
            "slowest_ms": {name: measure_slowest_ms(send) for name, send in requests.items()},
            "rss_mb": round(get_total_rss(gateway) / 1e6),
        }


def print_result(case: str, result: dict[str, object]) -> None:
    """Print one case's result as a line of JSON."""
    print(json.dumps({"case": case, **result}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="+", type=Path, help="One for each task to measure.")
    parser.add_argument("--concurrency", type=int, default=4)
    parser.add_argument("--stalled", type=int, default=100)
    arguments = parser.parse_args()
    cases = [(OVERSIZED_SIDE, "1", "PNG", OVERSIZED_COUNT)]
    for pixel_count in (MAX_IN_PROCESS_PIXELS, MAX_PIXELS):
        cases.append((int(pixel_count**0.5), "RGB", "JPEG", arguments.concurrency))
    with TemporaryDirectory() as home, start_service(home) as (link, gateway):
        url, _, token = link.partition("#token=")
        headers = {"Authorization": f"Bearer {token}"}
        http = httpx2.Client(base_url=url, headers=headers, timeout=None, trust_env=False)
        with Client(link) as client, http:
            for path in arguments.datasets:
                dataset = client.wait_for_import(client.upload(path).id)
                job = client.wait(client.submit(dataset.id, steps=5).id)
                for side, mode, image_format, count in cases:
                    image = encode_square(side, mode, image_format)
                    result = measure_predictions(http, gateway, job.id, image, count)
                    print_result(f"{dataset.report.task}: {count} of {side}x{side}", result)
            result = measure_stalled_uploads(http, gateway, arguments.stalled)
            print_result(f"{arguments.stalled} stalled uploads", result)


if __name__ == "__main__":
    main()
