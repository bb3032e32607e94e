from datetime import timedelta

import pytest

from tests.support.shop import instant
from tests.support.stories import DEFAULT_DAYS, D, day, delivered, recovery_status

MIDNIGHT = D - timedelta(hours=10)


@pytest.mark.parametrize(
    ("preset", "retries", "subscription", "invoice_status", "emails"),
    [
        ("CHARGEFY", [day(n) for n in DEFAULT_DAYS[1:]], "UNPAID", "OPEN", ["PAYMENT_FAILED"] * 8 + ["SUSPENDED"]),
        ("REBILL", [day(n) for n in (2, 4, 7, 10)], "UNPAID", "OPEN", []),
        ("YUMEPAY", [MIDNIGHT + timedelta(n) for n in (1, 4, 9)], "ACTIVE", "UNCOLLECTIBLE", []),
        ("DODO", [day(0, hours) for hours in (12, 36, 84, 156, 252)], "UNPAID", "OPEN", ["REMINDER"] * 4),
    ],
)
async def test_a_card_that_always_fails(shop, preset, retries, subscription, invoice_status, emails):
    await shop.policy(preset=preset)
    invoice = await shop.renew(card="insufficient_funds")

    await shop.advance(day(20))

    assert await invoice.charge_times() == [D, *retries]
    assert (await invoice.subscription.status(), await invoice.status()) == (subscription, invoice_status)
    assert await delivered(shop) == emails


@pytest.mark.parametrize(
    ("preset", "after_hard_decline", "invoices_in_recovery", "after_expiry"),
    [
        ("CHARGEFY", "WAITING_FOR_CARD", 4, "RETRYING"),
        ("REBILL", "EXHAUSTED", 1, "STOPPED"),
        ("YUMEPAY", "EXHAUSTED", 1, "STOPPED"),
        ("DODO", "EXHAUSTED", 1, "RETRYING"),
    ],
)
async def test_hard_declines_renewals_and_expiry(shop, preset, after_hard_decline, invoices_in_recovery, after_expiry):
    await shop.policy(preset=preset)
    hard = await shop.subscribe(card="stolen_card")
    daily = await shop.subscribe(card="insufficient_funds", interval="DAY")
    expiring = await shop.subscribe(card="insufficient_funds", endsAt=day(2))

    await shop.advance(day(3))

    assert await recovery_status((await hard.invoices())[0]) == after_hard_decline
    assert len(await daily.invoices()) == invoices_in_recovery
    assert await recovery_status((await expiring.invoices())[0]) == after_expiry


@pytest.mark.parametrize(
    ("preset", "hard", "soft"),
    [
        ("REBILL", ["do_not_honor", "generic_decline", "bank_rejection", "deny_list"], ["insufficient_funds"]),
        ("YUMEPAY", [f"{code};brand={b}" for code in (14, 54, 57, 62, 63, 78, 93) for b in ("visa", "amex")], ["05"]),
        ("DODO", ["do_not_honor"], ["insufficient_funds", "generic_decline"]),
    ],
)
async def test_what_else_a_preset_holds_hard(shop, preset, hard, soft):
    await shop.policy(preset=preset)
    subscriptions = [await shop.subscribe(card=card) for card in hard + soft]

    await shop.advance(D)

    statuses = [await recovery_status((await subscription.invoices())[0]) for subscription in subscriptions]
    assert statuses == ["EXHAUSTED"] * len(hard) + ["RETRYING"] * len(soft)


async def test_yumepays_published_example(shop):
    await shop.policy(preset="YUMEPAY")
    invoice = await shop.renew(card="05", at="2026-10-09T00:00:00-03:00")

    await shop.days_pass(15)

    assert await invoice.charge_times() == [instant(f"2026-10-{n:02}T00:00-03:00") for n in (9, 10, 13, 18)]
    outcomes = [event for event in await shop.events() if event in ("recovery.retry_scheduled", "recovery.exhausted")]
    assert outcomes == ["recovery.retry_scheduled"] * 3 + ["recovery.exhausted"]
    assert await invoice.subscription.next_billing_at() == instant("2026-11-09T00:00-03:00")


async def test_a_new_organization_has_chargefys_values_and_presets_mix(shop):
    assert (await shop.policy(preset="CHARGEFY"))["version"] == 1

    await shop.policy(preset="REBILL", finalAction="KEEP_PAST_DUE", emailOnFailure=True)
    invoice = await shop.renew(card="insufficient_funds")
    await shop.advance(day(20))

    assert (await invoice.charge_days(), await invoice.subscription.status()) == ([0, 2, 4, 7, 10], "PAST_DUE")
    assert await delivered(shop) == ["PAYMENT_FAILED"] * 5
