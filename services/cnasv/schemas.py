"""The API's request and response models. Options, events and reports come from `nas_core`."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, with_config

from nas_core.core.errors import ImportQuestion
from nas_core.data.options import ImportOptions
from nas_core.schema import events
from nas_core.schema.options import JobOptions, Metric
from nas_core.schema.reports import DatasetReport

DatasetState = Literal["importing", "ready", "failed"]
JobState = Literal["queued", "running", "paused", "succeeded", "failed", "cancelled"]
TERMINAL_STATES: tuple[JobState, ...] = ("succeeded", "failed", "cancelled")
Fault = Literal["input", "service"]
"""Who must act on an error: the user (`input`) or the operator (`service`)."""

StopRequest = Literal["pause", "cancel", "requeue"]
DeviceKind = Literal["cpu", "gpu"]

BUNDLE_ZIP = "bundle.zip"
ID_PATTERN = "^[0-9a-zA-Z]{1,40}$"
SHA256_PATTERN = "^[0-9a-f]{64}$"
WORKER_PATTERN = r"^[\w.-]{1,100}$"
MAX_NAME_LENGTH = 200
PART_BYTES = 4 << 20
Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME_LENGTH, pattern=r"^[^\x00-\x1f]*$")]


def sanitize_upload_name(file_name: str) -> str:
    """Return `file_name` without unprintable characters, cut to `MAX_NAME_LENGTH`."""
    return "".join(filter(str.isprintable, file_name))[-MAX_NAME_LENGTH:] or "upload"


def combine_part_hashes(part_hashes: Iterable[str]) -> str:
    """Return a dataset's `content` hash, given its parts' SHA-256 digests in order."""
    return hashlib.sha256("".join(part_hashes).encode()).hexdigest()


class _OrmModel(BaseModel):
    model_config = ConfigDict(from_attributes=True)


class _StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Dataset(_OrmModel):
    """An uploaded dataset and the state of its import."""

    id: str
    name: str
    state: DatasetState
    waiting: str | None
    """Why the import has not started."""
    bytes: int
    content: str
    """A hash that is equal for identical uploads that use the default part size."""
    options: ImportOptions
    done: float
    """The completed fraction of the import."""
    error: str | None
    fault: Fault | None
    question: ImportQuestion | None
    """If the layout is ambiguous, the option that resolves it and its candidates."""
    created_at: datetime
    report: DatasetReport | None


@with_config(extra="forbid")
@dataclass(frozen=True, kw_only=True)
class ImportRequest(ImportOptions):
    """The options with which to import an upload."""


class UploadLimits(BaseModel):
    """The size limits of a multipart upload."""

    part_bytes: int
    """The recommended part size. Identical parts are stored once."""
    max_upload_bytes: int


class Part(_OrmModel):
    """One stored part of an upload."""

    sha256: str
    bytes: int


class UploadRequest(_StrictModel):
    """Creates a dataset from uploaded parts, given by their SHA-256 digests in order."""

    name: Name
    parts: list[Annotated[str, Field(pattern=SHA256_PATTERN)]] = Field(min_length=1)
    options: ImportRequest = ImportRequest()


@with_config(extra="forbid")
@dataclass(frozen=True, kw_only=True)
class JobRequest(JobOptions):
    """A job to submit: its dataset, its name and its options."""

    dataset_id: Annotated[str, Field(pattern=ID_PATTERN)]
    name: Name | None = None


class JobChange(_StrictModel):
    """The fields of a job to update. Omitted fields are unchanged."""

    budget: str | None = None
    """The new total budget, including the time already spent."""
    priority: int | None = None
    name: Name | None = None


class Outcome(BaseModel):
    """The summary of a job's `report.json`."""

    metric: Metric
    test_score: float
    parameters: int
    latency_ms: float
    seconds: float


class Job(_OrmModel):
    """A training job and its current state."""

    id: str
    name: str | None
    user: str
    dataset_id: str
    state: JobState
    waiting: str | None
    """Why a queued job has not started."""
    request: StopRequest | None
    """The stop request that a running job has not acted on yet."""
    finishing: bool
    """The job has been asked to finish early, with its best network so far."""
    attempt: int
    options: JobOptions
    done: float
    seconds_left: float | None
    error: str | None
    fault: Fault | None
    outcome: Outcome | None
    has_model: bool
    """Artifacts exist: the final bundle, or a preview until the job succeeds."""
    created_at: datetime


@dataclass(frozen=True)
class StateChanged:
    """The event for a job's state transition."""

    state: JobState
    reason: str | None = None
    kind: Literal["state"] = "state"


@dataclass(frozen=True)
class Previewed:
    """The job's artifacts are now those of the best network so far."""

    step: int
    score: float
    kind: Literal["previewed"] = "previewed"


JobEvent = Annotated[events.Event | StateChanged | Previewed, Field(discriminator="kind")]


class Artifact(BaseModel):
    """A downloadable file of a job."""

    name: str
    bytes: int


class Prediction(BaseModel):
    """The predicted class of one image."""

    label: str
    probabilities: dict[str, float]


class MaskPrediction(BaseModel):
    """The predicted segmentation mask of one image."""

    mask_png: str
    """In base64. Its values are those of the training masks."""
    probability: float
    shares: dict[str, float]


class Device(_OrmModel):
    """A GPU or CPU slot, and the job that has leased it."""

    id: str
    kind: DeviceKind
    name: str
    obstacle: str | None
    """Why the device cannot be leased, such as use by another program."""
    utilisation: float | None
    """From 0 to 1."""
    memory_used_mb: float | None
    memory_total_mb: float | None
    user: str | None = None
    job_id: str | None = None
    """Shown only to the job's owner and to admins."""


class Worker(BaseModel):
    """A registered worker and its devices."""

    name: str
    alive: bool
    draining: bool
    networked: bool
    """Whether it can run a distributed job together with other workers."""
    horovod: bool
    devices: list[Device]


class QueueEntry(_OrmModel):
    """A running or queued job, as any user may see it."""

    job_id: str | None = None
    """Shown only to the job's owner and to admins."""
    user: str
    state: Literal["running", "queued"]
    devices: int
    priority: int
    seconds_left: float | None
    waiting: str | None


class TokenRequest(_StrictModel):
    """Creates a token, and its user if necessary."""

    user: str = Field(pattern=r"^[\w.@ -]{1,64}$")
    admin: bool = False


class Token(BaseModel):
    """A token's metadata, without its secret."""

    id: str
    user: str
    admin: bool
    created_at: datetime


class NewToken(Token):
    """A newly created token, with its secret."""

    token: str
    """Shown once; only its hash is stored."""


class Problem(BaseModel):
    """An RFC 9457 problem document."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
