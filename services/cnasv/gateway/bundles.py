"""A job's artifacts: the files that its worker stored, and two that the gateway generates."""

import json
import logging
import time
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, TYPE_CHECKING, NamedTuple

from cnasv.domain.history import read_downsampled_events
from cnasv.errors import ConflictError, NotFoundError
from cnasv.gateway.mistakes import Mistakes
from cnasv.gateway.report_page import render_report
from cnasv.infra import tables
from cnasv.infra.backends import Backends
from cnasv.infra.store import CHUNK_BYTES, ObjectStore
from cnasv.schemas import BUNDLE_ZIP
from nas_core.schema.bundle import (
    ARCHITECTURE_FILE,
    MASK_ARCHIVE_FILE,
    ONNX_FILE,
    PREDICTIONS_FILE,
    REPORT_FILE,
    REPORT_PAGE_FILE,
)
from nas_core.schema.events import BestNetworkChanged

if TYPE_CHECKING:
    from nas_core.inference.predictor import Predictor

_ZIP_END_BYTES = 22
_ZIP_MEMBER_BYTES = 76
"""The overhead of an uncompressed zip, besides two copies of each member's name."""

log = logging.getLogger(__name__)


class ArtifactContent(NamedTuple):
    """An artifact's size in bytes, and a lazy iterator over its content."""

    size: int
    chunks: Iterator[bytes]


@dataclass(frozen=True)
class Bundle:
    """The artifacts of one job.

    A finished job is immutable, so derived results are cached by job id. A preview has no test
    results, and therefore neither a report page nor mistakes.
    """

    backends: Backends
    job_id: str
    job: tables.Job = field(compare=False)
    stored_files: tables.Json = field(compare=False)
    include_images: bool = field(default=False, compare=False)
    """Whether `report.html` embeds the test images and masks of the worst mistakes."""

    @classmethod
    def from_job(
        cls, backends: Backends, job: tables.Job, include_images: bool = False
    ) -> "Bundle":
        """Return the job's bundle. Raise `ConflictError` if it has not published one."""
        if job.bundle is None:
            raise ConflictError(f"Job {job.id} has no model: it is in state {job.state}.")
        return cls(backends, job.id, job, job.bundle, include_images)

    @property
    def _is_final(self) -> bool:
        return self.job.state == "succeeded"

    def get_sizes(self) -> dict[str, int]:
        """Return the size in bytes of every artifact, by name."""
        sizes = {name: content.size for name, content in self._get_members().items()}
        zip_bytes = sum(_ZIP_MEMBER_BYTES + 2 * len(name) + size for name, size in sizes.items())
        return sizes | {BUNDLE_ZIP: zip_bytes + _ZIP_END_BYTES}

    def get_content(self, name: str) -> ArtifactContent:
        """Return an artifact. A stored file is not fetched until its chunks are read."""
        if name == BUNDLE_ZIP:
            return self._build_zip()
        if name == REPORT_PAGE_FILE and self._is_final:
            page = self._get_report_page()
            return ArtifactContent(len(page), iter([page]))
        chunks = self.backends.store.chunks(self._get_key(name))
        return ArtifactContent(self.stored_files[name]["bytes"], chunks)

    def read(self, name: str) -> bytes:
        """Return an artifact's whole content."""
        return b"".join(self.get_content(name).chunks)

    def get_predictor(self) -> "Predictor":
        """Return a cached single-threaded predictor for the job's model."""
        return _load_predictor(self.backends.store, self._get_key(ONNX_FILE))

    def copy_model(self, path: Path) -> None:
        """Download the ONNX model to `path`."""
        self.backends.store.get_file(self._get_key(ONNX_FILE), path)

    def get_mistakes(self) -> Mistakes:
        """Return the worst test predictions. There are none once the dataset is deleted."""
        if not self._is_final:
            raise ConflictError(
                f"Job {self.job_id} has not been tested: it is in state {self.job.state}."
            )
        return _find_mistakes(self, self._get_dataset().prefix)

    def _get_members(self) -> dict[str, ArtifactContent]:
        names = list(self.stored_files)
        if self._is_final:
            names.append(REPORT_PAGE_FILE)
        return {name: self.get_content(name) for name in names}

    def _get_report_page(self) -> bytes:
        dataset = self._get_dataset()
        render = partial(
            _render_report_page, self, self.job.name, dataset.name, self.include_images
        )
        if self.include_images:
            try:
                return render(dataset.prefix)
            # A failure to read the test images must not block the model's download.
            except Exception:
                log.exception("Rendering the report of job %s without its images", self.job_id)
        return render(None)

    def _get_dataset(self) -> tables.Dataset:
        with self.backends.transaction() as session:
            return session.get_one(tables.Dataset, self.job.dataset_id)

    def _get_key(self, name: str) -> str:
        if name not in self.stored_files:
            raise NotFoundError("artifact", name)
        return str(self.stored_files[name]["key"])

    def _build_zip(self) -> ArtifactContent:
        # Written to a seekable file, because some readers reject a streamed zip.
        with ExitStack() as cleanup_on_error:
            file = cleanup_on_error.enter_context(TemporaryFile())
            with zipfile.ZipFile(file, "w") as archive:
                for name, (size, chunks) in self._get_members().items():
                    member = zipfile.ZipInfo(name, time.gmtime(self.job.created_at)[:6])
                    member.file_size = size
                    member.external_attr = 0o644 << 16
                    with archive.open(member, "w") as stream:
                        stream.writelines(chunks)
            cleanup_on_error.pop_all()
        return ArtifactContent(file.tell(), _read_and_close(file))


def _read_and_close(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        while chunk := file.read(CHUNK_BYTES):
            yield chunk


@lru_cache(maxsize=4)
def _load_predictor(store: ObjectStore, key: str) -> "Predictor":
    from nas_core.inference.predictor import Predictor

    return Predictor(store.read(key), threads=1)


@lru_cache(maxsize=16)
def _find_mistakes(bundle: Bundle, dataset_prefix: str | None) -> Mistakes:
    from cnasv.gateway.error_analysis import find_mistakes

    if dataset_prefix is None:
        return Mistakes(worst=[], examined=0, colours=[])
    predictions = (
        bundle.stored_files.get(MASK_ARCHIVE_FILE) or bundle.stored_files[PREDICTIONS_FILE]
    )
    return find_mistakes(bundle.backends.store, dataset_prefix, predictions["key"])


@lru_cache(maxsize=8)
def _render_report_page(
    bundle: Bundle,
    job_name: str | None,
    dataset_name: str,
    include_images: bool,
    dataset_prefix: str | None,
) -> bytes:
    with bundle.backends.transaction() as session:
        events = read_downsampled_events(session, bundle.job)
    report_data = {
        "id": bundle.job_id,
        "name": job_name,
        "dataset": dataset_name or "a deleted dataset",
        # The page draws only the delivered network.
        "events": [event for event in events if event["kind"] != BestNetworkChanged.kind],
        "report": json.loads(bundle.read(REPORT_FILE)),
        "architecture": json.loads(bundle.read(ARCHITECTURE_FILE)),
        "mistakes": _find_mistakes(bundle, dataset_prefix).model_dump() if include_images else None,
    }
    return render_report(report_data)
