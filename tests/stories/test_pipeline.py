"""What the pipeline promises when workers stall, crash, race or meet a faulty item."""

import asyncio
from collections import Counter
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

from retoma.recovery import calling, due_work, pipeline, settling
from retoma.recovery.pipeline import sweep
from retoma.recovery.reconciler import reconcile
from retoma.store import rows
from retoma.store.models import Charge, Organization
from tests.support.stories import D, day


async def set_clock(shop, moment):
    """Time passes, and nothing runs until the test says so."""
    await Organization.filter(id=shop.id).update(clock_at=moment)


def later(services, **span):
    services.real_now = lambda: datetime.now(UTC) + timedelta(**span)


@pytest.fixture
async def sandbox(shop, services):
    return services.gateways.line(await Organization.get(id=shop.id)).gateway


async def invoices_of(subscriptions):
    return [(await subscription.invoices())[0] for subscription in subscriptions]


async def test_a_worker_that_stalls_past_the_send_by_time_sends_nothing(shop, services, monkeypatch):
    subscription = await shop.subscribe("49.90")
    await set_clock(shop, D)

    async def stalled_call(*arguments):
        later(services, minutes=5)
        await reconcile(services, shop.id)
        return await calling.call_gateway(*arguments)

    monkeypatch.setattr(pipeline, "call_gateway", stalled_call)
    await sweep(services, shop.id)

    [invoice] = await subscription.invoices()
    assert ([charge["declineCode"] for charge in await invoice.charges()], await invoice.captures()) == (
        ["connection_error"],
        [],
    )


async def test_a_crash_between_the_call_and_settling_loses_no_payment(shop, services, monkeypatch):
    subscription = await shop.subscribe("49.90")
    await set_clock(shop, D)
    with monkeypatch.context() as crash:
        crash.setattr(pipeline, "settle_calls", lambda *_: asyncio.sleep(0))
        await sweep(services, shop.id)
    await sweep(services, shop.id)
    [invoice] = await subscription.invoices()
    assert await invoice.status() == "OPEN"

    later(services, minutes=1)
    await reconcile(services, shop.id)

    assert (await invoice.status(), await invoice.captures(), await invoice.attempt_count()) == ("PAID", ["49.90"], 1)


async def test_the_database_itself_refuses_a_second_pending_charge(shop):
    invoice = await shop.renew(card="approved@24h")
    second = (await Charge.get(invoice_id=invoice.id)).clone(pk="ch_second")

    with pytest.raises(Exception, match=r"(?i)unique"):
        await second.save(force_create=True)


async def test_a_slow_reply_holds_back_no_other_charge(shop, services, sandbox, monkeypatch):
    subscriptions = [await shop.subscribe(amount) for amount in ("1.00", "2.00", "3.00")]
    await set_clock(shop, D)
    release, charge = asyncio.Event(), sandbox.charge

    async def slow_for_one(order):
        if order.amount.minor == 100:
            await release.wait()
        return await charge(order)

    monkeypatch.setattr(sandbox, "charge", slow_for_one)
    running = asyncio.create_task(sweep(services, shop.id))
    async with asyncio.timeout(20):
        while (await shop.events()).count("invoice.paid") < 2:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
    release.set()
    await running

    assert [await invoice.status() for invoice in await invoices_of(subscriptions)] == ["PAID"] * 3


async def test_an_item_that_cannot_be_claimed_is_set_aside_and_the_others_go_on(shop, services, monkeypatch, caplog):
    faulty, *others = [await shop.subscribe() for _ in range(3)]
    await set_clock(shop, D)
    run = due_work.DueWork.run

    with monkeypatch.context() as bug:
        bug.setattr(due_work.DueWork, "run", lambda work: 1 / 0 if work.subscription.id == faulty.id else run(work))
        await sweep(services, shop.id)

    assert [await invoice.status() for invoice in await invoices_of(others)] == ["PAID"] * 2
    assert (await faulty.invoices(), faulty.id in caplog.text) == ([], True)
    await shop.days_pass(hours=1)
    assert await (await faulty.invoices())[0].status() == "PAID"


async def test_an_outcome_that_cannot_be_settled_rolls_back_no_other(shop, services, monkeypatch):
    subscriptions = [await shop.subscribe(amount) for amount in ("1.00", "2.00", "3.00")]
    await set_clock(shop, D)
    pay = settling.take_payment

    with monkeypatch.context() as bug:
        bug.setattr(settling, "take_payment", lambda *on: 1 / 0 if on[1].amount_minor == 100 else pay(*on))
        await sweep(services, shop.id)

    invoices = await invoices_of(subscriptions)
    assert [await invoice.status() for invoice in invoices] == ["OPEN", "PAID", "PAID"]
    later(services, minutes=1)
    await reconcile(services, shop.id)
    assert (await invoices[0].status(), await invoices[0].captures()) == ("PAID", ["1.00"])


@pytest.mark.parametrize(("last_seen", "charges"), [(day(1, hours=7), 2), (day(1, hours=1), 1)])
async def test_queueing_behind_the_rate_limit_is_not_lateness_but_downtime_is(shop, services, last_seen, charges):
    invoice = await shop.renew(card="insufficient_funds")
    await set_clock(shop, day(1))
    await sweep(services, shop.id, until=services.real_now())  # its time runs out with the step still queued
    await Organization.filter(id=shop.id).update(backlog_seen_at=last_seen)

    await set_clock(shop, day(1, hours=7))
    await sweep(services, shop.id)

    assert (len(await invoice.charges()), await invoice.attempt_count()) == (charges, 2)


async def test_a_sweep_that_settles_slowly_leaves_nothing_undone(shop, services, database_kind, monkeypatch):
    """Each has two renewals to pay, and the second falls due only once the first is settled."""
    for _ in range(5):
        await shop.subscribe(at=D)
    await set_clock(shop, day(40))
    settle_calls, claimed_meanwhile = pipeline.settle_calls, []

    async def slowly(*arguments):
        before = await Charge.filter(organization_id=shop.id).count()
        await asyncio.sleep(0.2)
        claimed_meanwhile.append(await Charge.filter(organization_id=shop.id).count() - before)
        await settle_calls(*arguments)

    monkeypatch.setattr(pipeline, "settle_calls", slowly)
    monkeypatch.setattr(pipeline, "BATCH_SIZE", 2)

    await sweep(services, shop.id)

    assert await shop.all("charges", "status") == [{"status": "SUCCEEDED"}] * 10
    assert await shop.all("invoices", "status") == [{"status": "PAID"}] * 10
    assert any(claimed_meanwhile) == (database_kind == "postgres")


@pytest.mark.parametrize("size", [2, 40])
async def test_a_batch_of_retries_takes_the_same_statements_whatever_its_size(
    shop, services, database_kind, monkeypatch, size
):
    for _ in range(size):
        await shop.subscribe(card="insufficient_funds", at=D)
    await shop.advance(D)
    await set_clock(shop, day(1))
    services.last_request_at, made = 0, Counter()
    for name in ("query", "execute", "insert", "update"):
        monkeypatch.setattr(rows, name, partial(counted, made, getattr(rows, name)))

    await sweep(services, shop.id)

    assert made == {"query": {"sqlite": 25, "postgres": 31}[database_kind], "execute": 1, "insert": 4, "update": 5}
    assert await Charge.filter(organization_id=shop.id).count() == 2 * size


def counted(made, statement, *arguments):
    made[statement.__name__] += 1
    return statement(*arguments)


async def test_the_clock_only_moves_forward(shop):
    [error] = (await shop.attempt("clockAdvance", to=day(-1)))["errors"]

    assert (error["code"], error["field"]) == ("INVALID", ["to"])
