"""A paid Pix that Retoma has not read yet causes no email and no false overpayment."""

import pytest

from retoma.outbox.mail import send_mail
from tests.portal.subscriber import PAYER, get_last4, visit
from tests.support.fake_pagarme import APPROVES, DECLINES, NUMBERS

PAYMENT = "status paidVia overpaid { amount }"
PAID_BY_PIX = {"status": "PAID", "paidVia": "PIX", "overpaid": None}


async def list_reminder_states(shop):
    return [item["state"] for item in await shop.notifications("kind state") if item["kind"] == "REMINDER"]


@pytest.mark.parametrize(("is_paid", "expected"), [(True, "DROPPED"), (False, "SENT")])
async def test_an_email_waits_until_the_code_is_read(
    services, shop, pagarme, owing, real_time_passes, is_paid, expected
):
    await shop.policy(schedule={"custom": {"gapsInDays": [5]}}, emailReminders=True, reminderDays=[1])
    subscriber = await owing()
    await shop.days_pass(hours=23.9)
    code = await subscriber.get_code()
    if is_paid:
        pagarme.pay_pix(code["text"])

    await shop.days_pass(hours=0.2)
    assert await list_reminder_states(shop) == ["QUEUED"]
    await real_time_passes(minutes=2)
    await send_mail(services, shop.id)

    assert await list_reminder_states(shop) == [expected]


@pytest.mark.parametrize("mutation", ["invoiceMarkPaid", "invoiceVoid"])
async def test_a_manual_mark_or_void_reads_the_code_first(shop, pagarme, owing, real_time_passes, mutation):
    subscriber = await owing()
    pagarme.pay_pix((await subscriber.get_code())["text"])

    errors = (await shop.attempt(mutation, id=subscriber.invoice.id))["errors"]
    await real_time_passes(minutes=2)

    assert await subscriber.invoice.get(PAYMENT) == PAID_BY_PIX
    assert [error["code"] for error in errors] == ["INVOICE_NOT_OPEN"]


async def test_an_unreadable_code_paid_before_a_manual_mark_is_that_payment(shop, pagarme, owing, real_time_passes):
    subscriber = await owing()
    pagarme.pay_pix((await subscriber.get_code())["text"])
    secret_key, pagarme.secret_key = pagarme.secret_key, "sk_test_revoked"
    await shop.days_pass(hours=1)
    await shop.mutate("invoiceMarkPaid", id=subscriber.invoice.id)

    pagarme.secret_key = secret_key
    await real_time_passes(hours=1)

    assert await subscriber.invoice.get(PAYMENT) == PAID_BY_PIX


async def test_a_code_paid_after_a_manual_mark_is_an_overpayment(shop, pagarme, owing, real_time_passes):
    subscriber = await owing()
    code = await subscriber.get_code()
    await shop.mutate("invoiceMarkPaid", id=subscriber.invoice.id)

    pagarme.pay_pix(code["text"])
    await real_time_passes(minutes=2)

    assert await subscriber.invoice.get(PAYMENT) == {
        "status": "PAID",
        "paidVia": "ELSEWHERE",
        "overpaid": {"amount": "49.90"},
    }


async def test_the_page_that_finds_the_payment_states_the_status_after_it(client, pagarme, owing, real_time_passes):
    subscriber = await owing()
    code = await subscriber.get_code()
    pagarme.pay_pix(code["text"])
    await real_time_passes(seconds=6, poll=False)

    text = (await visit(client, f"{subscriber.url}/pix/{code['id']}")).text

    assert ("Your subscription is active" in text, "Still to pay" in text) == (True, False)


async def test_a_restored_tokenizing_form_accepts_a_second_card_after_a_hard_decline(
    client, pagarme, owing, monkeypatch
):
    monkeypatch.setitem(NUMBERS, DECLINES, "43")
    subscriber = await owing()
    form = await visit(client, subscriber.url)

    await form.submit(token=pagarme.add_token(DECLINES), **PAYER)
    assert await get_last4(subscriber.invoice.subscription) == "0010"
    token = pagarme.add_token(APPROVES)
    results = [await form.submit(token=token, **PAYER) for _ in range(2)]

    assert ["Payment received" in result.text for result in results] == [True, True]
    assert len(pagarme.captures) == 1
