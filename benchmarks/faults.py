"""Run jobs on a real cluster under injected crashes, hangs, partitions and full disks.

    python -m benchmarks.faults [--jobs 50] [--faults 100] [--seed 0]

It prints violated invariants under `violations`, which must be empty. Budgets are in steps, so
jobs with the same options must end with identical weights, whichever faults affected them.
"""

import argparse
import hashlib
import json
import os
import signal
import sys
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import chain, cycle, islice
from pathlib import Path
from random import Random
from tempfile import mkdtemp
from typing import Any

import numpy as np
import psutil
import psycopg
from PIL import Image
from tenacity import retry, stop_after_delay, wait_fixed

from benchmarks.testbed import WORKER_NAMES, Testbed, enter_namespaces, run_command, start_testbed
from cnasv.schemas import TERMINAL_STATES

LEASE_SECONDS = 5
SMALL_CELL_SPACE = {"nodes": 1, "channels": 8, "cells": 1}
JOBS = [
    {"strategy": "evolution", "steps": 120, "devices": 2},
    {"strategy": "baseline", "steps": 400},
    {"strategy": "baseline", "steps": 400},
    {"strategy": "darts", "steps": 80, "devices": 2, "space": SMALL_CELL_SPACE},
    {"strategy": "oneshot", "steps": 80, "devices": 2, "space": SMALL_CELL_SPACE},
    {"strategy": "proxyless", "steps": 80, "devices": 2, "space": SMALL_CELL_SPACE},
    {"strategy": "baseline", "steps": 80, "devices": 2},
    {"strategy": "evolution", "steps": 300},
    {"strategy": "darts", "steps": 150, "space": SMALL_CELL_SPACE},
    {"strategy": "proxyless", "steps": 250, "space": SMALL_CELL_SPACE},
]
retry_on_error = retry(wait=wait_fixed(0.5), stop=stop_after_delay(90), reraise=True)


def find_rank_processes() -> dict[psutil.Process, str]:
    """Return every running rank process, with its assigned device."""
    devices_by_process = {}
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError, ValueError):
            if "cnasv.worker.rank" in (command := process.cmdline()):
                devices_by_process[process] = json.loads(Path(command[-1]).read_bytes())["device"]
    return devices_by_process


class FaultInjector:
    """Injects faults, and reverts each before its method returns. Half outlast a lease."""

    def __init__(self, testbed: Testbed, rng: Random) -> None:
        self._testbed = testbed
        self._rng = rng
        self.faults: dict[str, Callable[[], None]] = {
            "kill a rank": partial(self._signal_random_rank, signal.SIGKILL),
            "freeze a rank": partial(self._signal_random_rank, signal.SIGSTOP),
            "kill a worker": lambda: self._kill_role(rng.choice(WORKER_NAMES)),
            "freeze a worker": lambda: self._suspend_role(rng.choice(WORKER_NAMES)),
            "kill the monitor": partial(self._kill_role, "monitor"),
            "freeze the monitor": partial(self._suspend_role, "monitor"),
            "kill the gateway": partial(self._kill_role, "gateway"),
            "cut off a worker": self._partition_worker,
            "restart Redis empty": partial(self._restart_server, "redis", signal.SIGKILL),
            "restart PostgreSQL": partial(self._restart_server, "postgres", signal.SIGQUIT),
            "restart MinIO": partial(self._restart_server, "minio", signal.SIGKILL),
            "fill a worker's disk": self._fill_worker_disk,
        }

    def _sleep_for_fault_duration(self) -> None:
        time.sleep(self._rng.choice([0.5, 1.3 * LEASE_SECONDS]))

    def _signal_random_rank(self, signal_number: int) -> None:
        processes = sorted(find_rank_processes(), key=lambda process: process.pid)
        if processes:
            with suppress(psutil.NoSuchProcess):
                processes[int(self._rng.random() * len(processes))].send_signal(signal_number)

    def _kill_role(self, name: str) -> None:
        role = self._testbed.roles[name]
        role.process.kill()
        role.process.wait()
        role.launch()
        # A role exits if a server is down at startup, so it must be ready before the next fault.
        if name != "gateway":
            health_file = (
                self._testbed.home / name / f"{'worker' if name in WORKER_NAMES else name}.healthy"
            )
            health_file.unlink(missing_ok=True)
            role.check = health_file.stat
        role.wait_until_ready()

    def _suspend_role(self, name: str) -> None:
        self._testbed.roles[name].process.send_signal(signal.SIGSTOP)
        self._sleep_for_fault_duration()
        self._testbed.roles[name].process.send_signal(signal.SIGCONT)

    def _partition_worker(self) -> None:
        name = self._rng.choice(WORKER_NAMES)
        run_command(f"ip link set {name} nomaster")
        self._sleep_for_fault_duration()
        run_command(f"ip link set {name} master hub")

    def _restart_server(self, name: str, signal_number: int) -> None:
        server = self._testbed.servers[name]
        server.process.send_signal(signal_number)
        server.process.wait()
        self._sleep_for_fault_duration()
        server.launch()
        server.wait_until_ready()

    def _fill_worker_disk(self) -> None:
        filler = self._testbed.home / self._rng.choice(WORKER_NAMES) / "filler"
        with suppress(OSError), filler.open("wb", buffering=0) as file:
            while True:
                file.write(bytes(1 << 20))
        self._sleep_for_fault_duration()
        filler.unlink(missing_ok=True)


class Workload:
    """Submits jobs, records their event streams and checks the invariants."""

    def __init__(self, testbed: Testbed, pool: ThreadPoolExecutor) -> None:
        self._testbed = testbed
        self._client = testbed.create_client()
        self._pool = pool
        self._dataset_id = self._client.upload(_write_stripes_dataset(testbed.home / "stripes")).id
        self.options: dict[str, dict[str, Any]] = {}
        self.streams: dict[str, Any] = {}
        self.violations: set[str] = set()
        self._progress_event = threading.Event()

    def submit(self, options: dict[str, Any]) -> None:
        """Submit a job, and start recording its events."""
        key = str(len(self.options))
        job = retry_on_error(self._client.submit)(self._dataset_id, idempotency_key=key, **options)
        self.options[job.id] = options
        self.streams[job.id] = self._pool.submit(self._collect_events, job.id)

    def _collect_events(self, job_id: str) -> list[Any]:
        events = []
        for event_id, event in self._client.events(job_id):
            events.append((event_id, event))
            if event.kind == "progress":
                self._progress_event.set()
        return events

    def count_unfinished_jobs(self) -> int:
        """Return the number of jobs whose event stream is still open."""
        return sum(not stream.done() for stream in self.streams.values())

    def wait_for_training(self, timeout_seconds: float) -> None:
        """Wait until any job reports progress, or all have ended.

        Without this, faults could arrive faster than a rank starts, and nothing would train.
        """
        self._progress_event.clear()
        deadline = time.monotonic() + timeout_seconds
        while self.count_unfinished_jobs() and not self._progress_event.wait(0.2):
            if time.monotonic() > deadline:
                raise TimeoutError(
                    f"No progress event in {timeout_seconds} s. Queue: {self._client.queue()}"
                )

    def watch_devices(self, finished: threading.Event) -> None:
        """Record a violation whenever ranks share a device, until `finished` is set."""
        while not finished.wait(0.2):
            # A scan is not atomic, so only the ranks that are in two consecutive scans count.
            first_scan = find_rank_processes()
            rank_counts = Counter(
                first_scan[rank] for rank in find_rank_processes() if rank in first_scan
            )
            for device, count in rank_counts.items():
                if count > 1:
                    self.violations.add(f"{device} had {count} ranks at once")

    def find_violations(self) -> Iterator[str]:
        """Yield a message for each invariant that the finished jobs violate."""
        digests_by_options = defaultdict(set)
        for job_id, options in self.options.items():
            job = self._client.job(job_id)
            if job.state != "succeeded":
                yield f"{job_id} is {job.state}: {job.error}"
                continue
            stored = list(self._client.events(job_id))
            streamed = self.streams[job_id].result()
            event_ids = [event_id for event_id, _ in stored]
            if streamed != stored or event_ids != list(range(1, len(stored) + 1)):
                yield f"{job_id}'s events did not arrive once each and in order"
            is_end_event = [getattr(event, "state", None) in TERMINAL_STATES for _, event in stored]
            if is_end_event.index(True) < len(stored) - 1:
                yield f"{job_id} has events after its end"
            directory = self._client.download(job_id, self._testbed.home / "models" / job_id)
            report = json.loads((directory / "report.json").read_bytes())
            expected_backend = "horovod" if "devices" in options else None
            if report["steps"] != options["steps"] or report["collectives"] != expected_backend:
                yield f"{job_id} ran {report['steps']} steps on {report['collectives']}"
            digest = hashlib.sha256((directory / "model.safetensors").read_bytes()).digest()
            digests_by_options[json.dumps(options)].add(digest)
        for options_json, digests in digests_by_options.items():
            if len(digests) > 1:
                yield f"Weights differ for {options_json}"
        yield from self._find_database_violations()

    def _find_database_violations(self) -> Iterator[str]:
        queries = {
            "A lease outlived its job": "SELECT job_id FROM leases",
            "An attempt wrote after a later one": """
                SELECT a.job_id FROM events a JOIN events b
                ON b.job_id = a.job_id AND b.id = a.id + 1 WHERE b.attempt < a.attempt""",
            "A bundle has another attempt's file": """
                SELECT id FROM jobs, json_each(bundle) AS file
                WHERE file.value->>'key' NOT LIKE '%/attempt-' || attempt || '/%'""",
        }
        with psycopg.connect(self._testbed.database_url) as database:
            for problem, query in queries.items():
                yield from (f"{problem}: {row[0]}" for row in database.execute(query))

    def count_attempts(self) -> int:
        """Return the total number of attempts of all jobs."""
        return sum(self._client.job(job_id).attempt for job_id in self.options)


def _write_stripes_dataset(directory: Path) -> Path:
    rng = np.random.default_rng(0)
    for index in range(200):
        image = rng.integers(0, 160, (12, 12, 3), np.uint8)
        label = index % 2
        image.swapaxes(0, label)[::3] += 90
        (directory / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(directory / str(label) / f"{index}.png")
    return directory


def find_leaked_processes(substring: str) -> list[str]:
    """Return a violation for each other process whose command line contains `substring`.

    The PID namespace contains only processes that this benchmark started.
    """
    violations = []
    for process in psutil.process_iter(["cmdline"]):
        command = " ".join(process.info["cmdline"] or ())  # A zombie has no command line.
        if process.pid != os.getpid() and command and substring in command:
            violations.append(f"A process was leaked: {command}")
    return violations


def run_fault_injection(home: Path, job_count: int, fault_count: int, seed: int) -> dict[str, Any]:
    """Run `job_count` jobs under `fault_count` faults, and return the summary."""
    rng = Random(seed)
    start_time = time.monotonic()
    finished = threading.Event()
    settings = {"lease_seconds": LEASE_SECONDS, "checkpoint_seconds": 0.5, "stall_seconds": 20}
    pool = ThreadPoolExecutor(job_count + 1)
    with start_testbed(home, **settings) as testbed:
        workload = Workload(testbed, pool)
        injector = FaultInjector(testbed, rng)
        pool.submit(workload.watch_devices, finished)
        kinds = list(injector.faults)
        pending_jobs = list(islice(cycle(JOBS), job_count))
        # Consecutive permutations give every kind of fault the same frequency.
        permutations = [rng.sample(kinds, len(kinds)) for _ in range(fault_count)]
        fault_sequence = list(islice(chain.from_iterable(permutations), fault_count))
        faults_while_training = 0
        for index, kind in enumerate(fault_sequence):
            # Submit jobs evenly over the faults, or earlier if the cluster would be idle.
            while pending_jobs and (
                len(workload.options) * fault_count <= index * job_count
                or not workload.count_unfinished_jobs()
            ):
                workload.submit(pending_jobs.pop(0))
            workload.wait_for_training(120)
            time.sleep(rng.random())
            print(f"{time.strftime('%X')} {index + 1}: {kind}", file=sys.stderr, flush=True)
            faults_while_training += bool(find_rank_processes())
            injector.faults[kind]()
        for options in pending_jobs:
            workload.submit(options)
        while workload.count_unfinished_jobs():
            workload.wait_for_training(120)
        finished.set()
        violations = [*workload.violations, *workload.find_violations()]
        attempt_count = workload.count_attempts()
        violations += find_leaked_processes("cnasv.worker")
    return {
        "jobs": len(workload.options),
        "attempts": attempt_count,
        "faults": Counter(fault_sequence),
        "faults_while_ranks_ran": faults_while_training,
        "seconds": round(time.monotonic() - start_time),
        "violations": violations + find_leaked_processes(""),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=50)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--home", type=Path, help="A new directory for the logs.")
    arguments = parser.parse_args()
    enter_namespaces()
    home = arguments.home or Path(mkdtemp(prefix="cnasv-faults-"))
    try:
        result = run_fault_injection(home, arguments.jobs, arguments.faults, arguments.seed)
    except BaseException:
        sys.excepthook(*sys.exc_info())
        os._exit(1)  # The event stream threads would keep the namespaces alive.
    print(json.dumps(result))
    sys.exit(bool(result["violations"]))


if __name__ == "__main__":
    main()
