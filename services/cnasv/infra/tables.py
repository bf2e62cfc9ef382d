"""The ORM models. Every schema change needs a migration, and a test compares the two."""

import secrets
from typing import Any, ClassVar, Literal

from sqlalchemy import JSON, BigInteger, Double, ForeignKey, MetaData, Text, UniqueConstraint, false
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from cnasv.infra.database import Now
from cnasv.schemas import DatasetState, DeviceKind, Fault, JobState, StopRequest

Json = dict[str, Any]


def generate_id() -> str:
    """Return a random id, which is never reused and reveals nothing about other users' work."""
    return secrets.token_hex(6)


class Base(DeclarativeBase):
    """The declarative base of all tables."""

    # SQLite can alter only constraints that have names.
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        }
    )
    type_annotation_map: ClassVar = {
        str: Text,
        float: Double,
        Json: JSON(none_as_null=True),
        list[str]: JSON(none_as_null=True),
        Literal: Text,
    }


class User(Base):
    """The owner of tokens, datasets and jobs."""

    __tablename__ = "users"

    id: Mapped[str] = mapped_column(primary_key=True, default=generate_id)
    name: Mapped[str] = mapped_column(unique=True)
    usage: Mapped[float] = mapped_column(default=0.0)
    """Device-seconds used as of `usage_at`, with time decay."""
    usage_at: Mapped[float] = mapped_column(default=0.0)


class Token(Base):
    """An API token. Only the SHA-256 `digest` of its secret is stored."""

    __tablename__ = "tokens"

    id: Mapped[str] = mapped_column(primary_key=True, default=generate_id)
    user_id: Mapped[str] = mapped_column(ForeignKey("users.id"))
    digest: Mapped[str] = mapped_column(unique=True)
    admin: Mapped[bool]
    is_initial: Mapped[bool] = mapped_column("first", default=False)
    """It came from a gateway's settings or home directory, not from the API."""
    revoked: Mapped[bool] = mapped_column(default=False)
    created_at: Mapped[float] = mapped_column(default=Now())


class BrowserSession(Base):
    """A browser's sign-in, which has the permissions of its token."""

    __tablename__ = "sessions"

    digest: Mapped[str] = mapped_column(primary_key=True)
    """The SHA-256 of the session's cookie and key."""
    token_id: Mapped[str] = mapped_column(ForeignKey("tokens.id"))
    expires_at: Mapped[float] = mapped_column(index=True)


class Worker(Base):
    """A registered worker. It gets no work before `cooldown_until`."""

    __tablename__ = "workers"

    name: Mapped[str] = mapped_column(primary_key=True)
    alive_until: Mapped[float] = mapped_column(default=0.0)
    draining: Mapped[bool] = mapped_column(default=False)
    cooldown_reason: Mapped[str | None] = mapped_column("trouble")
    cooldown_until: Mapped[float] = mapped_column("trouble_until", default=0.0)
    networked: Mapped[bool] = mapped_column(default=False)
    horovod: Mapped[bool] = mapped_column(default=False)


class Device(Base):
    """A GPU or CPU slot of a worker, with its latest readings."""

    __tablename__ = "devices"

    id: Mapped[str] = mapped_column(primary_key=True)
    worker_name: Mapped[str] = mapped_column(ForeignKey("workers.name"))
    kind: Mapped[DeviceKind]
    name: Mapped[str]
    address: Mapped[str]
    """What CUDA_VISIBLE_DEVICES must be for a rank to see only this device."""
    obstacle: Mapped[str | None]
    utilisation: Mapped[float | None]
    memory_used_mb: Mapped[float | None]
    memory_total_mb: Mapped[float | None]


class Dataset(Base):
    """An upload, the lease of its current import attempt, and the import's result."""

    __tablename__ = "datasets"

    id: Mapped[str] = mapped_column(primary_key=True, default=generate_id)
    owner_id: Mapped[str] = mapped_column(ForeignKey("users.id"), index=True)
    name: Mapped[str]
    bytes: Mapped[int] = mapped_column(BigInteger)
    content: Mapped[str]
    """A hash of its parts' hashes."""
    options: Mapped[Json]
    deleted: Mapped[bool] = mapped_column(default=False)
    state: Mapped[DatasetState] = mapped_column(default="importing", index=True)
    waiting: Mapped[str | None]
    """Why the import has not started."""
    attempt: Mapped[int] = mapped_column(default=0)
    error_count: Mapped[int] = mapped_column("faults", default=0)
    interruption_count: Mapped[int] = mapped_column("losses", default=0)
    worker_name: Mapped[str | None]
    claimed: Mapped[bool] = mapped_column(default=False)
    expires_at: Mapped[float | None]
    done: Mapped[float] = mapped_column(default=0.0)
    prefix: Mapped[str | None]
    """The key prefix of the published import's `files`."""
    files: Mapped[list[str] | None]
    report: Mapped[Json | None]
    question: Mapped[Json | None]
    error: Mapped[str | None]
    fault: Mapped[Fault | None]
    created_at: Mapped[float] = mapped_column(default=Now())


class Part(Base):
    """One part of an upload. `dataset_id` is null until a dataset is created from it."""

    __tablename__ = "parts"

    id: Mapped[str] = mapped_column(primary_key=True, default=lambda: generate_id() + generate_id())
    owner_id: Mapped[str] = mapped_column(ForeignKey("users.id"))
    sha256: Mapped[str] = mapped_column(index=True)
    bytes: Mapped[int]
    prefix: Mapped[str] = mapped_column(index=True)
    dataset_id: Mapped[str | None] = mapped_column(ForeignKey("datasets.id"), index=True)
    number: Mapped[int | None]
    created_at: Mapped[float] = mapped_column(default=Now())

    @property
    def key(self) -> str:
        """The key of the part's content in the object store."""
        return f"{self.prefix}/content"


class Job(Base):
    """A training job, and the state of its current attempt."""

    __tablename__ = "jobs"
    __table_args__ = (UniqueConstraint("owner_id", "idempotency_key"),)

    id: Mapped[str] = mapped_column(primary_key=True, default=generate_id)
    owner_id: Mapped[str] = mapped_column(ForeignKey("users.id"))
    dataset_id: Mapped[str] = mapped_column(ForeignKey("datasets.id"), index=True)
    name: Mapped[str | None]
    idempotency_key: Mapped[str | None]
    request_digest: Mapped[str]
    options: Mapped[Json]
    priority: Mapped[int]
    priority_by_admin: Mapped[bool] = mapped_column(server_default=false())
    """An admin set `priority`, so it is not capped against other users' jobs."""
    devices: Mapped[int]
    device_kind: Mapped[DeviceKind | None]
    state: Mapped[JobState] = mapped_column(default="queued", index=True)
    request: Mapped[StopRequest | None]
    finishing: Mapped[bool] = mapped_column(default=False)
    waiting: Mapped[str | None]
    attempt: Mapped[int] = mapped_column(default=0)
    error_count: Mapped[int] = mapped_column("faults", default=0)
    interruption_count: Mapped[int] = mapped_column("losses", default=0)
    oom_retry_count: Mapped[int] = mapped_column("halvings", default=0)
    """The number of out-of-memory failures. Each one halves the batch size."""
    rendezvous: Mapped[Json | None] = mapped_column("meeting")
    """The endpoint at which rank 0 of the current attempt waits for the other ranks."""
    event_count: Mapped[int] = mapped_column(default=0)
    """The id of the last stored event."""
    attempt_events: Mapped[int] = mapped_column(default=0)
    """The number of the current attempt's events that are stored."""
    done: Mapped[float] = mapped_column(default=0.0)
    seconds_left: Mapped[float | None]
    checkpoint: Mapped[Json | None]
    """The published checkpoint: its directory, and each file's key."""
    bundle: Mapped[Json | None]
    """Each published file's key and size. Until the job succeeds, it is a preview."""
    outcome: Mapped[Json | None]
    error: Mapped[str | None]
    fault: Mapped[Fault | None]
    created_at: Mapped[float] = mapped_column(default=Now(), index=True)
    changed_at: Mapped[float] = mapped_column(default=Now())
    """The time of the last state transition."""

    owner: Mapped[User] = relationship(lazy="joined", innerjoin=True)

    @property
    def user(self) -> str:
        """The owner's name."""
        return self.owner.name

    @property
    def has_model(self) -> bool:
        """Whether a bundle or a preview has been published."""
        return self.bundle is not None


class Lease(Base):
    """The assignment of one device to one rank of a job attempt."""

    __tablename__ = "leases"

    device_id: Mapped[str] = mapped_column(ForeignKey("devices.id"), primary_key=True)
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id"), index=True)
    attempt: Mapped[int]
    rank: Mapped[int]
    borrowed: Mapped[bool]
    """The device is reserved for a larger job, and was backfilled until that can start."""
    claimed: Mapped[bool] = mapped_column(default=False)
    ready: Mapped[bool] = mapped_column(default=False)
    """The device's worker has downloaded the dataset."""
    expires_at: Mapped[float]


class Event(Base):
    """One event of a job. Ids are consecutive within the job."""

    __tablename__ = "events"

    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id"), primary_key=True)
    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    attempt: Mapped[int]
    body: Mapped[Json]


class GarbagePrefix(Base):
    """A key prefix that the garbage collector checks for unreferenced objects at `due_at`."""

    __tablename__ = "litter"

    id: Mapped[str] = mapped_column(primary_key=True)
    prefix: Mapped[str]
    due_at: Mapped[float] = mapped_column(index=True)
