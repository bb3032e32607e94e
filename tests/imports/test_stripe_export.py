"""Stripe's export of subscriptions, and cards that a real gateway holds."""

import pytest

from retoma.billing.imports import card_reader
from retoma.billing.imports.options import AmountIs
from retoma.rules.refusal import Refusal
from retoma.rules.states import FindingKind
from tests.imports.importer import places, table
from tests.support.fake_stripe_billing import fake_stripe_billing
from tests.support.shop import instant

pytestmark = pytest.mark.one_database

HEADER = (
    "id,Customer ID,Customer Email,Customer Name,Plan,Product,Quantity,Currency,Interval,Amount,Status,"
    "Created (UTC),Current Period Start (UTC),Current Period End (UTC),Cancel At Period End\n"
)


def row(name, customer="cus_1", *, quantity=1, status="active", start="2026-09-15 01:47", leaving="false"):
    terms = f"price_1,Pro,{quantity},brl,month,49.90,{status},2026-01-15 01:47,{start},2026-10-15 01:47:00,{leaving}"
    return f"sub_{name},{customer},{name}@example.com,,{terms}\n"


@pytest.fixture
async def stripe(shop, configure, monkeypatch):
    monkeypatch.setattr(card_reader, "SHARE_OF_RATE", 100)
    monkeypatch.setattr(card_reader, "RETRY_SECONDS", (0,))
    async with fake_stripe_billing() as stripe:
        configure(stripe_api_url=stripe.url)
        await shop.mutate("gatewayConnect", input={"stripe": {"secretKey": stripe.secret_key}})
        yield stripe


def customer_with_card(stripe, last4="4242"):
    customer = stripe.add_customer()
    token = stripe.add_card(customer, last4=last4)
    stripe.customers[customer]["invoice_settings"] = {"default_payment_method": token}
    return customer, token


async def test_the_export_is_recognized_and_billed_to_the_cards_that_stripe_would_use(importer, shop, stripe):
    (ana, anas_card), (bia, _), (caio, _) = (customer_with_card(stripe) for _ in range(3))
    bias_card = stripe.add_card(bia, last4="1111")
    own = {"id": "sub_bia", "status": "active", "customer": bia, "items": {"data": []}}
    stripe.customers[bia]["subscriptions"] = {"data": [own | {"default_payment_method": bias_card}]}
    rows = (row("ana", ana), row("bia", bia), row("caio", caio, leaving="true"), row("gone", status="canceled"))

    report = await importer.run(HEADER + "".join(rows))
    assert (report.is_stripe_export, report.ignored_columns) == (True, ["Plan", "Created (UTC)"])
    assert await (await importer.subscription("sub_ana")).next_billing_at() == instant("2026-10-15T01:47Z")
    assert {"expand": {"0": "subscriptions"}} in [call.fields for call in stripe.calls]
    await importer.activate(report)
    await shop.days_pass(15)

    assert {(capture.token, capture.amount) for capture in stripe.captures} == {(anas_card, 4990), (bias_card, 4990)}


async def test_a_customer_with_no_card_is_for_review_and_an_unknown_one_is_a_bad_row(importer, stripe):
    report = await importer.run(HEADER + row("ana", stripe.add_customer()) + row("bia", "cus_missing"))

    assert (places(report, FindingKind.REVIEW), places(report)) == ([(2, "card_token")], [(3, "Customer ID")])


async def test_a_quantity_above_one_needs_the_merchants_word(importer):
    file = HEADER + row("ana", quantity=3)

    with pytest.raises(Refusal, match="Line 2 has 3 in column 'Quantity'") as raised:
        await importer.run(file)
    totals = [(await importer.run(file, amount_is=word, dry_run=True)).totals[0].minor for word in AmountIs]

    assert (raised.value.field, totals) == ("amount_is", [14970, 4990])


async def test_a_quarterly_plan_is_never_billed_monthly_for_want_of_its_count(importer):
    assert places(await importer.run(HEADER + row("ana", start="2026-07-15 01:47"))) == [(2, "Interval")]


async def test_a_card_that_is_someone_elses_or_nobodys_is_a_bad_row_and_stripe_is_only_read(importer, shop, stripe):
    (_, token), (known, knowns_card), other = (
        customer_with_card(stripe),
        customer_with_card(stripe),
        stripe.add_customer(),
    )
    await shop.customer(gatewayCustomerId=known)
    rows = (
        {"card_token": token},
        {"card_token": token},
        {"card_token": token, "gateway_customer_id": other},
        {"card_token": stripe.add_card(None), "gateway_customer_id": other},
        {"card_token": knowns_card, "email": "stranger@example.com"},
    )

    report = await importer.run(table(*rows), dry_run=True)

    assert places(report) == [(line, "card_token") for line in (3, 4, 5, 6)]
    assert {call.method for call in stripe.calls} == {"GET"}


async def test_a_known_card_keeps_its_block(importer, shop, stripe):
    token = stripe.add_card(stripe.add_customer(), "lost_card")
    await shop.renew(card=token, customer={"email": "ana1@example.com"})

    await importer.run(table({"card_token": token, "amount": "10"}))

    assert await (await importer.subscription("s1")).get("paymentMethod { blocked }") == {
        "paymentMethod": {"blocked": True}
    }


async def test_a_busy_gateway_is_asked_again_and_one_that_is_down_stops_the_import(importer, stripe):
    file = table({"card_token": customer_with_card(stripe)[1]})
    for _ in range(3):
        stripe.fail_next(429)

    with pytest.raises(Refusal, match="line 2 could not be read, so nothing was imported"):
        await importer.run(file, skip_bad_rows=True)
    assert await importer.count("subscriptions") == 0

    assert len(await importer.load(file)) == 1


async def test_a_subscriber_with_a_coupon_is_never_billed_the_full_amount(importer):
    file = HEADER.replace("\n", ",Coupon\n") + row("ana").replace("\n", ",HALF\n") + row("bia", "cus_2")

    report = await importer.run(file)

    assert (places(report), report.new_count, report.is_refused) == ([(2, "Coupon")], 1, True)


@pytest.mark.parametrize(
    ("terms", "column"),
    [
        ({"discounts": ["di_1"]}, "Coupon"),
        ({"default_tax_rates": [{"inclusive": False}]}, "Tax Percent"),
        ({"cancel_at": 1801353600}, "Cancel At"),
        ({"pause_collection": {"behavior": "void"}}, "Pause Collection"),
    ],
)
async def test_terms_that_the_export_omits_are_found_at_stripe(importer, stripe, terms, column):
    customer, _ = customer_with_card(stripe)
    subscription = {"id": "sub_ana", "status": "active", "customer": customer, "items": {"data": []}}
    stripe.customers[customer]["subscriptions"] = {"data": [subscription | terms]}

    [finding] = (await importer.run(HEADER + row("ana", customer))).of_kind(FindingKind.BAD_ROW)

    assert repr(column) in finding.message
    assert len(await importer.load(HEADER.replace("\n", f",{column}\n") + row("ana", customer))) == 1


async def test_a_coupon_is_found_at_stripe_when_the_file_has_a_card_column(importer, stripe):
    customer, token = customer_with_card(stripe)
    subscription = {"id": "sub_ana", "status": "active", "customer": customer, "items": {"data": []}}
    stripe.customers[customer]["subscriptions"] = {"data": [subscription | {"discounts": ["di_1"]}]}
    file = HEADER.replace("\n", ",card_token\n") + row("ana", customer).replace("\n", f",{token}\n")

    [finding] = (await importer.run(file)).of_kind(FindingKind.BAD_ROW)

    assert "'Coupon'" in finding.message


async def test_a_coupon_is_found_after_the_subscription_was_canceled_at_stripe(importer, stripe):
    file = HEADER
    for name, discounts in (("ana", ["di_1"]), ("bia", [])):
        subscription = stripe.cancel(stripe.subscribe("approved"))
        subscription.update(discounts=discounts, cancel_at=1790000000)
        file += row(name, subscription["customer"]).replace(f"sub_{name}", subscription["id"])

    report = await importer.run(file)

    assert [(finding.line, "'Coupon'" in finding.message) for finding in report.findings] == [(2, True)]
