"""A merchant who sets a subscription ACTIVE stops its retries and emails."""

import pytest

from tests.support.incidents import (
    OPEN,
    get_charging,
    subscribe_many,
)
from tests.support.stories import day, delivered, recovery_status


async def test_setting_active_with_a_billing_date_stops_the_retries(shop):
    invoice = await shop.renew(card="insufficient_funds,approved")

    await invoice.subscription.update(status="ACTIVE", nextBillingAt=day(5))
    await shop.advance(day(20))

    _, renewal = await invoice.subscription.invoices()
    assert (await invoice.captures(), await renewal.captures()) == ([], ["49.90"])
    assert await renewal.charge_times() == [day(5)]
    assert (await invoice.status(), await recovery_status(invoice)) == ("OPEN", "STOPPED")
    assert await invoice.subscription.status() == "ACTIVE"


@pytest.mark.parametrize("on_hard_decline", ["WAIT", "END"])
async def test_setting_active_stops_reminders_and_the_final_action(shop, on_hard_decline):
    await shop.policy(emailOnFailure=False, emailReminders=True, onHardDecline=on_hard_decline)
    invoice = await shop.renew(card="stolen_card")

    await invoice.subscription.update(status="ACTIVE")
    await shop.advance(day(20))

    assert await shop.emails() == []
    assert await invoice.subscription.status() == "ACTIVE"
    assert (await invoice.pay("approved"))["invoice"] == {"status": "PAID"}


@pytest.mark.parametrize("on_renewal", ["QUEUE", "HOLD"])
async def test_setting_active_leaves_elapsed_periods_for_manual_collection(shop, on_renewal):
    await shop.policy(onRenewal=on_renewal)
    first = await shop.renew(card="insufficient_funds", interval="DAY")
    await shop.advance(day(2, hours=1))
    await first.subscription.change_card("approved")

    await first.subscription.update(status="ACTIVE")
    await shop.advance(day(3))

    assert [await invoice.status() for invoice in await first.subscription.invoices()] == ["OPEN"] * 3 + ["PAID"]


async def test_repeating_the_active_status_keeps_a_renewal_queued_by_a_pause(shop):
    await shop.mutate("chargingPause")
    invoice = await shop.renew()

    await invoice.subscription.update(status="ACTIVE")
    await shop.mutate("chargingResume")
    await shop.days_pass(hours=1)

    assert await invoice.captures() == ["49.90"]


async def test_setting_active_with_a_date_stops_a_renewal_declined_in_an_incident(shop):
    subscription, *_ = await subscribe_many(shop, 20, "processing_error,approved")
    await shop.advance(day(0))
    assert await get_charging(shop) == OPEN

    await subscription.update(status="ACTIVE", nextBillingAt=day(5))
    await shop.advance(day(6))

    assert [await invoice.captures() for invoice in await subscription.invoices()] == [[], ["49.90"]]


async def test_setting_active_stops_the_reminders_of_a_skipped_cycle(shop):
    await shop.policy(finalAction="SKIP_CYCLE", onHardDecline="END", emailOnFailure=False, emailReminders=True)
    invoice = await shop.renew(card="stolen_card")

    await invoice.subscription.update(status="ACTIVE")
    await shop.advance(day(10))

    assert await delivered(shop) == []
