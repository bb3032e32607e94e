"""Paying a Stripe Billing invoice. Payments are counted at the fake."""

import asyncio

import pytest

from tests.external.helpers import NO_FUNDS, captured, ending
from tests.support.shop import instant
from tests.support.stories import origins, refusal, timeline


async def test_retoma_takes_over_only_once_stripe_has_stopped_retrying(shop, stripe, account):
    stripe.plans_retries = True
    invoice = await account.fail(NO_FUNDS, NO_FUNDS, "approved")
    await shop.days_pass(20)
    assert (await invoice.get("forecast { hold }"))["forecast"] == {"hold": "OWN_RETRY"}
    assert "Stripe plans a retry" in (await invoice.pay())["errors"][0]["message"]
    assert (stripe.writes, await shop.emails()) == ([], [])

    stripe.plans_retries = False
    stripe.attempt(account.invoice_id)
    await account.deliver()
    await shop.days_pass(1)

    assert await ending(invoice) == ("PAID", "RETRY", None)


@pytest.mark.parametrize("hold", ["own retry", "paused", "not a card"])
async def test_a_hold_found_just_before_a_charge_stops_it_and_the_final_action(shop, stripe, account, hold):
    invoice = await account.fail(NO_FUNDS, "approved")
    record, name, value = {
        "own retry": (stripe.invoices[account.invoice_id], "next_payment_attempt", 2_000_000_000),
        "paused": (stripe.subscriptions[account.subscription_id], "pause_collection", {"behavior": "void"}),
        "not a card": (stripe.subscriptions[account.subscription_id], "default_payment_method", "pm_boleto"),
    }[hold]
    stripe.cards["pm_boleto"] = {"id": "pm_boleto", "object": "payment_method", "type": "boleto"}
    before, record[name] = record[name], value

    await shop.days_pass(20)
    assert (stripe.writes, await invoice.subscription.status()) == ([], "PAST_DUE")

    record[name] = before
    await account.poll()
    await shop.days_pass(1)
    assert stripe.writes == []
    assert await timeline(invoice, "AWAITING_MERCHANT") == [("AWAITING_MERCHANT", "OTHER_SYSTEM")]


async def test_the_amount_and_the_card_are_those_that_stripe_has_at_the_charge(shop, stripe, account):
    invoice = await account.fail(NO_FUNDS)
    at_stripe = stripe.invoices[account.invoice_id]
    at_stripe["amount_remaining"] = 3000
    card = stripe.subscriptions[account.subscription_id]["default_payment_method"] = stripe.add_card(
        at_stripe["customer"]
    )

    await shop.days_pass(1)
    await account.write()

    assert [(capture.amount, capture.token) for capture in stripe.captures] == [(3000, card)]
    assert (await invoice.charges())[-1]["amount"]["amount"] == "30.00"
    assert len(stripe.writes) == 1


async def test_an_invoice_that_cannot_be_read_first_is_not_charged_until_it_can(shop, stripe, account):
    invoice = await account.fail(NO_FUNDS, "approved")
    stripe.fail_next(500, path=account.invoice_id)
    assert refusal(await invoice.pay()) == "GATEWAY_UNAVAILABLE"
    assert (stripe.writes, await origins(invoice)) == ([], ["ELSEWHERE"])
    await shop.days_pass(1)
    assert captured(stripe) == [4990]


@pytest.mark.parametrize("learnt", ["deliver", "reconcile"])
@pytest.mark.parametrize("outcome", ["error_charged", "dropped_charged"])
async def test_a_lost_approval_is_found_and_never_sent_again(stripe, account, outcome, learnt):
    invoice = await account.fail(NO_FUNDS, NO_FUNDS, outcome)
    await invoice.pay()
    assert (await invoice.pay())["charge"]["status"] == "PENDING"

    await (account.deliver() if learnt == "deliver" else account.reconcile(minutes=1))
    await account.poll()

    assert await ending(invoice) == ("PAID", "MERCHANT", None)
    assert [charge["status"] for charge in await invoice.charges()] == ["FAILED", "FAILED", "SUCCEEDED"]
    assert (account.payments_sent, captured(stripe)) == (2, [4990])


async def test_a_request_that_left_no_trace_is_not_taken_for_an_earlier_decline(shop, account):
    invoice = await account.fail(NO_FUNDS, "error_lost")
    await shop.days_pass(3)
    assert ((await invoice.charges())[-1]["status"], account.payments_sent) == ("PENDING", 1)

    await account.reconcile(hours=25)

    assert (await invoice.charges())[-1]["declineCode"] == "connection_error"


@pytest.mark.parametrize(("outcome", "status"), [("approved", "PAID"), (NO_FUNDS, "OPEN")])
async def test_a_payment_that_is_processing_ends_as_stripe_says(shop, stripe, account, outcome, status):
    invoice = await account.fail(NO_FUNDS, "processing", "approved")
    await shop.days_pass(1)
    await account.poll()

    stripe.finish_payment(account.invoice_id, outcome)
    await account.deliver()
    await account.poll()

    assert (await invoice.status(), await origins(invoice)) == (status, ["ELSEWHERE", "RETRY"])
    await shop.days_pass(1)
    assert captured(stripe) == [4990]


@pytest.mark.parametrize("is_told", [True, False])
async def test_a_customer_who_pays_while_a_charge_is_on_its_way_pays_once(stripe, account, is_told):
    invoice = await account.fail(NO_FUNDS, "held")
    paying = asyncio.create_task(invoice.pay())
    await stripe.holding.wait()

    stripe.attempt(account.invoice_id, stripe.add_card(stripe.invoices[account.invoice_id]["customer"]))
    if is_told:
        await account.deliver()
    stripe.release.set()

    assert refusal(await paying) == "INVOICE_NOT_OPEN"
    assert (await ending(invoice), captured(stripe)) == (("PAID", "ELSEWHERE", None), [4990])
    assert (await account.shop.query("organization", "charging { state }"))["charging"]["state"] == "RUNNING"


async def paused_since(shop):
    return instant((await shop.query("organization", "charging { pausedSince }"))["charging"]["pausedSince"])


async def test_a_key_that_may_not_pay_invoices_makes_one_steady_pause(shop, stripe, account):
    invoice = await account.fail(NO_FUNDS, "approved")
    step_at, stripe.read_only = await invoice.next_attempt(), ("invoices",)

    await shop.advance(step_at)
    await shop.days_pass(hours=1)
    assert (await paused_since(shop), account.payments_sent) == (step_at, 1)

    stripe.read_only = ("payment_intents",)  # which paying an invoice does not need
    await shop.days_pass(hours=1)
    assert (await paused_since(shop), await invoice.status()) == (None, "PAID")


async def test_in_shadow_mode_a_key_that_only_reads_ends_a_pause(shop, stripe, watching):
    await watching.fail(NO_FUNDS)
    key, stripe.secret_key = stripe.secret_key, "revoked"
    await watching.poll()
    assert await paused_since(shop) is not None

    stripe.secret_key, stripe.read_only = key, ("invoices", "payment_intents")
    await shop.days_pass(hours=1)

    assert (await paused_since(shop), stripe.writes) == (None, [])
