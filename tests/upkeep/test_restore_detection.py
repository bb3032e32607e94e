"""A restore that nobody announces. A new detector stands for a new process."""

from contextlib import AsyncExitStack
from datetime import timedelta

import pytest

from retoma.gateways.attempts import get_oldest_if_descending
from retoma.gateways.protocol import Fault
from retoma.outbox.mail import send_mail
from retoma.recovery import calling, payments
from retoma.recovery.reconciler import reconcile
from retoma.rules.states import FaultKind
from retoma.store.ids import new_id
from retoma.store.lookup import load_organization
from retoma.store.models import Charge, Customer, Notification, Organization, PixCode
from retoma.upkeep.checkpoints import initialize_checkpoints, list_organizations_to_verify
from retoma.upkeep.late_payments import look_again
from retoma.upkeep.restore_marks import skip_gateway
from tests.pix.conftest import Subscriber
from tests.portal.subscriber import visit
from tests.support.counterparts import counterpart_of
from tests.support.shop import START
from tests.upkeep.rewinding import Snapshot
from tests.upkeep.test_after_a_restore import charging, found, on_both, on_pagarme, statuses


async def get_state(shop):
    return (await charging(shop))["state"]


async def verify_database(services, shop):
    return await services.restore_guard.verify(services, await load_organization(shop.id))


async def deliver_webhooks(client, shop, counterpart, webhooks=None):
    url = f"/webhooks/{counterpart.name}/{shop.id}"
    webhooks = counterpart.fake.take_webhooks() if webhooks is None else webhooks
    return {(await client.post(url, content=body, headers=headers)).status_code for body, headers in webhooks}


async def pay_with_new_card(counterpart, invoice, outcome="approved"):
    owner = (await invoice.get("customer { gatewayCustomerId }"))["customer"]["gatewayCustomerId"]
    return await invoice.pay(counterpart.fake.add_card(owner, outcome))


def add_stripe_intents(fake, count, **metadata):
    for _ in range(count):
        tags = metadata and metadata | {"retoma_charge_id": new_id("ch")}
        fake._apply(fake._new_intent({"amount": 100, "currency": "brl", "metadata": tags}), "processing")


@on_both
async def test_lost_renewals_are_recorded_and_not_charged_again(
    shop, counterpart, subscribe, restore_unannounced, check
):
    subscriptions = [await subscribe("approved") for _ in range(3)]
    backup = await Snapshot.of(shop)
    await shop.days_pass(1)

    await restore_unannounced(backup)
    await shop.days_pass(1)

    assert await get_state(shop) == "PAUSED_BY_RESTORE"
    await check()
    await shop.days_pass(1)
    assert await get_state(shop) == "RUNNING"
    assert [await statuses(subscription) for subscription in subscriptions] == [["PAID"]] * 3
    assert len(counterpart.fake.captures) == 3


async def test_a_running_process_detects_that_a_charge_it_sent_is_missing(shop, counterpart, subscribe, check):
    subscription = await subscribe("approved")
    backup = await Snapshot.of(shop)
    await subscription.renew()

    await backup.restore(marked=False)
    await subscription.renew()
    await check()

    assert (await get_state(shop), await statuses(subscription)) == ("RUNNING", ["PAID"])
    assert len(counterpart.fake.captures) == 1


async def test_a_charge_whose_claim_was_lost_is_not_sent(shop, counterpart, subscribe, monkeypatch):
    invoice = await (await subscribe("no_funds", "approved")).renew()

    async def delete_claim_and_call(services, organization, claim):
        await Charge.filter(id=claim.charge.id).delete()
        return await calling.call_gateway(services, organization, claim)

    monkeypatch.setattr(payments, "call_gateway", delete_claim_and_call)

    assert [error["code"] for error in (await invoice.pay())["errors"]] == ["GATEWAY_UNAVAILABLE"]
    assert counterpart.fake.captures == []


@on_both
async def test_a_manual_charge_is_rejected(shop, counterpart, subscribe, restore_unannounced):
    invoice = await (await subscribe("no_funds", "approved")).renew()
    backup = await Snapshot.of(shop)
    await invoice.pay()

    await restore_unannounced(backup)

    assert [error["code"] for error in (await invoice.pay())["errors"]] == ["CHARGING_PAUSED"]
    assert (len(await invoice.charges()), len(counterpart.fake.captures)) == (1, 1)


@pytest.mark.parametrize("is_portal", [True, False], ids=["portal", "hosted invoice"])
async def test_a_subscribers_card_is_not_charged(shop, client, counterpart, subscribe, restore_unannounced, is_portal):
    invoice = await (await subscribe("no_funds", "approved")).renew()
    url = await (invoice.subscription.portal_url() if is_portal else invoice.hosted_url())
    backup = await Snapshot.of(shop)
    await invoice.pay()

    await restore_unannounced(backup)
    card_page = (await (await visit(client, url)).submit(follow=False)).response.headers["Location"]
    await visit(client, await counterpart.fake.submit_page(card_page))

    assert (await get_state(shop), len(counterpart.fake.captures)) == ("PAUSED_BY_RESTORE", 1)


@on_pagarme
async def test_no_pix_code_is_offered_for_an_invoice_whose_payment_is_lost(
    shop, client, subscribe, restore_unannounced
):
    invoice = await (await subscribe("no_funds", "approved")).renew()
    subscriber, backup = Subscriber(client, invoice, await invoice.hosted_url()), await Snapshot.of(shop)
    await invoice.pay()

    await restore_unannounced(backup)
    await subscriber.post("/pix", invoice=invoice.id)

    assert not await PixCode.exists(organization_id=shop.id)
    assert await get_state(shop) == "PAUSED_BY_RESTORE"


@on_pagarme
@pytest.mark.parametrize("is_webhook_first", [False, True])
async def test_a_lost_pix_code_is_detected(
    shop, client, counterpart, subscribe, restore_unannounced, check, is_webhook_first
):
    invoice = await (await subscribe("no_funds", "approved")).renew()
    backup = await Snapshot.of(shop)
    await Subscriber(client, invoice, await invoice.hosted_url()).get_code()
    counterpart.fake.pay_pix((await PixCode.get(organization_id=shop.id)).text)

    await restore_unannounced(backup)
    await (deliver_webhooks(client, shop, counterpart) if is_webhook_first else shop.days_pass(1))

    assert await get_state(shop) == "PAUSED_BY_RESTORE"
    await check()
    assert (await invoice.get("paidVia"), len(counterpart.fake.captures)) == ({"paidVia": "PIX"}, 1)


async def test_a_queued_email_is_not_sent_to_a_customer_whose_payment_is_lost(
    shop, services, subscribe, restore_unannounced, check
):
    invoice = await (await subscribe("no_funds", "approved")).renew()
    await Notification.filter(organization_id=shop.id).update(state="QUEUED", send_at=services.real_now())
    backup = await Snapshot.of(shop)
    await invoice.pay()

    await restore_unannounced(backup)
    await send_mail(services, shop.id)
    await check()
    await send_mail(services, shop.id)

    assert await shop.notifications("state") == [{"state": "DROPPED"}]


@on_pagarme
async def test_a_queued_email_waits_for_an_overdue_pix_poll(
    shop, client, services, counterpart, subscribe, real_time_passes
):
    invoice = await (await subscribe("no_funds")).renew()
    await Subscriber(client, invoice, await invoice.hosted_url()).get_code()
    await Notification.filter(organization_id=shop.id).update(state="QUEUED", send_at=services.real_now())
    counterpart.fake.pay_pix((await PixCode.get(organization_id=shop.id)).text)
    real_time_passes(hours=1)

    await send_mail(services, shop.id)
    await reconcile(services, shop.id)
    await send_mail(services, shop.id, recheck_held=True)

    assert await shop.notifications("state") == [{"state": "DROPPED"}]


async def test_a_customer_whose_payment_is_lost_is_not_suspended(shop, subscribe, restore_unannounced, check):
    invoice = await (await subscribe("no_funds", "approved")).renew()
    backup = await Snapshot.of(shop)
    await invoice.pay()

    await restore_unannounced(backup)
    await shop.days_pass(20, outage=True)

    assert await invoice.subscription.status() == "PAST_DUE"
    await check()
    assert await invoice.subscription.status() == "ACTIVE"
    assert await shop.emails() == ["PAYMENT_FAILED"]


async def test_the_decline_of_a_pending_charge_does_not_overtake_a_lost_payment(
    shop, services, counterpart, subscribe, restore_unannounced, check, real_time_passes
):
    await shop.policy(retriesEnabled=False)
    invoice = await (await subscribe("processing")).renew()
    backup = await Snapshot.of(shop)
    counterpart.fake.finish(*counterpart.fake.intents, "insufficient_funds")
    await shop.days_pass(0)
    await pay_with_new_card(counterpart, invoice)

    await restore_unannounced(backup)
    real_time_passes(minutes=20)
    await reconcile(services, shop.id)

    assert await invoice.subscription.status() == "ACTIVE"
    await check()
    assert (await invoice.status(), await shop.emails()) == ("PAID", [])


@on_both
@pytest.mark.parametrize("outcome", ["approved", "no_funds"])
async def test_a_webhook_about_a_lost_charge_starts_the_reconciliation(
    shop, client, counterpart, subscribe, restore_unannounced, outcome
):
    subscription = await subscribe(outcome)
    backup = await Snapshot.of(shop)
    await subscription.renew()

    await restore_unannounced(backup)

    assert await deliver_webhooks(client, shop, counterpart) == {200}
    assert await get_state(shop) == "PAUSED_BY_RESTORE"


@pytest.mark.parametrize("has_webhooks", [True, False])
async def test_a_lost_payment_that_is_listed_only_after_the_comparison_is_recorded(
    shop, client, services, counterpart, subscribe, restore_unannounced, check, real_time_passes, has_webhooks
):
    subscription = await subscribe("late")
    await verify_database(services, shop)
    backup = await Snapshot.of(shop)
    await subscription.renew()
    await restore_unannounced(backup)
    assert await verify_database(services, shop) is None

    counterpart.fake.complete_late_charges()
    if has_webhooks:
        await deliver_webhooks(client, shop, counterpart)
        await check()
    else:
        real_time_passes(hours=26)
        await look_again(services, shop.id)

    assert await statuses(subscription) == ["PAID"]


@pytest.mark.parametrize("metadata", [{}, {"retoma_organization_id": "org_other"}], ids=["software", "organization"])
async def test_a_lost_payment_is_found_behind_a_page_of_other_payments(
    shop, counterpart, subscribe, restore_unannounced, metadata
):
    subscription = await subscribe("approved")
    backup = await Snapshot.of(shop)
    await subscription.renew()
    add_stripe_intents(counterpart.fake, 120, **metadata)

    await restore_unannounced(backup)
    await subscription.renew()

    assert (await get_state(shop), len(counterpart.fake.captures)) == ("PAUSED_BY_RESTORE", 1)


async def test_nothing_is_charged_or_declined_while_the_gateway_cannot_be_listed(
    shop, counterpart, subscribe, gateway, restart, monkeypatch
):
    in_recovery = await (await subscribe("no_funds", "approved")).renew()
    due = await subscribe("approved")

    async def fail_listing(since, cursor):
        return Fault(FaultKind.UNREACHABLE, "Stripe answered 500.")

    restart()
    with monkeypatch.context() as patch:
        patch.setattr(gateway, "list_attempts", fail_listing)
        await shop.days_pass(20)
        assert [error["code"] for error in (await in_recovery.pay())["errors"]] == ["GATEWAY_UNAVAILABLE"]

    assert (await get_state(shop), counterpart.fake.captures) == ("PAUSED_BY_FAULT", [])
    assert (await in_recovery.attempt_count(), await in_recovery.subscription.status()) == (1, "PAST_DUE")
    assert await shop.emails() == ["PAYMENT_FAILED"]
    await shop.days_pass(0)
    assert (await get_state(shop), await statuses(due)) == ("RUNNING", ["PAID"])


@pytest.fixture
async def add_stripe(shop, configure):
    async with AsyncExitStack() as stack:
        yield lambda: stack.enter_async_context(counterpart_of("stripe", shop, configure))


@on_pagarme
async def test_a_payment_lost_at_a_second_gateway_stops_the_first(
    shop, counterpart, subscribe, add_stripe, restore_unannounced
):
    invoice = await (await subscribe("no_funds", "approved")).renew()
    stripe = await add_stripe()
    await Customer.filter(organization_id=shop.id).update(gateway_customer_id=stripe.fake.add_customer())
    backup = await Snapshot.of(shop)
    assert (await invoice.pay(stripe.fake.add_card(None, "approved")))["invoice"]["status"] == "PAID"

    await restore_unannounced(backup)
    await shop.days_pass(2)

    assert (await get_state(shop), counterpart.fake.captures) == ("PAUSED_BY_RESTORE", [])


@on_pagarme
async def test_a_closed_second_account_stops_charging_until_it_is_skipped(
    shop, services, counterpart, subscribe, add_stripe, restart
):
    subscription = await subscribe("approved")
    (await add_stripe()).fake.secret_key = "sk_test_revoked"
    await shop.mutate("gatewayConnect", input={"pagarme": counterpart.keys | {"takesNewCards": True}})
    restart()
    await shop.days_pass(1)
    assert counterpart.fake.captures == []

    await skip_gateway(services, shop.id, "stripe")
    await shop.days_pass(1)

    assert await statuses(subscription) == ["PAID"]


async def test_connecting_a_gateway_that_the_backup_lacks_detects_its_payments(
    shop, configure, restore_unannounced, check
):
    backup = await Snapshot.of(shop)
    async with counterpart_of("stripe", shop, configure) as stripe:
        token, owner = stripe.card("approved")
        await shop.renew(card=token, customer={"gatewayCustomerId": owner})
        await restore_unannounced(backup)

        await stripe.connect()

        assert await get_state(shop) == "PAUSED_BY_RESTORE"
        await check()
    assert await found(shop) == [("IN_DOUBT", "UNKNOWN_INVOICE")]


async def test_the_job_detects_a_restore_before_any_work_is_due(
    shop, services, subscribe, restore_unannounced, real_time_passes
):
    subscription = await subscribe("approved")
    await services.restore_guard.advance_checkpoint(services, shop.id)
    assert shop.id not in await list_organizations_to_verify(services)
    backup, checkpoint_at = await Snapshot.of(shop), (await load_organization(shop.id)).checkpoint_at
    await subscription.renew()
    await restore_unannounced(backup)
    real_time_passes(minutes=6)

    assert shop.id in await list_organizations_to_verify(services)
    await services.restore_guard.advance_checkpoint(services, shop.id)

    assert (await load_organization(shop.id)).restored_from == checkpoint_at <= backup.taken_at


async def test_a_copy_without_a_checkpoint_gets_one_from_before_the_backup(shop, subscribe, restore_unannounced):
    await subscribe("approved")
    await Organization.filter(id=shop.id).update(checkpoint_at=None, checkpoint_gateways=None)
    backup = await Snapshot.of(shop)
    await restore_unannounced(backup)

    await initialize_checkpoints()

    organization = await load_organization(shop.id)
    assert backup.taken_at - timedelta(minutes=1) < organization.checkpoint_at <= backup.taken_at
    assert organization.checkpoint_gateways == ["stripe"]


@on_both
async def test_a_copy_without_a_checkpoint_detects_a_lost_payment(shop, counterpart, subscribe, restore_unannounced):
    await subscribe("approved")
    await Organization.filter(id=shop.id).update(checkpoint_at=None, checkpoint_gateways=None)
    backup = await Snapshot.of(shop)
    await shop.days_pass(1)
    await restore_unannounced(backup)

    await initialize_checkpoints()
    await shop.days_pass(1)

    assert (await get_state(shop), len(counterpart.fake.captures)) == ("PAUSED_BY_RESTORE", 1)


@pytest.mark.parametrize(("days", "expected"), [([3, 2, 2, 1], 1), ([1, 2], None), ([2, 2], None), ([], None)])
def test_only_a_descending_page_bounds_the_later_ones(days, expected):
    times = [START + timedelta(days=day) for day in days]

    assert get_oldest_if_descending(times) == (expected and START + timedelta(days=expected))
