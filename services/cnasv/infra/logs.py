"""Structured logging: one JSON object per line, on standard error."""

import logging

from pythonjsonlogger.json import JsonFormatter


def configure_json_logging(role: str) -> None:
    """Send all logs and warnings to standard error as JSON, tagged with `role`."""
    handler = logging.StreamHandler()
    handler.setFormatter(
        JsonFormatter(
            ["levelname", "name", "message"],
            rename_fields={"levelname": "level", "name": "logger"},
            static_fields={"role": role},
            timestamp="time",
        )
    )
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    logging.captureWarnings(True)
    for logger_name in ("alembic", "celery.app.trace", "celery.worker.strategy"):
        logging.getLogger(logger_name).setLevel(logging.WARNING)
