"""Failures reported while the gateway's circuit breaker is open."""

import pytest

from tests.support.incidents import OPEN, get_charging, subscribe_many
from tests.support.stories import day


@pytest.mark.parametrize("code", ["generic_decline", "invalid_merchant"])
@pytest.mark.parametrize("is_in_recovery", [True, False])
async def test_an_incident_decline_blocks_no_card(shop, biller, code, is_in_recovery):
    await shop.policy(preset="REBILL")
    if is_in_recovery:
        await biller.fail()
    await subscribe_many(shop, 20, "processing_error")
    await shop.advance(day(0))
    assert await get_charging(shop) == OPEN
    failure = await biller.failure(code=code)

    invoice = await biller.report(failure)
    assert (await invoice.recovery())["status"] == "RETRYING"

    await shop.mutate("circuitBreakerClose")
    await biller.report(failure)
    await shop.days_pass(3)
    assert (await invoice.captures(), await invoice.subscription.status()) == (["49.90"], "ACTIVE")
