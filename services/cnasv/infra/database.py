"""SQLite and PostgreSQL engines with consistent behaviour, locks, and the database's clock."""

import sqlite3
import zlib
from pathlib import Path
from typing import Any, Literal

from sqlalchemy import (
    URL,
    BigInteger,
    Connection,
    Double,
    Engine,
    create_engine,
    event,
    func,
    literal,
    make_url,
    select,
)
from sqlalchemy.exc import ArgumentError
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.orm import Session
from sqlalchemy.sql.functions import FunctionElement

from nas_core.core.errors import InputError

MAX_IDS_PER_STATEMENT = 5000
"""SQLite allows 32,766 bound parameters in a statement, and PostgreSQL 65,535."""
_POSTGRES_TIMEOUTS = {
    "connect_timeout": 10,
    "tcp_user_timeout": 15_000,
    "keepalives_idle": 10,
    "options": "-c lock_timeout=30s -c idle_in_transaction_session_timeout=15s",
}


class Now(FunctionElement[float]):
    """The Unix time by the database's clock, which is the only clock that all machines share."""

    type = Double()
    inherit_cache = True


@compiles(Now, "sqlite")
def _compile_sqlite_now(*_: Any, **__: Any) -> str:
    return "((julianday('now') - 2440587.5) * 86400.0)"


@compiles(Now, "postgresql")
def _compile_postgres_now(*_: Any, **__: Any) -> str:
    return "CAST(EXTRACT(EPOCH FROM clock_timestamp()) AS double precision)"


def make_sqlite_url(path: Path) -> str:
    """Return the SQLAlchemy URL of the SQLite file at `path`."""
    return URL.create("sqlite", database=str(path)).render_as_string()


def make_engine(url: str) -> Engine:
    """Create an engine whose transactions read committed data and lock on their first write."""
    try:
        parsed_url = make_url(url)
    except (ArgumentError, ValueError):
        raise InputError("CNASV_DATABASE_URL is not a valid URL.") from None
    if parsed_url.get_backend_name() in ("postgres", "postgresql"):
        timeouts = {
            name: value
            for name, value in _POSTGRES_TIMEOUTS.items()
            if name not in parsed_url.query
        }
        parsed_url = parsed_url.set(drivername="postgresql+psycopg")
        return create_engine(parsed_url, connect_args=timeouts, pool_pre_ping=True)
    if parsed_url.get_backend_name() != "sqlite":
        raise InputError(
            "CNASV_DATABASE_URL must start with postgresql:// or sqlite://, "
            f"got {parsed_url.get_backend_name()}://."
        )
    if sqlite3.sqlite_version_info < (3, 35):  # The first version with RETURNING.
        raise InputError(
            f"This Python has SQLite {sqlite3.sqlite_version}, and CNASV needs 3.35 or later. "
            "Use a Python from conda-forge or python.org."
        )
    engine = create_engine(parsed_url, connect_args={"timeout": 30, "isolation_level": "IMMEDIATE"})

    @event.listens_for(engine, "connect")
    def set_pragmas(connection: sqlite3.Connection, _: object) -> None:
        for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
            connection.execute(f"PRAGMA {pragma}")

    return engine


def acquire_transaction_lock(
    transaction: Session | Connection,
    lock_name: Literal["migration", "scheduling", "tokens", "uploads"],
) -> None:
    """Acquire the exclusive lock `lock_name`, held until the transaction ends."""
    connection = transaction.connection() if isinstance(transaction, Session) else transaction
    if connection.dialect.name == "postgresql":
        key = zlib.crc32(f"cnasv {lock_name}".encode())
        connection.execute(select(func.pg_advisory_xact_lock(literal(key, BigInteger))))
    # A transaction that has written already holds SQLite's only write lock.
    elif not connection.connection.in_transaction:
        connection.exec_driver_sql("BEGIN IMMEDIATE")


def migrate(engine: Engine) -> None:
    """Upgrade the schema to the latest revision. Several roles may call this concurrently."""
    from alembic import command, config, util

    alembic_config = config.Config()
    alembic_config.set_main_option("script_location", "cnasv.infra:migrations")
    with engine.begin() as connection:
        acquire_transaction_lock(connection, "migration")
        alembic_config.attributes["connection"] = connection
        try:
            command.upgrade(alembic_config, "head")
        except util.CommandError as error:
            raise InputError(f"A later release of CNASV wrote this database ({error}).") from None
