"""A page states all that is owed, and a submission charges exactly what its page stated."""

import pytest

from retoma.gateways.sandbox_cards import TEST_NUMBERS
from tests.external.conftest import Biller
from tests.portal.subscriber import APPROVES, MASTERCARD, NO_FUNDS, last_emailed_link, visit


@pytest.fixture
async def failed_invoices(shop):
    """R$300.00, whose window is spent, and R$49.90, in recovery."""
    await shop.policy(schedule={"custom": {"gapsInDays": [1]}}, finalAction="KEEP_PAST_DUE")
    older = await shop.renew("300.00", card="insufficient_funds")
    await older.subscription.update(price={"amount": "49.90", "currency": "BRL"})
    return older, await older.subscription.renew()


async def list_captures(invoices):
    return [await invoice.captures() for invoice in invoices]


@pytest.mark.parametrize("is_paused", [False, True])
async def test_a_save_pays_the_oldest_invoice_and_then_the_other_failed_ones(client, shop, failed_invoices, is_paused):
    if is_paused:
        await shop.mutate("chargingPause")
    page = await visit(client, await last_emailed_link(shop))

    result = await page.pay()
    if is_paused:
        await shop.mutate("chargingResume")
        await shop.days_pass(hours=1)

    assert await list_captures(failed_invoices) == [["300.00"], ["49.90"]]
    assert "Save card and pay R$349.90" in page.text
    assert [event["data"]["object"]["id"] for event in await shop.payloads("invoice.paid")] == [
        item.id for item in failed_invoices
    ]
    text = (await visit(client, result.response.url)).text
    assert ("R$300.00" in text, "R$49.90" in text, "Still to pay" in text) == (True, True, False)


async def test_a_save_stops_at_its_first_decline(client, shop, failed_invoices):
    result = await (await visit(client, await last_emailed_link(shop))).pay(NO_FUNDS)
    await shop.days_pass(hours=1)

    assert [charge["origin"] for charge in await failed_invoices[1].charges()] == ["RENEWAL"]
    assert "Still to pay: R$349.90" in result.text


async def test_the_result_states_a_decline_of_the_second_invoice(client, shop, failed_invoices, monkeypatch):
    monkeypatch.setitem(TEST_NUMBERS, APPROVES.replace(" ", ""), ("visa", "approved,insufficient_funds"))

    result = await (await visit(client, await last_emailed_link(shop))).pay()

    assert "The next payment, of R$49.90, did not go through" in result.text
    assert "Still to pay: R$49.90" in result.text


async def test_a_save_pays_every_failed_invoice_that_another_system_reported(client, shop):
    biller = Biller(shop)
    await biller.go_live()
    invoices = [await biller.fail(name, card="insufficient_funds") for name in ("inv-1", "inv-2")]

    page = await visit(client, await invoices[0].subscription.portal_url())
    await page.pay()

    assert "Save card and pay R$99.80" in page.text
    assert await list_captures(invoices) == [["49.90"], ["49.90"]]


async def test_the_hosted_button_includes_the_renewals_that_follow(client, shop):
    invoice = await shop.renew(card="insufficient_funds", interval="WEEK")
    await shop.days_pass(8)

    page = await visit(client, await invoice.hosted_url())
    await page.pay(keep_card="on")

    assert await list_captures(await invoice.subscription.invoices()) == [["49.90"], ["49.90"]]
    assert "Pay R$99.80" in page.text
    assert "another R$49.90 in renewals is charged to your card on file" in page.text


async def test_a_paid_hosted_page_leads_to_the_invoices_that_are_still_open(client, shop):
    invoice = await shop.renew(card="insufficient_funds", interval="WEEK")
    await shop.policy(finalAction="MARK_UNPAID")
    await shop.days_pass(15)
    url = await invoice.hosted_url()
    open_invoices = (await invoice.subscription.invoices())[1:]

    await (await visit(client, url)).pay()
    page = await visit(client, url)

    assert "nothing else" not in page.text
    assert f"Still to pay: R${49.90 * len(open_invoices):.2f}" in page.text
    await (await page.follow("View invoice")).pay()
    assert await open_invoices[0].status() == "PAID"


async def test_the_portal_lists_a_skipped_invoice_without_charging_it(client, shop):
    await shop.policy(retriesEnabled=False, finalAction="SKIP_CYCLE")
    invoice = await shop.renew(card="insufficient_funds")

    page = await visit(client, await invoice.subscription.portal_url())
    await page.pay(MASTERCARD)

    assert ("Nothing to pay now" in page.text, "R$49.90" in page.text) == (False, True)
    assert await invoice.captures() == []


async def test_the_result_lists_the_charges_that_followed_an_invoice_paid_elsewhere(client, shop, failed_invoices):
    await shop.mutate("chargingPause")
    result = await (await visit(client, await last_emailed_link(shop))).pay()
    await shop.mutate("invoiceMarkPaid", id=failed_invoices[0].id)
    await shop.mutate("chargingResume")
    await shop.days_pass(hours=1)

    assert await list_captures(failed_invoices) == [[], ["49.90"]]
    assert "R$49.90" in (await visit(client, result.response.url)).text


@pytest.mark.parametrize(("card", "is_charged"), [("stolen_card", False), (None, False), ("do_not_honor", True)])
async def test_pix_announces_no_charge_to_a_card_that_stays_unusable(client, shop, card, is_charged):
    await shop.policy(preset="REBILL", onHardDecline="WAIT")  # blocks `do_not_honor` only for the recovery
    invoice = await shop.renew(card=card, interval="WEEK")
    await shop.days_pass(8)

    page = await visit(client, await invoice.hosted_url())

    assert ("is charged to your card on file" in page.text, "R$99.80" in page.text) == (is_charged, True)
