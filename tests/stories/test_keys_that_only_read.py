"""A key that reads but may not charge, against the fakes."""

import pytest

from tests.support.counterparts import counterpart_of
from tests.support.shop import instant
from tests.support.stories import day, gaps


@pytest.mark.parametrize(("gateway", "resource"), [("stripe", "payment_intents"), ("pagarme", "orders")])
async def test_it_makes_one_steady_pause_that_ends_once_the_key_may_charge(shop, configure, gateway, resource):
    async with counterpart_of(gateway, shop, configure) as counterpart:
        await shop.policy(schedule=gaps(1, 1, 5))
        token, owner = counterpart.card("no_funds", "approved")
        invoice = await shop.renew(card=token, customer={"gatewayCustomerId": owner})
        counterpart.fake.read_only = (resource,)

        await shop.advance(day(2, hours=1))

        charging = (await shop.query("organization", "charging { faultKind faultDetail pausedSince }"))["charging"]
        assert (charging["faultKind"], instant(charging["pausedSince"])) == ("UNAUTHORIZED", day(1))
        assert "can read, but not charge" in charging["faultDetail"]
        assert f"permission to write {resource}" in charging["faultDetail"]
        events = await shop.events()
        await shop.days_pass(hours=1)
        assert await shop.events() == events

        counterpart.fake.read_only = ()
        await shop.days_pass(hours=1)

        assert (await invoice.status(), len(counterpart.fake.captures)) == ("PAID", 1)
        assert await shop.query("organization", "charging { faultKind }") == {"charging": {"faultKind": None}}
