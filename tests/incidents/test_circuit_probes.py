"""Probing and closing an open circuit."""

from datetime import timedelta
from random import Random

import pytest

from tests.support.counterparts import counterpart_of
from tests.support.incidents import (
    OPEN,
    RUNNING,
    count_emails,
    count_statuses,
    get_charging,
    subscribe_many,
    subscribe_staggered,
)
from tests.support.stories import day


async def test_circuit_closes_with_fewer_than_three_queued_renewals(shop, incident):
    await subscribe_staggered(shop, 21, timedelta(minutes=30))
    incident.code = "processing_error"
    await shop.advance(day(0, hours=10.2))
    assert await get_charging(shop) == OPEN
    incident.code = None

    await shop.advance(day(15))

    assert (await count_statuses(shop, "invoices"), await get_charging(shop)) == ({"PAID": 21}, RUNNING)


async def test_circuit_closes_when_approved_probes_settle_after_the_next_probe(shop, incident):
    await subscribe_many(shop, 70, "approved@1h")
    incident.code = "processing_error"
    await shop.advance(day(0, hours=0.5))
    incident.code = None

    await shop.advance(day(1))

    assert (await get_charging(shop), await count_statuses(shop, "invoices")) == (RUNNING, {"PAID": 70})


@pytest.mark.parametrize(("count", "decline_rate"), [(40, 0.9), (80, 0.85)])
async def test_a_partial_incident_causes_no_suspension(shop, incident, count, decline_rate):
    await shop.policy(preset="REBILL")
    await subscribe_many(shop, count)
    random = Random(1)
    incident.code, incident.is_affected = "generic_decline", lambda: random.random() < decline_rate
    await shop.advance(day(0))
    assert (await get_charging(shop), await count_statuses(shop, "subscriptions")) == (OPEN, {"ACTIVE": count})

    await shop.advance(day(1))

    assert await count_statuses(shop, "subscriptions") == {"ACTIVE": count}


async def test_an_incident_that_returns_after_three_probes_causes_no_suspension(shop, incident):
    await shop.policy(preset="REBILL")
    await subscribe_many(shop, 80)
    incident.code = "generic_decline"
    await shop.advance(day(0))
    spared = iter([False] * 3)
    incident.is_affected = lambda: next(spared, True)

    await shop.advance(day(0, hours=1))

    assert await count_statuses(shop, "subscriptions") == {"ACTIVE": 80}


async def test_probes_do_not_fill_the_cap_of_a_good_card(shop, incident):
    *_, probed = await subscribe_staggered(shop, 20, timedelta(minutes=1), "approved;brand=hipercard")
    await subscribe_many(shop, 3, at=day(0, hours=5))
    incident.code = "processing_error"
    await shop.advance(day(0, hours=4))
    incident.code = None

    await shop.advance(day(15))

    [invoice] = await probed.invoices()
    assert (await probed.status(), await invoice.captures()) == ("ACTIVE", ["49.90"]), len(await invoice.charges())


async def test_candidates_that_cannot_be_charged_do_not_starve_the_probes(shop, incident):
    await subscribe_many(shop, 20, "approved;fingerprint=company")
    await subscribe_many(shop, 40)
    incident.code = "processing_error"
    await shop.advance(day(0))
    assert await get_charging(shop) == OPEN
    incident.code = None
    assert await count_emails(shop) == {}

    await shop.advance(day(3))

    assert await get_charging(shop) == RUNNING, await count_statuses(shop, "invoices")


async def test_renewals_on_backup_cards_are_probed(shop, incident):
    await shop.policy(useBackupCard=True)
    for subscription in await subscribe_many(shop, 20, "expired_card"):
        await shop.attach(subscription.customer_id, "approved")
    await shop.advance(day(30))
    incident.code = "processing_error"
    await shop.advance(day(31))
    assert await get_charging(shop) == OPEN
    incident.code = None

    await shop.advance(day(33))

    assert await get_charging(shop) == RUNNING


async def test_a_gateway_fault_and_a_pause_during_an_open_circuit_lose_no_payment(shop, configure):
    async with counterpart_of("stripe", shop, configure) as counterpart:
        for _ in range(25):
            token, owner = counterpart.card("processing_error", "approved")
            await shop.subscribe(card=token, customer={"gatewayCustomerId": owner}, at=day(0))
        await shop.advance(day(0))
        assert await get_charging(shop) == OPEN
        counterpart.fake.fail_next(401)
        await shop.advance(day(0, hours=0.02))
        await shop.mutate("chargingPause")
        await shop.advance(day(0, hours=1))
        await shop.mutate("chargingResume")

        await shop.advance(day(0, hours=3))

        assert (await get_charging(shop), len(counterpart.fake.captures)) == (RUNNING, 25)
