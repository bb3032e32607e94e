"""Connecting Stripe Billing and following what happens there, against the fake."""

import asyncio
import random
from datetime import timedelta

import pytest

from retoma.gateways.stripe import billing
from retoma.outbox.mail import send_mail
from retoma.recovery.external.mail_checks import read_invoices_for_mail
from retoma.recovery.external.stripe_sync import POLL_EVERY, organizations_to_poll, poll
from tests.external.helpers import NO_FUNDS, captured, ending
from tests.support.shop import START
from tests.support.stories import delivered, origins, recovery_status, refusal


async def test_connecting_picks_up_only_the_failed_renewals(shop, stripe, unconnected, monkeypatch):
    monkeypatch.setattr(billing, "PAGE_SIZE", 2)
    failed = [stripe.renew(stripe.subscribe(NO_FUNDS), days_ago=days) for days in (0, 3, 80)]
    failed.append(stripe.renew(stripe.subscribe()))
    stripe.renew(stripe.subscribe(NO_FUNDS), days_ago=100)
    stripe.renew(stripe.subscribe("approved"))
    stripe.renew(stripe.subscribe("processing"))
    stripe.renew(stripe.subscribe(NO_FUNDS), billing_reason="subscription_create")
    stripe.renew(stripe.subscribe(NO_FUNDS), collection_method="send_invoice")
    stripe.renew(cancelled := stripe.subscribe(NO_FUNDS))
    stripe.cancel(cancelled)

    await unconnected.connect()

    waiting = await shop.all("waitingInvoices", "externalId forecast { plan }", system="STRIPE_BILLING")
    plans = {invoice["externalId"]: invoice["forecast"]["plan"] for invoice in waiting}
    assert plans == dict(zip(failed, ["RETRY", "RETRY", "AWAIT_MERCHANT", "ASK_FOR_CARD"], strict=True))
    assert len(await shop.all("invoices", "id")) == 4


async def test_in_shadow_mode_nothing_is_written_to_stripe(shop, stripe, watching):
    await shop.policy(emailReminders=True, finalAction="CANCEL", confirmCancel=True)
    invoices = [await watching.fail(NO_FUNDS, "approved") for _ in range(4)]

    assert refusal(await invoices[0].pay()) == "CHARGING_PAUSED"
    unowned = {"customerId": invoices[0].subscription.customer_id, "token": stripe.add_card(None)}
    assert refusal(await shop.attempt("paymentMethodAttach", input=unowned)) == "INVALID"
    stripe.cards[stripe.default_card(watching.subscription_id)]["customer"] = None
    await watching.connect()  # which checks the key against the newest cards
    await invoices[1].void()
    await shop.mutate("invoiceMarkPaid", id=invoices[2].id)
    await invoices[3].subscription.cancel()
    await shop.days_pass(30)
    await watching.poll()
    await watching.write()
    assert (stripe.writes, await shop.emails()) == ([], [])

    await watching.go_live()
    await shop.days_pass(1)
    await watching.write()
    assert (stripe.writes, await shop.emails()) == ([], [])


async def test_once_disconnected_stripe_is_left_alone_and_reconnecting_starts_in_shadow_mode(shop, stripe, account):
    invoice = await account.fail(NO_FUNDS, "approved")
    await shop.mutate("stripeBillingDisconnect")
    stripe.calls.clear()

    stripe.close(account.invoice_id, "void")
    await account.deliver()
    await account.poll()
    await shop.days_pass(20)
    assert stripe.calls == []

    await account.connect()
    assert ((await account.source())["inShadow"], await invoice.status()) == (True, "VOID")


async def test_going_live_waits_for_the_first_reading(shop, stripe):
    await shop.mutate("gatewayConnect", input={"stripe": {"secretKey": stripe.secret_key}})
    await shop.mutate("stripeBillingConnect")
    assert (
        refusal(await shop.attempt("billingSourceGoLive", system="STRIPE_BILLING", confirmOwnRetriesOff=True))
        == "INVALID"
    )


async def test_a_key_that_cannot_read_invoices_is_not_connected(shop, stripe):
    assert refusal(await shop.attempt("stripeBillingConnect")) == "INVALID"
    await shop.mutate("gatewayConnect", input={"stripe": {"secretKey": stripe.secret_key}})
    stripe.fail_next(403, path="/invoices", message="The key lacks rak_invoice_read.")
    [error] = (await shop.attempt("stripeBillingConnect"))["errors"]
    assert "rak_invoice_read" in error["message"]
    assert await shop.query("billingSources", "id") == []


async def test_a_failure_is_recovered_through_its_invoice_and_each_attempt_counts_once(shop, stripe, account):
    invoice = await account.fail(NO_FUNDS, NO_FUNDS, "requires_action")
    await shop.days_pass(1)
    await account.deliver()
    await shop.days_pass(1)
    await invoice.subscription.change_card(stripe.add_card(stripe.invoices[account.invoice_id]["customer"]))
    await account.deliver()
    await shop.days_pass(2)
    await account.deliver()
    await account.poll()

    declines = [(charge["origin"], charge["declineCode"]) for charge in await invoice.charges()]
    assert declines == [
        ("ELSEWHERE", NO_FUNDS),
        ("RETRY", NO_FUNDS),
        ("RETRY", "authentication_required"),
        ("RETRY", None),
    ]
    assert await ending(invoice) == ("PAID", "RETRY", None)
    assert stripe.writes == [f"POST /v1/invoices/{account.invoice_id}/pay"] * 3
    assert (captured(stripe), stripe.invoices[account.invoice_id]["status"]) == ([4990], "paid")


async def test_stripes_advice_on_its_own_attempt_is_followed(shop, account):
    invoice = await account.fail({"decline_code": "do_not_honor", "network_advice_code": "03"}, brand="mastercard")
    await shop.days_pass(5)
    assert (account.payments_sent, await recovery_status(invoice)) == (0, "WAITING_FOR_CARD")


@pytest.mark.parametrize("seed", range(3))
async def test_webhooks_may_be_repeated_late_and_out_of_order(shop, stripe, account, seed):
    invoice_id = stripe.renew(stripe.subscribe(NO_FUNDS, NO_FUNDS, NO_FUNDS, "approved"))
    stripe.attempt(invoice_id)
    early = stripe.take_webhooks()
    await asyncio.gather(*(account.deliver(early) for _ in range(3)))
    await shop.days_pass(2)
    late = (early + stripe.take_webhooks()) * 2
    random.Random(seed).shuffle(late)

    assert await account.deliver(late) == {200}

    invoice = await account.invoice(invoice_id)
    assert await origins(invoice) == ["ELSEWHERE", "ELSEWHERE", "RETRY", "RETRY"]
    assert await ending(invoice) == ("PAID", "RETRY", None)
    assert (await shop.events()).count("recovery.started") == 1


CHANGES = {
    "paid by the customer": (lambda s, a: s.attempt(a.invoice_id, s.default_card(a.subscription_id)), "PAID", "ACTIVE"),
    "marked paid": (lambda s, a: s.close(a.invoice_id, "paid"), "PAID", "ACTIVE"),
    "voided": (lambda s, a: s.close(a.invoice_id, "void"), "VOID", "ACTIVE"),
    "written off": (lambda s, a: s.close(a.invoice_id, "uncollectible"), "UNCOLLECTIBLE", "PAST_DUE"),
    "cancelled": (lambda s, a: s.cancel(a.subscription_id), "OPEN", "CANCELED"),
}


@pytest.mark.parametrize("learnt", ["deliver", "poll", "the look before a charge"])
@pytest.mark.parametrize("change", CHANGES)
async def test_what_happens_at_stripe_is_followed_and_not_echoed(shop, stripe, account, change, learnt):
    act, invoice_status, subscription_status = CHANGES[change]
    invoice = await account.fail(NO_FUNDS, "approved")
    act(stripe, account)

    await (getattr(account, learnt)() if hasattr(account, learnt) else shop.days_pass(1))

    assert (await invoice.status(), await invoice.subscription.status()) == (invoice_status, subscription_status)
    await shop.days_pass(20)
    assert await shop.all("stripeWrites", "kind") == []
    assert (stripe.writes, await origins(invoice), (await ending(invoice))[2]) == ([], ["ELSEWHERE"], None)


@pytest.mark.parametrize("change", CHANGES)
async def test_charging_the_backlog_once_more_spares_what_has_just_closed_at_stripe(shop, stripe, watching, change):
    act, *statuses = CHANGES[change]
    watching.subscription_id = stripe.subscribe(NO_FUNDS, "approved")
    watching.invoice_id = stripe.renew(watching.subscription_id, days_ago=40)
    await watching.poll()
    await watching.go_live()
    act(stripe, watching)

    resolved = await shop.mutate("lapsedRecoveriesResolve", "resolvedCount", action="CHARGE_ONCE_MORE")
    await shop.days_pass(1)

    invoice = await watching.invoice(watching.invoice_id)
    assert (resolved["resolvedCount"], watching.payments_sent) == (1, 0)
    assert [await invoice.status(), await invoice.subscription.status()] == statuses


async def test_a_poll_finds_a_failure_whose_webhook_was_lost_and_then_costs_one_request(stripe, account):
    invoice_id = stripe.renew(stripe.subscribe(NO_FUNDS))
    await account.poll()
    assert await recovery_status(await account.invoice(invoice_id)) == "RETRYING"

    stripe.calls.clear()
    await account.poll()
    assert [call.path for call in stripe.calls] == ["/v1/invoices"]


async def test_a_poll_goes_on_where_it_stopped(shop, stripe, watching, services):
    for _ in range(3):
        stripe.renew(stripe.subscribe(NO_FUNDS))
    watching.ahead += POLL_EVERY
    counts = []
    while await poll(services, shop.id, services.real_now()):
        counts.append(len(await shop.all("invoices", "id")))
    assert counts == [1, 2, 3]
    assert shop.id not in await organizations_to_poll(services)


async def test_trouble_is_shown_holds_back_no_other_invoice_and_clears(shop, stripe, watching):
    good, bad = (stripe.renew(stripe.subscribe(NO_FUNDS)) for _ in range(2))
    stripe.fail_next(500, path=bad)
    await watching.poll()
    assert bad in (await watching.source())["problem"]
    assert await watching.invoice(good) is not None

    stripe.fail_next(401, path="/invoices")
    await watching.poll()
    assert "401" in (await watching.source())["problem"]

    await watching.poll()
    await watching.poll()
    assert (await watching.source())["problem"] is None
    assert await watching.invoice(bad) is not None


async def test_a_webhook_that_cannot_be_followed_is_asked_for_again(stripe, account):
    invoice_id = stripe.renew(stripe.subscribe(NO_FUNDS))
    stripe.fail_next(500, path=invoice_id)
    assert await account.deliver() == {503}


async def test_events_about_invoices_that_never_failed_cost_no_request(stripe, account):
    stripe.renew(subscription := stripe.subscribe("approved"))
    stripe.cancel(subscription)
    stripe.calls.clear()
    assert (await account.deliver(), stripe.calls) == ({200}, [])


async def test_a_customer_with_odd_details_is_still_retried(shop, stripe, account):
    invoice = await account.fail(
        NO_FUNDS, "approved", name="Ana\nSouza" + "!" * 300, email=None, preferred_locales=["?"]
    )
    await shop.days_pass(1)
    assert (await invoice.status(), await delivered(shop)) == ("PAID", [])


@pytest.mark.parametrize(
    ("currency", "units", "amount"), [("clp", 9900, "9900"), ("isk", 50000, "500"), ("kwd", 5120, "5.120")]
)
async def test_amounts_are_read_in_stripes_units(stripe, account, currency, units, amount):
    invoice_id = stripe.renew(stripe.subscribe(NO_FUNDS), units, currency=currency)
    await account.deliver()
    assert (await (await account.invoice(invoice_id)).get("total { amount }"))["total"]["amount"] == amount


async def test_a_subscription_that_retoma_bills_is_not_picked_up(shop, stripe, account):
    subscription_id = stripe.subscribe(NO_FUNDS)
    await shop.subscribe(card=None, externalId=subscription_id, at=START + timedelta(days=20))
    stripe.renew(subscription_id)

    assert await account.deliver() == {200}

    assert "billed by Retoma" in (await account.source())["problem"]
    assert await shop.all("invoices", "id") == []


async def test_after_downtime_e_mail_waits_for_a_read_and_spares_who_paid_meanwhile(shop, services, stripe, account):
    await account.fail(NO_FUNDS)
    await account.fail(NO_FUNDS, "approved")
    stripe.attempt(account.invoice_id)
    account.ahead += timedelta(hours=3)

    await send_mail(services, shop.id)
    assert await shop.notifications("state") == [{"state": "QUEUED"}] * 2

    await read_invoices_for_mail(services, shop.id)
    await send_mail(services, shop.id)
    assert await shop.notifications("state") == [{"state": "SENT"}, {"state": "DROPPED"}]
