"""Reported invoices under the circuit breaker and the merchant's controls."""

from retoma.insights.attention import recent_overpayments
from retoma.store.lookup import load_organization
from tests.external.conftest import Account, Biller
from tests.support.fake_stripe_billing import fake_stripe_billing
from tests.support.incidents import OPEN, get_charging, subscribe_many
from tests.support.stories import day, is_blocked


async def test_a_reported_generic_decline_causes_no_suspension_while_the_circuit_is_open(shop):
    await shop.policy(preset="REBILL", emailOnFailure=True)
    await (biller := Biller(shop)).go_live()
    await subscribe_many(shop, 20, "generic_decline")
    await shop.advance(day(0))
    assert await get_charging(shop) == OPEN

    invoice = await biller.fail(code="generic_decline")

    assert (await invoice.subscription.status(), await shop.emails()) == ("PAST_DUE", [])
    assert not await is_blocked(invoice.subscription)


async def test_setting_active_stops_a_reported_invoice_that_waits_in_shadow_mode(shop):
    invoice = await (biller := Biller(shop)).fail()

    await invoice.subscription.update(status="ACTIVE")
    await biller.go_live()
    await shop.days_pass(5)

    assert await invoice.captures() == []


async def test_setting_active_stops_a_stripe_billing_recovery(shop, services, configure):
    async with fake_stripe_billing() as stripe:
        configure(stripe_api_url=stripe.url)
        account = Account(shop, stripe, services)
        await account.connect()
        await account.go_live()
        invoice = await account.fail("insufficient_funds", "approved")

        await invoice.subscription.update(status="ACTIVE")
        await account.write()
        await account.poll()
        await shop.days_pass(5)

        assert (account.payments_sent, await invoice.subscription.status()) == (0, "ACTIVE")


async def test_an_overpayment_of_a_long_paid_invoice_needs_attention(shop, services):
    await (biller := Biller(shop)).go_live()
    invoice = await biller.fail()
    external_id = (await invoice.get("externalId"))["externalId"]
    await shop.mutate("invoicePaymentReport", externalId=external_id, paymentId="first")
    await shop.days_pass(70)

    await shop.mutate("invoicePaymentReport", externalId=external_id, paymentId="second")

    assert await recent_overpayments(services, await load_organization(shop.id)).count() == 1
