import asyncio
import base64
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from standardwebhooks import WebhookVerificationError

from jobs import runner
from jobs.background import run_jobs
from jobs.catalogue import JOBS, Job
from retoma.billing.customers import create_customer
from retoma.outbox.events import EventType
from retoma.outbox.webhooks import endpoints, queue
from retoma.outbox.webhooks.courier import deliver_webhooks
from retoma.outbox.webhooks.fan_out import endpoints_with_work
from retoma.rules.webhooks import Attempt, read_retry_after, retry_wait, signature
from retoma.store.lookup import load_organization
from retoma.store.models import WebhookEndpoint
from retoma.store.vault import Vault
from tests.integrations.helpers import codes, deliver, new_child, new_endpoint
from tests.support.processes import eventually

NOW = datetime(2026, 10, 1, 12, tzinfo=UTC)
DELIVERY = "id eventId eventType status nextAttemptAt attempts { at statusCode error reply }"


def webhook_jobs(endpoint_ids):
    """The real ones, kept to these endpoints: other tests' are in the same database."""

    def narrowed(job):
        async def find(services):
            return endpoint_ids.intersection(await job.find(services))

        return Job(job.name, find, job.run)

    return [narrowed(job) for job in JOBS if job.run is deliver_webhooks]


async def log_of(shop, endpoint_id):
    return await shop.all("webhookDeliveries", DELIVERY, endpointId=endpoint_id)


async def health_of(shop, endpoint_id):
    return await shop.query("webhookEndpoint", "enabled disabledReason", id=endpoint_id)


def test_the_signature_matches_a_known_value():
    secret = "whsec_" + base64.b64encode(bytes(range(32))).decode()
    signed = signature([secret], "msg_1", 1800000000, b'{"type":"recovery.succeeded"}')
    assert signed == "v1,4OjGD3lBIQ1Rfh5Lj3VCyXmgpk519ezJIbp1uKFOKew="


def test_ten_attempts_span_three_days_with_up_to_a_tenth_more():
    def waits(chance):
        return [retry_wait(failures, Attempt(NOW, 0, 500), chance) for failures in range(1, 11)]

    assert waits(0)[-1] is None
    assert sum(waits(0)[:-1], timedelta()) == timedelta(hours=75, minutes=35, seconds=5)
    assert waits(1)[0] == timedelta(seconds=5.5)


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ("120", 120),
        ("Thu, 01 Oct 2026 12:01:00 GMT", 60),
        ("Thu, 01 Oct 2020 12:00:00 GMT", 0),
        ("9" * 400, 86400),
        *((header, None) for header in ("-5", "nan", "soon")),
    ],
    ids=lambda value: str(value)[:20],
)
def test_retry_after_is_a_number_or_a_date_and_at_most_a_day(header, seconds):
    assert read_retry_after(header, NOW) == seconds


def test_every_event_type_is_documented():
    page = (Path(__file__).parents[2] / "docs/webhooks.md").read_text()
    assert [event_type for event_type in EventType if f"`{event_type}`" not in page] == []


async def test_an_endpoint_gets_every_event_from_its_creation_on_signed_and_in_order(shop, services, receiver):
    await shop.customer()
    endpoint, secret = await new_endpoint(shop, receiver.url)
    await shop.renew(card="insufficient_funds,approved")
    await shop.days_pass(7)

    await deliver(services, endpoint)

    events = [event["payload"] for event in await shop.all("events", "payload")]
    assert receiver.verified(secret) == events[1:]
    assert "recovery.recovered" in [event["type"] for event in events]
    assert [headers["webhook-id"] for _, headers in receiver.requests] == [event["id"] for event in events[1:]]
    assert {delivery["status"] for delivery in await log_of(shop, endpoint)} == {"SUCCEEDED"}
    assert endpoint not in await endpoints_with_work(services) + await endpoints_with_work(services, failing=True)


async def test_a_filter_takes_types_and_families_and_refuses_a_misspelling(shop, services, receiver):
    endpoint, _ = await new_endpoint(shop, receiver.url, eventTypes=["invoice.*", "charge.failed"])
    await shop.renew(card="insufficient_funds")

    await deliver(services, endpoint)

    assert [event["type"] for event in receiver.events] == [
        "invoice.created",
        "charge.failed",
        "invoice.payment.failed",
    ]
    for wrong in (["invoice.payed"], []):
        assert codes(await shop.attempt("webhookEndpointCreate", url=receiver.url, eventTypes=wrong)) == ["INVALID"]


async def test_loopback_is_refused_unless_the_operator_allows_it(shop, services, receiver, configure):
    endpoint, _ = await new_endpoint(shop, receiver.url)
    await shop.customer()
    configure(webhook_allow="")

    await deliver(services, endpoint)

    assert receiver.requests == []
    assert "RETOMA_WEBHOOK_ALLOW" in (await log_of(shop, endpoint))[0]["attempts"][0]["error"]
    assert codes(await shop.attempt("webhookEndpointCreate", url=receiver.url)) == ["INVALID"]


async def test_a_failure_is_retried_on_real_time_with_the_same_id(shop, services, receiver, real_time_passes):
    endpoint, _ = await new_endpoint(shop, receiver.url)
    await shop.customer()
    receiver.answers(500, body=b"oops\0\xff")
    await deliver(services, endpoint)

    await shop.days_pass(30)
    await deliver(services, endpoint)
    assert len(receiver.requests) == 1

    receiver.answers(204)
    real_time_passes(seconds=6)
    await deliver(services, endpoint)

    [delivery] = await log_of(shop, endpoint)
    assert (delivery["status"], delivery["nextAttemptAt"]) == ("SUCCEEDED", None)
    assert [(a["statusCode"], a["reply"]) for a in delivery["attempts"]] == [(500, "oops\ufffd"), (204, None)]
    (first_body, first), (second_body, second) = receiver.requests
    assert (first_body, first["webhook-id"]) == (second_body, second["webhook-id"])
    assert int(second["webhook-timestamp"]) >= int(first["webhook-timestamp"]) + 5


async def test_retry_after_holds_back_the_whole_endpoint(shop, services, receiver, real_time_passes):
    endpoint, _ = await new_endpoint(shop, receiver.url)
    await shop.subscribe()
    receiver.answers(429, headers={"retry-after": "600"})
    await deliver(services, endpoint)

    receiver.answers(200)
    real_time_passes(minutes=9)
    await deliver(services, endpoint)
    assert len(receiver.requests) == 1

    real_time_passes(minutes=2)
    await deliver(services, endpoint)
    assert [delivery["status"] for delivery in await log_of(shop, endpoint)] == ["SUCCEEDED"] * 3


async def test_a_dead_endpoint_is_disabled_and_loses_nothing(shop, services, new_receiver, real_time_passes):
    dead, other = await new_receiver(), await new_receiver()
    endpoint, _ = await new_endpoint(shop, dead.url, eventTypes=["customer.*"])
    other_endpoint, _ = await new_endpoint(shop, other.url, eventTypes=["webhook_endpoint.disabled"])
    first = await shop.customer()
    dead.answers(500)
    for hours in (0, 0.01, 0.1, 0.6, 2.3, 5.6, 11.1, 15.5, 22.1, 26.5):
        assert (await health_of(shop, endpoint))["enabled"]
        real_time_passes(hours=hours)
        await deliver(services, endpoint)

    [delivery] = await log_of(shop, endpoint)
    assert (delivery["status"], len(delivery["attempts"])) == ("FAILED", 10)
    assert await health_of(shop, endpoint) == {"enabled": False, "disabledReason": "KEPT_FAILING"}
    await deliver(services, other_endpoint)
    assert [event["data"]["object"]["id"] for event in other.events] == [endpoint]

    missed = await shop.customer()
    assert codes(await shop.attempt("webhookEndpointReplay", id=endpoint)) == ["INVALID"]
    dead.answers(200)
    await shop.mutate("webhookEndpointUpdate", input={"id": endpoint, "enabled": True})
    assert (await shop.mutate("webhookEndpointReplay", "count", id=endpoint, since=NOW))["count"] == 1
    await deliver(services, endpoint)
    assert {event["data"]["object"]["id"] for event in dead.events[10:]} == {first, missed}


async def test_410_disables_the_endpoint_at_once(shop, services, receiver):
    endpoint, _ = await new_endpoint(shop, receiver.url)
    await shop.subscribe()
    receiver.answers(410)

    await deliver(services, endpoint)

    assert len(receiver.requests) == 1
    assert await health_of(shop, endpoint) == {"enabled": False, "disabledReason": "GONE"}


async def test_both_secrets_sign_during_a_rotation_and_then_only_the_new(shop, services, receiver):
    endpoint, old = await new_endpoint(shop, receiver.url)
    new = (await shop.mutate("webhookEndpointRotateSecret", "secret", id=endpoint))["secret"]
    await shop.customer()
    await deliver(services, endpoint)
    assert receiver.verified(old) == receiver.verified(new) != []

    receiver.requests.clear()
    newest = (await shop.mutate("webhookEndpointRotateSecret", "secret", id=endpoint, graceHours=0))["secret"]
    await shop.mutate("webhookDeliveryReplay", id=(await log_of(shop, endpoint))[0]["id"])
    await deliver(services, endpoint)
    assert len(receiver.verified(newest)) == 1
    with pytest.raises(WebhookVerificationError):
        receiver.verified(new)


async def test_a_secret_that_a_lost_key_had_sealed_holds_up_nothing_once_it_is_rotated(shop, services, receiver):
    endpoint, _ = await new_endpoint(shop, receiver.url)
    await WebhookEndpoint.filter(id=endpoint).update(secret=Vault("a key that has since been lost").encrypt("old"))
    new = (await shop.mutate("webhookEndpointRotateSecret", "secret", id=endpoint))["secret"]
    await shop.customer()

    await deliver(services, endpoint)

    assert len(receiver.verified(new)) == 1


async def test_a_platform_gets_its_childrens_events_and_a_child_only_its_own(shop, services, new_receiver):
    platforms, childs, older = await new_receiver(), await new_receiver(), await new_child(shop)
    await older.customer()
    endpoint, _ = await new_endpoint(shop, platforms.url)
    child_endpoint, _ = await new_endpoint(older, childs.url)
    younger = await new_child(shop)
    made = {(each.id, await each.customer()) for each in (shop, older, younger)}

    await deliver(services, endpoint)
    await deliver(services, child_endpoint)

    assert {(event["organization"], event["data"]["object"]["id"]) for event in platforms.events} == made
    assert [event["organization"] for event in childs.events] == [older.id]


async def test_two_workers_send_a_backlog_once(shop, services, receiver, monkeypatch):
    monkeypatch.setattr(queue, "ROUND_SIZE", 7)
    endpoint, _ = await new_endpoint(shop, receiver.url)
    organization = await load_organization(shop.id)
    made = [(await create_customer(services, organization, name="Ana", email="a@example.com")).id for _ in range(40)]

    await asyncio.gather(deliver_webhooks(services, endpoint), deliver_webhooks(services, endpoint))

    assert sorted(event["data"]["object"]["id"] for event in receiver.events) == made


async def test_what_a_crashed_worker_had_leased_is_sent_later(shop, services, receiver, real_time_passes):
    endpoint, _ = await new_endpoint(shop, receiver.url)
    await shop.customer()
    await queue.lease_round(endpoint, services.real_now())
    await deliver(services, endpoint)
    assert receiver.requests == []

    real_time_passes(minutes=1)
    await deliver(services, endpoint)
    assert len(receiver.requests) == 1


async def test_a_receiver_that_hangs_delays_no_other_endpoint_no_charge_and_no_shutdown(shop, services, new_receiver):
    hanging, healthy = await new_receiver(), await new_receiver()
    hanging.hangs()
    stuck = [(await new_endpoint(shop, hanging.url))[0] for _ in range(10)]  # more than there are worker threads
    ours = {*stuck, (await new_endpoint(shop, healthy.url))[0]}

    async with run_jobs(services, jobs=webhook_jobs(ours)):
        subscription = await shop.subscribe()
        await eventually(lambda: len(hanging.requests) == 10)
        assert await (await subscription.renew()).captures() == ["49.90"]
        await eventually(lambda: "invoice.paid" in [event["type"] for event in healthy.events])

    # Not one of the hanging requests had ended, or timed out, by then.
    assert len(hanging.requests) == 10
    assert {len(delivery["attempts"]) for endpoint in stuck for delivery in await log_of(shop, endpoint)} == {0}


async def test_endpoints_known_to_fail_cannot_take_every_turn(shop, services, new_receiver, monkeypatch):
    monkeypatch.setattr(runner, "MAX_ORGANIZATIONS_AT_ONCE", 2)
    hanging, healthy = await new_receiver(), await new_receiver()
    hanging.hangs()
    stuck = [(await new_endpoint(shop, hanging.url))[0] for _ in range(3)]
    await WebhookEndpoint.filter(id__in=stuck).update(failing_since=services.real_now())
    await shop.customer()
    ours = {*stuck, (await new_endpoint(shop, healthy.url))[0]}

    async with run_jobs(services, jobs=webhook_jobs(ours)):
        await eventually(lambda: len(hanging.requests) == 2)
        await shop.customer()
        await eventually(lambda: healthy.events)

    assert {len(delivery["attempts"]) for endpoint in stuck for delivery in await log_of(shop, endpoint)} == {0}


async def test_the_log_goes_with_its_endpoint(shop, services, receiver):
    endpoint, _ = await new_endpoint(shop, receiver.url)
    await shop.customer()
    await deliver(services, endpoint)
    assert [item["eventId"] for item in await log_of(shop, endpoint)] == [receiver.events[0]["id"]]

    await shop.mutate("webhookEndpointDelete", id=endpoint)
    assert (await shop.query("webhookEndpoints", "id"), await log_of(shop, endpoint)) == ([], [])


async def test_repeating_the_creation_gives_the_same_endpoint_and_secret(shop, receiver):
    first, second = [await new_endpoint(shop, receiver.url, idempotencyKey="once") for _ in range(2)]

    assert first == second
    assert await shop.query("webhookEndpoints", "id") == [{"id": first[0]}]


@pytest.mark.parametrize(
    ("graces", "hours_later", "signing"),
    [
        ([24, 24], 0, [True, True, True]),
        ([48, 1], 2, [True, False, True]),
        ([1, 48], 2, [False, True, True]),
        ([24, 0], 0, [False, False, True]),
    ],
)
async def test_each_secret_keeps_its_own_grace_period_unless_one_has_leaked(
    shop, services, receiver, real_time_passes, graces, hours_later, signing
):
    endpoint, first = await new_endpoint(shop, receiver.url)
    rotations = [await shop.mutate("webhookEndpointRotateSecret", "secret", id=endpoint, graceHours=h) for h in graces]
    real_time_passes(hours=hours_later)
    await shop.customer()

    await deliver(services, endpoint)

    [(body, headers)] = receiver.requests
    signed = (headers["webhook-id"], int(headers["webhook-timestamp"]), body)
    secrets = [first, *(rotation["secret"] for rotation in rotations)]
    assert [signature([secret], *signed) in headers["webhook-signature"] for secret in secrets] == signing


async def test_a_rotation_happens_once_for_a_key_and_never_pushes_a_secret_out(shop, receiver, monkeypatch):
    monkeypatch.setattr(endpoints, "MAX_SECRETS_IN_GRACE", 1)
    endpoint, old = await new_endpoint(shop, receiver.url)

    first, repeat = [
        await shop.mutate("webhookEndpointRotateSecret", "secret", id=endpoint, idempotencyKey="k") for _ in range(2)
    ]

    assert first["secret"] == repeat["secret"] != old
    assert codes(await shop.attempt("webhookEndpointRotateSecret", id=endpoint)) == ["INVALID"]
    await shop.mutate("webhookEndpointRotateSecret", id=endpoint, graceHours=0)
