"""A card that is taken away in mid-recovery."""

import pytest

from tests.support.stories import day, delivered, gaps


async def detach(subscription):
    await subscription.shop.mutate("paymentMethodDetach", id=subscription.card_id)


async def unset(subscription):
    await subscription.update(paymentMethodId=None)


@pytest.mark.parametrize("take_away", [detach, unset])
async def test_the_next_step_asks_for_a_card_and_no_later_one_does(shop, take_away):
    subscription = (await shop.renew(card="insufficient_funds")).subscription
    await take_away(subscription)
    await shop.advance(day(1, hours=-1))
    assert await delivered(shop) == ["PAYMENT_FAILED"]

    await shop.advance(day(2))
    await subscription.change_card()
    await take_away(subscription)
    await shop.advance(day(5))

    assert await delivered(shop) == ["PAYMENT_FAILED", "CARD_NEEDED"]


async def test_nobody_is_asked_whose_card_was_only_being_swapped(shop):
    invoice = await shop.renew(card="insufficient_funds")
    await detach(invoice.subscription)
    await shop.days_pass(hours=1)
    await invoice.subscription.change_card()

    await shop.advance(day(1))

    assert (await invoice.status(), await shop.emails()) == ("PAID", ["PAYMENT_FAILED"])


@pytest.mark.parametrize(
    ("policy", "emails"),
    [
        ({"emailOnFailure": False}, []),
        ({"schedule": gaps(1)}, ["PAYMENT_FAILED", "SUSPENDED"]),
        ({"onHardDecline": "END"}, ["PAYMENT_FAILED", "SUSPENDED"]),
        ({"onHardDecline": "END", "finalAction": "KEEP_PAST_DUE"}, ["PAYMENT_FAILED", "CARD_NEEDED"]),
    ],
)
async def test_the_request_follows_the_failure_switch_and_gives_way_to_a_suspension(shop, policy, emails):
    await shop.policy(**policy)
    await detach((await shop.renew(card="insufficient_funds")).subscription)

    await shop.advance(day(2))

    assert await shop.emails() == emails
