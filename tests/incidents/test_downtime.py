"""Final actions and reminders after Retoma's own downtime."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from retoma.recovery import pipeline
from retoma.recovery.settling import NotSent, Outcome
from retoma.store.models import Organization
from tests.support.incidents import (
    count_statuses,
    subscribe_many,
)
from tests.support.stories import day, delivered, gaps, timeline


async def fail_renewals(shop, count, **terms):
    subscriptions = [await shop.subscribe(card="insufficient_funds", at=day(0), **terms) for _ in range(count)]
    await shop.advance(day(0))
    return subscriptions


async def count_status(shop, status):
    return (await shop.query("subscriptions", "totalCount", filter={"status": status}))["totalCount"]


async def count_lapsed(shop):
    return (await shop.query("organization", "charging { lapsedRecoveryCount }"))["charging"]["lapsedRecoveryCount"]


@pytest.mark.parametrize("batch_size", [4, 200])
@pytest.mark.parametrize(("count", "suspended_count"), [(10, 10), (11, 0)])
async def test_more_than_ten_suspensions_wait_for_the_merchant(shop, monkeypatch, batch_size, count, suspended_count):
    monkeypatch.setattr(pipeline, "BATCH_SIZE", batch_size)
    await fail_renewals(shop, count)

    await shop.advance(day(15), outage=True)

    assert await count_status(shop, "UNPAID") == suspended_count
    assert await count_lapsed(shop) == count - suspended_count
    assert (await shop.emails()).count("SUSPENDED") == suspended_count


async def test_outage_over_the_last_step_holds_suspensions_until_the_merchant_decides(shop):
    await shop.policy(schedule={"custom": {"gapsInDays": [1, 1]}})
    subscriptions = await fail_renewals(shop, 11)
    await shop.advance(day(2, hours=-0.1))

    await shop.advance(day(2, hours=6.6), outage=True)
    await shop.days_pass(5)

    [invoice] = await subscriptions[0].invoices()
    assert await count_status(shop, "PAST_DUE") == 11
    assert await timeline(invoice, "AWAITING_MERCHANT") == [("AWAITING_MERCHANT", "TOO_LATE")]
    await shop.mutate("lapsedRecoveriesResolve", action="APPLY_FINAL_ACTION")
    assert await count_status(shop, "UNPAID") == 11


async def test_downtime_never_cancels(shop):
    await shop.policy(finalAction="CANCEL", confirmCancel=True)
    [subscription] = await fail_renewals(shop, 1)

    await shop.advance(day(15), outage=True)

    assert (await subscription.status(), await count_lapsed(shop)) == ("PAST_DUE", 1)


async def test_final_actions_that_causes_no_suspension_are_not_counted(shop):
    await shop.policy(finalAction="KEEP_PAST_DUE")
    await fail_renewals(shop, 6)
    await shop.policy(finalAction="MARK_UNPAID")
    await fail_later_renewals(shop, 6, endsAt=day(10))
    await fail_later_renewals(shop, 6)

    await shop.advance(day(16), outage=True)

    assert (await count_status(shop, "UNPAID"), await count_lapsed(shop)) == (6, 0)


async def fail_later_renewals(shop, count, **terms):
    for _ in range(count):
        await shop.subscribe(card="insufficient_funds", **terms)
    await shop.days_pass(hours=1)


async def test_an_earlier_outage_does_not_count_toward_a_later_one(shop):
    await fail_renewals(shop, 11)
    await shop.advance(day(15), outage=True)
    await fail_later_renewals(shop, 2)

    await shop.days_pass(15, outage=True)

    assert (await count_status(shop, "UNPAID"), await count_lapsed(shop)) == (2, 11)


async def test_the_latest_late_reminder_is_sent_and_earlier_ones_are_recorded(shop):
    await shop.policy(emailOnFailure=False, emailReminders=True)
    invoice = await shop.renew(card="stolen_card")

    await shop.advance(day(3, hours=36), outage=True)

    assert await delivered(shop) == ["REMINDER"]
    assert await timeline(invoice, "REMINDER_SKIPPED") == [("REMINDER_SKIPPED", "TOO_LATE")]


async def test_a_reminder_dropped_in_a_pause_is_recorded(shop):
    await shop.policy(emailOnFailure=False, emailReminders=True)
    invoice = await shop.renew(card="stolen_card")
    await shop.mutate("chargingPause")

    await shop.advance(day(2))

    assert await shop.emails() == []
    assert await timeline(invoice, "REMINDER_SKIPPED") == [("REMINDER_SKIPPED", "CHARGING_PAUSED")]


@pytest.mark.parametrize(("outcome", "expected_emails"), [("insufficient_funds", ["REMINDER"]), ("approved", [])])
async def test_a_reminder_waits_for_a_pending_charge(shop, outcome, expected_emails):
    await shop.policy(emailOnFailure=False, emailReminders=True, reminderDays=[1])
    invoice = await shop.renew(card="stolen_card")
    await invoice.pay(f"{outcome}@60h")

    await shop.advance(day(2))
    assert await shop.emails() == []
    await shop.advance(day(3))

    assert await delivered(shop) == expected_emails


async def set_clock(shop, moment):
    await Organization.filter(id=shop.id).update(clock_at=moment)


@pytest.mark.parametrize("final_action", ["CANCEL", "MARK_UNPAID"])
async def test_a_crash_before_the_last_step_is_sent_ends_no_subscription(shop, services, monkeypatch, final_action):
    await shop.policy(schedule=gaps(1), finalAction=final_action, confirmCancel=True)
    await subscribe_many(shop, 11, "insufficient_funds,approved")
    await shop.advance(day(0))
    await set_clock(shop, day(1))

    async def skip_call(services, organization, claim):
        return Outcome(claim.charge, NotSent())

    with monkeypatch.context() as crash:  # the claims commit, and nothing is sent or recorded
        crash.setattr(pipeline, "call_gateway", skip_call)
        crash.setattr(pipeline, "settle_calls", lambda *_: asyncio.sleep(0))
        await pipeline.sweep(services, shop.id)
    services.real_now = lambda: datetime.now(UTC) + timedelta(hours=7)
    await set_clock(shop, day(1, hours=7))

    await shop.advance(day(1, hours=7))

    assert (await count_statuses(shop, "subscriptions"), await count_lapsed(shop)) == ({"PAST_DUE": 11}, 11)


async def test_every_overdue_reminder_is_sent_or_recorded(shop):
    await shop.policy(emailReminders=True, reminderDays=[1, 3])
    invoice = await shop.renew(card="insufficient_funds")

    await shop.advance(day(15), outage=True)

    assert (await delivered(shop)).count("REMINDER") + len(await timeline(invoice, "REMINDER_SKIPPED")) == 2
