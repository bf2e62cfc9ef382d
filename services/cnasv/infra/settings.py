"""The operator's settings, read from CNASV_* environment variables."""

import hashlib
import os
import secrets
import socket
from pathlib import Path
from typing import Any

from pydantic import Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from cnasv.infra.home import make_private_file, make_private_home
from cnasv.schemas import WORKER_PATTERN
from nas_core.core.errors import InputError


class Settings(BaseSettings):
    """Every setting of the gateway, the monitor and the worker."""

    model_config = SettingsConfigDict(env_prefix="CNASV_", env_ignore_empty=True)

    home: Path = Path("~/.cnasv")
    database_url: SecretStr | None = None
    broker_url: SecretStr | None = None
    store_url: SecretStr | None = None
    admin_token: SecretStr | None = None
    worker_name: str | None = Field(None, pattern=WORKER_PATTERN)
    slots: int = Field(1, ge=1, le=1024)
    """The number of jobs that share the cores of a machine without a GPU."""
    lease_seconds: float = Field(20, ge=2)
    checkpoint_seconds: float = Field(30, gt=0)
    stall_seconds: float = Field(60, ge=1)
    interface: str | None = None
    """The network interface for multi-machine jobs. Without it, the worker runs none."""
    horovod: bool = True
    pretrained_dir: Path | None = None
    """Its subdirectories are models that jobs may name, besides those on Hugging Face."""
    cache_bytes: int = Field(100 << 30, ge=0)
    max_upload_bytes: int = Field(300 << 30, ge=1)

    @field_validator("home")
    @classmethod
    def _resolve_home(cls, home: Path) -> Path:
        return home.expanduser().resolve()

    def make_home(self) -> Path:
        """Create the home directory, and make its data (images, admin token) private."""
        make_private_home(self.home)
        return self.home

    def get_worker_name(self) -> str:
        """Return a name that is stable, so that a restarted worker frees its old leases."""
        home_digest = hashlib.sha256(os.fsencode(self.home)).hexdigest()[:6]
        return self.worker_name or f"{socket.gethostname()}-{home_digest}"

    def touch_health_file(self, role: str) -> None:
        """Update the file whose age a container's health check tests."""
        (self.home / f"{role}.healthy").touch()

    def get_admin_token(self) -> str:
        """Return the configured admin token, or else one that is generated and kept in `home`."""
        if self.admin_token:
            return self.admin_token.get_secret_value()
        path = make_private_file(self.make_home() / "admin-token")
        if not path.read_text().strip():
            path.write_text(generate_secret())
        return path.read_text().strip()


def generate_secret() -> str:
    """Return a new random token."""
    return f"cnasv_{secrets.token_urlsafe(32)}"


def load_settings(**flags: Any) -> Settings:
    """Load and validate the settings.

    In order of precedence: `flags` that are not None, the environment, and the files in
    CNASV_SECRETS_DIR.
    """
    secrets_directory = os.environ.get("CNASV_SECRETS_DIR")
    if secrets_directory and not Path(secrets_directory).is_dir():
        raise InputError(f"CNASV_SECRETS_DIR must be a directory, got {secrets_directory}.")
    try:
        overrides = {name: value for name, value in flags.items() if value is not None}
        overrides["_secrets_dir"] = secrets_directory or None
        return Settings(**overrides)
    except ValidationError as error:
        first_error = error.errors()[0]
        raise InputError(
            f"Invalid setting {first_error['loc'][0]}: {first_error['msg']}."
        ) from None
