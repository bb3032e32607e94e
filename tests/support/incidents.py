"""A gateway incident on the sandbox gateway, and queries on its effects."""

import asyncio
from collections import Counter

from retoma.gateways.protocol import Declined
from retoma.gateways.sandbox import SandboxGateway
from retoma.rules.declines import RawDecline
from tests.support.stories import day

RUNNING = {"state": "RUNNING", "faultKind": None}
OPEN = {"state": "PAUSED_BY_FAULT", "faultKind": "HIGH_DECLINE_RATE"}


class Incident:
    """While `code` is set, the sandbox gateway declines with it each charge for which `is_affected()` is true."""

    def __init__(self, monkeypatch):
        self.code, self.attempt_count, self.is_affected = None, 0, lambda: True
        self.latency_step_seconds = 0
        charge = SandboxGateway.charge

        async def charge_or_decline(gateway, order):
            if self.code is None or not self.is_affected():
                return await charge(gateway, order)
            self.attempt_count += 1
            await asyncio.sleep(self.attempt_count * self.latency_step_seconds)
            return Declined(None, RawDecline(self.code))

        monkeypatch.setattr(SandboxGateway, "charge", charge_or_decline)


async def count_statuses(shop, connection):
    return dict(Counter(node["status"] for node in await shop.all(connection, "status")))


async def count_emails(shop):
    return dict(Counter(await shop.emails()))


async def subscribe_many(shop, count, card="approved", at=None):
    return [await shop.subscribe(card=card, at=at or day(0)) for _ in range(count)]


async def get_charging(shop):
    return (await shop.query("organization", "charging { state faultKind }"))["charging"]


async def subscribe_staggered(shop, count, gap, card="approved"):
    return [await shop.subscribe(card=card, at=day(0) + index * gap) for index in range(count)]
