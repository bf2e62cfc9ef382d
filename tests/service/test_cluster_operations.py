"""Operating the cluster that `make cluster` starts, and checking its Compose file."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

import httpx2
from prometheus_client.parser import text_string_to_metric_families

from deploy.servers import find_free_port
from tests.requirements import require_programs
from tests.samples import ROOT
from tests.service.polling import wait_until
from tests.service.processes import CLEAN_ENVIRONMENT, Service, filter_alive, find_descendants
from tests.sockets import get_local_addresses


@contextmanager
def run_cluster(home):
    require_programs("initdb", "redis-server", "minio")
    options = (
        "--home",
        home,
        "--port",
        0,
        "--slots",
        2,
        "--ports",
        *(find_free_port() for _ in "123"),
    )
    command = [sys.executable, "-m", "deploy.cluster", *map(str, options)]
    environment = CLEAN_ENVIRONMENT | {"CNASV_WORKER_NAME": "w", "CNASV_LEASE_SECONDS": "8"}
    with subprocess.Popen(
        command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            yield Service(process, process.stdout.readline().split()[-1])
            child_processes = find_descendants(process)
        finally:
            process.terminate()
    wait_until(lambda: not filter_alive(child_processes), 10)


def test_controlling_a_two_rank_job_across_backup_and_restore(shapes_directory, tmp_path):
    with run_cluster(tmp_path / "home") as service:
        client = service.client()
        dataset = client.upload(shapes_directory).id
        oversized_job = client.submit(dataset, devices=3).id
        options = "--devices", 2, "--budget", "1h", "--max-params", 9000, "--strategy", "baseline"
        job = service.run_command("submit", dataset, *options).stdout.strip()
        next(event for _, event in client.events(job) if event.kind == "progress")
        ranks = find_descendants(service.process, "worker.rank")
        sockets = get_local_addresses(*ranks)
        assert (len(ranks), sockets) == (2, {"127.0.0.1"})
        assert "can never start" in service.run_command("queue").stdout
        service.run_command("change", job, "--budget", "3h")
        next(
            event
            for _, event in client.events(job)
            if event.kind == "progress" and event.seconds_left > 10_000
        )

        metrics = httpx2.get(f"{service.url}/metrics", trust_env=False).text
        counts = {
            (sample.name, sample.labels.get("state")): sample.value
            for family in text_string_to_metric_families(metrics)
            for sample in family.samples
        }
        assert [counts["cnasv_jobs", state] for state in ("queued", "running")] == [1, 1]
        assert counts["cnasv_devices", "leased"] == 2
        client.delete_job(oversized_job)

        service.run_command("drain", "w")
        wait_until(lambda: "draining" in (client.job(job).waiting or ""))
        assert not filter_alive(ranks)
    logs = [
        (tmp_path / "home" / "logs" / f"{role}.log").read_text() for role in ("worker", "monitor")
    ]
    entries = [json.loads(line) for log in logs for line in log.splitlines()]
    assert {"role": "worker", "job": job, "message": "A job is running"}.items() <= next(
        entry for entry in entries if entry.get("job") == job
    ).items()

    restored = shutil.copytree(tmp_path / "home", tmp_path / "restored")
    shutil.rmtree(tmp_path / "home")
    with run_cluster(restored) as service:
        client = service.client()
        events = []
        service.run_command("finish", job)
        service.run_command("drain", "w", "--undo")
        client.wait(job, events.append)
        report = json.loads((client.download(job, tmp_path / "model") / "report.json").read_text())
        assert any(event.kind == "resumed" for event in events)
        assert (report["finished_early"], report["devices"]) == (True, 2)
        assert report["collectives"] == ("horovod" if client.workers()[0].horovod else "torch")

        service.run_command("delete", "job", job)
        service.run_command("delete", "dataset", dataset)
        directories = restored / "minio" / "cnasv", restored / "workers" / "w" / "datasets"
        wait_until(
            lambda: (
                not any(
                    path.is_file() for directory in directories for path in directory.rglob("*")
                )
            ),
            30,
            OSError,
        )


def load_compose_services(*options):
    [program] = require_programs("docker-compose")
    command = [program, "-f", "docker-compose.yml", *options, "config", "--format", "json"]
    environment = os.environ | {"CNASV_ADDRESS": "10.0.0.1"}
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, check=True)
    return json.loads(result.stdout)["services"]


def test_the_compose_file_publishes_only_the_gateway_and_holds_no_password():
    services = load_compose_services("--profile", "gpu")
    assert set(services) - set(load_compose_services()) == {"gpu-worker"}
    assert [name for name, service in services.items() if "ports" in service] == ["gateway"]
    assert [name for name, service in services.items() if "healthcheck" not in service] == [
        "credentials"
    ]
    for service in services.values():
        password_variables = [name for name in service.get("environment", {}) if "PASSWORD" in name]
        assert all(name.endswith("_FILE") for name in password_variables)
        if build := service.get("build"):
            assert "\nUSER cnasv\n" in (ROOT / build["dockerfile"]).read_text()
    networked = load_compose_services("-f", "deploy/compose.network.yml")
    assert networked["redis"]["ports"][0]["host_ip"] == "10.0.0.1"
