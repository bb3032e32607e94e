"""Billing of periods that elapsed during downtime, a pause or a hold."""

import pytest

from tests.imports.importer import Importer, table
from tests.portal.subscriber import visit
from tests.support.stories import day, delivered


async def list_charge_times(shop):
    return [charge["createdAt"] for charge in await shop.all("charges", "createdAt")]


async def list_amounts(shop):
    return [invoice["total"]["amount"] for invoice in await shop.all("invoices", "total { amount }")]


@pytest.mark.parametrize("on_renewal", ["QUEUE", "HOLD"])
async def test_at_most_three_periods_are_charged_in_24_hours(shop, on_renewal):
    await shop.policy(onRenewal=on_renewal)
    await shop.subscribe(interval="DAY")

    await shop.advance(day(69), outage=True)
    assert len(await list_charge_times(shop)) == 3
    await shop.advance(day(69, hours=23.9))
    assert len(await list_charge_times(shop)) == 3
    await shop.advance(day(70))

    assert len(await list_charge_times(shop)) == 6


async def test_deferred_periods_are_all_charged_oldest_first(shop):
    subscription = await shop.subscribe(interval="DAY")

    await shop.advance(day(8), outage=True)
    await shop.advance(day(12))

    times = [await invoice.charge_times() for invoice in await subscription.invoices()]
    assert times == [[day(number)] for number in (8, 8, 8, 9, 9, 9, 10, 10, 10, 11, 11, 11, 12)]


async def test_declined_periods_count_toward_the_limit(shop):
    await shop.policy(retriesEnabled=False, finalAction="SKIP_CYCLE")
    await shop.subscribe(card="insufficient_funds", interval="DAY")

    await shop.advance(day(30), outage=True)

    assert len(await list_charge_times(shop)) == 3


async def test_a_subscriber_without_a_card_gets_one_email_for_all_elapsed_periods(shop):
    await shop.policy(retriesEnabled=False, finalAction="SKIP_CYCLE")
    await shop.subscribe(card=None, interval="DAY")

    await shop.advance(day(30), outage=True)

    assert await delivered(shop) == ["CARD_NEEDED"]


async def test_a_recovered_subscription_is_active_while_periods_are_deferred(shop):
    await shop.policy(schedule={"custom": {"gapsInDays": [7]}})
    invoice = await shop.renew(card="insufficient_funds,approved", interval="DAY")

    await shop.advance(day(7))

    statuses = [await item.status() for item in await invoice.subscription.invoices()]
    assert statuses == ["PAID"] * 3 + ["OPEN"] * 5
    assert await invoice.subscription.status() == "ACTIVE"


async def test_a_held_period_is_billed_at_the_price_in_force_when_it_began(shop):
    await shop.policy(onRenewal="HOLD", schedule={"custom": {"gapsInDays": [4]}})
    invoice = await shop.renew("10.00", card="insufficient_funds,approved", interval="DAY")
    for number, amount in ((1, "20.00"), (2, "25.00"), (2.2, "30.00")):
        await shop.advance(day(number, hours=1))
        await invoice.subscription.update(price={"amount": amount, "currency": "BRL"})

    await shop.advance(day(6))

    assert await list_amounts(shop) == ["10.00", "10.00", "20.00", "30.00", "30.00", "30.00", "30.00"]


async def test_a_subscription_paid_by_another_path_is_active_while_periods_are_deferred(shop):
    subscription = await shop.subscribe(card="approved,approved,insufficient_funds,approved", interval="DAY")
    await shop.advance(day(10), outage=True)

    await shop.mutate("invoiceMarkPaid", id=(await subscription.invoices())[2].id)
    await shop.days_pass(hours=1)

    assert await subscription.status() == "ACTIVE"


async def test_a_price_corrected_before_activation_is_the_one_billed(shop, services):
    importer = Importer(services, shop)
    report = await importer.run(table({"amount": "499.00", "next_billing_at": "2026-09-30"}))
    subscription = await importer.subscription("s1")

    await subscription.update(price={"amount": "49.90", "currency": "BRL"})
    await importer.activate(report, billCurrentPeriod=True)
    await shop.days_pass(1)

    [invoice] = await subscription.invoices()
    assert await invoice.captures() == ["49.90"]


@pytest.mark.parametrize("on_renewal", ["QUEUE", "HOLD"])
async def test_a_total_that_the_subscriber_confirmed_is_charged_at_once(shop, client, on_renewal):
    await shop.policy(onRenewal=on_renewal)
    invoice = await shop.renew("10.00", card="insufficient_funds", interval="DAY")
    await shop.advance(day(2, hours=1))
    await invoice.subscription.update(price={"amount": "20.00", "currency": "BRL"})
    await shop.advance(day(5, hours=1))
    page = await visit(client, await invoice.subscription.portal_url())

    await page.pay()

    assert "Save card and pay R$90.00" in page.text
    captures = [await item.captures() for item in await invoice.subscription.invoices()]
    assert captures == [["10.00"]] * 3 + [["20.00"]] * 3
