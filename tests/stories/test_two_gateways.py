"""Stripe and Pagar.me in one organization, replaced keys, and Stripe's card page. Both gateways are fakes."""

from datetime import UTC, datetime, timedelta

import pytest

from retoma.recovery import pipeline
from retoma.recovery.card_swap import Submission, open_card_page, save_tokenized_card
from retoma.recovery.reconciler import organizations_to_reconcile, reconcile
from retoma.recovery.statement import read_statement
from retoma.rules.payers import PayerDetails
from retoma.rules.refusal import Refusal
from tests.pix.conftest import Subscriber
from tests.portal.subscriber import visit
from tests.support.counterparts import Pagarme, Stripe
from tests.support.fake_pagarme import CPF, fake_pagarme
from tests.support.fake_stripe import APPROVES, FAILS, fake_stripe
from tests.support.stories import D


@pytest.fixture
async def fakes(configure):
    async with fake_stripe() as stripe, fake_pagarme() as pagarme:
        configure(stripe_api_url=stripe.url, pagarme_api_url=pagarme.url)
        yield stripe, pagarme


@pytest.fixture
def stripe(shop, fakes):
    return Stripe(shop, fakes[0])


@pytest.fixture
def pagarme(shop, fakes):
    return Pagarme(shop, fakes[1])


async def subscribe(at_gateway, *outcomes, **terms):
    token, owner = at_gateway.card(*outcomes)
    return await at_gateway.shop.subscribe(card=token, customer={"gatewayCustomerId": owner, "taxId": CPF}, **terms)


async def checkout(client, subscription):
    page = await visit(client, await subscription.portal_url())
    return (await page.submit(follow=False)).response.headers["Location"]


async def deliver(stripe, webhooks):
    for body, headers in webhooks:
        response = await stripe.shop.client.post(f"/webhooks/stripe/{stripe.shop.id}", content=body, headers=headers)
        assert response.is_success


async def card_gateway(shop):
    return (await shop.query("organization", "gateway"))["gateway"]


async def reconcile_later(services, **span):
    services.real_now = lambda: datetime.now(UTC) + timedelta(**span)
    for organization_id in await organizations_to_reconcile(services):
        await reconcile(services, organization_id)


async def test_a_dead_key_at_the_older_gateway_holds_only_its_own_cards(shop, stripe, pagarme, monkeypatch):
    await pagarme.connect()
    held = [await subscribe(pagarme, "approved", at=D) for _ in range(2)]
    await stripe.connect()
    healthy = await subscribe(stripe, "no_funds", "approved", at=D)
    key, pagarme.fake.secret_key = pagarme.fake.secret_key, "sk_test_revoked"
    monkeypatch.setattr(pipeline, "MAX_IN_FLIGHT", 1)  # so that the dead gateway's cards fill every batch

    await shop.advance(D + timedelta(days=2))

    assert (await (await healthy.invoices())[0].status(), pagarme.fake.captures) == ("PAID", [])
    assert (await shop.query("organization", "charging { faultKind }"))["charging"] == {"faultKind": "UNAUTHORIZED"}
    pagarme.fake.secret_key = key
    await shop.days_pass(hours=1)
    assert [await (await each.invoices())[0].status() for each in held] == ["PAID", "PAID"]


async def test_a_dead_key_where_new_cards_go_holds_everyone_until_they_go_elsewhere(shop, stripe, pagarme):
    await pagarme.connect()
    elsewhere = await subscribe(pagarme, "approved", at=D + timedelta(hours=1))
    await stripe.connect()
    await subscribe(stripe, "approved", at=D)
    stripe.fake.secret_key = "sk_test_revoked"

    await shop.advance(D + timedelta(days=1))
    assert pagarme.fake.captures == []

    await shop.mutate("gatewayConnect", input={"pagarme": pagarme.keys | {"takesNewCards": True}})
    await shop.days_pass(hours=1)
    assert await (await elsewhere.invoices())[0].status() == "PAID"


async def test_a_form_begun_at_one_gateway_is_not_finished_at_the_other(services, stripe, pagarme):
    await stripe.connect()
    url = await (await subscribe(stripe, "approved", at=D)).portal_url()
    token, form = url.rpartition("/")[2], Submission("the same form", None, keeps_card=True)
    await open_card_page(services, await read_statement(services, token), form, url, url)
    await pagarme.connect()

    with pytest.raises(Refusal, match="has changed"):
        await save_tokenized_card(services, await read_statement(services, token), form, "token_1", PayerDetails())


async def test_nobody_is_suspended_while_the_gateway_for_their_currency_is_dead(shop, stripe, pagarme):
    await stripe.connect()
    waiting = await subscribe(stripe, "stolen", at=D, currency="USD")
    await subscribe(stripe, "approved", at=D + timedelta(hours=2), currency="USD")
    await pagarme.connect()
    await shop.advance(D)
    stripe.fake.secret_key = "sk_test_revoked"

    await shop.days_pass(20)

    assert (await waiting.status(), await shop.emails()) == ("PAST_DUE", ["PAYMENT_FAILED"])


async def test_replacing_keys_changes_nothing_that_is_left_out(shop, client, stripe, pagarme):
    await stripe.connect()
    await shop.mutate("gatewayConnect", input={"pagarme": pagarme.keys | {"takesNewCards": False, "pix": False}})
    invoice = await (await subscribe(stripe, "no_funds")).renew()

    await shop.mutate("gatewayConnect", input={"stripe": {"secretKey": stripe.fake.secret_key}})
    await pagarme.connect()

    assert await card_gateway(shop) == "stripe"
    assert "Pix" not in (await visit(client, await invoice.subscription.portal_url())).text
    await stripe.fake.submit_page(await checkout(client, invoice.subscription))
    await deliver(stripe, stripe.fake.take_webhooks())
    assert await invoice.status() == "PAID"


async def test_another_accounts_key_is_refused_while_a_pix_code_may_be_paid(shop, client, stripe, pagarme):
    await pagarme.connect()
    await stripe.connect()
    invoice = await (await subscribe(stripe, "no_funds")).renew()
    await Subscriber(client, invoice, await invoice.subscription.portal_url()).get_code(phone="11912345678")
    await pagarme.connect()

    pagarme.fake.charges.clear()
    [error] = (await shop.attempt("gatewayConnect", input={"pagarme": pagarme.keys}))["errors"]

    assert "cannot read a Pix code" in error["message"]


async def test_a_card_for_another_currency_is_never_taken_at_pagarme(shop, client, stripe, pagarme):
    await pagarme.connect()
    invoice = await shop.renew(card=None, currency="USD")
    assert (await visit(client, await invoice.subscription.portal_url())).response.status_code == 503

    await shop.mutate("gatewayConnect", input={"stripe": stripe.keys | {"takesNewCards": False}})
    await visit(client, await stripe.fake.submit_page(await checkout(client, invoice.subscription)))

    assert (await card_gateway(shop), await invoice.status()) == ("pagarme", "PAID")


async def test_a_customer_whom_stripe_does_not_know_can_give_a_card_there(client, stripe, pagarme):
    await pagarme.connect()
    invoice = await (await subscribe(pagarme, "stolen")).renew()
    await stripe.connect()

    await visit(client, await stripe.fake.submit_page(await checkout(client, invoice.subscription)))

    assert await invoice.status() == "PAID"


async def test_a_card_given_at_stripe_is_found_with_no_webhook_and_no_return(client, services, stripe):
    await stripe.connect()
    invoice = await (await subscribe(stripe, "stolen")).renew()
    page = await checkout(client, invoice.subscription)
    await reconcile_later(services, minutes=6)
    await stripe.fake.submit_page(page)

    await reconcile_later(services, minutes=12)

    assert (await invoice.status(), len(stripe.fake.captures)) == ("PAID", 1)


async def test_an_abandoned_page_is_not_read_for_ever(shop, client, services, stripe):
    await stripe.connect()
    await checkout(client, await subscribe(stripe, "approved"))

    await reconcile_later(services, hours=25)

    services.real_now = lambda: datetime.now(UTC) + timedelta(days=30)
    assert shop.id not in await organizations_to_reconcile(services)


@pytest.mark.parametrize(("returns", "last4"), [(False, APPROVES[-4:]), (True, FAILS[-4:])])
async def test_an_older_page_replaces_a_newer_card_only_if_its_browser_returns(
    client, services, stripe, returns, last4
):
    await stripe.connect()
    subscription = await subscribe(stripe, "approved")
    older, newer = await checkout(client, subscription), await checkout(client, subscription)
    await visit(client, await stripe.fake.submit_page(newer, APPROVES))
    return_url = await stripe.fake.submit_page(older, FAILS)

    await deliver(stripe, stripe.fake.take_webhooks())
    await reconcile_later(services, minutes=6)
    if returns:
        await visit(client, return_url)

    assert await subscription.get("paymentMethod { last4 }") == {"paymentMethod": {"last4": last4}}
