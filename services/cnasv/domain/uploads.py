"""Content-addressed upload parts, so that no part is sent or stored twice.

Identical parts of different users share one object, but each user must upload their own copy: a
hash alone neither reveals that another user has the content, nor gives access to it.
"""

from collections.abc import Sequence
from itertools import batched

from sqlalchemy import delete, insert, select
from sqlalchemy.orm import Session

from cnasv.domain import garbage
from cnasv.errors import NotFoundError
from cnasv.infra.database import MAX_IDS_PER_STATEMENT, acquire_transaction_lock
from cnasv.infra.tables import Part, generate_id
from nas_core.core.errors import InputError


def get_part(session: Session, owner_id: str, sha256: str) -> Part:
    """Return the owner's part with this hash, or raise `NotFoundError`."""
    query = select(Part).where(Part.owner_id == owner_id, Part.sha256 == sha256)
    if (part := session.scalar(query.limit(1))) is None:
        raise NotFoundError("part", sha256)
    return part


def share_or_reserve_part(session: Session, owner_id: str, sha256: str, size: int) -> Part | None:
    """Give the owner a part with this hash.

    If the content is already stored, share it and return None. Otherwise return a new part, whose
    content the caller must store before adding it to a session.
    """
    acquire_transaction_lock(session, "uploads")
    part = Part(
        owner_id=owner_id, sha256=sha256, bytes=size, prefix=f"parts/{generate_id()}{generate_id()}"
    )
    if stored_prefix := session.scalar(select(Part.prefix).where(Part.sha256 == sha256).limit(1)):
        part.prefix = stored_prefix
        session.add(part)
        return None
    garbage.enqueue_prefixes(session, part.prefix, immediately=False, late_writers=True)
    return part


def find_parts(session: Session, owner_id: str, hashes: Sequence[str]) -> list[Part]:
    """Return the owner's parts in the order of `hashes`, locked against garbage collection."""
    acquire_transaction_lock(session, "uploads")
    parts_by_hash: dict[str, Part] = {}
    for batch in batched(set(hashes), MAX_IDS_PER_STATEMENT):
        query = select(Part).where(Part.owner_id == owner_id, Part.sha256.in_(batch))
        parts_by_hash |= {part.sha256: part for part in session.scalars(query)}
    if missing := [sha256 for sha256 in hashes if sha256 not in parts_by_hash]:
        raise InputError(
            f"{len(missing):,} of the parts have not been uploaded; the first is {missing[0]}."
        )
    return [parts_by_hash[sha256] for sha256 in hashes]


def attach_parts(session: Session, dataset_id: str, parts: Sequence[Part]) -> None:
    """Make `parts` the content of a dataset, and delete their unattached rows."""
    rows = [
        {name: getattr(part, name) for name in ("owner_id", "sha256", "bytes", "prefix")}
        | {"dataset_id": dataset_id, "number": number}
        for number, part in enumerate(parts)
    ]
    session.execute(insert(Part), rows)
    for batch in batched([part.prefix for part in parts], MAX_IDS_PER_STATEMENT):
        is_unattached = Part.owner_id == parts[0].owner_id, Part.dataset_id.is_(None)
        # On the connection: the session would compare every loaded part with every prefix.
        session.connection().execute(delete(Part).where(*is_unattached, Part.prefix.in_(batch)))


def list_dataset_parts(session: Session, dataset_id: str) -> list[Part]:
    """Return a dataset's parts in order."""
    query = select(Part).where(Part.dataset_id == dataset_id).order_by(Part.number)
    return list(session.scalars(query))


def detach_parts(session: Session, dataset_id: str) -> None:
    """Delete a dataset's parts, and queue their objects for garbage collection."""
    statement = delete(Part).where(Part.dataset_id == dataset_id).returning(Part.prefix)
    garbage.enqueue_prefixes(session, *session.scalars(statement))
