"""The clock, the mail server, the merchant's webhook endpoint and the broker, each as unreliable as it may be."""

import asyncio
from collections.abc import Callable
from contextlib import nullcontext
from datetime import UTC, datetime

from jobs.broker import BrokerDown
from retoma.outbox.smtp import ServerTrouble
from retoma.rules.webhooks import Attempt
from tests.faults.simulation.faults import HOUR, MINUTE, Faults

EPOCH = datetime(2026, 10, 1, 12, tzinfo=UTC)
MAX_CLOCK_ERROR = 2 * MINUTE


def now() -> float:
    return asyncio.get_running_loop().time()


def unix_time() -> float:
    return EPOCH.timestamp() + now()


class SimulatedMail:
    def __init__(self, faults: Faults) -> None:
        self.faults = faults
        self.received: list[tuple[str, float]] = []

    def connection_to(self, server):
        return nullcontext(self)

    @staticmethod
    def build_message(letter, branding, sender, recipient, notification_id, sent_at):
        return notification_id

    async def open(self) -> None:
        pass

    async def send(self, notification_id: str) -> None:
        self.faults.may_crash("before an e-mail")
        if self.faults.strikes("mail server down"):
            raise ServerTrouble("Down.")
        self.faults.note(f"the mail server takes {notification_id}")
        self.received.append((notification_id, unix_time()))
        await self.faults.cross("after an e-mail")


class SimulatedEndpoint:
    """It stands in for the transport too."""

    def __init__(self, faults: Faults) -> None:
        self.faults = faults
        self.received: list[str] = []

    async def post(self, url, secrets, event_id: str, body: bytes, sent_at: datetime) -> Attempt:
        self.faults.may_crash("before a webhook", 0.2)
        if self.faults.strikes("endpoint down"):
            return Attempt(sent_at, 1, self.faults.random.choice((500, 503)))
        self.received.append(event_id)
        await self.faults.cross("after a webhook", 0.2)
        return Attempt(sent_at, 1, None if self.faults.strikes("lost reply", "to a webhook", 0.3) else 200)

    async def aclose(self) -> None:
        pass


class SimulatedBroker:
    def __init__(self, faults: Faults, deliver: Callable[[str, str, float], None]) -> None:
        self.faults, self.deliver = faults, deliver

    async def post(self, messages) -> None:
        if self.faults.strikes("broker down"):
            raise BrokerDown
        for message in messages:
            for delay in delays(self.faults):
                self.deliver(message.actor_name, message.args[0], delay)


def delays(faults: Faults) -> list[float]:
    """One for each copy of a message that arrives."""
    copies = 0 if faults.strikes("lost message") else 1 + faults.strikes("doubled message")
    longest = (faults.random.choice((30, HOUR)) if faults.strikes("late message") else 0.05 for _ in range(copies))
    return [faults.random.random() * seconds for seconds in longest]
