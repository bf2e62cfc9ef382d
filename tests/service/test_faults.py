"""The fault-injection run of `benchmarks/faults.py`, at a small size."""

import json
import shutil
import subprocess
import sys

import pytest

from benchmarks.faults import JOBS
from benchmarks.testbed import UNSHARE_COMMAND
from tests.requirements import require_horovod, require_programs, skip_or_fail
from tests.samples import ROOT
from tests.service.processes import CLEAN_ENVIRONMENT


@pytest.mark.timeout(600)
def test_two_rank_jobs_of_every_strategy_survive_every_fault(tmp_path):
    require_horovod()
    require_programs("initdb", "redis-server", "minio")
    if (
        not shutil.which("ip")
        or subprocess.run([*UNSHARE_COMMAND.split(), "true"], check=False).returncode
    ):
        skip_or_fail("This needs `ip`, and Linux's user namespaces")
    assert len({job["strategy"] for job in JOBS[:7] if job.get("devices") == 2}) == 5
    options = "--jobs", "7", "--faults", "12", "--home", tmp_path / "home"
    command = [sys.executable, "-m", "benchmarks.faults", *options]
    process = subprocess.run(
        command, cwd=ROOT, env=CLEAN_ENVIRONMENT, capture_output=True, text=True, check=False
    )
    assert process.returncode == 0, process.stdout + process.stderr
    result = json.loads(process.stdout)
    assert (result["violations"], result["jobs"], len(result["faults"])) == ([], 7, 12)
    assert result["attempts"] > result["jobs"]
