"""A subscription or an invoice that a restore has lost is made again, and its payment is found at the gateway."""

from datetime import timedelta

import pytest

from retoma.store.models import Customer, FoundPayment
from tests.external.conftest import Biller
from tests.imports.importer import Importer, table
from tests.pix.conftest import Subscriber
from tests.support.fake_pagarme import CPF
from tests.support.fake_stripe import fake_stripe
from tests.support.shop import Invoice
from tests.upkeep.rewinding import Snapshot
from tests.upkeep.test_after_a_restore import found, on_both, on_pagarme, resolve_all
from tests.upkeep.test_late_payments import charging

IN_REVIEW = [("IN_DOUBT", "UNKNOWN_INVOICE")]


@on_both
@pytest.mark.parametrize("outcome", ["late", "approved"])
async def test_a_subscription_made_again_is_held_for_the_lost_ones_payment(shop, counterpart, run_job, check, outcome):
    token, owner = counterpart.card(outcome, "approved")
    customer = await shop.customer(gatewayCustomerId=owner, taxId=CPF)
    backup = await Snapshot.of(shop)
    await (await shop.subscribe(customer=customer, card=token)).renew()
    await backup.restore()
    await run_job()

    again = await (await shop.subscribe(customer=customer, card=token)).renew()
    counterpart.fake.complete_late_charges()
    await check()
    await shop.days_pass(1)

    assert (await charging(shop))["state"] == "RUNNING"
    assert (await found(shop), len(counterpart.fake.captures)) == (IN_REVIEW, 1)
    await again.void()
    await resolve_all(shop)
    assert await (await again.subscription.renew()).status() == "PAID"


async def test_a_lost_subscriptions_payment_does_not_hold_the_payers_older_one(shop, counterpart, check):
    token, owner = counterpart.card("approved")
    customer = await shop.customer(gatewayCustomerId=owner)
    older = await shop.subscribe(customer=customer, card=token, at=await shop.now() + timedelta(days=3))
    backup = await Snapshot.of(shop)
    await (await shop.subscribe(customer=customer, card=token)).renew()

    await backup.restore()
    await check()

    assert await found(shop) == IN_REVIEW
    assert await (await older.renew()).status() == "PAID"


@pytest.mark.parametrize("known_by", ["its id", "the gateway's id", "the card"])
async def test_the_payer_is_told_by_any_one_clue(shop, counterpart, run_job, check, known_by):
    token, owner = counterpart.card("approved")
    customer = await shop.customer() if known_by == "its id" else None
    backup = await Snapshot.of(shop)
    customer = customer or await shop.customer()
    await shop.mutate("customerUpdate", input={"id": customer, "gatewayCustomerId": owner})
    await (await shop.subscribe(customer=customer, card=token)).renew()
    await backup.restore()
    await run_job()

    if known_by != "its id":
        customer = await shop.customer(gatewayCustomerId=owner)
    again = await shop.subscribe(customer=customer, card=token if known_by == "the card" else None)
    if known_by == "the card":
        await Customer.filter(id=customer).update(gateway_customer_id=counterpart.fake.add_customer())
    await again.renew()
    await check()
    await shop.days_pass(2)

    assert (await found(shop), len(counterpart.fake.captures)) == (IN_REVIEW, 1)
    assert await shop.notifications("kind") == []


@on_pagarme
@pytest.mark.parametrize("is_customer_lost", [False, True])
async def test_a_pix_holds_a_payer_whose_cards_are_at_another_gateway(
    shop, client, configure, counterpart, run_job, check, is_customer_lost
):
    async with fake_stripe() as stripe:
        configure(stripe_api_url=stripe.url, pagarme_api_url=counterpart.fake.url)
        await shop.mutate("gatewayConnect", input={"stripe": {"secretKey": stripe.secret_key}})
        person = {"gatewayCustomerId": stripe.add_customer(), "taxId": CPF}
        token = stripe.add_card(person["gatewayCustomerId"], "insufficient_funds", "approved")
        before = await Snapshot.of(shop)
        customer = await shop.customer(**person, email="Ana@example.com")
        backup = before if is_customer_lost else await Snapshot.of(shop)
        invoice = await (await shop.subscribe(customer=customer, card=token)).renew()
        code = await Subscriber(client, invoice, await invoice.hosted_url()).get_code(phone="11999998888")
        counterpart.fake.pay_pix(code["text"])
        await backup.restore()
        await run_job()

        if is_customer_lost:
            customer = await shop.customer(**person, email="ana@example.com")
        await (await shop.subscribe(customer=customer, card=token)).renew()
        await check()
        await shop.days_pass(1)

        assert await found(shop) == IN_REVIEW
        assert (len(counterpart.fake.captures), len(stripe.captures)) == (1, 0)


@pytest.mark.parametrize("kind", ["plain", "external id", "external id, for another customer", "of a subscription"])
async def test_a_one_off_invoice_made_again_cannot_be_charged(shop, counterpart, subscribe, run_job, check, kind):
    later = await shop.now() + timedelta(days=20)
    theirs, another = await subscribe("approved", at=later), await subscribe("approved", at=later)

    async def create_and_pay(subscription):
        given = {"customerId": subscription.customer_id, "total": {"amount": "49.90", "currency": "BRL"}}
        given["externalId"] = "order-7" if "external id" in kind else None
        given["subscriptionId"] = subscription.id if kind == "of a subscription" else None
        invoice = Invoice(shop, (await shop.mutate("invoiceCreate", "invoice { id }", input=given))["invoice"]["id"])
        await check()
        return [error["code"] for error in (await invoice.pay(paymentMethodId=subscription.card_id))["errors"]]

    backup = await Snapshot.of(shop)
    assert await create_and_pay(theirs) == []
    await backup.restore()
    await run_job()

    assert await create_and_pay(another if "another" in kind else theirs) == ["CHARGING_PAUSED"]
    assert (await charging(shop))["state"] == "RUNNING"
    assert (await found(shop), len(counterpart.fake.captures)) == (IN_REVIEW, 1)


@pytest.mark.parametrize("is_pause_over", [False, True])
@pytest.mark.parametrize("mistake", [{}, {"customer_external_id": "7"}, {"email": "stranger@example.com"}])
async def test_the_hold_outlasts_an_import_that_is_discarded_and_made_again(
    shop, services, counterpart, run_job, check, mistake, is_pause_over
):
    importer = Importer(services, shop)
    token, owner = counterpart.card("approved")
    row = {"card_token": token, "gateway_customer_id": owner, "customer_external_id": "007", "email": "ana@example.com"}
    backup = await Snapshot.of(shop)
    await importer.activate(await importer.run(table(row)))
    await (await importer.subscription("s1")).renew()
    now = await shop.now()
    await backup.restore()
    await shop.advance(now, outage=True)

    discarded = await importer.run(table(row | mistake))
    await (check() if is_pause_over else run_job())
    await shop.mutate("importDiscard", id=discarded.imports[0].id)
    await importer.activate(await importer.run(table(row)), billCurrentPeriod=True)
    await check()
    await shop.days_pass(1)

    assert (await found(shop), len(counterpart.fake.captures)) == (IN_REVIEW, 1)
    assert await Customer.filter(organization_id=shop.id).values_list("email", flat=True) == ["ana@example.com"]


@on_both
@pytest.mark.parametrize("is_paused_by_merchant", [False, True])
async def test_one_made_again_after_the_check_is_held_too(shop, counterpart, check, is_paused_by_merchant):
    token, owner = counterpart.card("approved")
    customer = await shop.customer(gatewayCustomerId=owner, taxId=CPF)
    backup = await Snapshot.of(shop)
    await (await shop.subscribe(customer=customer, card=token)).renew()
    await backup.restore()
    if is_paused_by_merchant:
        await shop.mutate("chargingPause")
    await check()

    await (await shop.subscribe(customer=customer, card=token)).renew()
    await shop.mutate("chargingResume")
    await shop.days_pass(1)

    assert (await found(shop), len(counterpart.fake.captures)) == (IN_REVIEW, 1)


async def test_an_invoice_made_again_after_the_check_cannot_be_charged(shop, counterpart, subscribe, check):
    theirs = await subscribe("approved", at=await shop.now() + timedelta(days=20))

    async def create_and_pay():
        given = {"customerId": theirs.customer_id, "total": {"amount": "49.90", "currency": "BRL"}}
        invoice = Invoice(shop, (await shop.mutate("invoiceCreate", "invoice { id }", input=given))["invoice"]["id"])
        return [error["code"] for error in (await invoice.pay(paymentMethodId=theirs.card_id))["errors"]]

    backup = await Snapshot.of(shop)
    assert await create_and_pay() == []
    await backup.restore()
    await check()

    assert await create_and_pay() == ["CHARGING_PAUSED"]


@on_both
async def test_repeating_an_erasure_keeps_the_guard_of_one_who_came_back(shop, counterpart, run_job, check):
    token, owner = counterpart.card("approved")
    person = {"gatewayCustomerId": owner, "taxId": CPF, "email": "ana@example.com"}
    old = await shop.customer(**person)
    backup = await Snapshot.of(shop)
    await shop.mutate("customerErase", id=old)
    await (await shop.subscribe(customer=person, card=token)).renew()
    await backup.restore()
    await run_job()

    await shop.mutate("customerErase", id=old)
    await (await shop.subscribe(customer=person, card=token)).renew()
    await check()
    await shop.days_pass(1)

    assert (await found(shop), len(counterpart.fake.captures)) == (IN_REVIEW, 1)


async def test_a_slow_payment_that_ends_between_two_imports_holds_the_second(shop, services, counterpart, check):
    importer = Importer(services, shop)
    token, owner = counterpart.card("processing", "approved")
    rows = table({"card_token": token, "gateway_customer_id": owner})
    backup = await Snapshot.of(shop)
    await importer.activate(await importer.run(rows))
    await (await importer.subscription("s1")).renew()
    now = await shop.now()
    await backup.restore()
    await shop.advance(now, outage=True)
    discarded = await importer.run(rows)
    await check()

    await shop.mutate("importDiscard", id=discarded.imports[0].id)
    counterpart.finish(*counterpart.fake.intents)
    await check()
    await importer.activate(await importer.run(rows), billCurrentPeriod=True)
    await shop.days_pass(1)

    assert (await found(shop), len(counterpart.fake.captures)) == (IN_REVIEW, 1)


@on_pagarme
async def test_those_who_fit_different_clues_are_all_held(shop, client, configure, counterpart, run_job, check):
    """Ana's card is at Pagar.me, Bia's at Stripe. They share an address, by which Pagar.me files Bia's Pix."""
    async with fake_stripe() as stripe:
        configure(stripe_api_url=stripe.url, pagarme_api_url=counterpart.fake.url)
        await shop.mutate("gatewayConnect", input={"stripe": {"secretKey": stripe.secret_key}})
        bia = {"name": "Bia", "gatewayCustomerId": stripe.add_customer(), "taxId": CPF, "email": "casa@example.com"}
        token = stripe.add_card(bia["gatewayCustomerId"], "insufficient_funds", "approved")
        backup = await Snapshot.of(shop)
        invoice = await (await shop.subscribe(customer=bia, card=token)).renew()
        code = await Subscriber(client, invoice, await invoice.hosted_url()).get_code(phone="11999998888")
        counterpart.fake.pay_pix(code["text"])
        await backup.restore()
        await run_job()

        owner = (await FoundPayment.get(organization_id=shop.id)).customer_reference
        await shop.subscribe(customer=bia | {"name": "Ana", "gatewayCustomerId": owner}, card=None)
        await (await shop.subscribe(customer=bia, card=token)).renew()
        await check()
        await shop.days_pass(1)

        assert (len(counterpart.fake.captures), len(stripe.captures)) == (1, 0)


async def test_a_payment_that_the_gateway_never_ends_can_be_given_up_after_a_week(
    shop, counterpart, subscribe, check, real_time_passes
):
    subscription = await subscribe("processing", "approved")
    backup = await Snapshot.of(shop)
    await subscription.renew()
    await backup.restore()
    await check()
    [payment] = await shop.all("foundPayments", "id")

    assert (await shop.attempt("foundPaymentResolve", id=payment["id"]))["errors"]
    real_time_passes(days=7)
    await shop.mutate("foundPaymentResolve", id=payment["id"])

    assert (await Customer.get(id=subscription.customer_id)).held_since is None


async def test_a_reported_invoice_is_not_paid_by_another_of_its_period(shop, counterpart, check):
    await (biller := Biller(shop)).go_live()
    token, owner = counterpart.card("approved")
    told = {"externalId": "ana", "name": "Ana", "email": "ana@example.com", "gatewayCustomerId": owner}
    period = {"periodStart": "2026-10-01T00:00:00Z", "periodEnd": "2026-11-01T00:00:00Z"}
    earlier = await biller.failure(card=token, customer=told) | {"externalId": "september"}
    await (await biller.report(earlier)).pay()
    backup = await Snapshot.of(shop)
    first = earlier | period | {"externalId": "seat-1"}
    await (await biller.report(first)).pay()
    await backup.restore()

    second = await biller.report(first | {"externalId": "seat-2"})
    await check()
    shown = await second.status()
    again = await biller.report(first)

    assert (shown, await again.status()) == ("OPEN", "PAID")


@on_both
async def test_all_who_fit_the_clues_are_held_until_the_last_review(shop, counterpart, run_job, check):
    token, owner = counterpart.card("approved")
    backup, at = await Snapshot.of(shop), await shop.now() + timedelta(days=1)

    async def bill_a_family():
        for name in ("Ana", "Bia"):
            await shop.subscribe(customer={"name": name, "gatewayCustomerId": owner, "taxId": CPF}, card=token, at=at)
        await shop.days_pass(2)

    await bill_a_family()
    await backup.restore()
    await run_job()
    await bill_a_family()
    await check()
    await shop.mutate("foundPaymentResolve", id=(await FoundPayment.filter(organization_id=shop.id).first()).id)
    await shop.days_pass(1)
    assert len(counterpart.fake.captures) == 2

    await resolve_all(shop)
    assert not await Customer.exists(organization_id=shop.id, held_since__isnull=False)


async def test_a_hold_ends_though_a_report_has_named_another_payer(shop, counterpart, run_job, check):
    await (biller := Biller(shop)).go_live()
    token, owner = counterpart.card("processing", "approved")
    told = {"externalId": "ana", "name": "Ana", "email": "ana@example.com", "gatewayCustomerId": owner}
    backup, failure = await Snapshot.of(shop), await biller.failure(card=token, customer=told)
    await (await biller.report(failure)).pay()
    await backup.restore()
    own = await shop.subscribe(customer={"gatewayCustomerId": owner}, card=token)
    await run_job()

    await biller.report(failure)
    counterpart.finish(*counterpart.fake.intents)
    await check()

    assert await found(shop) == [("RECORDED", None)]
    assert await (await own.renew()).status() == "PAID"


@on_both
@pytest.mark.parametrize("cause", ["erased before it is found", "erased after", "erased under a new id", "reviewed"])
async def test_the_payers_personal_data_does_not_stay_on_the_payment(shop, counterpart, run_job, check, cause):
    token, owner = counterpart.card("approved")
    before = await Snapshot.of(shop)
    customer = await shop.customer(gatewayCustomerId=owner, taxId=CPF)
    backup = before if "new id" in cause else await Snapshot.of(shop)
    await (await shop.subscribe(customer=customer, card=token)).renew()
    await backup.restore()
    if "before" not in cause:
        await run_job()
    if "new id" in cause:
        customer = await shop.customer(gatewayCustomerId=owner)

    await (resolve_all(shop) if cause == "reviewed" else shop.mutate("customerErase", id=customer, confirmCancel=True))
    await check()

    kept = await FoundPayment.filter(organization_id=shop.id).values_list("customer_reference", "payer_email")
    assert kept == [(None, None)]


async def test_the_review_shows_the_period_that_a_lost_subscription_paid(shop, subscribe, check, desk):
    backup = await Snapshot.of(shop)
    await (await subscribe("approved", at=await shop.now() + timedelta(days=4))).renew()
    await backup.restore()
    await check()

    assert "Period Oct 5, 2026" in await desk.text("/found-payments")
