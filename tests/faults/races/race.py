"""One race: the simulation's world on PostgreSQL, with a crowd that acts all at once on three customers."""

import asyncio
from contextlib import ExitStack, asynccontextmanager
from contextvars import ContextVar
from unittest.mock import patch

from tortoise.transactions import in_transaction

from retoma.billing.customers import create_customer
from retoma.store import changes
from retoma.store.ids import new_id
from retoma.store.rows import query
from tests.faults.races.actions import WEIGHTS, Person
from tests.faults.races.database import STATEMENT_SECONDS, Database
from tests.faults.simulation.mix import Mix
from tests.faults.simulation.outside import unix_time
from tests.faults.simulation.world import World

CROWD = 8  # for each of the simulation's people
FAVOURITES, FAVOURITE_WEIGHT = 3, 20
# The faults that stop work are made rarer. A jump of the clock could fall inside a transaction, and stall it for days.
FAULT_SHARES = {"crash": 0.1, "stall": 0.1, "database error": 0.3, "gateway fault": 0.3, "clock jump": 0}

_events_written = ContextVar[list]("events_written")


class Race(World):
    person = Person
    spreads = (0.03, 0.1, 0.5)

    def __init__(self, seed: int, postgres: Database) -> None:
        super().__init__(seed, None, Mix(another_system=0.6))
        for kind, share in FAULT_SHARES.items():
            self.faults.rates[kind] *= share
        # Each race dwells on a few actions, so that even two rare ones meet.
        favourites = self.random.sample(list(WEIGHTS), FAVOURITES)
        self.weights = WEIGHTS | dict.fromkeys(favourites, FAVOURITE_WEIGHT)
        self.postgres = postgres
        self.leaver_id: str | None = None
        self._open_transactions = 0
        self._may_begin = asyncio.Event()
        self._may_begin.set()

    async def query(self, sql: str, *values):
        return await query(sql, *values)

    @asynccontextmanager
    async def backup(self):
        async with self._between_transactions():
            await self.postgres.back_up()
        new_id("mark")  # the clock may stand still, and the first id after the backup has to be later than it
        yield
        await self.postgres.restore()

    async def audit(self, checks):
        async with self._between_transactions():
            return await super().audit(checks)

    def new_card_token(self, customer_id: str) -> str:
        """Customers share plastic, but no reference. Erasure forgets a card's attempts, so the leaver's is its own."""
        brand, plastic, serial = super().new_card_token(customer_id).split("/")
        return f"{brand}/{plastic}{'-own' * (customer_id == self.leaver_id)}/{serial}"

    def stir(self, people: tuple[int, ...]) -> None:
        super().stir(tuple(CROWD * count for count in people))
        for _ in range(3):
            self._on_a_node(lambda node: node.ticker.look(), self.random.random())

    async def _open_shop(self) -> None:
        await super()._open_shop()
        other, leaver = [
            await create_customer(self.operator, self.organization, name=name, email=f"{name}@example.com")
            for name in ("Bia", "Caio")
        ]
        self.leaver_id = leaver.id
        for customer in (other, leaver):
            await self._give_subscriptions(customer.id)

    def _wired(self) -> ExitStack:
        stack, append_events = super()._wired(), changes._append_events

        async def append_and_note(events) -> None:
            _events_written.get().extend(events)
            await append_events(events)

        stack.enter_context(patch.object(changes, "_append_events", append_and_note))
        stack.enter_context(patch("tests.faults.simulation.faults.in_transaction", self._transaction))
        return stack

    @asynccontextmanager
    async def _transaction(self, name: str):
        """A batch that fails is tried again item by item, in silence, so a deadlock has to be noticed here."""
        await self._may_begin.wait()
        _events_written.set(events := [])
        self._open_transactions += 1
        try:
            async with in_transaction(name) as connection:
                self.faults.counts["transactions"] += 1
                self.faults.counts["overlapping transactions"] += self._open_transactions > 1
                yield connection
        except Exception as error:
            self._heed(error)
            raise
        finally:
            self._open_transactions -= 1
        self.committed_at |= dict.fromkeys((event.id for event in events), unix_time())

    @asynccontextmanager
    async def _between_transactions(self):
        """So that each record whose id is older is seen, and no other."""
        self._may_begin.clear()
        while self._open_transactions:  # noqa: ASYNC110 (in simulated time)
            await asyncio.sleep(STATEMENT_SECONDS)
        yield
        self._may_begin.set()
