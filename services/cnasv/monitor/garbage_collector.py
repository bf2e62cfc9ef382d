"""Deletes objects that the database no longer references."""

from cnasv.domain import garbage
from cnasv.infra.backends import Backends

BATCH_SIZE = 200


def collect_garbage(backends: Backends) -> None:
    """Process the garbage-collection queue until no entry is due."""
    while True:
        with backends.transaction() as session:
            entries = garbage.list_due_prefixes(session, BATCH_SIZE)
        if not entries:
            return
        for entry in entries:
            # Listed before the query, so that no key is checked against older references.
            keys = backends.store.list_keys(entry.prefix)
            with backends.transaction() as session:
                referenced = garbage.get_referenced_prefixes(session, entry.prefix)
            if referenced is None:
                backends.store.delete_prefix(entry.prefix)
            else:
                for key in keys:
                    if not key.startswith(tuple(referenced)):
                        backends.store.delete(key)
            with backends.transaction() as session:
                garbage.dequeue_prefix(session, entry)
