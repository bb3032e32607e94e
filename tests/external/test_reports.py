"""Any billing system, reporting through the API."""

import asyncio
from datetime import timedelta

import pytest

from retoma.upkeep import retention
from tests.support.local_stripe import APPROVES, local_stripe
from tests.support.shop import START
from tests.support.stories import delivered, gaps, origins, recovery_status, refusal


async def overpaid(invoice):
    money = (await invoice.get("overpaid { amount }"))["overpaid"]
    return money and money["amount"]


async def test_a_reported_failure_is_recovered_and_never_renewed(shop, biller):
    invoice = await biller.fail(card="insufficient_funds,approved")
    assert await invoice.subscription.status() == "PAST_DUE"
    assert await invoice.next_attempt() == START + timedelta(days=1)

    await shop.days_pass(400)

    assert await origins(invoice) == ["ELSEWHERE", "RETRY", "RETRY"]
    assert await invoice.captures() == ["49.90"]
    assert await delivered(shop) == ["PAYMENT_FAILED", "PAYMENT_FAILED"]
    assert await invoice.subscription.status() == "ACTIVE"
    assert len(await invoice.subscription.invoices()) == 1


@pytest.mark.parametrize("how", ["by the merchant", "by a payment"])
async def test_reactivation_starts_no_renewals(shop, biller, how):
    invoice = await biller.fail(card="insufficient_funds")
    await shop.days_pass(15)
    assert await invoice.subscription.status() == "UNPAID"

    await (invoice.subscription.update(status="ACTIVE") if how == "by the merchant" else biller.paid())
    await shop.days_pass(100)

    assert await invoice.subscription.get("status nextBillingAt") == {"status": "ACTIVE", "nextBillingAt": None}
    assert len(await invoice.subscription.invoices()) == 1


async def test_its_billing_cannot_be_changed_in_retoma(shop, biller):
    subscription = (await biller.fail()).subscription
    for change in ({"nextBillingAt": START + timedelta(days=9)}, {"externalId": "other"}):
        assert refusal(await shop.attempt("subscriptionUpdate", input={"id": subscription.id, **change})) == "INVALID"
    extra = {"customerId": subscription.customer_id, "subscriptionId": subscription.id}
    total = {"amount": "5", "currency": "BRL"}
    assert refusal(await shop.attempt("invoiceCreate", input=extra | {"total": total})) == "INVALID"


async def test_a_report_sent_many_times_at_once_counts_once(shop, shadowed):
    await shadowed.go_live()
    failure = await shadowed.failure(earlierAttempts=[START - timedelta(days=1)])

    invoices = await asyncio.gather(*(shadowed.report(failure) for _ in range(6)))
    events = await shop.events()
    await shadowed.report(failure)

    assert len({invoice.id for invoice in invoices}) == 1
    assert await origins(invoices[0]) == ["ELSEWHERE"] * 2
    assert await shop.events() == events
    assert [events.count(kind) for kind in ("recovery.started", "payment_method.attached")] == [1, 1]
    assert await shop.emails() == ["PAYMENT_FAILED"]


async def test_the_other_systems_attempts_count_toward_the_cards_cap(shop, biller):
    earlier = [START - timedelta(hours=hours) for hours in range(1, 19)]
    invoice = await biller.fail(card="insufficient_funds", earlierAttempts=earlier)

    await shop.days_pass(13)

    assert await origins(invoice) == ["ELSEWHERE"] * 19 + ["RETRY"]  # Visa allows 20 in 30 days
    assert refusal(await invoice.pay()) == "CARD_LIMIT"


async def test_a_later_attempt_there_moves_no_step_and_takes_that_days_charge(shop, biller):
    invoice = await biller.fail()
    await shop.days_pass(hours=23)
    await biller.fail()

    await shop.days_pass(hours=2)
    assert await invoice.captures() == []
    await shop.days_pass(1)
    assert await invoice.captures() == ["49.90"]


async def test_a_hard_decline_there_blocks_the_card_until_another_is_reported(shop, biller):
    invoice = await biller.fail(code="stolen_card")
    await shop.days_pass(3)
    assert await recovery_status(invoice) == "WAITING_FOR_CARD"
    assert await invoice.captures() == []

    await biller.fail(card="approved;last4=1111")
    await shop.days_pass(1)

    assert await invoice.captures() == ["49.90"]


@pytest.mark.parametrize("first_told", ["as an earlier attempt", "as a soft decline"])
async def test_a_hard_decline_blocks_the_card_even_if_its_attempt_is_counted_already(shop, biller, first_told):
    stolen = await biller.failure(code="stolen_card", days_ago=0.5)
    if first_told == "as a soft decline":
        first = await biller.failure(days_ago=0.5)
    else:
        first = await biller.failure(earlierAttempts=[stolen["failedAt"]])

    for failure in (first, stolen, first):
        invoice = await biller.report(failure)
    await shop.days_pass(3)

    assert (await recovery_status(invoice), await invoice.captures()) == ("WAITING_FOR_CARD", [])
    codes = [charge["declineCode"] for charge in await invoice.charges()]
    assert (codes.count("stolen_card"), len(codes)) == (1, 1 + len(first.get("earlierAttempts", ())))


@pytest.mark.parametrize("is_early", [False, True])
@pytest.mark.parametrize("first", ["invoiceVoidReport", "invoicePaymentReport"])
async def test_a_payment_too_many_is_an_overpayment_whenever_it_is_reported(shop, biller, first, is_early):
    if not is_early:
        await biller.fail()
    for _ in range(2):
        await (biller.paid() if first == "invoicePaymentReport" else shop.mutate(first, externalId="inv-1"))
        await biller.paid(payment="pay-2")

    assert await overpaid(await biller.fail()) == "49.90"


async def test_a_repeated_report_does_not_undo_the_subscribers_new_card(shop, biller):
    failure = await biller.failure(card="insufficient_funds")
    invoice = await biller.report(failure)
    card_id = await invoice.subscription.change_card()

    await biller.report(failure)

    assert (await invoice.subscription.get("paymentMethod { id }"))["paymentMethod"]["id"] == card_id


async def test_with_no_card_the_subscriber_is_asked_for_one(shop, biller):
    invoice = await biller.fail(card=None, code=None)
    assert await recovery_status(invoice) == "WAITING_FOR_CARD"
    assert await shop.emails() == ["CARD_NEEDED"]


async def test_a_policy_that_ends_on_a_hard_decline_ends_at_once_with_one_email(shop, biller):
    await shop.policy(onHardDecline="END")
    invoice = await biller.fail(code="lost_card")
    assert await invoice.subscription.status() == "UNPAID"
    assert await shop.emails() == ["SUSPENDED"]


@pytest.mark.parametrize("policy", [{"onHardDecline": "END"}, {"retriesEnabled": False}])
async def test_a_failure_reported_during_a_pause_cancels_nobody(shop, biller, policy):
    await shop.policy(**policy, finalAction="CANCEL", confirmCancel=True)
    await shop.mutate("chargingPause")
    invoice = await biller.fail(code="lost_card")
    assert await invoice.subscription.status() == "PAST_DUE"

    await shop.mutate("chargingResume")
    await shop.mutate("lapsedRecoveriesResolve", action="APPLY_FINAL_ACTION", confirmCancel=True)
    assert await invoice.subscription.status() == "CANCELED"


async def test_a_second_failed_invoice_queues_behind_the_first(shop, biller):
    card, period = "insufficient_funds,approved", {"periodStart": START, "periodEnd": START + timedelta(days=7)}
    first, second = await biller.fail(card=card, **period), await biller.fail("inv-2", card, **period)
    assert await second.recovery() is None

    await shop.days_pass(1)
    assert await origins(second) == ["ELSEWHERE"]
    await shop.days_pass(1)

    assert [await first.captures(), await second.captures()] == [["49.90"], ["49.90"]]


@pytest.mark.parametrize(
    "terms", [{"kind": "FIRST_PAYMENT"}, {"kind": "ONE_OFF"}, {"collectionMethod": "SEND_INVOICE"}]
)
async def test_only_automatic_renewals_are_recovered(shop, biller, terms):
    invoice = await biller.fail(**terms)
    await shop.days_pass(20)
    assert (await invoice.recovery(), await invoice.captures(), await shop.emails()) == (None, [], [])
    assert await invoice.subscription.status() == "ACTIVE"


CLOSURES = {
    "paid": ("invoicePaymentReport", {"externalId": "inv-1", "paymentId": "pay-1"}, "PAID", "ACTIVE"),
    "voided": ("invoiceVoidReport", {"externalId": "inv-1"}, "VOID", "ACTIVE"),
    "cancelled": ("subscriptionCancellationReport", {"externalId": "plan-1"}, "OPEN", "CANCELED"),
}


@pytest.mark.parametrize("order", ["after", "before", "at the same time as"])
@pytest.mark.parametrize("closure", CLOSURES)
async def test_what_closed_there_is_left_alone_whenever_it_is_reported(shop, biller, closure, order):
    mutation, arguments, invoice_status, subscription_status = CLOSURES[closure]
    failure = await biller.failure()
    steps = [biller.report(failure), shop.mutate(mutation, **arguments)]
    if order == "at the same time as":
        await asyncio.gather(*steps)
    else:
        for step in steps if order == "after" else reversed(steps):
            await step
    await shop.mutate(mutation, **arguments)
    invoice = await biller.report(failure)

    await shop.days_pass(20)

    assert (await invoice.status(), await invoice.subscription.status()) == (invoice_status, subscription_status)
    assert (await invoice.captures(), await delivered(shop), await overpaid(invoice)) == ([], [], None)


@pytest.mark.parametrize("closure", CLOSURES)
async def test_an_early_closure_outlasts_retention_since_no_failure_is_too_late(shop, services, biller, closure):
    mutation, arguments, invoice_status, subscription_status = CLOSURES[closure]
    failure = await biller.failure()
    await shop.mutate(mutation, **arguments)
    await shop.days_pass(200)
    services.retention = timedelta()
    for table in await retention.tables_with_old_rows(services):
        await retention.remove_old_rows(services, table)

    # A renewal first attempted after a cancellation would be recovered.
    invoice = await biller.report(failure | {"failedAt": await shop.now(), "earlierAttempts": [failure["failedAt"]]})
    await shop.days_pass(20)

    assert (await invoice.status(), await invoice.subscription.status()) == (invoice_status, subscription_status)
    assert (await invoice.captures(), await delivered(shop)) == ([], [])


@pytest.mark.parametrize(("card", "excess"), [("approved@6h", "49.90"), ("insufficient_funds@6h", None)])
async def test_a_payment_reported_while_a_charge_is_pending_is_kept(shop, biller, card, excess):
    invoice = await biller.fail(card=card)
    await shop.days_pass(1)
    assert (await invoice.charges())[-1]["status"] == "PENDING"

    assert (await biller.paid())["invoice"] == {"status": "PAID"}
    await shop.days_pass(20)

    assert (await invoice.get("paidVia"))["paidVia"] == "ELSEWHERE"
    assert await overpaid(invoice) == excess
    assert await delivered(shop) == ["PAYMENT_FAILED"]


async def test_after_a_recovery_an_echo_is_nothing_and_another_payment_is_an_overpayment(shop, biller):
    invoice = await biller.fail()
    await shop.days_pass(1)

    for echo in (invoice.id, (await invoice.charges())[-1]["id"]):
        await biller.paid(payment=echo)
    assert await overpaid(invoice) is None

    await biller.paid()
    await biller.paid()
    assert await overpaid(invoice) == "49.90"


async def test_money_collected_for_an_invoice_voided_there_is_an_overpayment(shop, biller):
    invoice = await biller.fail()
    await shop.days_pass(1)
    for _ in range(2):
        await shop.mutate("invoiceVoidReport", externalId="inv-1")
    assert await overpaid(invoice) == "49.90"


async def test_events_carry_the_sources_ids_and_the_final_action(shop, biller):
    await shop.policy(schedule=gaps(1), finalAction="SKIP_CYCLE")
    await biller.fail(card="insufficient_funds")
    await shop.days_pass(1)

    for kind in ("recovery.started", "charge.failed", "invoice.payment.failed", "recovery.exhausted"):
        source = (await shop.payloads(kind))[-1]["data"]["source"]
        assert [source[name] for name in ("customer", "subscription", "invoice")] == ["ana", "plan-1", "inv-1"]
    assert source["final_action"] == "skip_cycle"
    assert source["card"]["token"].startswith("sandbox:insufficient_funds")


async def test_an_erased_customer_is_not_brought_back_by_a_report(shop, biller):
    failure = await biller.failure()
    invoice = await biller.report(failure)
    await shop.mutate("customerErase", id=invoice.subscription.customer_id, confirmCancel=True)

    assert refusal(await shop.attempt("invoiceFailureReport", input=failure)) == "INVALID"
    assert {
        (event["payload"]["data"].get("source") or {}).get("customer") for event in await shop.all("events", "payload")
    } == {None}


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"externalId": " "}, ["externalId"]),
        ({"failedAt": START + timedelta(hours=1)}, ["failedAt"]),
        ({"cardToken": "4242 4242 4242 4242"}, ["cardToken"]),
        ({"cardToken": "sandbox:nonsense"}, ["cardToken"]),
        ({"customer": {"externalId": "ana", "name": "Ana", "email": "ana"}}, ["customer", "email"]),
        ({"subscription": {"externalId": "plan-1", "intervalCount": 0}}, ["subscription", "intervalCount"]),
        ({"total": {"amount": "0", "currency": "BRL"}}, ["total", "amount"]),
        ({"decline": {"code": "x" * 65}}, ["decline", "code"]),
        ({"earlierAttempts": [START + timedelta(seconds=1)]}, ["earlierAttempts"]),
        ({"earlierAttempts": [START] * 101}, ["earlierAttempts"]),
        ({"periodStart": START}, ["periodEnd"]),
    ],
)
async def test_a_bad_report_names_its_field_and_leaves_nothing(shop, shadowed, change, field):
    [error] = (await shop.attempt("invoiceFailureReport", input=await shadowed.failure() | change))["errors"]
    assert (error["code"], error["field"]) == ("INVALID", field)
    assert (await shop.all("customers", "id"), await shop.query("billingSources", "id")) == ([], [])


@pytest.mark.parametrize(
    "change",
    [
        {"total": {"amount": "59.90", "currency": "BRL"}},
        {"subscription": {"externalId": "plan-2"}},
        {"customer": {"externalId": "bia", "name": "Bia", "email": "bia@example.com"}},
    ],
)
async def test_a_report_that_contradicts_an_earlier_one_is_refused(shop, biller, change):
    await biller.fail()
    events = await shop.events()
    assert refusal(await shop.attempt("invoiceFailureReport", input=await biller.failure() | change)) == "INVALID"
    assert await shop.events() == events


async def test_a_subscription_that_retoma_bills_takes_no_reports(shop, biller):
    await shop.subscribe(externalId="plan-1", customer={"externalId": "ana"})
    assert refusal(await shop.attempt("invoiceFailureReport", input=await biller.failure())) == "INVALID"
    assert refusal(await shop.attempt("subscriptionCancellationReport", externalId="plan-1")) == "INVALID"


async def test_another_organizations_ids_mean_nothing(shop, biller, new_shop):
    invoice = await biller.fail()
    other = await new_shop()
    assert (await other.mutate("invoiceVoidReport", "invoice { id }", externalId="inv-1"))["invoice"] is None
    assert await invoice.status() == "OPEN"


async def test_a_report_never_attaches_a_card_at_stripe_or_takes_another_customers(shop, stripe, shadowed):
    await shop.mutate("gatewayConnect", input={"stripe": {"secretKey": stripe.secret_key}})
    customer = {
        "externalId": "ana",
        "name": "Ana",
        "email": "a@example.com",
        "gatewayCustomerId": stripe.add_customer(),
    }
    for card in (stripe.add_card(None), stripe.add_card(stripe.add_customer())):
        failure = await shadowed.failure(card=card, customer=customer)
        assert refusal(await shop.attempt("invoiceFailureReport", input=failure)) == "INVALID"
    assert stripe.writes == []


async def test_a_reported_invoice_is_recovered_at_localstripe(shop, biller, configure):
    async with local_stripe() as stripe:
        configure(stripe_api_url=stripe.url)
        await shop.mutate("gatewayConnect", input={"stripe": {"secretKey": stripe.secret_key}})
        customer = await stripe.add_customer()
        invoice = await biller.fail(card=await stripe.add_card(customer, APPROVES))

        await shop.days_pass(1)

        assert (await invoice.status(), await stripe.captures(customer)) == ("PAID", [4990])
        # It cannot filter invoices, so it cannot stand in for Stripe Billing. The connection says so.
        assert refusal(await shop.attempt("stripeBillingConnect")) == "GATEWAY_UNAVAILABLE"


async def test_a_failure_reported_with_no_card_is_the_only_request_for_one(shop, biller):
    await biller.fail(card=None)

    await shop.days_pass(3)

    assert await shop.emails() == ["PAYMENT_FAILED"]
