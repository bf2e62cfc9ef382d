"""Run the cluster of docker-compose.yml without Docker: PostgreSQL, Redis, MinIO and all roles.

Unrecognized options, such as --port and --slots, are passed to `cnasv up`.
"""

import argparse
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from deploy.servers import ProgramNotFoundError, start_servers

MIN_UPTIME_SECONDS = 10
"""If `cnasv up` exits sooner than this, it is misconfigured and is not restarted."""


def main() -> int:
    """Start the servers, supervise `cnasv up` and return its exit code."""
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--home", type=Path, default=Path("~/.cnasv-cluster"))
    parser.add_argument(
        "--address", default="127.0.0.1", help="Where the three servers listen, for other workers."
    )
    parser.add_argument(
        "--ports", type=int, nargs=3, default=[15432, 16379, 19000], metavar=("SQL", "REDIS", "S3")
    )
    arguments, forwarded_arguments = parser.parse_known_args()
    home = arguments.home.expanduser().resolve()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with start_servers(home, arguments.address, arguments.ports):
        command = [sys.executable, "-m", "cnasv", "up", "--home", str(home), *forwarded_arguments]
        environment = os.environ | {"CNASV_SECRETS_DIR": str(home / "secrets")}
        while True:
            start_time = time.monotonic()
            process = subprocess.Popen(command, env=environment, start_new_session=True)
            for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                if signal.getsignal(signal_number) != signal.SIG_IGN:  # nohup ignores SIGHUP.
                    signal.signal(signal_number, lambda *_, child=process: child.terminate())
            # Remote workers depend on the servers, so a role's crash must not stop them.
            exit_code = process.wait()
            if exit_code == 0 or time.monotonic() - start_time < MIN_UPTIME_SECONDS:
                return exit_code


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (ProgramNotFoundError, RuntimeError) as error:
        sys.exit(f"Error: {error}")
