"""The subscriber's pages while the gateway's circuit breaker is open."""

import pytest

from retoma.gateways.sandbox_cards import TEST_NUMBERS
from tests.portal.subscriber import visit
from tests.support.incidents import OPEN, get_charging, subscribe_many
from tests.support.stories import day

DELAYED = "4000 0000 0000 0259"


@pytest.mark.parametrize("is_in_recovery", [True, False])
@pytest.mark.parametrize(("is_portal", "email_count"), [(True, 0), (False, 1)])
async def test_a_late_incident_decline_is_emailed_only_if_that_card_will_not_be_charged_again(
    client, shop, monkeypatch, is_in_recovery, is_portal, email_count
):
    monkeypatch.setitem(TEST_NUMBERS, DELAYED.replace(" ", ""), ("visa", "processing_error@1h"))
    subscription = await shop.subscribe(card="insufficient_funds", at=day(0, hours=0 if is_in_recovery else 2))
    await subscribe_many(shop, 20, "processing_error", day(0, hours=1))
    await shop.advance(day(0, hours=2))
    assert await get_charging(shop) == OPEN
    [invoice] = await subscription.invoices()
    earlier_count = len(await shop.emails())

    await (await visit(client, await (subscription.portal_url() if is_portal else invoice.hosted_url()))).pay(DELAYED)
    await shop.days_pass(hours=1.1)

    assert "FAILED" in [charge["status"] for charge in await invoice.charges() if charge["origin"] != "RENEWAL"]
    assert len(await shop.emails()) - earlier_count == email_count
