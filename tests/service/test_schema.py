"""Requests generated from the OpenAPI schema never cause a server error."""

import subprocess
import sys
from pathlib import Path


def test_schemathesis_finds_no_server_error(service, shapes_directory, tmp_path):
    client = service.client()
    job = client.wait(client.submit(client.upload(shapes_directory).id, steps=5).id)
    client.drain(client.workers()[0].name)  # Otherwise the generated jobs would run.
    known_ids = {"job_id": job.id, "dataset_id": job.dataset_id, "token_id": "unknown"}
    lines = ["[parameters]", *(f'"path.{name}" = "{value}"' for name, value in known_ids.items())]
    # First with existing ids and no deletions, then with generated ids and deletions.
    for settings, excluded_pattern in [(lines, "^delete_"), ([], "^revoke_token|^stream_events")]:
        (tmp_path / "schemathesis.toml").write_text("\n".join(settings))
        command = [
            *(Path(sys.executable).with_name("schemathesis"), "run", f"{service.url}/openapi.json"),
            *("--header", f"Authorization: Bearer {service.token}", "--phases", "fuzzing"),
            *("--checks", "not_a_server_error", "--seed", "0", "--max-examples", "10"),
            *("--exclude-operation-id-regex", f"{excluded_pattern}|^undrain"),
        ]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stdout
        assert client.workers()[0].draining
