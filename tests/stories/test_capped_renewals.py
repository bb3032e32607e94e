"""A renewal on a card that has reached its network's limit."""

import pytest

from tests.support.stories import day, timeline


@pytest.mark.parametrize(("brand", "cap"), [("visa", 20), ("mastercard", 7)])
@pytest.mark.parametrize("is_one_customer", [True, False])
async def test_renewals_past_the_cap_enter_recovery_and_are_notified(shop, brand, cap, is_one_customer):
    card = f"insufficient_funds;brand={brand};fingerprint=shared"
    first = await shop.subscribe(card=card, at=day(0))
    terms = {"card": card}
    if is_one_customer:
        terms = {"card": None, "customer": first.customer_id, "paymentMethodId": first.card_id}
    others = [await shop.subscribe(at=day(0), **terms) for _ in range(cap + 4)]

    await shop.advance(day(0))

    [invoice] = await others[-1].invoices()
    assert {item["status"] for item in await shop.all("subscriptions", "status")} == {"PAST_DUE"}
    assert len(await shop.all("charges", "id")) == cap
    assert sorted(await shop.emails()) == ["CARD_NEEDED"] * 5 + ["PAYMENT_FAILED"] * cap
    assert await timeline(invoice, "SKIPPED") == [("SKIPPED", "CARD_LIMIT")]
    assert (await invoice.get("recovery { declineCode }"))["recovery"] == {"declineCode": "insufficient_funds"}


async def test_a_renewal_waits_for_only_one_advised_wait(shop):
    card = "51/26;brand=mastercard;fingerprint=shared"  # each decline advises 2 days
    await shop.policy(schedule={"custom": {"gapsInDays": [30]}})
    await shop.subscribe(card=card, at=day(0))
    waiting = [await shop.subscribe(card=card, at=day(1)) for _ in range(9)]

    await shop.advance(day(1))
    assert {await subscription.status() for subscription in waiting} == {"ACTIVE"}
    await shop.advance(day(4))

    assert {await subscription.status() for subscription in waiting} == {"PAST_DUE"}


async def test_pending_charges_that_fill_the_cap_sends_no_dunning(shop):
    for _ in range(9):
        await shop.subscribe(card="approved@5h;brand=mastercard;fingerprint=shared", at=day(0))

    await shop.advance(day(0, hours=12))

    assert [invoice["status"] for invoice in await shop.all("invoices", "status")] == ["PAID"] * 9
    assert await shop.emails() == []
