"""A repeated or late report, or another read of Stripe, keeps every later change made in Retoma."""

from datetime import timedelta

import pytest

from retoma.recovery.external.mirror import mirror
from retoma.recovery.external.sources import stripe_billing
from retoma.store.lookup import load_organization
from retoma.store.models import Customer
from tests.external.helpers import NO_FUNDS
from tests.support.shop import START
from tests.support.stories import refusal

REPORTED = {"name": "Ana Souza", "email": "ana@example.com", "locale": "pt-BR", "taxId": "52998224725"}
EDITED = {"name": "Ana Lima", "email": "lima@example.com", "locale": "es", "taxId": "11144477735"}
CLEARED = {"locale": None, "taxId": None, "gatewayCustomerId": None}


def build_customer(**details):
    return {"externalId": "ana", **REPORTED, **details}


async def update_customer(invoice, **details):
    await invoice.shop.mutate("customerUpdate", input={"id": invoice.subscription.customer_id, **details})


async def get_details(invoice, fields=REPORTED):
    return (await invoice.get(f"customer {{ {' '.join(fields)} }}"))["customer"]


async def get_last4(invoice):
    card = (await invoice.subscription.get("paymentMethod { last4 }"))["paymentMethod"]
    return card and card["last4"]


@pytest.mark.parametrize("edit", [EDITED, CLEARED])
@pytest.mark.parametrize("next_report", ["repeat", "later attempt", "next invoice", "other subscription"])
async def test_unchanged_reported_details_keep_an_edit(shop, biller, next_report, edit):
    failure = await biller.failure(card=None, customer=build_customer(gatewayCustomerId="cus_1"))
    invoice = await biller.report(failure)
    await update_customer(invoice, **edit)
    await shop.days_pass(hours=1)

    later = {"failedAt": await shop.now()}
    changes = {
        "repeat": {},
        "later attempt": later,
        "next invoice": later | {"externalId": "inv-2"},
        "other subscription": later | {"externalId": "inv-2", "subscription": {"externalId": "plan-2"}},
    }
    await biller.report(failure | changes[next_report])

    assert await get_details(invoice, edit) == edit


async def test_repeat_keeps_an_edit_of_a_customer_with_no_stored_report(biller):
    failure = await biller.failure(customer=build_customer())
    invoice = await biller.report(failure)
    await update_customer(invoice, **EDITED)
    await Customer.filter(id=invoice.subscription.customer_id).update(reported_details=None, detail_edits=None)

    await biller.report(failure)

    assert await get_details(invoice) == EDITED


@pytest.mark.parametrize(("failed_hour", "expected"), [(1, EDITED["email"]), (3, "new@example.com")])
async def test_later_of_a_reported_change_and_an_edit_wins(shop, biller, failed_hour, expected):
    invoice = await biller.fail()
    await shop.days_pass(hours=2)
    await update_customer(invoice, email=EDITED["email"])
    await shop.days_pass(hours=2)

    customer = build_customer(name="Ana Nova", email="new@example.com")
    await biller.fail(customer=customer, failedAt=START + timedelta(hours=failed_hour))

    assert await get_details(invoice, ["name", "email"]) == {"name": "Ana Nova", "email": expected}


async def test_late_first_report_keeps_a_customer_created_after_the_failure(shop, biller):
    await shop.customer(externalId="ana", email=EDITED["email"])
    invoice = await biller.fail(days_ago=0.5, customer=build_customer())
    assert await get_details(invoice) == REPORTED | {"email": EDITED["email"]}


async def test_late_report_of_another_subscription_keeps_newer_details(biller):
    invoice = await biller.fail(customer=build_customer(**EDITED))
    await biller.fail("inv-2", days_ago=0.5, customer=build_customer(), subscription={"externalId": "plan-2"})
    assert await get_details(invoice) == EDITED


@pytest.mark.parametrize("corrected_id", ["inv-1", "inv-2"])
async def test_repeat_keeps_a_correction_with_the_same_failure_time(shop, stripe, biller, corrected_id):
    await shop.mutate("gatewayConnect", input={"stripe": {"secretKey": stripe.secret_key}})
    owner = stripe.add_customer()
    original = await biller.failure(card=stripe.add_card(owner), customer=build_customer())
    invoice = await biller.report(original)
    await biller.fail(corrected_id, stripe.add_card(owner, brand="mastercard"), customer=build_customer(**EDITED))

    await biller.report(original)

    assert await get_details(invoice) == EDITED
    assert await invoice.subscription.get("paymentMethod { brand }") == {"paymentMethod": {"brand": "mastercard"}}


@pytest.mark.parametrize(
    ("card", "failed_hour", "expected"),
    [("approved;last4=2222", 1, "3333"), (None, 1, "3333"), ("approved;last4=2222", 3, "2222")],
)
async def test_later_of_a_reported_card_and_a_card_change_wins(shop, biller, card, failed_hour, expected):
    invoice = await biller.fail()
    await shop.days_pass(hours=2)
    await invoice.subscription.change_card("approved;last4=3333")
    await shop.days_pass(hours=2)

    await biller.fail(card=card, failedAt=START + timedelta(hours=failed_hour))

    assert await get_last4(invoice) == expected


async def test_card_ignored_in_a_late_report_is_taken_from_a_newer_one(shop, biller):
    invoice = await biller.fail()
    await shop.days_pass(hours=2)
    await invoice.subscription.update(paymentMethodId=None)
    await biller.fail(card="approved;last4=2222", failedAt=START + timedelta(hours=1))
    assert await get_last4(invoice) is None

    await shop.days_pass(hours=1)
    await biller.fail(card="approved;last4=2222")
    assert await get_last4(invoice) == "2222"


async def test_repeat_keeps_an_active_status_set_in_shadow_mode(shop, shadowed):
    failure = await shadowed.failure()
    invoice = await shadowed.report(failure)
    await invoice.subscription.update(status="ACTIVE")

    await shadowed.report(failure)
    await shadowed.go_live()
    await shop.days_pass(2)

    assert (await invoice.subscription.status(), await invoice.captures()) == ("ACTIVE", [])


async def test_stripe_overwrites_only_the_details_that_changed_there(stripe, account):
    invoice = await account.fail(NO_FUNDS)
    await update_customer(invoice, **EDITED)
    stripe.change(account.subscription_id)
    await account.deliver()
    assert await get_details(invoice) == EDITED

    stripe.customers[stripe.subscriptions[account.subscription_id]["customer"]]["name"] = "Ana Nova"
    await account.poll()
    assert await get_details(invoice) == EDITED | {"name": "Ana Nova"}


async def test_stripe_read_that_began_before_an_edit_keeps_it(shop, stripe, account, services):
    invoice = await account.fail(NO_FUNDS)
    stripe.customers[stripe.subscriptions[account.subscription_id]["customer"]]["email"] = "new@example.com"
    billing = await stripe_billing(services, await load_organization(shop.id))
    report = await billing.read(account.invoice_id, services.real_now())
    await update_customer(invoice, **EDITED)

    await mirror(services, shop.id, report)

    assert await get_details(invoice) == EDITED


async def test_erasure_removes_the_stored_report(shop, biller):
    customer_id = (await biller.fail()).subscription.customer_id
    await shop.mutate("customerErase", id=customer_id, confirmCancel=True)
    assert (await Customer.get(id=customer_id)).reported_details is None


async def test_late_report_of_another_subscription_does_not_recreate_an_erased_customer(shop, biller):
    invoice = await biller.fail()
    late = await biller.failure("inv-2", subscription={"externalId": "plan-2"})
    await shop.mutate("customerErase", id=invoice.subscription.customer_id, confirmCancel=True)
    await shop.days_pass(hours=1)

    assert refusal(await shop.attempt("invoiceFailureReport", input=late)) == "INVALID"
    assert await shop.all("customers", "email") == [{"email": ""}]

    returning = await biller.report(late | {"failedAt": await shop.now()})
    assert await get_details(returning, ["email"]) == {"email": "ana@example.com"}


async def test_poll_does_not_recreate_an_erased_customer(shop, stripe, account):
    invoice = await account.fail(NO_FUNDS)
    other_id = stripe.subscribe(NO_FUNDS)
    stripe.subscriptions[other_id]["customer"] = stripe.subscriptions[account.subscription_id]["customer"]
    stripe.renew(other_id)
    await shop.mutate("customerErase", id=invoice.subscription.customer_id, confirmCancel=True)

    await account.poll()

    assert await shop.all("customers", "email") == [{"email": ""}]
