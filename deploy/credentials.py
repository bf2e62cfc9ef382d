"""Generate a cluster's passwords once, and write them in the formats that its programs read.

The files named cnasv_* are settings for CNASV_SECRETS_DIR.
"""

import argparse
import secrets
from pathlib import Path


def write_credentials(directory: Path, postgres: str, redis: str, minio: str) -> None:
    """Write the passwords, and the URLs and configuration that contain them, to `directory`.

    `postgres`, `redis` and `minio` are HOST:PORT. They may change between calls, but existing
    passwords are kept.
    """
    directory.mkdir(parents=True, exist_ok=True)

    def get_or_create_secret(name: str, prefix: str = "") -> str:
        path = directory / name
        if not path.exists():
            temporary_path = directory / "partial"
            temporary_path.write_text(prefix + secrets.token_hex(24))
            temporary_path.rename(path)
        return path.read_text()

    get_or_create_secret("cnasv_admin_token", "cnasv_")
    postgres_password = get_or_create_secret("postgres")
    redis_password = get_or_create_secret("redis")
    minio_password = get_or_create_secret("minio")
    derived_files = {
        "cnasv_database_url": f"postgresql://cnasv:{postgres_password}@{postgres}/postgres",
        "cnasv_broker_url": f"redis://:{redis_password}@{redis}/0",
        "cnasv_store_url": f"http://cnasv:{minio_password}@{minio}/cnasv",
        # The database is the source of truth, so Redis persistence is disabled.
        "redis.conf": f'requirepass {redis_password}\nsave ""\n',
    }
    for name, content in derived_files.items():
        (directory / name).write_text(content)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    for server in ("postgres", "redis", "minio"):
        parser.add_argument(server, help="HOST:PORT")
    write_credentials(**vars(parser.parse_args()))
