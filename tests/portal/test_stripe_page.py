"""The route through a gateway's hosted card page, against the imitation of Stripe."""

from datetime import timedelta

import pytest

from retoma.store.models import CardSetup
from tests.portal.subscriber import get_last4, visit
from tests.support.fake_stripe import APPROVES, FAILS, PAGE_CARDS, REFUSED, fake_stripe


@pytest.fixture
async def stripe(configure):
    async with fake_stripe() as stripe:
        configure(stripe_api_url=stripe.url)
        yield stripe


@pytest.fixture
async def invoice(shop, stripe):
    keys = {"secretKey": stripe.secret_key, "webhookSecret": stripe.webhook_secret}
    await shop.mutate("gatewayConnect", input={"stripe": keys})
    reference = stripe.add_customer()
    card = stripe.add_card(reference, "insufficient_funds", last4="1111")
    return await shop.renew("49.90", card=card, customer={"gatewayCustomerId": reference})


async def card_page_url(client, url):
    return (await (await visit(client, url)).submit(follow=False)).response.headers["Location"]


@pytest.mark.one_database
async def test_in_chromium_a_card_given_on_stripes_page_pays_the_invoice(site, stripe, invoice, page):
    await page.goto(await invoice.subscription.portal_url())
    assert await page.get_by_label("Card number").count() == 0

    await page.get_by_role("button", name="Continue to the secure page").click()
    await page.get_by_label("Card number").fill(APPROVES)
    await page.get_by_role("button", name="Save card").click()

    await page.get_by_role("heading", name="Payment received").wait_for()
    assert [capture.amount for capture in stripe.captures] == [4990]
    assert await invoice.subscription.status() == "ACTIVE"


async def test_a_save_completes_once_however_often_it_is_confirmed(client, shop, stripe, invoice, url):
    back = await stripe.submit_page(await card_page_url(client, url))
    await client.head(back)
    assert stripe.captures == []

    assert "Payment received" in (await visit(client, back)).text
    for body, headers in stripe.take_webhooks():
        assert (await client.post(f"/webhooks/stripe/{shop.id}", content=body, headers=headers)).is_success
    assert "Payment received" in (await visit(client, back)).text
    assert len(stripe.captures) == 1


async def test_a_card_that_fails_its_banks_check_replaces_nothing(client, stripe, invoice, url):
    assert await stripe.submit_page(await card_page_url(client, url), REFUSED) is None
    [session] = stripe.sessions.values()

    assert "We have not received your card yet" in (await visit(client, session["success_url"])).text
    assert "Visa •••• 1111" in (await visit(client, url)).text


async def test_an_invoice_paid_while_the_card_was_typed_is_not_charged(client, shop, stripe, invoice, url):
    page_url = await card_page_url(client, url)
    await shop.mutate("invoiceMarkPaid", id=invoice.id)

    assert "no longer needs paying" in (await visit(client, await stripe.submit_page(page_url))).text
    assert stripe.captures == []


@pytest.mark.parametrize("is_portal", [True, False])
async def test_a_renewal_that_queued_while_the_card_was_typed_is_shown_before_anything_is_charged(
    client, shop, stripe, invoice, is_portal
):
    await invoice.subscription.update(nextBillingAt=await shop.now() + timedelta(hours=1))
    url = await (invoice.subscription.portal_url() if is_portal else invoice.hosted_url())
    page_url = await card_page_url(client, url)
    await shop.days_pass(hours=1)

    asked_again = await visit(client, await stripe.submit_page(page_url))
    assert "What you owe changed" in asked_again.text
    assert ("R$99.80" if is_portal else "Once this is paid") in asked_again.text
    assert stripe.captures == []

    page_url = (await asked_again.submit(follow=False)).response.headers["Location"]
    assert "Payment received" in (await visit(client, await stripe.submit_page(page_url))).text
    assert [capture.amount for capture in stripe.captures] == [4990] * (2 if is_portal else 1)


async def test_a_subscription_cancelled_while_the_card_was_typed_takes_no_card(client, stripe, invoice, url):
    page_url = await card_page_url(client, url)
    await invoice.subscription.cancel()

    assert "The card was not saved" in (await visit(client, await stripe.submit_page(page_url))).text
    assert stripe.captures == []


async def test_a_gateway_that_refuses_gives_a_plain_page(client, stripe, url):
    stripe.secret_key = "sk_test_another"

    result = await (await visit(client, url)).submit()

    assert (result.response.status_code, "We cannot take cards right now" in result.text) == (503, True)


async def test_a_restored_form_opens_another_card_page_after_a_decline(client, stripe, url):
    form = await visit(client, url)

    for number, expected in ((FAILS, "did not go through"), (APPROVES, "Payment received")):
        page_url = (await form.submit(follow=False)).response.headers["Location"]
        assert page_url.startswith(stripe.url)
        assert expected in (await visit(client, await stripe.submit_page(page_url, number))).text

    assert "Payment received" in (await form.submit()).text
    assert len(stripe.captures) == 1


async def test_a_hard_decline_without_the_browser_is_emailed_and_replaces_nothing(
    client, shop, stripe, invoice, url, monkeypatch
):
    monkeypatch.setitem(PAGE_CARDS, FAILS, "lost_card")
    await stripe.submit_page(await card_page_url(client, url), FAILS)

    for body, headers in stripe.take_webhooks():
        await client.post(f"/webhooks/stripe/{shop.id}", content=body, headers=headers)

    assert (await shop.emails(), await get_last4(invoice.subscription)) == (["PAYMENT_FAILED"] * 2, "1111")


async def test_a_charge_that_the_gateway_refused_to_take_is_not_waiting_for_the_bank(client, stripe, invoice, url):
    back = await stripe.submit_page(await card_page_url(client, url))
    stripe.fail_next(401, path="payment_intents")

    text = (await visit(client, back)).text

    assert ("waiting for the bank" in text, "has not been charged yet" in text) == (False, True)
    assert len(await invoice.charges()) == 1


async def test_a_card_page_opened_by_the_previous_release_still_pays(client, stripe, invoice, url):
    page_url = await card_page_url(client, url)
    stored = {"shown_quote": f"{invoice.id} 4990BRL", "other_subscription_ids": None}
    await CardSetup.filter(shown_invoice_id=invoice.id).update(**stored)

    assert "Payment received" in (await visit(client, await stripe.submit_page(page_url))).text


@pytest.mark.parametrize("is_selected", [True, False])
async def test_a_restored_form_applies_the_checkboxes_of_its_last_submission(
    client, shop, stripe, invoice, is_selected
):
    subscription = invoice.subscription
    other = await shop.subscribe(card=None, paymentMethodId=subscription.card_id, customer=subscription.customer_id)
    form = await visit(client, await invoice.hosted_url())

    for is_checked in (not is_selected, is_selected):
        fields = dict.fromkeys(("keep_card", other.id), "on" if is_checked else None)
        page_url = (await form.submit(follow=False, **fields)).response.headers["Location"]
    result = await visit(client, await stripe.submit_page(page_url))

    assert "Payment received" in result.text
    assert [await get_last4(item) != "1111" for item in (subscription, other)] == [is_selected] * 2


async def test_a_card_page_of_the_previous_release_charges_no_invoice_that_it_did_not_show(
    client, shop, stripe, invoice
):
    await shop.policy(retriesEnabled=False, finalAction="KEEP_PAST_DUE")
    await shop.mutate("recoveryStop", invoiceId=invoice.id)
    await invoice.subscription.renew()
    page_url = await card_page_url(client, await invoice.subscription.portal_url())
    stored = {"shown_quote": f"{invoice.id} 4990BRL", "other_subscription_ids": None}
    await CardSetup.filter(shown_invoice_id=invoice.id).update(**stored)

    result = await visit(client, await stripe.submit_page(page_url))

    assert ("What you owe changed" in result.text, "R$99.80" in result.text, stripe.captures) == (True, True, [])
