"""The example banner states the whole debt and a suspension."""

import asyncio

import pytest
from playwright.async_api import expect

from examples.banner import backend
from tests.support.http import listen, serve


@pytest.mark.one_database
async def test_the_banner_totals_every_failed_invoice_and_states_a_suspension(shop, site, page):
    await shop.policy(retriesEnabled=False, finalAction="KEEP_PAST_DUE")
    invoice = await shop.renew(card="insufficient_funds")
    await shop.policy(finalAction="MARK_UNPAID")
    await invoice.subscription.renew()
    await shop.policy(retriesEnabled=True)
    await shop.renew(card="insufficient_funds")  # `prepare` requires an active recovery
    retoma, (listener, origin) = backend.Retoma(site, shop.api_key), listen()
    await asyncio.to_thread(backend.prepare, retoma, origin)

    async with serve(backend.create_app(retoma, invoice.subscription.customer_id), listener):
        await page.goto(origin)

        await expect(page.get_by_role("alert")).to_contain_text("2 payments, R$99.80 in all", timeout=20_000)
        await expect(page.get_by_role("alert")).to_contain_text("Your subscription is suspended.")
