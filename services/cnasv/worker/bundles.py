"""Uploads a job's bundles and previews, and verifies the stored files."""

import logging
from dataclasses import asdict
from pathlib import Path

from cnasv.domain.attempts import Attempt
from cnasv.infra.backends import Backends
from cnasv.infra.store import ObjectStore
from cnasv.infra.tables import Json
from cnasv.schemas import Outcome, Previewed
from cnasv.worker.outbox import Outbox
from nas_core.schema.bundle import BUNDLE_FILES, read_report

log = logging.getLogger(__name__)


class CorruptBundleError(Exception):
    """A stored file differs from the local one."""


def store_bundle(store: ObjectStore, directory: Path, prefix: str) -> Json:
    """Upload and verify the bundle in `directory`. Return each file's key and size, by name."""
    bundle = {}
    for name in BUNDLE_FILES:
        path = directory / name
        if not path.exists():
            continue
        key = f"{prefix}/{name}"
        store.put_file(key, path)
        with path.open("rb") as file:
            if any(chunk != file.read(len(chunk)) for chunk in store.chunks(key)) or file.read(1):
                raise CorruptBundleError(f"The stored object {key} differs from the local file")
        bundle[name] = {"key": key, "bytes": path.stat().st_size}
    return bundle


def read_outcome(directory: Path) -> Outcome:
    """Return the summary of the bundle's report."""
    report = read_report(directory)
    metric = report["plan"]["metric"]
    return Outcome(**report, metric=metric, test_score=report["test"][metric])


class PreviewPublisher:
    """Publishes an attempt's previews, and keeps the last two in the store."""

    def __init__(self, backends: Backends, attempt: Attempt, outbox: Outbox) -> None:
        self._backends = backends
        self._attempt = attempt
        self._outbox = outbox
        self._stored_bundles: list[Json] = []

    def publish(self, directory: Path) -> None:
        """Store and publish a preview. The previous one stays, as it may be downloading."""
        store = self._backends.store
        attempt = self._attempt
        try:
            report = read_report(directory)
            self._stored_bundles.append(
                store_bundle(store, directory, f"{attempt.prefix}/{directory.name}")
            )
            with self._backends.transaction() as session:
                if not attempt.publish_preview(session, self._stored_bundles[-1]):
                    return
            score = report["validation"][report["plan"]["metric"]]
            self._outbox.add(asdict(Previewed(report["steps"], score)))
            while len(self._stored_bundles) > 2:
                for file in self._stored_bundles.pop(0).values():
                    store.delete(file["key"])
        except Exception as error:
            details = {"job": attempt.job_id, "error": str(error)}
            log.warning("Failed to store a preview; keeping the previous one", extra=details)
