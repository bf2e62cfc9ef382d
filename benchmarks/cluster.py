"""Measure the service's latency on PostgreSQL, Redis and MinIO.

python -m benchmarks.cluster DATASET
"""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

import numpy as np
import psutil
from sqlalchemy import insert

from cnasv.client import Client
from cnasv.domain import leases
from cnasv.infra import tables
from cnasv.infra.backends import Backends
from cnasv.infra.settings import load_settings
from deploy.servers import find_free_port, start_servers

ROUND_COUNT = 3
STREAM_COUNT = 200
READ_DURATION_SECONDS = 10
JOB_COUNT = 10_000
WORKER_COUNT = 250
DEVICES_PER_WORKER = 4
USER_COUNT = 50
ROLE_COUNT = 3


@contextmanager
def start_service(home: Path) -> Iterator[tuple[str, psutil.Process]]:
    """Run `cnasv up`, and yield its sign-in link and its process."""
    command = [sys.executable, "-m", "cnasv", "up", "--home", str(home), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1], psutil.Process(process.pid)
        finally:
            process.terminate()


def measure_seconds_until(condition: Callable[[], object], start_time: float) -> float:
    """Poll `condition` until it is true, and return the seconds since `start_time`."""
    while not condition():
        time.sleep(0.05)
    return round(time.monotonic() - start_time, 2)


def measure_start_and_cancel(
    client: Client, dataset_id: str, service_process: psutil.Process
) -> tuple[float, float]:
    """Return the seconds from submission to the first step, and from cancellation to release.

    A device is released when it has neither a lease nor a process.
    """
    start_time = time.monotonic()
    job_id = client.submit(dataset_id).id
    next(event for _, event in client.events(job_id) if event.kind == "progress")
    start_seconds = round(time.monotonic() - start_time, 2)
    time.sleep(Random().random())
    start_time = time.monotonic()
    client.cancel(job_id)

    def is_device_released() -> bool:
        if client.workers()[0].devices[0].job_id:
            return False
        return len(service_process.children(recursive=True)) == ROLE_COUNT

    return start_seconds, measure_seconds_until(is_device_released, start_time)


async def measure_read_latency(link: str, client: Client, dataset_id: str) -> dict[str, float]:
    """Time API reads while a job trains on every core and `STREAM_COUNT` clients stream it."""
    job_id = client.submit(dataset_id).id
    url = urlsplit(link)
    next(event for _, event in client.events(job_id) if event.kind == "progress")
    request = (
        f"GET /api/v1/jobs/{job_id}/events HTTP/1.1\r\nHost: {url.netloc}\r\n"
        f"Authorization: Bearer {url.fragment.removeprefix('token=')}\r\n\r\n"
    )
    event_counts = [0] * STREAM_COUNT

    async def count_stream_events(index: int) -> None:
        reader, writer = await asyncio.open_connection(url.hostname, url.port)
        writer.write(request.encode())
        while chunk := await reader.read(1 << 16):
            event_counts[index] += chunk.count(b'"progress"')

    def time_read_requests() -> list[float]:
        calls = (lambda: client.job(job_id), client.jobs, client.workers, client.queue)
        latencies_ms = []
        deadline = time.monotonic() + READ_DURATION_SECONDS
        while (start_time := time.monotonic()) < deadline:
            calls[len(latencies_ms) % len(calls)]()
            latencies_ms.append(1000 * (time.monotonic() - start_time))
        return latencies_ms

    streams = [asyncio.create_task(count_stream_events(index)) for index in range(STREAM_COUNT)]
    while not all(event_counts):
        await asyncio.sleep(0.1)
    initial_counts = list(event_counts)
    latencies_ms = await asyncio.to_thread(time_read_requests)
    min_event_count = min(
        final - initial for final, initial in zip(event_counts, initial_counts, strict=True)
    )
    client.cancel(job_id)
    for stream in streams:
        stream.cancel()
    median, p99 = np.percentile(latencies_ms, [50, 99]).round(1).tolist()
    return {
        "reads": len(latencies_ms),
        "median_ms": median,
        "p99_ms": p99,
        "events_a_stream": min_event_count,
    }


def measure_scheduling_passes(backends: Backends, dataset_id: str) -> list[float]:
    """Return the seconds of two scheduling passes over a large synthetic cluster.

    The first leases every device and gives every other job a pending reason. The second is a no-op.
    """
    rng = Random(0)
    rows = {
        tables.User: [{"id": f"u{index}", "name": f"u{index}"} for index in range(USER_COUNT)],
        tables.Worker: [
            {"name": f"w{index}", "alive_until": time.time() + 600, "networked": bool(index % 2)}
            for index in range(WORKER_COUNT)
        ],
        tables.Device: [
            {
                "id": f"w{index}/{device_index}",
                "worker_name": f"w{index}",
                "kind": "gpu",
                "name": "",
                "address": "",
            }
            for index in range(WORKER_COUNT)
            for device_index in range(DEVICES_PER_WORKER)
        ],
        tables.Job: [
            {
                "owner_id": f"u{rng.randrange(USER_COUNT)}",
                "dataset_id": dataset_id,
                "request_digest": "",
                "options": {},
                "priority": rng.randrange(3),
                "devices": rng.choice([1, 1, 1, 2, 4, 8]),
                "seconds_left": rng.uniform(60, 86400),
            }
            for _ in range(JOB_COUNT)
        ],
    }
    with backends.transaction() as session:
        for table, values in rows.items():
            session.execute(insert(table), values)
    seconds = []
    for _ in range(2):
        start_time = time.monotonic()
        with backends.transaction() as session:
            leases.grant_leases(session, 600)
        seconds.append(round(time.monotonic() - start_time, 3))
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    dataset_path = parser.parse_args().dataset
    with (
        TemporaryDirectory() as home_name,
        start_servers(home := Path(home_name), "127.0.0.1", [find_free_port() for _ in range(3)]),
    ):
        os.environ["CNASV_SECRETS_DIR"] = str(home / "secrets")
        with start_service(home) as (link, service_process), Client(link) as client:
            dataset_id = client.wait_for_import(client.upload(dataset_path).id).id
            rounds = [
                measure_start_and_cancel(client, dataset_id, service_process)
                for _ in range(ROUND_COUNT)
            ]
            reads = asyncio.run(measure_read_latency(link, client, dataset_id))
        passes = measure_scheduling_passes(Backends(load_settings(home=home)), dataset_id)
    start_seconds, cancel_seconds = zip(*rounds, strict=True)
    results = {"submit_to_step_seconds": start_seconds, "cancel_seconds": cancel_seconds}
    print(json.dumps(results | {"among_streams": reads, "scheduling_pass_seconds": passes}))


if __name__ == "__main__":
    main()
