"""A suspended or canceled subscription that its own system bills again, and each report's `reason`."""

from datetime import timedelta

import pytest

from retoma.outbox.mail import send_mail
from retoma.store.models import Organization
from tests.external.helpers import NO_FUNDS
from tests.support.shop import START
from tests.support.stories import gaps, refusal

STOP_METHODS = {
    "MARK_UNPAID": "SUBSCRIPTION_SUSPENDED",
    "UNPAID": "SUBSCRIPTION_SUSPENDED",
    "CANCEL": "SUBSCRIPTION_CANCELED",
    "CANCELED": "SUBSCRIPTION_CANCELED",
    "report": "SUBSCRIPTION_CANCELED",
}
NEW_CARD = "approved;last4=1111"


def get_day(day):
    return START + timedelta(days=day)


def build_period(start_day, end_day):
    return {"periodStart": get_day(start_day), "periodEnd": get_day(end_day)}


async def stop_subscription(biller, method):
    """Suspend or cancel it on day 1, and advance to day 30. Return its first invoice."""
    shop, is_final_action = biller.shop, method in ("MARK_UNPAID", "CANCEL")
    await shop.policy(**{"schedule": gaps(1), "finalAction": method, "confirmCancel": True} if is_final_action else {})
    invoice = await biller.fail(card=NO_FUNDS)
    await shop.days_pass(1)
    if method == "report":
        await report_cancellation(shop)
    elif not is_final_action:
        await invoice.subscription.update(status=method)
    await shop.advance(get_day(30))
    return invoice


async def report_cancellation(shop, **arguments):
    return await shop.mutate("subscriptionCancellationReport", externalId="plan-1", **arguments)


async def report_and_get_reason(biller, *arguments, **fields):
    failure = await biller.failure(*arguments, **fields)
    return (await biller.shop.mutate("invoiceFailureReport", "reason", input=failure))["reason"]


@pytest.mark.parametrize("period", [{}, build_period(30, 60)])
@pytest.mark.parametrize("method", STOP_METHODS)
async def test_new_renewal_failure_is_recovered(shop, biller, method, period):
    old = await stop_subscription(biller, method)

    new = await biller.fail("inv-2", NEW_CARD, **period)
    assert await new.subscription.get("status canceledAt") == {"status": "PAST_DUE", "canceledAt": None}
    await shop.days_pass(20)

    assert (await old.captures(), await new.captures()) == ([], ["49.90"])
    assert await new.subscription.status() == "ACTIVE"


@pytest.mark.parametrize("method", ["MARK_UNPAID", "report"])
@pytest.mark.parametrize(
    "fields",
    [
        {"externalId": "inv-1"},
        {"failedAt": get_day(0.5)},
        {"earlierAttempts": [get_day(0.5)]},
        build_period(-30, 0),
        build_period(-1, 45),
    ],
)
async def test_failure_of_an_earlier_period_is_not_recovered(shop, biller, method, fields):
    old = await stop_subscription(biller, method)
    status = await old.subscription.status()

    assert await report_and_get_reason(biller, "inv-2", NEW_CARD, **fields) == STOP_METHODS[method]
    await shop.days_pass(20)

    assert await old.subscription.status() == status
    assert await shop.all("charges", "id", filter={"status": "SUCCEEDED"}) == []


@pytest.mark.parametrize(("method", "expected"), [("MARK_UNPAID", "PAST_DUE"), ("report", "CANCELED")])
async def test_renewal_billed_in_arrears_ends_only_a_suspension(biller, method, expected):
    await stop_subscription(biller, method)
    invoice = await biller.fail("inv-2", **build_period(0, 30))
    assert await invoice.subscription.status() == expected


@pytest.mark.parametrize("fields", [{"failedAt": get_day(0.5)}, build_period(-30, 0)])
async def test_earlier_period_stays_unrecovered_after_the_reactivation(shop, biller, fields):
    await stop_subscription(biller, "report")
    await biller.fail("inv-2", NEW_CARD)

    assert await report_and_get_reason(biller, "inv-0", NEW_CARD, **fields) == "LEFT_FOR_MANUAL_COLLECTION"
    await shop.days_pass(20)

    assert len(await shop.all("charges", "id", filter={"status": "SUCCEEDED"})) == 1


async def test_invoice_that_waited_before_a_cancellation_is_not_recovered(shop, shadowed):
    old = await shadowed.fail()
    await old.subscription.cancel()
    await shop.days_pass(1)
    new = await shadowed.fail("inv-2")

    await shadowed.go_live()
    await shop.days_pass(5)

    assert (await old.captures(), await new.captures()) == ([], ["49.90"])


@pytest.mark.parametrize("cause", ["one-off", "void", "canceled again"])
async def test_other_new_invoices_do_not_end_a_cancellation(shop, biller, cause):
    await stop_subscription(biller, "CANCELED")
    failure = await biller.failure("inv-2", kind="ONE_OFF" if cause == "one-off" else "RENEWAL")
    await shop.days_pass(hours=1)
    if cause == "void":
        await shop.mutate("invoiceVoidReport", externalId="inv-2")
    elif cause == "canceled again":
        await report_cancellation(shop)

    assert await (await biller.report(failure)).subscription.status() == "CANCELED"


async def test_erased_customer_is_not_billed_again(shop, biller):
    invoice = await biller.fail()
    await shop.mutate("customerErase", id=invoice.subscription.customer_id, confirmCancel=True)
    await shop.days_pass(30)

    assert refusal(await shop.attempt("invoiceFailureReport", input=await biller.failure("inv-2"))) == "INVALID"
    assert await invoice.subscription.status() == "CANCELED"


@pytest.mark.parametrize("is_known", [False, True])
@pytest.mark.parametrize("order", [1, -1])
async def test_dated_cancellation_and_later_renewal_commute(shop, biller, order, is_known):
    if is_known:
        await biller.fail(card=NO_FUNDS)
        await biller.paid()
    await shop.advance(get_day(30))
    failure = await biller.failure("inv-2")
    reports = [lambda: report_cancellation(shop, canceledAt=get_day(1)), lambda: biller.report(failure)]
    for send_report in reports[::order]:
        await send_report()

    repeat = await shop.mutate("subscriptionCancellationReport", "reason", externalId="plan-1", canceledAt=get_day(1))
    invoice = await biller.report(failure)
    await shop.days_pass(1)

    assert (repeat["reason"], await invoice.captures()) == ("BILLED_AFTER_CANCELLATION", ["49.90"])


async def test_future_cancellation_time_is_rejected(shop, biller):
    payload = await shop.attempt("subscriptionCancellationReport", externalId="plan-1", canceledAt=get_day(1))
    assert [(error["code"], error["field"]) for error in payload["errors"]] == [("INVALID", ["canceledAt"])]


@pytest.mark.parametrize("status", ["UNPAID", "CANCELED"])
@pytest.mark.parametrize("is_later", [False, True])
async def test_only_a_later_stripe_renewal_ends_a_status_set_in_shadow_mode(shop, stripe, watching, status, is_later):
    invoice = await watching.fail(NO_FUNDS)
    await invoice.subscription.update(status=status)
    if is_later:
        await shop.days_pass(30)

    stripe.renew(watching.subscription_id)
    await watching.poll()

    assert await invoice.subscription.status() == ("PAST_DUE" if is_later else status)


@pytest.mark.parametrize("cause", ["unsent cancellation", "erasure"])
async def test_stripe_renewal_keeps_a_cancellation(shop, stripe, account, cause):
    invoice = await account.fail(NO_FUNDS)
    if cause == "erasure":
        await shop.mutate("billingSourceShadow", system="STRIPE_BILLING")
        await shop.mutate("customerErase", id=invoice.subscription.customer_id, confirmCancel=True)
    else:
        await invoice.subscription.cancel()
    await shop.days_pass(30)

    stripe.renew(account.subscription_id)
    await account.deliver()

    assert await invoice.subscription.status() == "CANCELED"


async def test_failure_report_gives_the_reason_for_no_recovery(shop, shadowed):
    assert await report_and_get_reason(shadowed, "inv-0") == "SHADOW_MODE"
    await shadowed.paid("inv-0")
    assert await report_and_get_reason(shadowed, "inv-0") == "INVOICE_PAID"
    await shadowed.go_live()
    assert await report_and_get_reason(shadowed) is None
    assert await report_and_get_reason(shadowed) == "ALREADY_IN_RECOVERY"
    assert await report_and_get_reason(shadowed, "inv-2") == "QUEUED"
    await shop.mutate("invoiceVoidReport", externalId="inv-2")
    assert await report_and_get_reason(shadowed, "inv-2") == "INVOICE_VOID"
    assert await report_and_get_reason(shadowed, "inv-3", kind="ONE_OFF") == "NOT_A_RENEWAL"
    assert await report_and_get_reason(shadowed, "inv-4", collectionMethod="SEND_INVOICE") == "NOT_AUTOMATIC"
    await shop.mutate("recoveryStop", invoiceId=(await shadowed.fail()).id)
    assert await report_and_get_reason(shadowed) == "RECOVERY_ENDED"


async def test_recovery_that_ends_at_once_was_still_opened(shop, biller):
    await shop.policy(onHardDecline="END")
    assert await report_and_get_reason(biller, code="lost_card") is None


@pytest.mark.parametrize(
    ("mutation", "arguments", "expected"),
    [
        ("invoicePaymentReport", {"externalId": "inv-1", "paymentId": "pay-1"}, "UNKNOWN_INVOICE"),
        ("invoiceVoidReport", {"externalId": "inv-1"}, "UNKNOWN_INVOICE"),
        ("subscriptionCancellationReport", {"externalId": "plan-1"}, "UNKNOWN_SUBSCRIPTION"),
    ],
)
async def test_other_reports_say_that_they_matched_nothing(shop, biller, mutation, arguments, expected):
    assert await shop.attempt(mutation, "reason", **arguments) == {"reason": expected, "errors": []}
    await biller.fail()
    assert await shop.attempt(mutation, "reason", **arguments) == {"reason": None, "errors": []}


async def test_unsent_cancellation_notice_is_dropped_after_a_reactivation(shop, biller, services):
    await shop.policy(onHardDecline="END", finalAction="CANCEL", confirmCancel=True)
    await biller.fail(code="lost_card")
    await Organization.filter(id=shop.id).update(clock_at=get_day(1))  # clockAdvance would send the notice
    await biller.fail("inv-2", NEW_CARD)

    await send_mail(services, shop.id)

    states = {email["kind"]: email["state"] for email in await shop.notifications("kind state")}
    assert states == {"CANCELED": "DROPPED", "PAYMENT_FAILED": "SENT"}
