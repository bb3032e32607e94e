from datetime import timedelta

import pytest

from retoma.recovery.new_links import NEW_LINKS_A_DAY
from tests.portal.subscriber import last_emailed_link, visit
from tests.support.shop import instant


async def test_opening_a_link_changes_nothing(client, shop, invoice, url):
    before = await shop.events(), await shop.emails(), await invoice.charges()

    for address in (url, await invoice.hosted_url()):
        for method in ("GET", "HEAD", "GET"):
            assert (await client.request(method, address)).status_code == 200

    assert (await shop.events(), await shop.emails(), await invoice.charges()) == before


@pytest.mark.parametrize(("destination", "button"), [("PORTAL", "Save card and pay"), ("HOSTED_INVOICE", "Pay R$")])
async def test_the_policy_says_which_page_an_email_opens(client, shop, destination, button):
    await shop.policy(linkDestination=destination)
    await shop.renew(card="insufficient_funds")

    assert button in (await visit(client, await last_emailed_link(shop))).text


@pytest.mark.parametrize(("gap_days", "lifetime_days"), [(2, 7), (12, 12)])
async def test_a_link_lasts_for_the_window_or_seven_days(client, shop, gap_days, lifetime_days):
    await shop.policy(schedule={"custom": {"gapsInDays": [gap_days]}}, finalAction="KEEP_PAST_DUE")
    await shop.renew(card="insufficient_funds")
    url = await last_emailed_link(shop)

    await shop.days_pass(lifetime_days, hours=-1)
    assert (await client.get(url)).status_code == 200
    await shop.days_pass(hours=2)
    assert (await client.get(url)).status_code == 410


async def test_an_expired_link_shows_no_debt_takes_no_card_and_sends_a_new_one(client, shop):
    invoice = await shop.renew(card="insufficient_funds", customer={"email": "subscriber@example.com"})
    url = await last_emailed_link(shop)
    form = await visit(client, url)
    await shop.days_pass(15)

    expired = await form.pay()
    assert "s•••@example.com" in expired.text
    assert "49.90" not in expired.text
    assert await invoice.captures() == []

    for _ in range(NEW_LINKS_A_DAY):
        assert "We sent a new link" in (await expired.submit()).text
    limited = await expired.submit()
    assert ("We did not send another link" in limited.text, "We sent" in limited.text) == (True, False)
    await shop.days_pass(hours=1)
    assert (await shop.emails()).count("NEW_LINK") == NEW_LINKS_A_DAY
    assert "Payment received" in (await (await visit(client, await last_emailed_link(shop))).pay()).text


async def test_an_expired_link_to_a_paid_invoice_sends_nothing(client, shop, invoice):
    url = await invoice.hosted_url()
    await invoice.pay("approved")
    await shop.days_pass(15)

    assert "You do not need a new link" in (await (await visit(client, url)).submit()).text
    assert "NEW_LINK" not in await shop.emails()


async def test_a_changed_link_names_the_cause_in_the_browsers_language(client, url):
    for address in (url[:-4], url.replace("sub_", "in_"), f"{url}/more", url + "%00é"):
        page = await visit(client, address, headers={"Accept-Language": "pt-BR,pt;q=0.9"})

        assert page.response.status_code == 404
        assert "incompleto, foi alterado" in page.text


async def test_a_cancelled_subscriptions_link_stops_taking_cards(client, invoice, url):
    form = await visit(client, url)
    await invoice.subscription.cancel()

    page = await form.pay()

    assert "This subscription has ended" in page.text
    assert not page.has_form
    assert await invoice.captures() == []


async def test_a_suspended_subscriptions_link_leads_only_to_its_invoice(client, shop):
    await shop.policy(schedule={"custom": {"gapsInDays": [1]}})
    invoice = await shop.renew(card="insufficient_funds")
    url = await last_emailed_link(shop)
    await shop.days_pass(2)

    page = await visit(client, url)
    assert "suspended" in page.text
    assert not page.has_form
    assert "Pay R$49.90" in (await visit(client, await last_emailed_link(shop))).text

    await (await page.follow("View invoice")).pay()
    assert await invoice.subscription.status() == "ACTIVE"


async def test_the_last_email_to_a_cancelled_subscription_has_no_link(shop):
    await shop.policy(retriesEnabled=False, finalAction="CANCEL", confirmCancel=True)
    await shop.renew(card="insufficient_funds")

    assert await shop.emails() == ["CANCELED"]
    assert await last_emailed_link(shop) is None


async def test_a_voided_invoice_cannot_be_paid(client, invoice):
    form = await visit(client, await invoice.hosted_url())
    await invoice.void()

    assert "This invoice was canceled" in (await form.pay()).text
    assert await invoice.captures() == []


async def test_one_link_cannot_read_anothers_result(client, shop, url):
    result = await (await visit(client, url)).pay()
    other = await (await shop.subscribe()).portal_url()

    page = await visit(client, str(result.response.url).replace(url, other))

    assert page.response.url == other


async def test_an_expiring_cards_link_lasts_45_days(client, shop):
    await shop.subscribe(card="approved;exp=2026-11", at="2027-06-01T12:00:00Z")
    await shop.days_pass(35)
    [notice] = await shop.notifications()
    url = await last_emailed_link(shop)

    await shop.advance(instant(notice["createdAt"]) + timedelta(days=45, hours=-1))
    assert "Nothing to pay now" in (await visit(client, url)).text
    await shop.days_pass(hours=2)
    assert (await client.get(url)).status_code == 410


async def test_a_suspended_subscriptions_link_stays_closed_past_its_end_date(client, shop, invoice, url):
    form = await visit(client, url)
    await invoice.subscription.update(status="UNPAID", endsAt=await shop.now() + timedelta(hours=1))
    await shop.days_pass(hours=2)
    assert await invoice.subscription.status() == "EXPIRED"

    page = await form.pay()
    assert (page.has_form, await invoice.captures()) == (False, [])
    assert "does not restart the subscription" in page.text
    assert (await shop.attempt("portalLinkCreate", subscriptionId=invoice.subscription.id))["errors"]

    assert "Payment received" in (await (await page.follow("View invoice")).pay()).text
    page = await visit(client, url)
    assert (page.has_form, "This subscription has ended" in page.text) == (False, True)


async def test_nor_does_an_email_bring_it_a_new_one(client, shop):
    await shop.policy(onHardDecline="END", emailReminders=True, reminderDays=[3])
    subscription = await shop.subscribe(card="expired_card", endsAt=await shop.now() + timedelta(days=1))
    url = await subscription.portal_url()
    invoice = await subscription.renew()

    await shop.days_pass(8)
    assert await shop.emails() == ["SUSPENDED", "REMINDER"]
    assert invoice.id in await last_emailed_link(shop)

    await (await visit(client, url)).submit()
    await shop.days_pass(hours=1)
    assert (await shop.emails())[-1] == "NEW_LINK"
    assert invoice.id in await last_emailed_link(shop)


@pytest.mark.parametrize("on_expiry", ["CONTINUE", "STOP"])
async def test_a_suspension_that_was_lifted_closes_no_link_at_the_end_date(client, shop, on_expiry):
    await shop.policy(onExpiry=on_expiry)
    subscription = await shop.subscribe(card="insufficient_funds")
    await subscription.update(status="UNPAID")
    await subscription.update(status="ACTIVE")
    await subscription.renew()
    await subscription.update(endsAt=await shop.now() + timedelta(hours=1))
    await shop.days_pass(hours=2)

    assert "Payment received" in (await (await visit(client, await last_emailed_link(shop))).pay()).text
