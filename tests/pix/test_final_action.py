"""The final action never overtakes a Pix that has been paid, and waits for nothing but the reading."""

from datetime import timedelta

import pytest

from retoma.recovery import last_reading
from retoma.recovery.pipeline import organizations_with_work, sweep
from retoma.store.models import Organization
from retoma.upkeep.restore_check import check_restore
from tests.external.conftest import Biller
from tests.pix.test_payments import deliver
from tests.support.fake_pagarme import CPF
from tests.support.stories import day, delivered, recovery_status
from tests.upkeep.rewinding import Snapshot

CANCEL = {"finalAction": "CANCEL", "confirmCancel": True}


@pytest.fixture
def near_the_end(shop, counterpart, link_to):
    """The card is blocked, so no charge reads a code. A weekly renewal falls at the very end of the window."""

    async def subscriber(interval="WEEK"):
        token, owner = counterpart.card("stolen")
        invoice = await shop.renew(card=token, customer={"gatewayCustomerId": owner, "taxId": CPF}, interval=interval)
        await shop.advance(day(14, -0.1))
        return await link_to(invoice)

    return subscriber


async def state(invoice):
    return await invoice.status(), await recovery_status(invoice), await invoice.subscription.status()


@pytest.mark.parametrize("told", ["first", "afterwards", "afterwards, and a reading fails"])
@pytest.mark.parametrize("policy", [{"finalAction": "MARK_UNPAID"}, CANCEL, {"finalAction": "SKIP_CYCLE"}])
async def test_a_pix_paid_before_the_window_ends_wins(shop, pagarme, near_the_end, policy, told):
    await shop.policy(**policy)
    subscriber = await near_the_end("MONTH")
    pagarme.pay_pix((await subscriber.get_code())["text"])
    if told == "first":
        await deliver(shop, pagarme)
    pagarme.fail_next(500, path="charges/", times=int("fails" in told))

    await shop.advance(day(14))
    await deliver(shop, pagarme)
    await shop.days_pass(hours=1)

    assert await state(subscriber.invoice) == ("PAID", "RECOVERED", "ACTIVE")
    assert not {"SUSPENDED", "CANCELED"} & set(await delivered(shop))
    assert "recovery.exhausted" not in await shop.events()


async def test_an_unpaid_code_delays_nothing(shop, near_the_end):
    subscriber = await near_the_end()
    await subscriber.get_code()

    await shop.advance(day(14))

    assert await state(subscriber.invoice) == ("OPEN", "EXHAUSTED", "UNPAID")
    assert (len(await subscriber.invoice.subscription.invoices()), (await delivered(shop))[-1]) == (2, "SUSPENDED")


async def test_a_silent_gateway_is_waited_for_a_day_and_no_period_is_billed_meanwhile(
    shop, pagarme, near_the_end, monkeypatch
):
    monkeypatch.setattr(last_reading, "READ_AGAIN_AFTER", timedelta(hours=6))  # each reading waits for Pagar.me's rate
    subscriber = await near_the_end()
    await subscriber.get_code()
    pagarme.fail_next(500, path="charges/", times=400)

    await shop.advance(day(15, -0.1))
    assert await state(subscriber.invoice) == ("OPEN", "WAITING_FOR_CARD", "PAST_DUE")
    await shop.advance(day(15))

    assert await state(subscriber.invoice) == ("OPEN", "EXHAUSTED", "UNPAID")
    assert len(await subscriber.invoice.subscription.invoices()) == 2


async def test_a_code_asked_for_afterwards_is_not_waited_for(shop, pagarme, near_the_end, real_time_passes):
    subscriber = await near_the_end()
    first = await subscriber.get_code()
    pagarme.fail_next(500, path="charges/", times=50)
    await shop.advance(day(14, 0.5))
    await real_time_passes(hours=25, poll=False)
    assert (await subscriber.get_code())["id"] != first["id"]

    await shop.days_pass(hours=0.1)

    assert await subscriber.invoice.subscription.status() == "UNPAID"


@pytest.mark.parametrize(
    ("is_paid", "ending", "emails"),
    [(True, ("PAID", "RECOVERED", "ACTIVE"), []), (False, ("OPEN", "EXHAUSTED", "CANCELED"), ["CANCELED"])],
)
@pytest.mark.parametrize("cause", ["a hard decline", "a step with no card"])
async def test_an_early_ending_reads_the_code_too(shop, pagarme, owing, cause, is_paid, ending, emails):
    await shop.policy(onHardDecline="END", **CANCEL)
    subscriber = await owing("processing")
    code, invoice = await subscriber.get_code(), subscriber.invoice
    if cause == "a hard decline":
        await shop.advance(day(1))
        pagarme.finish(list(pagarme.charges)[-1], "43")
    else:
        await invoice.subscription.update(paymentMethodId=None)
    if is_paid:
        pagarme.pay_pix(code["text"])

    await shop.advance(day(1))

    assert (await state(invoice), await shop.emails()) == (ending, ["PAYMENT_FAILED", *emails])


async def test_a_takeover_that_ends_at_once_reads_an_older_invoices_code(shop, link_to):
    await shop.policy(onHardDecline="END", finalAction="MARK_UNPAID")
    await (biller := Biller(shop)).go_live()
    older = await biller.fail(card="insufficient_funds")
    await shop.mutate("recoveryStop", invoiceId=older.id)
    await (await link_to(older, hosted=True)).get_code()
    await older.subscription.update(paymentMethodId=None)

    await biller.fail("inv-2", card="stolen_card", code="stolen_card")
    await shop.days_pass(0)

    assert (await older.subscription.status(), (await shop.emails())[1:]) == ("UNPAID", ["SUSPENDED"])


@pytest.mark.parametrize(("is_paid", "status"), [(True, "ACTIVE"), (False, "CANCELED")])
async def test_on_real_time_the_ticker_alone_finishes_it(shop, services, pagarme, near_the_end, is_paid, status):
    await shop.policy(**CANCEL)
    subscriber, now = await near_the_end("MONTH"), await shop.now()
    services.real_now = lambda: now
    await Organization.filter(id=shop.id).update(clock_at=None)
    code = await subscriber.get_code()
    if is_paid:
        pagarme.pay_pix(code["text"])
    pagarme.fail_next(500, path="charges/")

    statuses = []
    for minutes in (6, 5):
        now += timedelta(minutes=minutes)
        assert shop.id in await organizations_with_work(services)
        await sweep(services, shop.id)
        statuses.append(await subscriber.invoice.subscription.status())

    assert (statuses, services.lanes[shop.id].in_flight) == (["PAST_DUE", status], 0)


async def test_after_a_restore_it_waits_for_the_check(shop, services, pagarme, near_the_end, real_time_passes):
    subscriber = await near_the_end()
    await subscriber.get_code()
    pagarme.fail_next(500, path="charges/")
    await shop.advance(day(14))

    await (await Snapshot.of(shop)).restore()
    await shop.days_pass(2)
    assert await subscriber.invoice.subscription.status() == "PAST_DUE"

    for hours in (1, 7, 0):
        await check_restore(services, shop.id)
        await real_time_passes(hours=hours)
    await shop.days_pass(0)
    assert await subscriber.invoice.subscription.status() == "UNPAID"
