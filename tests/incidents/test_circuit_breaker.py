"""A gateway incident that shows as declines."""

from dataclasses import replace
from datetime import timedelta
from random import Random

import pytest

from retoma.rules.circuit_breaker import exceeds_threshold, is_incident_decline
from retoma.rules.declines import RawDecline
from tests.support.counterparts import counterpart_of
from tests.support.incidents import (
    OPEN,
    RUNNING,
    count_emails,
    count_statuses,
    get_charging,
    subscribe_many,
    subscribe_staggered,
)
from tests.support.stories import day, gaps, is_blocked, timeline


@pytest.mark.parametrize(
    ("preset", "code"),
    [("CHARGEFY", "processing_error"), ("REBILL", "generic_decline"), ("DODO", "invalid_merchant")],
)
async def test_an_incident_sends_no_dunning_and_ends_by_itself(shop, incident, preset, code):
    await shop.policy(preset=preset, emailOnFailure=True)
    subscriptions = await subscribe_many(shop, 70)
    incident.code = code

    await shop.advance(day(0))
    opening_count = incident.attempt_count
    assert await get_charging(shop) == OPEN
    assert 20 <= opening_count <= 52  # one sample, and one small batch sent while it was recorded
    await shop.advance(day(0, hours=3))
    assert (await get_charging(shop), incident.attempt_count) == (OPEN, opening_count + 10)
    assert not await is_blocked(subscriptions[0])

    incident.code = None
    await shop.advance(day(0, hours=4))

    assert await get_charging(shop) == RUNNING
    assert await count_statuses(shop, "invoices") == {"PAID": 70}
    assert await count_statuses(shop, "subscriptions") == {"ACTIVE": 70}
    assert len(await shop.all("charges", "id", filter={"status": "SUCCEEDED"})) == 70
    assert (await shop.emails(), await shop.all("recoveries", "id")) == ([], [])


async def test_declines_that_arrive_one_by_one_sends_no_dunning(shop, incident):
    await subscribe_many(shop, 22)
    incident.code, incident.latency_step_seconds = "processing_error", 0.02

    await shop.advance(day(0))

    assert (await get_charging(shop), await shop.emails()) == (OPEN, [])


async def test_an_incident_that_begins_in_a_healthy_run_sends_no_dunning(shop):
    await subscribe_many(shop, 30)
    await subscribe_many(shop, 30, "issuer_unavailable")

    await shop.advance(day(0))

    assert (await get_charging(shop), await shop.emails()) == (OPEN, [])


async def test_renewals_a_minute_apart_sends_no_dunning(shop):
    await shop.policy(preset="REBILL", emailOnFailure=True)
    await subscribe_staggered(shop, 30, timedelta(minutes=1), "generic_decline")

    await shop.advance(day(0, hours=1))

    assert (await get_charging(shop), await shop.emails()) == (OPEN, [])


async def test_a_held_decline_is_recorded_within_25_minutes(shop):
    declined = await shop.subscribe(card="generic_decline", at=day(0))
    await subscribe_many(shop, 20, "approved@5h")

    await shop.advance(day(0) + timedelta(minutes=24))
    assert await declined.status() == "ACTIVE"
    await shop.advance(day(0) + timedelta(minutes=25))

    assert (await declined.status(), await shop.emails()) == ("PAST_DUE", ["PAYMENT_FAILED"])


async def test_declines_learned_by_polling_open_the_circuit(shop):
    await subscribe_many(shop, 20, "processing_error@1h")

    await shop.advance(day(0, hours=1.01))

    assert (await get_charging(shop), await shop.emails()) == (OPEN, [])


async def test_retries_spend_no_step_and_causes_no_suspension_during_an_incident(shop, incident):
    await shop.policy(schedule={"custom": {"gapsInDays": [1]}})
    invoice = await shop.renew(card="insufficient_funds")
    await subscribe_many(shop, 20, at=day(1))
    incident.code = "processing_error"

    await shop.advance(day(1, hours=8))

    assert (await invoice.attempt_count(), await invoice.subscription.status()) == (1, "PAST_DUE")
    assert await timeline(invoice, "DROPPED", "AWAITING_MERCHANT") == [
        ("DROPPED", "CHARGING_PAUSED"),
        ("AWAITING_MERCHANT", "CHARGING_PAUSED"),
    ]
    assert await shop.emails() == ["PAYMENT_FAILED"]


async def test_a_group_of_bad_cards_cannot_keep_the_circuit_open(shop):
    await subscribe_many(shop, 20, "generic_decline")
    good = await subscribe_many(shop, 3, at=day(0, hours=1))

    await shop.advance(day(0, hours=5))

    assert await get_charging(shop) == RUNNING
    assert [await (await item.invoices())[0].captures() for item in good] == [["49.90"]] * 3
    assert await shop.emails() == ["PAYMENT_FAILED"] * 20


async def test_probes_stay_within_a_cards_cap_and_stop_for_the_merchants_pause(shop, incident):
    await subscribe_many(shop, 20)
    incident.code = "processing_error"
    await shop.advance(day(3))
    attempt_count = incident.attempt_count

    await shop.mutate("chargingPause")
    await shop.advance(day(4))

    assert 40 < attempt_count <= 20 * 5
    assert incident.attempt_count == attempt_count


async def test_an_ordinary_decline_rate_does_not_open_the_circuit(shop):
    for _ in range(15):
        for card in ("generic_decline", "insufficient_funds", "processing_error", "approved"):
            await shop.subscribe(card=card, at=day(0))

    await shop.advance(day(0))

    assert (await get_charging(shop), len(await shop.emails())) == (RUNNING, 45)


async def test_charges_that_never_reached_the_card_do_not_open_the_circuit(shop):
    await subscribe_many(shop, 25, "timeout_lost,approved")

    await shop.advance(day(0) + timedelta(seconds=30))

    assert (await get_charging(shop), await shop.emails()) == (RUNNING, [])


async def test_retries_do_not_open_the_circuit(shop):
    await subscribe_many(shop, 25, "insufficient_funds,generic_decline")

    await shop.advance(day(1))

    assert (await get_charging(shop), len(await shop.emails())) == (RUNNING, 50)


async def test_attempts_on_one_card_do_not_open_the_circuit(shop):
    await subscribe_many(shop, 25, "generic_decline;brand=amex;fingerprint=shared")

    await shop.advance(day(0))

    assert (await get_charging(shop), len(await shop.emails())) == (RUNNING, 25)


@pytest.mark.parametrize(("decline_rate", "expected"), [(0.1, False), (0.3, False), (0.85, True)])
def test_threshold_on_a_random_sequence(decline_rate, expected):
    random = Random(1)
    declines = [random.random() < decline_rate for _ in range(50 if expected else 20_000)]

    assert exceeds_threshold(declines) is expected


def test_a_decline_that_the_network_forbids_retrying_is_no_incident_decline():
    technical = RawDecline("processing_error")

    assert is_incident_decline(technical, "mastercard")
    assert not is_incident_decline(replace(technical, network_advice="03"), "mastercard")
    assert not is_incident_decline(RawDecline(network_code="12"), "visa")


async def test_ten_percent_declines_among_pending_approvals_do_not_open_the_circuit(shop):
    for index in range(200):
        await shop.subscribe(card="approved@1h" if index % 10 else "generic_decline", at=day(0))

    await shop.advance(day(1))

    assert await get_charging(shop) == RUNNING


async def test_held_periods_of_known_bad_cards_do_not_open_the_circuit(shop):
    await shop.policy(preset="YUMEPAY")
    for index in range(200):
        await shop.subscribe(card="approved" if index % 10 else "generic_decline", at=day(0), interval="WEEK")

    await shop.advance(day(8))
    assert await get_charging(shop) == RUNNING
    await shop.advance(day(12))

    assert await get_charging(shop) == RUNNING


async def test_incident_declines_on_a_shared_card_sends_no_dunning(shop, incident):
    await subscribe_many(shop, 10, "approved;brand=mastercard;fingerprint=company")
    await subscribe_many(shop, 30)
    incident.code = "processing_error"
    await shop.advance(day(0))
    assert await get_charging(shop) == OPEN
    incident.code = None

    await shop.advance(day(0, hours=2))

    assert await count_emails(shop) == {}


async def test_last_steps_in_the_incidents_first_minute_causes_no_suspension(shop, incident):
    await shop.policy(schedule=gaps(1))
    await subscribe_many(shop, 30, "insufficient_funds")
    await subscribe_many(shop, 40, at=day(1) + timedelta(seconds=1))
    await shop.advance(day(0.5))
    incident.code = "processing_error"

    await shop.advance(day(1, hours=1))

    assert await get_charging(shop) == OPEN
    assert "UNPAID" not in await count_statuses(shop, "subscriptions")


async def test_a_shared_card_at_the_head_of_the_queue_sends_no_dunning(shop, incident):
    await subscribe_many(shop, 45, "approved;fingerprint=company")
    await subscribe_many(shop, 40)
    incident.code = "processing_error"

    await shop.advance(day(0))

    assert (await get_charging(shop), await count_emails(shop)) == (OPEN, {})


async def test_declines_delivered_by_webhook_causes_no_suspension(shop, configure):
    await shop.policy(preset="REBILL")
    async with counterpart_of("stripe", shop, configure) as counterpart:
        for _ in range(20):
            token, owner = counterpart.card("processing")
            await shop.subscribe(card=token, customer={"gatewayCustomerId": owner}, at=day(0))
        await shop.advance(day(0))
        counterpart.fake.take_webhooks()
        for intent_id in list(counterpart.fake.intents):
            counterpart.fake.finish(intent_id, "generic_decline")

        for body, headers in counterpart.fake.take_webhooks():
            await shop.client.post(f"/webhooks/stripe/{shop.id}", content=body, headers=headers)

        assert (await get_charging(shop), await count_statuses(shop, "subscriptions")) == (OPEN, {"ACTIVE": 20})
