"""Faults, injected wherever a process meets the outside: a transaction's edges, a read, the gateway, the mail."""

import asyncio
from collections import Counter
from contextlib import asynccontextmanager
from random import Random

from tortoise.exceptions import OperationalError
from tortoise.transactions import in_transaction

from retoma.store.rows import query
from retoma.store.transactions import is_in_transaction
from tests.faults.simulation.machine import Killed, current_process

MINUTE, HOUR, DAY = 60, 3600, 86400
STALLS = (3, 12, 20 * MINUTE, 4 * HOUR, 30 * HOUR, 50 * HOUR)
RATES = {
    "crash": 0.012,
    "stall": 0.012,
    "database error": 0.012,
    "lost request": 0.1,
    "late request": 0.12,
    "lost reply": 0.15,
    "slow approval": 0.1,
    "gateway fault": 0.06,
    "failed look-up": 0.15,
    "lost message": 0.1,
    "late message": 0.1,
    "doubled message": 0.2,
    "broker down": 0.05,
    "mail server down": 0.15,
    "endpoint down": 0.1,
    "clock step": 0.15,
    "clock jump": 0.08,
}


class InjectedError(OperationalError):
    pass


class Faults:
    def __init__(self, random: Random) -> None:
        self.random = random
        # Each seed has a climate of its own: some faults are absent, and others are rife.
        severity = random.choice((0.1, 1, 1, 1, 1, 1))
        self.rates = {kind: severity * rate * random.choice((0, 1, 1, 3)) for kind, rate in RATES.items()}
        self.counts = Counter()
        self.trace: list[str] = []

    def stop(self) -> None:
        self.rates = dict.fromkeys(self.rates, 0)

    def note(self, text: str) -> None:
        process = current_process.get()
        self.trace.append(f"{asyncio.get_running_loop().time():12.3f} {process.name if process else '-':9} {text}")

    def strikes(self, kind: str, where: str = "", weight: float = 1) -> bool:
        if self.random.random() >= min(0.5, self.rates[kind] * weight):
            return False
        self.counts[label := f"{kind} {where}".strip()] += 1
        self.note(label)
        return True

    def may_crash(self, where: str, weight: float = 1) -> None:
        if process := current_process.get():
            process.is_dead = process.is_dead or self.strikes("crash", where, weight)
            if process.is_dead:
                raise Killed

    async def cross(self, where: str, weight: float = 1) -> None:
        """Time passes, so others get their turn. The process may stall here, or die."""
        if (process := current_process.get()) is None:
            return
        loop = asyncio.get_running_loop()
        if self.strikes("stall", where, weight**2):
            process.frozen_until = loop.time() + self.random.choice(STALLS)
        await asyncio.sleep(self.random.random() * 0.02)
        while loop.time() < process.frozen_until - 1e-3:  # noqa: ASYNC110 (another of its tasks may have stalled it)
            await asyncio.sleep(process.frozen_until - loop.time())
        self.may_crash(where, weight)

    def may_fail(self, where: str, weight: float = 1) -> None:
        if current_process.get() and self.strikes("database error", where, weight):
            raise InjectedError(where)

    @asynccontextmanager
    async def transaction(self, name: str):
        await self.cross("before a transaction")
        async with in_transaction(name) as connection:
            claims_before = await _pending(connection)
            yield
            # Claims are few among transactions, and matter most.
            which, weight = ("a claim", 4) if await _pending(connection) > claims_before else ("a change", 1)
            self.may_crash(f"before committing {which}", weight)
            self.may_fail(f"before committing {which}")
        self.may_fail(f"after committing {which}")
        await self.cross(f"after committing {which}", weight)

    async def query(self, sql: str, *values):
        if not is_in_transaction():
            await self.cross("before a read", 0.2)
            self.may_fail("in a read", 0.2)
        return await query(sql, *values)


async def _pending(connection) -> int:
    return (await connection.execute_query("SELECT count(*) FROM charge WHERE status = 'PENDING'"))[1][0][0]
