"""A decline that no page showed is emailed, and "waiting for the bank" is said only of a real charge."""

from datetime import timedelta

import pytest

from retoma.gateways.sandbox_cards import TEST_NUMBERS
from tests.portal.subscriber import NO_FUNDS, last_emailed_link, visit
from tests.support.shop import Invoice

DELAYED = "4000 0000 0000 0259"
EMAIL_PROMISE = "We will email you"


@pytest.fixture
def script_delayed_card(monkeypatch):
    def script(outcomes="insufficient_funds@2h"):
        monkeypatch.setitem(TEST_NUMBERS, DELAYED.replace(" ", ""), ("visa", outcomes))

    script()
    return script


async def count_emails_about(shop, last4):
    return sum(f"•••• {last4}" in message["text"] for message in await shop.all("sandboxInbox", "text"))


@pytest.mark.usefixtures("script_delayed_card")
@pytest.mark.parametrize("situation", ["portal", "hosted", "suspended", "suspended by hand", "expired"])
async def test_a_processing_payment_that_is_declined_is_emailed_once(client, shop, invoice, url, situation):
    if situation == "suspended":
        await shop.days_pass(15)
    elif situation == "suspended by hand":
        await invoice.subscription.update(status="UNPAID")
    elif situation == "expired":
        await invoice.subscription.update(endsAt=await shop.now() + timedelta(hours=1))

    result = await (await visit(client, url if situation == "portal" else await invoice.hosted_url())).pay(DELAYED)
    await shop.days_pass(hours=3)

    assert await count_emails_about(shop, "0259") == 1
    assert EMAIL_PROMISE in result.text
    assert "Payment received" in (await (await visit(client, await last_emailed_link(shop))).pay()).text


@pytest.mark.usefixtures("script_delayed_card")
async def test_so_is_one_of_an_invoice_without_a_subscription(client, shop):
    given = {"customerId": await shop.customer(), "total": {"amount": "15.00", "currency": "BRL"}}
    invoice = Invoice(shop, (await shop.mutate("invoiceCreate", "invoice { id }", input=given))["invoice"]["id"])

    await (await visit(client, await invoice.hosted_url())).pay(DELAYED)
    await shop.days_pass(hours=3)

    [message] = await shop.all("sandboxInbox", "text")
    assert ("for this invoice" in message["text"], "subscription" in message["text"]) == (True, False)


async def test_a_card_saved_in_a_pause_and_declined_on_resuming_is_emailed(client, shop, url):
    await shop.mutate("chargingPause")
    await (await visit(client, url)).pay(NO_FUNDS)
    await shop.mutate("chargingResume")

    await shop.days_pass(hours=1)

    assert await count_emails_about(shop, "9995") == 1


async def test_a_decline_that_the_page_showed_is_not_emailed(client, shop, url):
    await (await visit(client, url)).pay(NO_FUNDS)
    await shop.days_pass(hours=1)

    assert await count_emails_about(shop, "9995") == 0


@pytest.mark.parametrize(("is_portal", "email_count"), [(True, 0), (False, 1)])
async def test_a_lost_request_is_emailed_only_if_no_retry_will_use_that_card(
    client, shop, invoice, url, script_delayed_card, is_portal, email_count
):
    script_delayed_card("timeout_lost")

    await (await visit(client, url if is_portal else await invoice.hosted_url())).pay(DELAYED)
    await shop.days_pass(hours=1)

    assert await count_emails_about(shop, "0259") == email_count


@pytest.mark.usefixtures("script_delayed_card")
async def test_a_late_decline_that_ends_the_recovery_sends_one_email(client, shop):
    await shop.policy(schedule={"custom": {"gapsInDays": [1]}})
    invoice = await shop.renew(card="insufficient_funds")
    await shop.days_pass(hours=23)

    await (await visit(client, await invoice.subscription.portal_url())).pay(DELAYED)
    await shop.days_pass(hours=3)

    assert await shop.emails() == ["PAYMENT_FAILED", "SUSPENDED"]
    assert await count_emails_about(shop, "0259") == 1


@pytest.mark.usefixtures("script_delayed_card")
@pytest.mark.parametrize("reason", ["canceled", "switched off"])
async def test_the_page_asks_to_come_back_when_no_email_will_be_sent(client, shop, reason):
    await shop.policy(emailOnFailure=reason != "switched off")
    invoice = await shop.renew(card="insufficient_funds")
    if reason == "canceled":
        await invoice.subscription.cancel()

    result = await (await visit(client, await invoice.hosted_url())).pay(DELAYED)
    await shop.days_pass(hours=3)

    assert (EMAIL_PROMISE in result.text, "Come back to this page" in result.text) == (False, True)
    assert await count_emails_about(shop, "0259") == 0


async def test_a_card_that_has_not_been_charged_is_not_waiting_for_the_bank(client, shop):
    invoice = await shop.renew(card="insufficient_funds@2h")

    result = await (await visit(client, await invoice.subscription.portal_url())).pay()

    assert ("waiting for the bank" in result.text, "This card was not charged" in result.text) == (False, True)


async def test_a_result_does_not_report_a_pause_that_has_ended(client, shop, invoice):
    await shop.mutate("chargingPause")
    result = await (await visit(client, await invoice.hosted_url())).pay()
    await shop.mutate("chargingResume")

    text = (await visit(client, result.response.url)).text

    assert ("paused" in text, "This card was not charged" in text) == (False, True)


async def test_a_pause_promises_no_charge_that_the_network_limit_forbids(client, shop):
    customer = await shop.customer()
    invoice = await shop.renew(card=f"51/26;brand=mastercard;fingerprint={customer}_4444", customer=customer)
    await shop.mutate("chargingPause")

    result = await (await visit(client, await invoice.subscription.portal_url())).pay("5555 5555 5555 4444")

    assert "It can be tried again on October 3, 2026" in result.text
