import asyncio

import pytest

from retoma.recovery.card_swap import ATTEMPTS_PER_LINK
from retoma.rules.declines import subscriber_reason
from retoma.rules.language import Language
from tests.portal.subscriber import MASTERCARD, NO_FUNDS, STOLEN, get_last4, visit

NO_FUNDS_REASON = subscriber_reason("insufficient_funds", Language.ENGLISH)


async def test_the_portal_says_what_is_owed_why_and_what_comes_next(client, url):
    text = (await visit(client, url)).text

    for fact in ("R$49.90", "Monthly plan", NO_FUNDS_REASON, "Visa •••• 1111", "Next attempt October 2, 2026"):
        assert fact in text


async def test_a_new_card_pays_at_once_and_becomes_the_subscriptions(client, invoice, url):
    result = await (await visit(client, url)).pay(MASTERCARD)

    assert "Payment received" in result.text
    assert [response.status_code for response in result.response.history] == [303]
    assert await invoice.captures() == ["49.90"]
    assert await invoice.attempt_count() == 1
    assert await invoice.subscription.status() == "ACTIVE"
    assert await get_last4(invoice.subscription) == "4444"
    assert "Nothing to pay now" in (await visit(client, url)).text


@pytest.mark.parametrize("form_count", [1, 10])
async def test_ten_simultaneous_submissions_make_one_capture(client, invoice, url, form_count):
    forms = [await visit(client, url) for _ in range(form_count)]

    results = await asyncio.gather(*(forms[index % form_count].pay() for index in range(10)))
    await invoice.shop.days_pass(3)

    assert await invoice.captures() == ["49.90"]
    assert sum("Payment received" in result.text for result in results) == 10 // form_count


async def test_a_declined_form_sent_again_is_not_charged_again(client, invoice, url):
    form = await visit(client, url)
    await form.pay(NO_FUNDS)

    assert NO_FUNDS_REASON in (await form.pay(NO_FUNDS)).text
    assert len(await invoice.charges()) == 2


async def test_a_decline_hides_a_theft_moves_no_step_and_offers_another_try(client, invoice, url):
    next_attempt = await invoice.next_attempt()

    declined = await (await visit(client, url)).pay(STOLEN)

    assert "did not go through" in declined.text
    assert "stolen" not in declined.response.text.lower()
    assert await invoice.next_attempt() == next_attempt
    assert "Payment received" in (await (await declined.follow("Try another card")).pay()).text


async def test_with_nothing_owed_the_card_is_only_saved(client, shop):
    subscription = await shop.subscribe()

    result = await (await visit(client, await subscription.portal_url())).pay(MASTERCARD)

    assert "Card saved" in result.text
    assert await get_last4(subscription) == "4444"
    assert await subscription.invoices() == []


@pytest.mark.parametrize("on_renewal", ["QUEUE", "HOLD"])
async def test_the_page_shows_beforehand_all_that_will_be_charged(client, shop, on_renewal):
    await shop.policy(onRenewal=on_renewal)
    subscription = (await shop.renew("10.00", card="insufficient_funds", interval="WEEK")).subscription
    await shop.days_pass(8)

    page = await visit(client, await subscription.portal_url())
    assert "Save card and pay R$20.00" in page.text

    assert (await page.pay()).text.count("R$10.00") == 2
    assert [await invoice.captures() for invoice in await subscription.invoices()] == [["10.00"], ["10.00"]]


async def test_a_page_left_open_does_not_pay_an_invoice_that_it_did_not_show(client, shop):
    invoice = await shop.renew("10.00", card="insufficient_funds", interval="WEEK")
    stale = await visit(client, await invoice.subscription.portal_url())
    await shop.days_pass(8)

    again = await stale.pay()

    assert "What you owe changed" in again.text
    assert "Save card and pay R$20.00" in again.text
    assert await invoice.captures() == []


async def test_an_unknown_outcome_is_shown_as_processing_until_the_gateway_answers(client, shop, invoice, url):
    result = await (await visit(client, url)).pay("4000 0000 0000 0259")

    assert "being processed" in result.text
    assert not (await visit(client, await invoice.hosted_url())).has_form
    await shop.days_pass(hours=1)
    assert "Payment received" in (await result.follow("Check again")).text
    assert await invoice.captures() == ["49.90"]


async def test_a_card_saved_in_a_pause_is_charged_when_it_ends(client, shop, invoice, url):
    await shop.mutate("chargingPause")

    assert "will be charged when payments resume" in (await (await visit(client, url)).pay()).text
    assert await invoice.captures() == []
    await shop.mutate("chargingResume")
    await shop.days_pass(hours=1)
    assert await invoice.captures() == ["49.90"]


async def test_a_card_that_its_network_says_to_rest_is_not_charged(client, shop):
    customer = await shop.customer()
    card = f"51/26;brand=mastercard;fingerprint={customer}_4444"
    invoice = await shop.renew(card=card, customer=customer)

    result = await (await visit(client, await invoice.subscription.portal_url())).pay(MASTERCARD)

    assert "It can be tried again on October 3, 2026" in result.text
    assert len(await invoice.charges()) == 1


async def test_a_link_takes_only_so_many_cards(client, invoice, url):
    for _ in range(ATTEMPTS_PER_LINK):
        await (await visit(client, url)).pay(NO_FUNDS)

    result = await (await visit(client, url)).pay()

    assert (result.response.status_code, "Too many attempts" in result.text) == (429, True)
    assert await invoice.captures() == []


@pytest.mark.parametrize(("choice", "last4"), [({}, "1111"), ({"keep_card": "on"}, "4444")])
async def test_the_hosted_page_keeps_the_card_only_if_asked(client, invoice, choice, last4):
    url = await invoice.hosted_url()

    await (await visit(client, url)).pay(MASTERCARD, **choice)

    assert await invoice.captures() == ["49.90"]
    assert await get_last4(invoice.subscription) == last4
    assert "already paid" in (await visit(client, url)).text


async def test_the_hosted_page_pays_its_own_invoice_and_not_the_oldest(client, shop):
    oldest = await shop.renew("10.00", card="insufficient_funds", interval="WEEK")
    await shop.days_pass(8)
    newest = (await oldest.subscription.invoices())[-1]

    await (await visit(client, await newest.hosted_url())).pay()

    assert (await oldest.status(), await newest.status()) == ("OPEN", "PAID")


async def test_an_invoice_with_no_subscription_can_be_paid(client, shop):
    given = {"customerId": await shop.customer(), "total": {"amount": "15.00", "currency": "BRL"}}
    created = (await shop.mutate("invoiceCreate", "invoice { hostedUrl }", input=given))["invoice"]

    page = await visit(client, created["hostedUrl"])

    assert "future renewals" not in page.text
    assert "This invoice is paid" in (await page.pay()).text


@pytest.mark.parametrize(("outcome", "charge_count"), [("approved", 1), ("insufficient_funds", 2)])
async def test_a_card_saved_behind_a_pending_charge_is_used_only_if_that_fails(client, shop, outcome, charge_count):
    invoice = await shop.renew("49.90", card=f"{outcome}@2h")

    page = await visit(client, await invoice.subscription.portal_url())
    assert "A new card is charged only if that payment fails" in page.text
    assert "being processed" in (await page.pay(MASTERCARD)).text
    await shop.days_pass(hours=3)

    assert await invoice.captures() == ["49.90"]
    assert len(await invoice.charges()) == charge_count


@pytest.mark.parametrize(("outcome", "captures"), [("approved", []), ("insufficient_funds", ["49.90"])])
async def test_that_promise_holds_when_the_pending_charge_is_for_another_invoice(client, shop, outcome, captures):
    await shop.policy(retriesEnabled=False, finalAction="KEEP_PAST_DUE")
    old = await shop.renew("49.90", card=f"insufficient_funds,{outcome}@2h")
    await old.subscription.renew()

    page = await visit(client, await old.subscription.portal_url())
    assert "A new card is charged only if that payment fails" in page.text
    await page.pay(MASTERCARD)
    await shop.days_pass(hours=3)

    assert await old.captures() == captures


async def test_an_invoices_page_does_not_take_another_invoices_pending_charge_for_its_own(client, shop):
    await shop.policy(retriesEnabled=False, finalAction="KEEP_PAST_DUE")
    old = await shop.renew(card="insufficient_funds,approved@2h")
    new = await old.subscription.renew()

    own, other = [await visit(client, await invoice.hosted_url()) for invoice in (new, old)]

    assert ("do not need to pay again" in own.text, "being processed" in other.text) == (True, False)
    assert "This card was not charged" in (await other.pay()).text
