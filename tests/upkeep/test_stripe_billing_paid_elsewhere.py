"""A restore has lost the payment, at Pagar.me, of an invoice that Stripe Billing could collect again."""

import pytest

from retoma.store.models import Customer
from tests.external.conftest import Account
from tests.support.fake_stripe_billing import fake_stripe_billing
from tests.upkeep.rewinding import Snapshot
from tests.upkeep.test_after_a_restore import on_pagarme

pytestmark = on_pagarme


@pytest.fixture
async def account(shop, services, configure, counterpart, real_time_passes):
    async with fake_stripe_billing() as stripe:
        configure(stripe_api_url=stripe.url, pagarme_api_url=counterpart.fake.url)
        real_now, account = services.real_now, Account(shop, stripe, services)
        services.real_now = real_now
        await account.connect()
        await account.go_live()
        await shop.mutate("gatewayConnect", input={"pagarme": counterpart.keys | {"takesNewCards": True}})
        yield account


async def test_marked_paid_over_the_found_payment_it_is_not_overpaid(shop, account, counterpart, check):
    invoice = await account.fail("insufficient_funds")
    token, owner = counterpart.card("approved")
    await Customer.filter(id=invoice.subscription.customer_id).update(gateway_customer_id=owner)
    backup = await Snapshot.of(shop)
    await invoice.pay(token)
    await account.write()

    await backup.restore()
    await account.deliver()
    assert await invoice.status() == "PAID"
    await check()

    assert await shop.all("foundPayments", "state") == [{"state": "RECORDED"}]
    assert await invoice.get("overpaid { amount }") == {"overpaid": None}


@pytest.mark.parametrize("invoice_is", ["open", "lost", "marked paid"])
@pytest.mark.parametrize("mode", ["live", "shadow"])
async def test_stripe_is_told(shop, account, counterpart, run_job, check, mode, invoice_is):
    before = await Snapshot.of(shop)
    invoice = await account.fail("insufficient_funds", "approved")
    token, owner = counterpart.card("approved" if invoice_is == "lost" else "late")
    await Customer.filter(id=invoice.subscription.customer_id).update(gateway_customer_id=owner)
    backup = before if invoice_is == "lost" else await Snapshot.of(shop)
    await invoice.pay(token)  # the server dies before it tells Stripe

    await backup.restore()
    await run_job()
    if mode == "shadow":
        await shop.mutate("billingSourceShadow", system="STRIPE_BILLING")
    if invoice_is == "marked paid":
        await shop.mutate("invoiceMarkPaid", id=invoice.id)
    await account.poll()
    counterpart.fake.complete_late_charges()
    await check()
    await account.poll()
    await account.write()

    assert await (await account.invoice(account.invoice_id)).status() == "PAID"
    assert account.stripe.invoices[account.invoice_id]["status"] == "paid"
    assert (len(counterpart.fake.captures), account.stripe.captures) == (1, [])


async def test_after_an_unannounced_restore_the_stripe_invoice_is_not_paid_again(
    shop, account, counterpart, restore_unannounced, check
):
    invoice = await account.fail("insufficient_funds", "approved")
    token, owner = counterpart.card("approved")
    await Customer.filter(id=invoice.subscription.customer_id).update(gateway_customer_id=owner)
    backup = await Snapshot.of(shop)
    await invoice.pay(token)  # the server dies before it tells Stripe

    await restore_unannounced(backup)
    await shop.days_pass(2)
    await check()

    assert await invoice.status() == "PAID"
    assert (len(counterpart.fake.captures), account.stripe.captures) == (1, [])
