"""The exceptions that callers of the library handle."""

import errno
from dataclasses import dataclass

MAX_OOM_RETRY_COUNT = 8
"""How many times a job that runs out of memory is retried, each time with half the batch size."""
OUT_OF_MEMORY_MESSAGE = (
    "This job runs out of memory even with the smallest batches. Set max_params, "
    "or choose a smaller space or architecture."
)


class InputError(ValueError):
    """Invalid input from the user. The message says what to change, and needs no traceback."""


@dataclass(frozen=True)
class ImportQuestion:
    """An import option that the user must set, in a form that the dashboard can prompt for."""

    option: str
    """The name of a field of `ImportOptions`."""
    candidates: list[str]
    """The allowed values. If it is empty, the value is free text."""


class AmbiguousDatasetError(InputError):
    """A dataset has several interpretations, and the answer to `question` selects one."""

    def __init__(self, message: str, question: ImportQuestion) -> None:
        super().__init__(message)
        self.question = question


class RetryableOutOfMemoryError(Exception):
    """A job ran out of memory, and can resume from its checkpoint with half the batch size."""


class PeerLostError(Exception):
    """Another rank of the job has exited or is unreachable."""


class DownloadError(OSError):
    """A download failed for a reason other than the user's input, and may succeed on retry."""


class JobStoppedError(Exception):
    """A job received a stop request, and has written a checkpoint to resume from."""


def is_disk_full(error: BaseException) -> bool:
    """Return whether `error` reports a full file system or an exceeded disk quota."""
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
