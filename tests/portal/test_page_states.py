"""Every page states the subscription's status and debt, whatever became of either since its link was made."""

import re
from datetime import timedelta

import pytest

from tests.portal.subscriber import MASTERCARD, NO_FUNDS, Page, last_emailed_link, visit

STATUS_SENTENCES = {
    "ACTIVE": "Your subscription is active.",
    "PAST_DUE": "Your subscription is past due.",
    "UNPAID": "Your subscription is suspended.",
    "CANCELED": "Your subscription was canceled.",
    "EXPIRED": "Your subscription has ended.",
}


async def request_pix_code(page, invoice):
    fields = dict(re.findall(r'name="(csrf|form_id)" value="(\w+)"', page.response.text)) | {"invoice": invoice.id}
    return Page(page.client, await page.client.post(f"{page.response.url}/pix", data=fields, follow_redirects=True))


async def collect_page_urls(client, invoice):
    """Each link's own page, the result of a declined card, a Pix code's page and the reply to a new-link request."""
    urls = []
    for url in (await invoice.subscription.portal_url(), await invoice.hosted_url()):
        form = await visit(client, url)
        result, code = await form.pay(NO_FUNDS), await request_pix_code(form, invoice)
        urls += [url, str(result.response.url), str(code.response.url), f"{url}/new-link?sent"]
    return urls


async def set_invoice_state(shop, invoice, state):
    if state == "PAID":
        await shop.mutate("invoiceMarkPaid", id=invoice.id)
    elif state == "VOID":
        await invoice.void()
    elif state == "PENDING":
        await invoice.pay("approved@9000h")


async def set_subscription_status(shop, subscription, status):
    if status == "EXPIRED":
        await subscription.update(endsAt=await shop.now() + timedelta(minutes=1))
        await shop.days_pass(hours=0.1)
    else:
        await subscription.update(status=status)


@pytest.mark.parametrize("invoice_state", ["OPEN", "PENDING", "PAID", "VOID", "UNCOLLECTIBLE"])
@pytest.mark.parametrize("status", STATUS_SENTENCES)
async def test_every_page_in_every_state(client, shop, status, invoice_state):
    if invoice_state == "UNCOLLECTIBLE":
        await shop.policy(schedule={"custom": {"gapsInDays": [1]}}, finalAction="SKIP_CYCLE")
    invoice = await shop.renew("49.90", card="insufficient_funds;last4=1111")
    await shop.days_pass(hours=23.9)
    urls = await collect_page_urls(client, invoice)
    await shop.days_pass(hours=0.2)
    await set_invoice_state(shop, invoice, invoice_state)
    await set_subscription_status(shop, invoice.subscription, status)
    assert await invoice.subscription.status() == status
    assert await invoice.status() == invoice_state.replace("PENDING", "OPEN")
    is_owed = invoice_state not in ("PAID", "VOID")

    for url in urls:
        page = await visit(client, url)
        text = page.text
        assert [name for name, sentence in STATUS_SENTENCES.items() if sentence in text] == [status], text
        assert bool(re.search(r"(Amount due|Still to pay:|not charged now:.*) R\$49.90", text)) == is_owed, text
        assert ("does not restart" in text) == (is_owed and status in ("CANCELED", "EXPIRED")), text
        assert "future renewals" not in text.lower() or status not in ("CANCELED", "EXPIRED"), text
        assert "waiting for the bank" not in text or invoice_state == "PENDING", text
        assert "nothing else" not in text or not is_owed, text
        assert "pix-text" not in page.response.text or invoice_state in ("OPEN", "UNCOLLECTIBLE"), text

    await shop.days_pass(15)
    status = await invoice.subscription.status()
    for url in urls:
        text = (await visit(client, url)).text
        assert [name for name, sentence in STATUS_SENTENCES.items() if sentence in text] == [status], text
        assert not re.search(r"R\$|••••", text), text


async def test_a_subscription_in_its_last_period_is_promised_no_renewals(client, shop, invoice, url):
    await invoice.subscription.update(endsAt=await shop.now() + timedelta(days=10))

    pages = [await visit(client, await invoice.hosted_url()), await visit(client, url)]
    pages.append(await pages[-1].pay())

    assert ["future renewals" in page.text.lower() for page in pages] == [False] * 3


async def test_an_email_to_an_expired_subscription_says_that_it_has_ended(shop, invoice):
    await set_subscription_status(shop, invoice.subscription, "EXPIRED")
    await shop.days_pass(1)

    newest = max(await shop.all("sandboxInbox", "id text"), key=lambda message: message["id"])
    assert "Your subscription has ended" in newest["text"]


async def test_a_result_shows_only_its_outcome_after_the_link_expires(client, shop, url):
    result = await (await visit(client, url)).pay()
    await shop.days_pass(15)

    page = await visit(client, result.response.url)

    assert (page.response.status_code, "Payment received" in page.text) == (410, True)
    assert ("49.90" in page.text, "4242" in page.text) == (False, False)


async def test_a_link_that_expires_during_a_live_pix_still_shows_the_payment(client, shop):
    await shop.policy(retriesEnabled=False)
    invoice = await shop.renew(card="insufficient_funds")
    url = await last_emailed_link(shop)
    await shop.days_pass(7, hours=-0.1)
    await request_pix_code(await visit(client, url), invoice)
    await shop.days_pass(hours=0.2)

    code_page = await (await visit(client, url)).follow("View the Pix code")
    paid = await code_page.submit()

    assert ("Payment received" in paid.text, await invoice.captures()) == (True, ["49.90"])
    await shop.days_pass(2)
    assert (await client.get(paid.response.url, follow_redirects=True)).status_code == 410


@pytest.mark.parametrize("is_portal", [True, False])
async def test_the_card_form_warns_of_a_live_pix_code(client, invoice, url, is_portal):
    url = url if is_portal else await invoice.hosted_url()
    before = await visit(client, url)

    await request_pix_code(before, invoice)

    assert ["open Pix code" in page.text for page in (before, await visit(client, url))] == [False, True]


@pytest.mark.parametrize("is_portal", [True, False])
async def test_a_restored_form_accepts_a_second_card(client, invoice, url, is_portal):
    form = await visit(client, url if is_portal else await invoice.hosted_url())
    await form.pay(NO_FUNDS)

    assert "Payment received" in (await form.pay(MASTERCARD)).text
    await form.pay()
    assert await invoice.captures() == ["49.90"]


async def test_an_expired_link_of_a_canceled_subscription_sends_its_open_invoice(client, shop, invoice, url):
    await invoice.subscription.cancel()
    await shop.days_pass(15)

    await (await visit(client, url)).submit()
    await shop.days_pass(hours=1)

    assert "Pay R$49.90" in (await visit(client, await last_emailed_link(shop))).text
    assert (await shop.emails())[-1] == "NEW_LINK"


@pytest.mark.one_database
@pytest.mark.usefixtures("site")
async def test_in_chromium_the_processing_page_refreshes_itself(shop, invoice, page):
    await invoice.pay("approved@1h")
    await page.goto(await invoice.hosted_url())
    await page.get_by_role("heading", name="Your payment is being processed").wait_for()

    await shop.days_pass(hours=2)

    await page.get_by_role("heading", name="This invoice is already paid").wait_for()
    assert await invoice.captures() == ["49.90"]
