"""The typed messages between a worker and its subprocesses, each encoded as one line of JSON.

A subprocess reads its config from a file at start-up. After that, the worker writes
`ControlMessage`s to its standard input, and it writes `ChildMessage`s to its standard output.
"""

import json
import os
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, cast

from pydantic import TypeAdapter

from cnasv.failures import AttemptFailure
from nas_core.core.serialization import ByKind, JsonObject
from nas_core.schema.reports import Collectives

Endpoint = tuple[str, int]
"""The address and port of rank 0's rendezvous server."""


@dataclass(frozen=True, kw_only=True)
class ImporterConfig:
    """The config of the subprocess that imports a dataset."""

    upload_path: Path
    output_directory: Path
    dataset_name: str
    options: JsonObject
    """The stored fields of `ImportOptions`."""


@dataclass(frozen=True, kw_only=True)
class RankProcessConfig:
    """The config of the subprocess that trains one rank of a job."""

    device: str
    """The id of the leased device. It identifies the process to an operator."""
    dataset_directory: Path
    workspace: Path
    bundle_directory: Path
    pretrained_path: Path | None
    options: JsonObject
    """The stored fields of `JobOptions`."""
    oom_retry_count: int
    rank: int
    world_size: int
    collectives: Collectives
    use_nccl: bool
    network_interface: str
    network_address: str
    cpu_slot_count: int
    """The number of devices among which this machine's cores are divided."""
    checkpoint_seconds: float
    stall_seconds: float
    started_at: float
    """The `time.monotonic` value from which the job's budget is counted."""


@dataclass(frozen=True, kw_only=True)
class ControlMessage:
    """The worker's current requests. Every one also confirms that the lease is still held."""

    stop: bool = False
    finish: bool = False
    budget_seconds: float | None = None
    rendezvous_endpoint: Endpoint | None = None


@dataclass(frozen=True)
class Heartbeat:
    """The subprocess is alive."""

    kind: Literal["heartbeat"] = "heartbeat"


@dataclass(frozen=True)
class ImportProgress:
    """The importer has completed the fraction `done` of its work."""

    done: float
    kind: Literal["import_progress"] = "import_progress"


@dataclass(frozen=True)
class EventEmitted:
    """Rank 0 has emitted a job event. `body` is the JSON to store."""

    body: JsonObject
    kind: Literal["event"] = "event"


@dataclass(frozen=True)
class CheckpointWritten:
    """Rank 0 has written a complete checkpoint."""

    directory: Path
    step: int
    needs_pretrained: bool
    """Resuming from this checkpoint requires the pretrained weights."""
    kind: Literal["checkpoint"] = "checkpoint"


@dataclass(frozen=True)
class PreviewWritten:
    """Rank 0 has exported the best network so far as a bundle."""

    directory: Path
    kind: Literal["preview"] = "preview"


@dataclass(frozen=True)
class RendezvousOpened:
    """Rank 0 is waiting at `endpoint` for the other ranks."""

    endpoint: Endpoint
    kind: Literal["rendezvous"] = "rendezvous"


ExitStatus = Literal["finished", "stopped", "failed"]


@dataclass(frozen=True)
class ChildResult:
    """The last message of a subprocess. One that crashes or is killed sends none."""

    status: ExitStatus
    failure: AttemptFailure | None = None
    kind: Literal["result"] = "result"


ProgressMessage = (
    ImportProgress | EventEmitted | CheckpointWritten | PreviewWritten | RendezvousOpened
)
ChildMessage = ProgressMessage | Heartbeat | ChildResult
_TAGGED_CHILD_MESSAGE = Annotated[ChildMessage, ByKind()]


def encode_message(message: Any) -> bytes:
    """Return a config or a message as one line of JSON."""
    return f"{json.dumps(asdict(message), default=os.fspath)}\n".encode()


def decode_message[Message](message_type: type[Message], line: bytes) -> Message:
    """Parse and validate a line that `encode_message` produced."""
    # pydantic's own JSON parser rejects the lone surrogates that a file name can contain.
    return cast(Message, _get_adapter(cast(Any, message_type)).validate_python(json.loads(line)))


def decode_child_message(line: bytes) -> ChildMessage:
    """Parse and validate a line from a subprocess's standard output."""
    return cast(ChildMessage, decode_message(cast(Any, _TAGGED_CHILD_MESSAGE), line))


@cache
def _get_adapter(message_type: Any) -> TypeAdapter[Any]:
    return TypeAdapter(message_type)
