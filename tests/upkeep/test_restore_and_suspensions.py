"""A restore bills no period that was spent suspended, and skips none that followed a reactivation."""

from datetime import timedelta

import pytest

from retoma.gateways import history
from retoma.store.models import Organization
from tests.pix.conftest import Subscriber
from tests.support.stories import day
from tests.upkeep.rewinding import Snapshot
from tests.upkeep.test_after_a_restore import found, on_both, on_pagarme, resolve_all, statuses

FAILS_THE_WINDOW = (*["no_funds"] * 9, "approved")
HELD = [("IN_DOUBT", "BILLING_HAD_STOPPED")]
RECORDED = [("RECORDED", None)]


@pytest.fixture
def restore(shop, check):
    async def and_catch_up(backup, until=None):
        until = until or await shop.now()
        await backup.restore()
        await shop.advance(until, outage=True)
        await check()
        await shop.days_pass(hours=1)

    return and_catch_up


@on_both
@pytest.mark.parametrize("on_renewal", ["QUEUE", "HOLD"])
@pytest.mark.parametrize("backed_up_at", [day(0, -0.5), day(13)], ids=["before the failure", "in the window"])
async def test_periods_that_a_suspension_left_unbilled_are_held_for_review(
    shop, counterpart, subscribe, restore, on_renewal, backed_up_at
):
    await shop.policy(onRenewal=on_renewal)
    subscription = await subscribe(*FAILS_THE_WINDOW, interval="WEEK")
    await shop.advance(backed_up_at)
    backup = await Snapshot.of(shop)
    await shop.advance(day(14, 5))
    assert await subscription.status() == "UNPAID"
    await (await subscription.invoices())[0].pay()

    await restore(backup)
    assert (await found(shop), len(counterpart.fake.captures)) == (HELD, 1)

    for period in (1, 2):
        await (await subscription.invoices())[period].void()
    await resolve_all(shop)
    await shop.advance(day(21))
    assert (await statuses(subscription), len(counterpart.fake.captures)) == (["PAID", "VOID", "VOID", "PAID"], 2)


@pytest.mark.parametrize(
    ("policy", "payments", "captures"),
    [({"finalAction": "MARK_UNPAID"}, RECORDED, 2), ({"finalAction": "CANCEL", "confirmCancel": True}, HELD, 1)],
)
async def test_the_next_period_is_owed_after_a_suspension_but_not_after_a_cancellation(
    shop, counterpart, subscribe, restore, policy, payments, captures
):
    await shop.policy(**policy)
    invoice = await (await subscribe(*FAILS_THE_WINDOW)).renew()
    backup = await Snapshot.of(shop)
    await shop.advance(day(15))
    await invoice.pay()

    await restore(backup, until=day(32))

    assert (await found(shop), len(counterpart.fake.captures)) == (payments, captures)


async def test_a_cancellation_is_not_hidden_behind_a_change_of_price(shop, counterpart, subscribe, restore):
    await shop.policy(finalAction="CANCEL", confirmCancel=True)
    subscription = await subscribe(*FAILS_THE_WINDOW)
    backup = await Snapshot.of(shop)
    await subscription.update(price={"amount": "39.90", "currency": "BRL"})
    invoice = await subscription.renew()
    await shop.advance(day(15))
    await invoice.pay()

    await restore(backup, until=day(32))

    assert (await found(shop), len(counterpart.fake.captures)) == (HELD, 1)


async def test_a_payment_by_the_last_retry_frees_the_queue(shop, subscribe, restore):
    subscription = await subscribe(*FAILS_THE_WINDOW[1:], interval="WEEK")
    await shop.advance(day(13))
    backup = await Snapshot.of(shop)
    await shop.advance(day(14, 5))

    await restore(backup)

    assert (await found(shop), await statuses(subscription)) == (RECORDED * 3, ["PAID"] * 3)


@on_pagarme
@pytest.mark.parametrize("asked_at", [day(14, -0.1), day(14, 0.1)])
async def test_a_pix_paid_after_the_window_is_held_for_review(shop, client, counterpart, subscribe, restore, asked_at):
    invoice = await (await subscribe("stolen", interval="WEEK")).renew()
    await shop.advance(day(13))
    backup = await Snapshot.of(shop)
    await shop.advance(asked_at)
    code = await Subscriber(client, invoice, await invoice.hosted_url()).get_code()
    await shop.advance(day(14, 0.2))
    counterpart.fake.pay_pix(code["text"])

    await restore(backup)

    assert (await found(shop), await invoice.status()) == (HELD, "PAID")


@on_pagarme
@pytest.mark.parametrize("way", ["card", "pix", "card pending in the backup", "pix code in the backup"])
async def test_a_subscription_reactivated_since_resumes_from_the_payment(
    shop, client, counterpart, subscribe, restore, way
):
    outcomes = (*FAILS_THE_WINDOW[:-1], "processing", "approved") if "pending" in way else FAILS_THE_WINDOW
    invoice = await (await subscribe(*outcomes)).renew()
    await shop.advance(day(30))
    assert await invoice.subscription.status() == "UNPAID"
    backup = await Snapshot.of(shop)
    if "pix" in way:
        counterpart.fake.pay_pix((await Subscriber(client, invoice, await invoice.hosted_url()).get_code())["text"])
    else:
        await invoice.pay()
    if "backup" in way:
        backup = await Snapshot.of(shop)
    if "pending" in way:
        counterpart.finish(list(counterpart.fake.charges)[-1])

    await restore(backup, until=day(31, 3))

    assert (await statuses(invoice.subscription), len(counterpart.fake.captures)) == (["PAID", "PAID"], 2)
    assert await invoice.subscription.next_billing_at() == day(61)


@pytest.mark.parametrize(("gateway_time", "resumes_at"), [(day(22), day(28)), (day(6), day(21))])
async def test_without_a_test_clock_the_gateways_time_counts_but_never_from_before_the_suspension(
    shop, counterpart, subscribe, check, monkeypatch, gateway_time, resumes_at
):
    monkeypatch.setattr(history.DebtTags, "debt", property(lambda tags: history.NO_DEBT))
    invoice = await (await subscribe(*FAILS_THE_WINDOW, interval="WEEK")).renew()
    await shop.advance(day(22))
    backup = await Snapshot.of(shop)
    await invoice.pay()
    list(counterpart.fake.intents.values())[-1]["created"] = int(gateway_time.timestamp())

    await backup.restore()
    await Organization.filter(id=shop.id).update(restored_from=day(0) - timedelta(days=1), clock_at=day(30))
    await check()

    assert await invoice.subscription.next_billing_at() == resumes_at


async def test_a_paid_period_that_a_hold_keeps_uninvoiced_past_the_end_date_is_not_charged_again(
    shop, counterpart, subscribe, check
):
    await shop.policy(onRenewal="HOLD")
    subscription = await subscribe("approved", endsAt=await shop.now() + timedelta(days=45))
    backup = await Snapshot.of(shop)
    await shop.days_pass(50)
    assert len(counterpart.fake.captures) == 2

    await backup.restore()
    await shop.days_pass(50, outage=True)
    assert (await subscription.status(), len(await subscription.invoices())) == ("EXPIRED", 1)
    await check()
    await shop.days_pass(1)

    assert await found(shop) == [("RECORDED", None)] * 2
    assert await statuses(subscription) == ["PAID"] * 2
