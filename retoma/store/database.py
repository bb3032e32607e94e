"""Opens the database, SQLite or PostgreSQL, and brings its tables up to date."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from filelock import AsyncFileLock
from tortoise import BaseDBAsyncClient, Model, Tortoise
from tortoise.backends.base.config_generator import expand_db_url
from tortoise.connection import get_connection

from retoma.store.migrating import migrate
from retoma.store.transactions import WRITER, finish_uninterrupted_work, is_in_transaction

READER = "reader"
SCANNER = "scanner"
APPS = {"retoma": {"models": ["retoma.store.models"], "migrations": "retoma.store.migrations"}}
_SERVER = "retoma"  # what PostgreSQL calls the connections
_MIGRATION_LOCK = 0x7265746F6D61
_POSTGRES_SETTINGS = {
    "idle_in_transaction_session_timeout": "60s",  # a frozen process must not hold its organization's locks for ever
    # A statement prepared while its table was small would go on scanning it as it grows.
    "enable_seqscan": "off",
    "jit": "off",
}
# With no statement kept, each scan is planned for its own values: a rare word and a common one need different plans.
_POSTGRES_SCANNER = {"minsize": 0, "statement_cache_size": 0}
_POSTGRES_IDENTITY = """concat_ws(
    ' ', extract(epoch FROM pg_postmaster_start_time()), pg_relation_filepath(to_regclass('charge')))"""
_SQLITE_PRAGMAS = {"busy_timeout": 30_000, "synchronous": "FULL", "cache_size": -32_000, "journal_size_limit": 2**26}

_reading_on = ContextVar("reading_on", default=READER)


class _Router:
    """Reads outside a transaction have their own connection, so that a transaction never holds them up."""

    def db_for_read(self, model: type[Model]) -> str:
        return WRITER if is_in_transaction() else _reading_on.get()

    def db_for_write(self, model: type[Model]) -> str:
        return WRITER


def reader() -> BaseDBAsyncClient:
    return get_connection(WRITER if is_in_transaction() else _reading_on.get())


@contextmanager
def scanning() -> Iterator[None]:
    """For reads that may walk a whole table. They have connections of their own, so that they hold up no others."""
    token = _reading_on.set(SCANNER)
    try:
        yield
    finally:
        _reading_on.reset(token)


def writer() -> BaseDBAsyncClient:
    return get_connection(WRITER)


def is_postgres() -> bool:
    return writer().capabilities.dialect == "postgres"


def get_identity_expression() -> str:
    """SQL for a value that changes whenever the data may have been replaced under a running process.

    That is a restart, a failover, another database, or a table that was created again or truncated. It is part of a
    query, so it needs no reconnection and works behind a connection pooler. A SQLite file is locked while in use.
    """
    return _POSTGRES_IDENTITY if is_postgres() else "'sqlite'"


async def is_in_use_by_server() -> bool:
    """On PostgreSQL."""
    others = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND application_name = $1"
    return bool(await writer().execute_query_dict(others, [_SERVER]))


def where(url: str) -> str:
    """Without the password."""
    parts = urlsplit(url)
    return parts.netloc.rpartition("@")[2] + parts.path


def tortoise_config(url: str, *, is_server: bool = True) -> dict[str, Any]:
    """`url` is `sqlite://PATH` or `postgres://...`."""
    if url.startswith("sqlite://"):
        credentials = {"file_path": url.removeprefix("sqlite://"), **_SQLITE_PRAGMAS}
        writing = {"engine": "retoma.store.sqlite", "credentials": credentials}
        reading = scanner = {**writing, "credentials": {**credentials, "query_only": "ON"}}
    else:
        writing = reading = _postgres_connection(url, is_server)
        scanner = _postgres_connection(url, is_server, **_POSTGRES_SCANNER)
    connections = {WRITER: writing, READER: reading, SCANNER: scanner}
    return {"connections": connections, "apps": APPS, "routers": [_Router], "use_tz": True, "timezone": "UTC"}


def _postgres_connection(url: str, is_server: bool, **pool: int) -> dict[str, Any]:
    connection = expand_db_url(url.replace("postgresql://", "postgres://", 1))
    credentials = connection["credentials"]
    credentials |= pool
    credentials["application_name"] = _SERVER if is_server else f"{_SERVER} upkeep"
    if is_server:
        credentials["server_settings"] = dict(_POSTGRES_SETTINGS)
        credentials["reset"] = _keep_session
    return connection


async def _keep_session(connection: object) -> None:
    """Nothing here outlives its transaction, so the pool need not spend a round trip on resetting a connection."""


@asynccontextmanager
async def open_database(url: str, *, is_server: bool = True) -> AsyncIterator[None]:
    # The global fallback lets tasks that Dramatiq's threads start on this loop find the connections.
    context = await Tortoise.init(config=tortoise_config(url, is_server=is_server), _enable_global_fallback=True)
    try:
        async with _migration_lock(url):
            await migrate(writer(), APPS)
        yield
    finally:
        await finish_uninterrupted_work()
        await context.close_connections()


@asynccontextmanager
async def _migration_lock(url: str) -> AsyncIterator[None]:
    if not is_postgres():
        async with AsyncFileLock(Path(url.removeprefix("sqlite://") + ".lock")):
            # Connect now, and stop at a failure: Tortoise keeps the connection's lock, so the next query would hang.
            for client in (writer(), reader()):
                await client.execute_query("SELECT 1")
            yield
        return
    async with reader().acquire_connection() as connection, connection.transaction():
        await connection.execute("SET LOCAL idle_in_transaction_session_timeout = 0")  # it waits out the migration
        await connection.execute("SELECT pg_advisory_xact_lock($1)", _MIGRATION_LOCK)
        yield
