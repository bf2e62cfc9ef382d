"""Opens the database, object store and queues that the settings select."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock
from pydantic import SecretStr
from sqlalchemy.orm import Session, sessionmaker

from cnasv.errors import ServiceError
from cnasv.infra.database import make_engine, make_sqlite_url, migrate
from cnasv.infra.home import make_private_file
from cnasv.infra.settings import Settings
from cnasv.infra.store import DirectoryStore, ObjectStore, open_store
from nas_core.core.errors import InputError

if TYPE_CHECKING:
    from cnasv.infra.queues import Queues


class Backends:
    """The database, object store and queues. Callers do not know which implementations they use."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        home = settings.make_home()
        with self._guard_setup("database"):
            self.engine = make_engine(_get_url(settings.database_url, home / "state.db"))
            migrate(self.engine)
        self._session_factory = sessionmaker(self.engine, expire_on_commit=False)
        with self._guard_setup("object store"):
            url = settings.store_url
            self.store: ObjectStore = (
                open_store(url.get_secret_value()) if url else DirectoryStore(home / "store")
            )

    def transaction(self) -> AbstractContextManager[Session]:
        """Open a session that commits on exit. Keep it short: SQLite has one write lock."""
        return self._session_factory.begin()

    @cached_property
    def queues(self) -> "Queues":
        """The queues, opened on first use because the gateway does not need Celery."""
        from cnasv.infra.queues import LOG_QUEUE, Queues

        with self._guard_setup("broker"):
            queues = Queues(
                _get_url(self.settings.broker_url, self.settings.home / "queues.db", "sqla+")
            )
            queues.declare(LOG_QUEUE)
        return queues

    @contextmanager
    def _guard_setup(self, backend_name: str) -> Iterator[None]:
        """Serialize set-up across roles: enabling WAL and creating kombu's tables would race."""
        try:
            with FileLock(self.settings.home / "setup.lock"):
                yield
        except InputError:
            raise
        except Exception as error:
            cause = str(getattr(error, "orig", error)).strip().splitlines()[0]
            raise ServiceError(f"Cannot open the {backend_name}: {cause}") from error


def _get_url(configured: SecretStr | None, sqlite_path: Path, scheme_prefix: str = "") -> str:
    """Return the configured URL, or else that of a private SQLite file at `sqlite_path`."""
    if configured:
        return configured.get_secret_value()
    # SQLite gives its write-ahead log the mode of the database file.
    return scheme_prefix + make_sqlite_url(make_private_file(sqlite_path))
