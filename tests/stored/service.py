"""Writers of the fixtures that the service and `cnasv run` produce."""

import shutil
import signal
import subprocess

from cnasv.infra.store import open_store
from deploy.servers import find_free_port, find_program, start_servers
from tests.samples import make_scene_files, make_shape_files, write_directory
from tests.service.polling import wait_until
from tests.service.processes import run_service, start_cli

TOKEN = "the-token-of-a-test-fixture"
ENVIRONMENT = {"CNASV_ADMIN_TOKEN": TOKEN, "CNASV_WORKER_NAME": "then"}
OPTIONS = {"strategy": "evolution", "max_params": 4000, "batch_size": 16}
RUN_ARGUMENTS = ["run", "images", "--out", "model", "--steps", 400, "--max-params", 4000]


def write_embedded(output, scratch):
    """Write the home directory of `cnasv up`, and the bundle of its finished job."""
    with run_service(output / "home", ENVIRONMENT) as service:
        client = service.client()
        finished = submit_jobs(client, write_shapes(scratch), steps=200, paused_steps=1500)
        client.download(finished.id, output / "bundle")
    (output / "bundle" / "report.html").unlink()
    remove_regenerated_files(output / "home")


def write_cluster(output, scratch):
    """Write a `pg_dump` and the bucket's objects, for a segmentation dataset."""
    images = write_directory(
        scratch / "images", make_scene_files(20) | {"classes.txt": b"ground\nred\ngreen\n"}
    )
    secrets = scratch / "servers" / "secrets"
    with start_servers(secrets.parent, "127.0.0.1", [find_free_port() for _ in range(3)]):
        with run_service(
            scratch / "home", ENVIRONMENT | {"CNASV_SECRETS_DIR": str(secrets)}
        ) as service:
            submit_jobs(service.client(), images, steps=60, paused_steps=300)
        url = (secrets / "cnasv_database_url").read_text()
        subprocess.run([find_program("pg_dump"), "--file", output / "dump.sql", url], check=True)
        store = open_store((secrets / "cnasv_store_url").read_text())
        for prefix in ("datasets", "jobs", "parts"):
            for key in store.list_keys(prefix):
                path = output / "bucket" / key
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(store.read(key))


def write_interrupted_run(output, scratch):
    """Write a dataset, and the output directory of a `cnasv run` that Ctrl-C stopped."""
    write_shapes(output)
    with start_cli(*RUN_ARGUMENTS, cwd=output, stderr=subprocess.PIPE) as process:
        next(line for line in process.stderr if "best model so far" in line)
        process.send_signal(signal.SIGINT)
        process.communicate()
    remove_regenerated_files(output / "model" / ".cnasv-run")


def write_shapes(directory):
    counts = dict.fromkeys(["across", "checked", "down"], 30)
    return write_directory(directory / "images", make_shape_files(counts, (12, 12)))


def submit_jobs(client, images, steps, paused_steps):
    """Run one job to its end and pause another after its first preview. Return the first."""
    dataset = client.upload(images)
    finished = client.wait(client.submit(dataset.id, name="finished", steps=steps, **OPTIONS).id)
    paused = client.submit(dataset.id, name="paused", steps=paused_steps, **OPTIONS)
    next(event for _, event in client.events(paused.id) if event.kind == "previewed")
    client.pause(paused.id)
    wait_until(lambda: client.job(paused.id).state == "paused")
    return finished


def remove_regenerated_files(home):
    for path in home.iterdir():
        if path.name.startswith(("state.db", "store")):
            continue
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
