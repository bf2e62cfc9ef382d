"""Classifies why an attempt failed, and sets the retry limit for each cause."""

from dataclasses import dataclass
from typing import Literal

from cnasv.schemas import Fault
from nas_core.core.errors import (
    AmbiguousDatasetError,
    DownloadError,
    ImportQuestion,
    InputError,
    PeerLostError,
    RetryableOutOfMemoryError,
    is_disk_full,
)

FailureCause = Literal["input", "error", "interruption", "memory", "peer", "disk_space"]
"""Why an attempt failed.

- `input`: the user's dataset or options are invalid.
- `error`: the job or import itself raised an exception or crashed.
- `interruption`: a process or worker died or hung, or a server was unavailable.
- `memory`: it ran out of GPU or host memory.
- `peer`: a rank lost its connection to another.
- `disk_space`: an import is too large for one worker's disk.
"""

MAX_ERROR_COUNT = 3
MAX_INTERRUPTION_COUNT = 10
"""Both limits count consecutive failures. Storing a checkpoint resets the counts."""
MAX_MESSAGE_LENGTH = 2000


@dataclass(frozen=True)
class AttemptFailure:
    """The reason why one attempt at a job or an import failed."""

    message: str
    cause: FailureCause
    question: ImportQuestion | None = None
    suspects_nccl: bool = False
    """The error mentions NCCL, or is a hang or an abort, which NCCL failures also cause."""

    @property
    def counter_name(self) -> Literal["error_count", "interruption_count"]:
        """The attribute of a `Job` or `Dataset` row that counts failures of this cause."""
        return "error_count" if self.cause in ("input", "error") else "interruption_count"

    @property
    def max_count(self) -> int:
        """The failure count at which the job or import is no longer retried."""
        return {"input": 1, "error": MAX_ERROR_COUNT}.get(self.cause, MAX_INTERRUPTION_COUNT)

    @property
    def fault(self) -> Fault:
        """Whether the user's input or the service is responsible."""
        return "input" if self.cause == "input" else "service"

    @property
    def sanitized_message(self) -> str:
        """`message` without NULs or lone surrogates (from file names), which PostgreSQL rejects."""
        encodable = self.message.encode(errors="backslashreplace").decode()
        return encodable.replace("\0", "")[:MAX_MESSAGE_LENGTH]


LEASE_EXPIRED = AttemptFailure(
    "The worker stopped responding, and its lease expired.", "interruption"
)
DISK_FULL = AttemptFailure("The worker's disk is full.", "interruption")
STORE_FULL = AttemptFailure("The object store is full.", "interruption")
OUT_OF_MEMORY = AttemptFailure("The process ran out of memory.", "memory")


def _mentions_nccl(error: Exception) -> bool:
    return "nccl" in str(error).lower()


def classify_error(error: Exception) -> AttemptFailure | None:
    """Return the failure that `error` represents, or None if `error` is unexpected."""
    match error:
        case InputError():
            question = error.question if isinstance(error, AmbiguousDatasetError) else None
            return AttemptFailure(str(error), "input", question)
        case RetryableOutOfMemoryError() | MemoryError():
            return OUT_OF_MEMORY
        case PeerLostError():
            message = f"The connection between ranks was lost: {error}"
            return AttemptFailure(message, "peer", suspects_nccl=_mentions_nccl(error))
        case RuntimeError() if _mentions_nccl(error):  # CUDA may report it after the collective.
            return AttemptFailure(f"NCCL failed: {error}", "peer", suspects_nccl=True)
        case DownloadError():
            return AttemptFailure(str(error), "interruption")
    return DISK_FULL if is_disk_full(error) else None
