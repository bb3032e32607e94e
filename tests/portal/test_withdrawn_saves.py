"""A submission that is refused or rolled back authorizes no charge to another card."""

import pytest

from tests.portal.subscriber import LOST, get_last4, visit
from tests.support.stories import day


@pytest.mark.parametrize("outcome", ["hard decline", "refusal"])
async def test_a_failed_submission_does_not_lift_the_period_limit(client, shop, outcome):
    await shop.policy(schedule={"custom": {"gapsInDays": [7]}})
    invoice = await shop.renew(card="insufficient_funds,approved;last4=1111", interval="DAY")
    await shop.advance(day(6, hours=12))
    if outcome == "refusal":
        await shop.mutate("chargingPause")
        await (await visit(client, await invoice.hosted_url())).pay()
        await shop.mutate("chargingResume")
    else:
        await (await visit(client, await invoice.subscription.portal_url())).pay(LOST)

    await shop.advance(day(7))

    assert [await item.status() for item in await invoice.subscription.invoices()] == ["PAID"] * 3 + ["OPEN"] * 5


async def test_a_deferred_save_is_not_charged_to_the_card_that_another_subscription_restores(client, shop):
    await shop.policy(retriesEnabled=False, finalAction="KEEP_PAST_DUE")
    other = await shop.subscribe(card="insufficient_funds,approved;last4=1111", at=day(0, hours=1))
    invoice = await shop.renew("300.00", card=None, paymentMethodId=other.card_id, customer=other.customer_id)
    subscription = invoice.subscription
    await shop.mutate("chargingPause")
    page = await visit(client, await subscription.portal_url())
    await shop.days_pass(hours=2)
    await page.pay(LOST)
    await shop.mutate("chargingResume")

    await shop.days_pass(hours=1)

    assert (await get_last4(subscription), await invoice.captures()) == ("1111", [])
