"""Time a dataset's upload and import, and sample the gateway's memory during a large upload.

Set CNASV_STORE_URL to measure with an S3 store.
"""

import argparse
import json
import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from cnasv.cli.launcher import launch_service
from cnasv.client import Client
from cnasv.infra.settings import load_settings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--gigabytes", type=int, default=2)
    arguments = parser.parse_args()
    results = {}
    with TemporaryDirectory() as temporary_directory:
        large_file = Path(temporary_directory, "large")
        with large_file.open("wb") as file:
            file.writelines(os.urandom(1 << 20) for _ in range(arguments.gigabytes << 10))
        os.sync()
        start = time.monotonic()
        with (
            launch_service(
                load_settings(home=Path(temporary_directory, "home")), port=0
            ) as service,
            Client(service.url, service.token) as client,
        ):
            results["start_seconds"] = time.monotonic() - start
            start = time.monotonic()
            dataset = client.upload(arguments.dataset)
            results["upload_seconds"] = time.monotonic() - start
            start = time.monotonic()
            results["images"] = sum(client.wait_for_import(dataset.id).report.splits.values())
            results["import_seconds"] = time.monotonic() - start
            start = time.monotonic()

            [gateway] = [
                child for child in psutil.Process().children() if "gateway" in child.cmdline()
            ]
            rss_samples = []
            client.upload(large_file, lambda *_: rss_samples.append(gateway.memory_info().rss))
            results["large_upload_seconds"] = time.monotonic() - start
            results["gateway_peak_mb"] = max(rss_samples) / 1e6
    print(json.dumps(results))


if __name__ == "__main__":
    main()
