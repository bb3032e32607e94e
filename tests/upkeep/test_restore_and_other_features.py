"""The check after a restore, where it meets other billing systems, webhooks and a second worker."""

from datetime import timedelta

import pytest

from retoma.store.models import Subscription
from retoma.upkeep import restore_check
from retoma.upkeep.found_payments import ask_again
from tests.external.conftest import Biller
from tests.upkeep.rewinding import Snapshot


async def test_a_payment_that_ends_just_as_the_check_does_is_recorded(shop, counterpart, subscribe, check, monkeypatch):
    subscription = await subscribe("processing", "approved")
    backup = await Snapshot.of(shop)
    await subscription.renew()
    [reference], match_batch = counterpart.fake.intents, restore_check.match_batch

    async def with_a_second_worker(services, organization_id):
        has_matched = await match_batch(services, organization_id)
        if not has_matched and counterpart.fake.intents[reference]["status"] == "processing":
            counterpart.finish(reference)
            await ask_again(services, organization_id)
        return has_matched

    monkeypatch.setattr(restore_check, "match_batch", with_a_second_worker)
    await backup.restore()
    await check()
    await shop.days_pass(1)

    assert [await invoice.status() for invoice in await subscription.invoices()] == ["PAID"]
    assert len(counterpart.fake.captures) == 1


async def test_a_late_webhook_of_an_old_decline_ends_nothing_before_the_check(shop, counterpart, subscribe, check):
    await shop.policy(retriesEnabled=False, finalAction="CANCEL", confirmCancel=True)
    invoice = await (await subscribe("processing", "approved")).renew()
    backup, fake = await Snapshot.of(shop), counterpart.fake
    fake.finish(*fake.intents, "insufficient_funds")
    webhooks = fake.take_webhooks()

    await backup.restore()
    for body, headers in webhooks:
        assert (await shop.client.post(f"/webhooks/stripe/{shop.id}", content=body, headers=headers)).is_success

    assert await invoice.subscription.status() == "ACTIVE"


@pytest.mark.parametrize("is_reported_first", [True, False])
@pytest.mark.parametrize("is_another", [True, False])
async def test_a_found_payment_and_a_reported_one_are_two_only_if_their_ids_differ(
    shop, counterpart, check, is_reported_first, is_another
):
    await (biller := Biller(shop)).go_live()
    token, owner = counterpart.card("approved")
    customer = {"externalId": "ana", "name": "Ana", "email": "ana@example.com", "gatewayCustomerId": owner}
    invoice = await biller.fail(card=token, customer=customer)
    backup = await Snapshot.of(shop)
    await shop.days_pass(1)
    [capture] = counterpart.fake.captures

    await backup.restore()
    if not is_reported_first:
        await check()
    await biller.paid(payment="at-the-counter" if is_another else capture.charge_id)
    await check()

    overpaid = {"amount": "49.90"} if is_another else None
    assert await invoice.get("status overpaid { amount }") == {"status": "PAID", "overpaid": overpaid}


async def test_a_found_payment_does_not_wake_its_customers_resting_subscription(shop, subscribe, check):
    paid = await subscribe("approved")
    resting = await shop.subscribe(customer=paid.customer_id, card=None, at=await shop.now() + timedelta(days=9))
    until = await shop.now() + timedelta(days=90)
    await Subscription.filter(id=resting.id).update(is_parked=True, rests_until=until, due_at=until)
    backup = await Snapshot.of(shop)
    await paid.renew()

    await backup.restore()
    await check()

    assert (await Subscription.get(id=resting.id)).due_at == until


@pytest.fixture
def lose_reported_invoice(shop, counterpart):
    """It is reported and charged after the backup. Gives the report, which its system will send again."""

    async def lose(*outcomes):
        await (biller := Biller(shop)).go_live()
        token, owner = counterpart.card(*outcomes)
        customer = {"externalId": "ana", "name": "Ana", "email": "ana@example.com", "gatewayCustomerId": owner}
        backup, failure = await Snapshot.of(shop), await biller.failure(card=token, customer=customer)
        await (await biller.report(failure)).pay()
        await backup.restore()
        return failure

    return lose


@pytest.mark.parametrize(
    ("reports", "status", "overpaid"),
    [(["void"], "VOID", "49.90"), (["own"], "PAID", None), (["own", "another"], "PAID", "49.90")],
)
async def test_a_lost_invoices_payment_counts_once_whatever_was_reported_of_it_before_the_check(
    shop, counterpart, check, lose_reported_invoice, reports, status, overpaid
):
    failure, biller = await lose_reported_invoice("approved"), Biller(shop)
    [capture] = counterpart.fake.captures
    for report in reports:
        if report == "void":
            await shop.mutate("invoiceVoidReport", externalId=failure["externalId"])
        else:
            await biller.paid(payment=capture.charge_id if report == "own" else report)

    await check()
    invoice = await biller.report(failure)

    shown = await invoice.get("status overpaid { amount }")
    assert shown == {"status": status, "overpaid": overpaid and {"amount": overpaid}}


@pytest.mark.parametrize("outcome", ["approved", "insufficient_funds"])
async def test_a_lost_invoice_that_is_reported_again_waits_for_its_payment_under_way(
    shop, counterpart, check, lose_reported_invoice, outcome
):
    failure = await lose_reported_invoice("processing", "approved")
    [reference] = counterpart.fake.intents
    await check()

    invoice = await Biller(shop).report(failure)
    meanwhile = await invoice.pay()
    counterpart.fake.finish(reference, outcome)
    await check()
    await shop.days_pass(2)

    assert [error["code"] for error in meanwhile["errors"]] == ["CHARGING_PAUSED"]
    assert (await invoice.status(), len(counterpart.fake.captures)) == ("PAID", 1)
