"""The portal on a subscription that Stripe Billing bills, against the fake."""

from tests.external.conftest import account, stripe, unconnected, watching
from tests.portal.subscriber import visit
from tests.support.fake_stripe import FAILS, PAGE_CARDS

__all__ = ["account", "stripe", "unconnected", "watching"]


async def test_a_hard_declined_card_does_not_become_the_default_at_stripe(client, shop, stripe, account, monkeypatch):
    monkeypatch.setitem(PAGE_CARDS, FAILS, "lost_card")
    invoice = await account.fail("insufficient_funds", "approved")
    original_card = stripe.default_card(account.subscription_id)
    redirect = await (await visit(client, await invoice.subscription.portal_url())).submit(follow=False)

    result = await visit(client, await stripe.submit_page(redirect.response.headers["Location"], FAILS))
    await account.write()
    await account.deliver()
    await shop.days_pass(2)

    assert "did not go through" in result.text
    assert (stripe.default_card(account.subscription_id), await invoice.status()) == (original_card, "PAID")
