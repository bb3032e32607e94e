"""The whole engine on the Stripe adapter: against localstripe, and against a fake for what that lacks."""

from datetime import UTC, datetime, timedelta

import pytest

from retoma.store.models import Organization
from tests.support import local_stripe as independent
from tests.support.fake_stripe import fake_stripe
from tests.support.shop import instant
from tests.support.stories import day, delivered, gaps, is_blocked, recovery_status, refusal, timeline


async def connect(shop, configure, stripe):
    configure(stripe_api_url=stripe.url)
    keys = {"secretKey": stripe.secret_key, "webhookSecret": stripe.webhook_secret}
    await shop.mutate("gatewayConnect", input={"stripe": keys})


@pytest.fixture
async def stripe(shop, configure):
    async with fake_stripe() as stripe:
        await connect(shop, configure, stripe)
        yield stripe


@pytest.fixture
def renew(shop, stripe):
    async def renew_on(*outcomes, **terms):
        customer = stripe.add_customer()
        card = stripe.add_card(customer, *outcomes)
        return await shop.renew("49.90", card=card, customer={"gatewayCustomerId": customer}, **terms)

    return renew_on


async def deliver_webhooks(shop, stripe):
    for webhook in stripe.take_webhooks():
        reply = await shop.client.post(f"/webhooks/stripe/{shop.id}", content=webhook.body, headers=webhook.headers)
        assert reply.is_success, reply.text


def captured(stripe):
    return [capture.amount for capture in stripe.captures]


def refuse_everything(stripe, status):
    for _ in range(200):
        stripe.fail_next(status)


@pytest.mark.one_database
async def test_a_decline_and_a_recovery_on_localstripe(shop, configure):
    async with independent.local_stripe() as stripe:
        await connect(shop, configure, stripe)
        customer = await stripe.add_customer()
        failing = await stripe.add_card(customer, independent.FAILS)
        invoice = await shop.renew("49.90", card=failing, customer={"gatewayCustomerId": customer})
        assert (await invoice.subscription.status(), await shop.emails()) == ("PAST_DUE", ["PAYMENT_FAILED"])

        await invoice.subscription.change_card(await stripe.add_card(customer))
        await shop.days_pass(5)

        assert (await invoice.status(), await invoice.subscription.status()) == ("PAID", "ACTIVE")
        assert await stripe.captures(customer) == [4990]


async def test_keys_are_encrypted_at_rest_and_a_sandbox_refuses_a_live_one(shop, stripe):
    stored = str((await Organization.get(id=shop.id)).__dict__)

    assert stripe.secret_key not in stored
    assert stripe.webhook_secret not in stored
    assert refusal(await shop.attempt("gatewayConnect", input={"stripe": {"secretKey": "sk_live_1"}})) == "INVALID"


async def test_a_key_of_another_account_is_refused_before_it_can_decline_every_card(shop, configure, renew):
    await renew("approved")
    async with fake_stripe() as other:
        configure(stripe_api_url=other.url)

        [error] = (await shop.attempt("gatewayConnect", input={"stripe": {"secretKey": other.secret_key}}))["errors"]

    assert "cannot see the cards" in error["message"]


async def test_a_live_organization_cannot_use_the_sandbox(new_shop):
    live = await new_shop(sandbox=False)
    card = {"customerId": await live.customer(), "token": "sandbox:approved"}

    assert refusal(await live.attempt("paymentMethodAttach", input=card)) == "GATEWAY_UNAVAILABLE"
    assert refusal(await live.attempt("clockAdvance", to="2100-01-01T00:00:00Z")) == "INVALID"


async def test_a_networks_prohibition_blocks_the_card_and_attaching_it_again_lifts_nothing(shop, stripe):
    customer = stripe.add_customer()
    card = stripe.add_card(customer, {"decline_code": "generic_decline", "network_decline_code": "43"})
    invoice = await shop.renew(card=card, customer={"gatewayCustomerId": customer})

    await invoice.subscription.change_card(card)

    assert await is_blocked(invoice.subscription)


@pytest.mark.parametrize("lost_approval", ["error_charged", "dropped_charged"])
async def test_a_lost_approval_is_found_and_never_resent(shop, stripe, renew, lost_approval):
    invoice = await renew("insufficient_funds", lost_approval)

    await shop.days_pass(14)

    assert (await invoice.status(), await invoice.charge_days(), captured(stripe)) == ("PAID", [0, 1], [4990])


async def test_not_found_counts_only_once_a_late_request_can_no_longer_arrive(shop, services, stripe, renew):
    invoice = await renew("error_lost", "approved")
    await shop.days_pass(3)
    assert [charge["status"] for charge in await invoice.charges()] == ["PENDING"]

    services.real_now = lambda: datetime.now(UTC) + timedelta(days=2)
    await shop.days_pass(1)

    assert [charge["declineCode"] for charge in await invoice.charges()] == ["connection_error", None]
    assert (captured(stripe), await shop.emails()) == ([4990], [])


@pytest.mark.parametrize(("paid_meanwhile", "overpaid"), [(False, False), (True, True)])
async def test_money_that_turns_up_after_a_charge_was_given_up_is_recorded(
    shop, services, stripe, renew, paid_meanwhile, overpaid
):
    invoice = await renew("error_late", "approved")
    services.real_now = lambda: datetime.now(UTC) + timedelta(days=2)
    await shop.days_pass(1 if paid_meanwhile else 0.5)

    stripe.complete_late_charges()
    await deliver_webhooks(shop, stripe)
    await shop.days_pass(10)

    charges = (await invoice.get("charges { status isOverpayment }"))["charges"]
    assert charges[0] == {"status": "SUCCEEDED", "isOverpayment": overpaid}
    assert (await invoice.status(), len(charges)) == ("PAID", len(captured(stripe)))
    assert ("invoice.overpaid" in await shop.events()) == overpaid


async def test_a_webhook_settles_a_processing_charge_once_however_often_it_comes(shop, stripe, renew):
    invoice = await renew("processing")
    [intent_id] = stripe.intents
    stripe.finish(intent_id)

    for webhook in stripe.take_webhooks() * 2:
        await shop.client.post(f"/webhooks/stripe/{shop.id}", content=webhook.body, headers=webhook.headers)

    assert (await invoice.status(), (await shop.events()).count("invoice.paid")) == ("PAID", 1)


async def test_a_webhook_with_a_bad_signature_changes_nothing(shop, stripe, renew):
    invoice = await renew("processing")
    stripe.finish(next(iter(stripe.intents)))
    webhook = stripe.take_webhooks()[-1]

    reply = await shop.client.post(f"/webhooks/stripe/{shop.id}", content=webhook.body + b" ", headers=webhook.headers)

    assert (reply.status_code, await invoice.status()) == (400, "OPEN")


@pytest.mark.parametrize("status", [401, 403, 429])
async def test_a_gateway_fault_pauses_charging_and_neither_e_mails_nor_suspends(shop, stripe, renew, status):
    await shop.policy(schedule=gaps(1, 1, 5))
    invoice = await renew("insufficient_funds", "approved")
    refuse_everything(stripe, status)

    await shop.advance(day(5))

    charging = (await shop.query("organization", "charging { faultKind pausedSince }"))["charging"]
    assert charging["faultKind"] == ("RATE_LIMITED" if status == 429 else "UNAUTHORIZED")
    assert instant(charging["pausedSince"]) == day(1)
    assert (len(await invoice.charges()), await invoice.attempt_count()) == (1, 1)
    assert await delivered(shop) == ["PAYMENT_FAILED"]
    assert refusal(await invoice.pay()) == "GATEWAY_UNAVAILABLE"

    stripe.mend()
    await shop.advance(day(8))

    assert (await invoice.status(), captured(stripe)) == ("PAID", [4990])
    assert await shop.query("organization", "charging { faultKind }") == {"charging": {"faultKind": None}}


async def test_a_short_fault_only_delays_a_step(shop, stripe, renew):
    invoice = await renew("insufficient_funds", "approved")
    stripe.fail_next(401, path="/v1/payment_intents")

    await shop.advance(day(1, hours=1))

    assert (await invoice.status(), await invoice.attempt_count()) == ("PAID", 2)


async def test_a_last_step_that_a_fault_outlasts_waits_for_the_merchant(shop, stripe, renew):
    await shop.policy(schedule=gaps(1))
    invoice = await renew("insufficient_funds")
    refuse_everything(stripe, 401)
    await shop.advance(day(1, hours=1))

    stripe.mend()
    await shop.advance(day(3), outage=True)

    assert (await invoice.subscription.status(), await recovery_status(invoice)) == ("PAST_DUE", "RETRYING")
    assert await timeline(invoice, "AWAITING_MERCHANT") == [("AWAITING_MERCHANT", "CHARGING_PAUSED")]


async def test_a_request_that_is_rejected_outright_does_not_keep_others_waiting(shop, stripe, renew):
    rejected = await renew("insufficient_funds", "approved")
    other = await renew("insufficient_funds", "approved", at=day(0, hours=0.5))
    stripe.fail_next(400, path="/v1/payment_intents", code="parameter_unknown")

    await shop.advance(day(1, hours=2))

    assert [(await invoice.charge_times())[1] for invoice in (other, rejected)] == [day(1, 0.5), day(1, 1)]


async def test_a_payment_tells_a_restore_of_a_suspension_even_past_the_end_date(shop, stripe, renew):
    await shop.policy(retriesEnabled=False)
    invoice = await renew("insufficient_funds", "approved", endsAt=day(1))
    await shop.advance(day(2))

    await invoice.pay()

    assert [intent["metadata"].get("retoma_stopped_as") for intent in stripe.intents.values()] == [None, "EXPIRED"]
