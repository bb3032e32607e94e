"""The chaos run's gateway, on loopback. It loses requests and replies, and shows some charges only later."""

import asyncio
import pickle
from contextlib import suppress
from random import Random
from time import time

from tests.faults.gateway import entry_for, reply_for
from tests.faults.ledger import APPROVED, HARD_DECLINE, Ledger

LATEST_ARRIVAL = 1
_OUTCOMES = {APPROVED: 84, "insufficient_funds": 15, HARD_DECLINE: 1}


class GatewayServer:
    def __init__(self, random: Random) -> None:
        self.random, self.ledger = random, Ledger()
        self.is_lossy = True
        self.looked_up: set[str] = set()
        self.charged = asyncio.Event()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, EOFError, pickle.UnpicklingError):  # the caller was killed
            call, order = pickle.loads(await reader.read())
            if reply := await (self._charge(order) if call == "charge" else self._look_up(order)):
                writer.write(pickle.dumps(reply))
        writer.close()

    async def _look_up(self, order):
        self.looked_up.add(order.charge_id)
        return reply_for(self.ledger.find(order.charge_id, time()), time())

    async def _charge(self, order):
        if self._loses():
            return None
        visible_at = time() + LATEST_ARRIVAL * (is_late := self._loses())
        [outcome] = self.random.choices(list(_OUTCOMES), list(_OUTCOMES.values()))
        self.ledger.record(entry := entry_for(order, outcome, time(), visible_at, visible_at))
        self.charged.set()
        await asyncio.sleep(self.random.uniform(0.05, 0.3))
        return None if is_late or self._loses() else reply_for(entry, time())

    def _loses(self) -> bool:
        return self.is_lossy and self.random.random() < 0.01
