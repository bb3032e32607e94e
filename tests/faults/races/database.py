"""Retoma's own schema on a real PostgreSQL, and a simulated clock that waits for it."""

import selectors
from contextlib import asynccontextmanager

from retoma.store.database import open_database, reader, writer
from tests.faults.simulation import witness
from tests.faults.simulation.machine import Skipper

# All are opened at the start and kept, since simulated time would run out their timeouts.
CONNECTIONS = 10
POOL = f"minsize={CONNECTIONS}&maxsize={CONNECTIONS}&max_inactive_connection_lifetime=0"
STATEMENT_SECONDS = 0.004
_TABLES = "SELECT quote_ident(tablename) FROM pg_tables WHERE schemaname = 'public'"
_UNCHECKED = "SET LOCAL session_replication_role = replica;"  # no foreign keys, and no witness


class Database:
    def __init__(self) -> None:
        self._pools, self._tables = [], []

    @asynccontextmanager
    async def open(self, url: str):
        async with open_database(f"{url}?{POOL}"):
            await writer().execute_script(witness.ON_POSTGRES)
            self._tables = [name for (name,) in (await reader().execute_query(_TABLES))[1]]
            self._pools = [writer()._pool, reader()._pool]
            try:
                yield
            finally:
                self._pools = []

    def selector(self, loop) -> selectors.BaseSelector:
        return _Waiter(loop, self)

    @property
    def is_open(self) -> bool:
        return bool(self._pools)

    @property
    def is_busy(self) -> bool:
        return any(pool.get_idle_size() < CONNECTIONS for pool in self._pools)

    async def clear(self) -> None:
        await writer().execute_script(_UNCHECKED + self._for_each("DELETE FROM {0}"))

    async def back_up(self) -> None:
        start = "DROP SCHEMA IF EXISTS backup CASCADE; CREATE SCHEMA backup;"
        await writer().execute_script(start + self._for_each("CREATE TABLE backup.{0} AS TABLE {0}"))

    async def restore(self) -> None:
        await writer().execute_script(_UNCHECKED + self._for_each("DELETE FROM {0}; INSERT INTO {0} TABLE backup.{0}"))

    def _for_each(self, statement: str) -> str:
        return ";".join(map(statement.format, self._tables))


class _Waiter(Skipper):
    """While PostgreSQL is at work the clock only creeps, so whatever starts meanwhile overlaps with that work."""

    def __init__(self, loop, database: Database) -> None:
        super().__init__(loop)
        self._database = database

    def select(self, timeout=None):
        if not self._database.is_open:
            return selectors.DefaultSelector.select(self, timeout)
        if not self._database.is_busy:
            return super().select(timeout)
        if timeout != 0:
            self._loop.now += STATEMENT_SECONDS
        return selectors.DefaultSelector.select(self, timeout and STATEMENT_SECONDS)
