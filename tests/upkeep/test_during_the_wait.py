"""The pause after a restore lasts up to a day, in which people go on acting and the gateway goes on answering."""

from datetime import datetime, timedelta

import pytest

from retoma.outbox.mail import organizations_with_mail, send_mail
from retoma.store.models import Notification, Organization
from retoma.upkeep.restore_check import check_restore
from retoma.upkeep.restore_marks import skip_gateway
from tests.external.conftest import Account
from tests.portal.subscriber import visit
from tests.support.fake_stripe import fake_stripe
from tests.support.fake_stripe_billing import fake_stripe_billing
from tests.support.stories import day
from tests.upkeep.rewinding import Snapshot
from tests.upkeep.test_after_a_restore import found, on_both, on_pagarme, statuses
from tests.upkeep.test_late_payments import charging


async def test_a_payment_marked_by_hand_is_no_overpayment_when_it_shows(shop, counterpart, subscribe, run_job, check):
    subscription = await subscribe("late", "approved")
    backup = await Snapshot.of(shop)
    await subscription.renew()
    await backup.restore()
    await run_job()
    invoice = await subscription.renew()

    counterpart.fake.complete_late_charges()
    await shop.mutate("invoiceMarkPaid", id=invoice.id)
    await check()

    assert (await invoice.get("overpaid { amount }"))["overpaid"] is None
    assert await found(shop) == [("IN_DOUBT", "MARKED_PAID")]


async def test_a_charge_pending_in_the_backup_does_not_keep_a_void_from_being_repeated(
    shop, counterpart, subscribe, run_job, check
):
    invoice = await (await subscribe("processing", "approved")).renew()
    backup = await Snapshot.of(shop)
    counterpart.fake.finish(*counterpart.fake.intents, "insufficient_funds")
    await backup.restore()
    await run_job()

    await invoice.void()
    await check()
    await shop.days_pass(2)

    assert (await invoice.status(), counterpart.fake.captures) == ("VOID", [])


async def test_a_reactivation_pending_since_before_the_backup_skips_no_period(
    shop, counterpart, subscribe, run_job, check
):
    invoice = await (await subscribe(*["no_funds"] * 9, "processing", "approved")).renew()
    await shop.advance(day(30, 12))
    await invoice.pay()
    reference = list(counterpart.fake.intents)[-1]
    counterpart.fake.intents[reference]["created"] -= 2 * 3600  # too old for the readings
    backup = await Snapshot.of(shop)
    counterpart.finish(reference)

    await backup.restore()
    await run_job()
    await Organization.filter(id=shop.id).update(clock_at=day(31, 12))  # an advance would ask about the charge itself
    await check()
    await shop.days_pass(0)

    assert await statuses(invoice.subscription) == ["PAID", "PAID"]


@pytest.mark.parametrize(("last_retry", "status"), [("late", "ACTIVE"), ("no_funds", "CANCELED")])
async def test_a_final_action_waits_for_the_last_reading(
    shop, counterpart, subscribe, run_job, check, last_retry, status
):
    await shop.policy(finalAction="CANCEL", confirmCancel=True)
    invoice = await (await subscribe(*["no_funds"] * 8, last_retry)).renew()
    await shop.advance(day(13))
    backup = await Snapshot.of(shop)
    await shop.advance(day(14, 1))
    await backup.restore()
    await shop.advance(day(14, 1), outage=True)
    await run_job()
    await shop.days_pass(hours=20)

    await shop.mutate("lapsedRecoveriesResolve", action="APPLY_FINAL_ACTION", confirmCancel=True)
    await shop.days_pass(hours=1)
    assert await invoice.subscription.status() == "PAST_DUE"

    counterpart.fake.complete_late_charges()
    await check()
    await shop.days_pass(0)
    assert await invoice.subscription.status() == status


async def test_only_a_link_that_the_subscriber_asks_for_is_sent(shop, client, services, subscribe, run_job):
    url = await (await (await subscribe("stolen")).renew()).hosted_url()
    await shop.days_pass(60)
    await Notification.filter(organization_id=shop.id).update(state="QUEUED", send_at=services.real_now())
    await (await Snapshot.of(shop)).restore()
    await run_job()
    assert shop.id not in await organizations_with_mail(services)

    await (await visit(client, url)).submit()
    await send_mail(services, shop.id)

    *others, link = await shop.notifications("kind state")
    assert link == {"kind": "NEW_LINK", "state": "SENT"}
    assert {item["state"] for item in others} == {"QUEUED"}


async def test_a_cancellation_reaches_stripe_billing_before_it_renews(shop, services, configure):
    async with fake_stripe_billing() as stripe:
        configure(stripe_api_url=stripe.url)
        await (account := Account(shop, stripe, services)).connect()
        await account.go_live()
        invoice = await account.fail("insufficient_funds")
        await (await Snapshot.of(shop)).restore()
        for _ in range(2):
            await check_restore(services, shop.id)
            account.ahead += timedelta(minutes=1)

        await invoice.subscription.cancel()
        await account.write(minutes=1)

        assert (await charging(shop))["state"] == "PAUSED_BY_RESTORE"
        assert stripe.subscriptions[account.subscription_id]["status"] == "canceled"


@on_pagarme
async def test_a_gateway_connected_now_is_read_at_once_and_waited_for(
    shop, services, configure, counterpart, run_job, real_time_passes
):
    async with fake_stripe() as stripe:
        configure(stripe_api_url=stripe.url, pagarme_api_url=counterpart.fake.url)
        await (await Snapshot.of(shop)).restore()
        await run_job()
        real_time_passes(hours=6)
        counterpart.fake.fail_next(500, times=2)
        await run_job()
        assert (await charging(shop))["restoreProblem"]

        await shop.mutate("gatewayConnect", input={"stripe": {"secretKey": stripe.secret_key}})
        await run_job()

        status = await charging(shop)
        assert datetime.fromisoformat(status["restoreResumesAt"]) > services.real_now() + timedelta(hours=23)
        assert status["restoreProblem"] is None


async def test_new_keys_for_a_skipped_gateway_have_it_read_after_all(shop, services, counterpart, subscribe, check):
    subscription = await subscribe("approved")
    backup = await Snapshot.of(shop)
    await subscription.renew()
    await backup.restore()
    await skip_gateway(services, shop.id, "stripe")

    await shop.mutate("gatewayConnect", input={"stripe": {"secretKey": counterpart.fake.secret_key}})
    await check()

    assert await found(shop) == [("RECORDED", None)]


async def test_the_merchants_pause_goes_on_holding_a_final_action(shop, counterpart, subscribe, run_job, check):
    await shop.policy(retriesEnabled=False, finalAction="CANCEL", confirmCancel=True)
    invoice = await (await subscribe("processing", "approved")).renew()
    backup = await Snapshot.of(shop)
    counterpart.fake.finish(*counterpart.fake.intents, "insufficient_funds")
    await backup.restore()
    await run_job()
    await shop.days_pass(hours=1)
    await shop.mutate("chargingPause")
    await check()

    await invoice.subscription.update(description="Any change brings it back to the scheduler")
    await shop.days_pass(1)
    assert await invoice.subscription.status() == "PAST_DUE"

    await shop.mutate("chargingResume")
    await shop.days_pass(0)
    assert await invoice.subscription.status() == "CANCELED"


@on_both
async def test_a_backup_taken_in_the_wait_can_be_restored(
    shop, counterpart, subscribe, run_job, check, real_time_passes
):
    subscription = await subscribe("late", "approved")
    backup = await Snapshot.of(shop)
    await subscription.renew()
    await backup.restore()
    await run_job()
    await subscription.renew()
    real_time_passes(hours=3)

    await (await Snapshot.of(shop)).restore()
    await run_job()
    counterpart.fake.complete_late_charges()
    await check()
    await shop.days_pass(1)

    assert (await charging(shop))["state"] == "RUNNING"
    assert (await found(shop), len(counterpart.fake.captures)) == ([("RECORDED", None)], 1)
