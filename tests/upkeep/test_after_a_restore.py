"""The gateway's fake remembers what the database has forgotten. Payments are counted there."""

from datetime import timedelta

import pytest

from retoma.outbox.mail import send_mail
from retoma.store.models import Notification
from retoma.upkeep import matching
from retoma.upkeep.restore_check import check_restore
from retoma.upkeep.restore_marks import skip_gateway, skip_wait
from tests.external.conftest import Biller
from tests.pix.conftest import Subscriber
from tests.portal.subscriber import visit
from tests.upkeep.rewinding import Snapshot

on_both = pytest.mark.parametrize("counterpart", ["stripe", "pagarme"], indirect=True)
on_pagarme = pytest.mark.parametrize("counterpart", ["pagarme"], indirect=True)


async def charging(shop):
    return (await shop.query("organization", "charging { state restoreProblem lapsedRecoveryCount }"))["charging"]


async def found(shop):
    return [(item["state"], item["doubt"]) for item in await shop.all("foundPayments", "state doubt")]


async def statuses(subscription):
    return [await invoice.status() for invoice in await subscription.invoices()]


async def resolve_all(shop):
    for payment in await shop.all("foundPayments", "id", state="IN_DOUBT"):
        await shop.mutate("foundPaymentResolve", id=payment["id"])


@on_both
@pytest.mark.parametrize("is_invoiced_first", [True, False])
async def test_renewals_paid_since_are_not_charged_again(shop, counterpart, subscribe, check, is_invoiced_first):
    subscription = await subscribe("approved")
    await subscription.renew()
    backup = await Snapshot.of(shop)
    await shop.days_pass(95)
    assert len(counterpart.fake.captures) == 4

    await backup.restore()
    if is_invoiced_first:
        await shop.days_pass(95, outage=True)
    assert (await charging(shop))["state"] == "PAUSED_BY_RESTORE"
    await check()
    await shop.days_pass(0 if is_invoiced_first else 95)

    assert (await charging(shop))["state"] == "RUNNING"
    assert await statuses(subscription) == ["PAID"] * 4
    assert await found(shop) == [("RECORDED", None)] * 3
    assert len(counterpart.fake.captures) == 4
    await subscription.renew()
    assert len(counterpart.fake.captures) == 5


async def test_nobody_is_charged_or_written_to_until_the_check(shop, client, services, counterpart, subscribe, check):
    paid, unpaid = [await (await subscribe("no_funds", "approved")).renew() for _ in range(2)]
    await Notification.filter(organization_id=shop.id).update(state="QUEUED", send_at=services.real_now())
    backup = await Snapshot.of(shop)
    new_card = counterpart.fake.add_card(
        (await paid.get("customer { gatewayCustomerId }"))["customer"]["gatewayCustomerId"]
    )
    assert (await paid.pay(new_card))["invoice"]["status"] == "PAID"

    await backup.restore()
    await shop.days_pass(1)

    assert [error["code"] for error in (await paid.pay())["errors"]] == ["CHARGING_PAUSED"]
    assert {item["state"] for item in await shop.notifications("state")} == {"QUEUED"}
    assert len(counterpart.fake.captures) == 1

    await check()
    await send_mail(services, shop.id)
    assert [item["state"] for item in await shop.notifications("state")] == ["DROPPED", "SENT"]
    await shop.days_pass(0)
    assert [await paid.status(), await unpaid.status()] == ["PAID", "PAID"]
    assert len(counterpart.fake.captures) == 2


async def test_a_card_saved_in_the_portal_is_charged_only_after_the_check(shop, client, check):
    invoice = await shop.renew(card="insufficient_funds")
    subscriber = Subscriber(client, invoice, await invoice.subscription.portal_url())
    await (await Snapshot.of(shop)).restore()

    await (await visit(client, subscriber.url)).pay()
    await subscriber.post("/pix")
    assert (await invoice.captures(), await subscriber.codes()) == ([], [])

    await check()
    await shop.days_pass(0)
    assert await invoice.captures() == ["49.90"]


async def test_a_window_that_closed_since_the_backup_waits_for_the_merchant(shop, check):
    invoice = await shop.renew(card="insufficient_funds")
    await (await Snapshot.of(shop)).restore()

    await shop.days_pass(25, outage=True)
    await check()
    await shop.days_pass(0)

    assert await charging(shop) == {"state": "RUNNING", "restoreProblem": None, "lapsedRecoveryCount": 1}
    assert (await invoice.attempt_count(), await invoice.subscription.status()) == (1, "PAST_DUE")


@on_pagarme
@pytest.mark.parametrize("when", ["before the restore", "after the check", "never"])
async def test_a_pix_code_given_out_since_is_followed(
    shop, services, client, counterpart, subscribe, check, real_time_passes, when
):
    invoice = await (await subscribe("no_funds", "approved")).renew()
    backup = await Snapshot.of(shop)
    code = await Subscriber(client, invoice, await invoice.hosted_url()).get_code()
    if when == "before the restore":
        counterpart.fake.pay_pix(code["text"])

    await backup.restore()
    await skip_wait(services, shop.id)
    await check()
    await shop.days_pass(1)
    if when == "after the check":
        counterpart.fake.pay_pix(code["text"])
    real_time_passes(hours=1)
    await check()
    await shop.days_pass(0)

    assert await invoice.get("status paidVia") == {"status": "PAID", "paidVia": "RETRY" if when == "never" else "PIX"}
    assert len(counterpart.fake.captures) == 1


@pytest.mark.parametrize("outcome", ["approved", "insufficient_funds"])
async def test_a_charge_still_processing_holds_only_its_customer(shop, counterpart, subscribe, check, outcome):
    slow = await subscribe("processing", "approved")
    other = await subscribe("approved", at=await shop.now() + timedelta(hours=2))
    backup = await Snapshot.of(shop)
    await slow.renew()
    [reference] = counterpart.fake.intents

    await backup.restore()
    await check()
    await shop.days_pass(1)
    assert (await statuses(slow), await statuses(other)) == (["OPEN"], ["PAID"])

    counterpart.fake.finish(reference, outcome)
    await check()
    await shop.days_pass(0)
    assert await statuses(slow) == ["PAID"]
    assert await found(shop) == [("RECORDED" if outcome == "approved" else "NOT_PAID", None)]
    assert len(counterpart.fake.captures) == 2


async def test_a_charge_pending_in_the_backup_is_settled_as_itself(shop, counterpart, subscribe, check):
    invoice = await (await subscribe("processing")).renew()
    backup = await Snapshot.of(shop)
    counterpart.finish(*counterpart.fake.intents)

    await backup.restore()
    await check()

    assert await invoice.get("paidVia overpaid { amount }") == {"paidVia": "RENEWAL", "overpaid": None}
    assert await found(shop) == []


async def test_a_billing_date_changed_since_is_shown_and_not_charged(shop, counterpart, subscribe, check, desk):
    subscription = await subscribe("approved")
    backup = await Snapshot.of(shop)
    await subscription.update(nextBillingAt=await shop.now() + timedelta(days=3))
    await subscription.renew()

    await backup.restore()
    assert "A backup has been restored" in await desk.text("/")
    await check()
    await shop.days_pass(5)

    [invoice], [payment] = await subscription.invoices(), await shop.all("foundPayments", "id reference")
    assert await found(shop) == [("IN_DOUBT", "UNKNOWN_PERIOD")]
    assert [error["code"] for error in (await invoice.pay())["errors"]] == ["CHARGING_PAUSED"]
    assert "Payments to review: 1" in await desk.text("/")
    assert payment["reference"] in await desk.text("/found-payments")

    await invoice.void()
    assert "All clear" in desk.words(await desk.post("/found-payments/resolve", id=payment["id"]))
    assert len(counterpart.fake.captures) == 1
    assert await (await subscription.renew()).status() == "PAID"


async def test_a_price_changed_since_is_recorded_and_shown(shop, counterpart, subscribe, check):
    subscription = await subscribe("approved")
    backup = await Snapshot.of(shop)
    await subscription.update(price={"amount": "39.90", "currency": "BRL"})
    await subscription.renew()

    await backup.restore()
    await check()
    await shop.days_pass(35)

    assert await found(shop) == [("IN_DOUBT", "OTHER_AMOUNT")]
    assert await statuses(subscription) == ["PAID", "OPEN"]
    await resolve_all(shop)
    await shop.days_pass(0)
    assert await statuses(subscription) == ["PAID", "PAID"]


async def test_an_invoice_voided_since_is_not_collected_behind_a_later_payment(shop, counterpart, subscribe, check):
    await shop.policy(onRenewal="HOLD")
    invoice = await (await subscribe("no_funds", "approved")).renew()
    backup = await Snapshot.of(shop)
    await invoice.void()
    await invoice.subscription.renew()

    await backup.restore()
    await check()
    await shop.days_pass(35)

    assert await found(shop) == [("IN_DOUBT", "EARLIER_UNPAID")]
    assert await statuses(invoice.subscription) == ["OPEN", "PAID"]
    assert len(counterpart.fake.captures) == 1


async def test_an_invoice_reported_again_is_known_to_be_paid(shop, counterpart, check):
    await (biller := Biller(shop)).go_live()
    token, owner = counterpart.card("approved")
    customer = {"externalId": "ana", "name": "Ana", "email": "ana@example.com", "gatewayCustomerId": owner}
    backup, failure = await Snapshot.of(shop), await biller.failure(card=token, customer=customer)
    await biller.report(failure)
    await shop.days_pass(1)

    await backup.restore()
    await check()
    await biller.report(failure)
    await shop.days_pass(5)

    assert await found(shop) == [("IN_DOUBT", "UNKNOWN_INVOICE")]
    assert len(counterpart.fake.captures) == 1


async def test_a_gateway_that_cannot_be_asked_keeps_the_pause_and_says_why(shop, services, counterpart, check):
    await (await Snapshot.of(shop)).restore()
    counterpart.fake.secret_key = "sk_test_rolled"

    await check()

    assert (await charging(shop))["state"] == "PAUSED_BY_RESTORE"
    assert "401" in (await charging(shop))["restoreProblem"]
    await shop.mutate("chargingResume")
    assert (await charging(shop))["state"] == "PAUSED_BY_RESTORE"
    await skip_gateway(services, shop.id, "stripe")
    await check()
    assert (await charging(shop))["state"] == "RUNNING"


@on_pagarme
async def test_a_check_that_is_cut_short_or_run_twice_records_each_payment_once(
    shop, services, counterpart, subscribe, check, real_time_passes, monkeypatch
):
    monkeypatch.setattr(matching, "_NEW", matching._NEW.replace(str(matching.BATCH_SIZE), "2"))
    subscriptions = [await subscribe("approved") for _ in range(5)]
    backup = await Snapshot.of(shop)
    await shop.days_pass(1)
    await backup.restore()
    await check_restore(services, shop.id)
    real_time_passes(minutes=1)
    assert await check_restore(services, shop.id, until=services.real_now())
    counterpart.fake.fail_next(500)
    await check()

    await (await Snapshot.of(shop)).restore()
    await check()
    await shop.days_pass(1)

    assert [await statuses(subscription) for subscription in subscriptions] == [["PAID"]] * 5
    assert "invoice.overpaid" not in await shop.events()
    assert len(counterpart.fake.captures) == 5
