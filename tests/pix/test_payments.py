"""Pix beside the card: one payment, or one and a visible overpayment. Money is counted at the gateway."""

import asyncio
from datetime import timedelta

import pytest

from retoma.recovery import pix_payments
from retoma.store.models import PixCode
from tests.external.conftest import Biller


def methods(pagarme):
    return [capture.method for capture in pagarme.captures]


async def ending(invoice):
    found = await invoice.get("status paidVia overpaid { amount }")
    return found["status"], found["paidVia"], found["overpaid"] and found["overpaid"]["amount"]


async def deliver(shop, pagarme, times=1):
    hooks = [
        shop.client.post(f"/webhooks/pagarme/{shop.id}", content=b, headers=h)
        for b, h in pagarme.take_webhooks() * times
    ]
    return {response.status_code for response in await asyncio.gather(*hooks)}


async def test_a_paid_pix_ends_the_recovery_once_however_often_it_is_told(shop, pagarme, owing, real_time_passes):
    subscriber = await owing("approved")
    pagarme.pay_pix((await subscriber.get_code())["text"])

    statuses, _ = await asyncio.gather(deliver(shop, pagarme, times=4), real_time_passes(minutes=2))
    await shop.days_pass(14)

    invoice = subscriber.invoice
    assert (statuses, await ending(invoice), methods(pagarme)) == ({200}, ("PAID", "PIX", None), ["pix"])
    assert (await invoice.subscription.status(), len(await invoice.charges())) == ("ACTIVE", 1)
    assert [event for event in await shop.events() if "paid" in event] == ["invoice.paid"]
    assert (await invoice.get("recovery { timeline { explanation } }"))["recovery"]["timeline"][-1] == {
        "explanation": "Paid by Pix."
    }
    assert await shop.emails() == ["PAYMENT_FAILED"]
    period = {"from": "2026-10-01T00:00:00Z", "to": "2026-11-01T00:00:00Z"}
    [metrics] = await shop.query("recoveryMetrics", "byPath { path recovered }", **period)
    assert metrics["byPath"] == [{"path": "PIX", "recovered": "49.90"}]


async def test_a_retry_reads_the_code_first_and_charges_no_card_if_it_is_paid(shop, pagarme, owing):
    subscriber = await owing("approved")
    pagarme.pay_pix((await subscriber.get_code())["text"])

    await shop.days_pass(14)

    assert (await ending(subscriber.invoice), methods(pagarme)) == (("PAID", "PIX", None), ["pix"])
    assert (len(await subscriber.invoice.charges()), await subscriber.invoice.attempt_count()) == (1, 1)


async def test_so_does_the_merchants_own_charge(pagarme, owing):
    subscriber = await owing("approved")
    pagarme.pay_pix((await subscriber.get_code())["text"])

    [error] = (await subscriber.invoice.pay())["errors"]

    assert (error["code"], "paid by Pix" in error["message"], methods(pagarme)) == ("INVOICE_NOT_OPEN", True, ["pix"])


async def test_an_unpaid_code_blocks_nothing_and_is_never_cancelled(shop, pagarme, owing, real_time_passes):
    subscriber = await owing("approved")
    await subscriber.get_code()

    await shop.days_pass(14)
    await real_time_passes(hours=1)

    assert (await ending(subscriber.invoice), methods(pagarme)) == (("PAID", "RETRY", None), ["credit_card"])
    assert {call.method for call in pagarme.calls} == {"GET", "POST"}


async def test_a_charge_with_no_code_asks_the_gateway_nothing_more(shop, pagarme, owing):
    await owing("approved")
    pagarme.calls.clear()

    await shop.days_pass(14)

    assert [(call.method, call.path) for call in pagarme.calls] == [("POST", "orders")]


async def test_a_code_that_cannot_be_read_holds_the_retry_back_until_it_can(shop, pagarme, owing):
    subscriber = await owing("approved")
    await subscriber.get_code()
    pagarme.fail_next(500, path="charges/", times=2)

    await shop.advance(await subscriber.invoice.next_attempt())
    assert (methods(pagarme), await shop.query("organization", "charging { state }")) == (
        [],
        {"charging": {"state": "RUNNING"}},
    )

    await shop.days_pass(hours=1)
    assert (await ending(subscriber.invoice), methods(pagarme)) == (("PAID", "RETRY", None), ["credit_card"])


async def test_a_paid_code_holds_the_card_back_however_long_it_cannot_be_read(shop, pagarme, owing, real_time_passes):
    subscriber = await owing("approved")
    pagarme.pay_pix((await subscriber.get_code())["text"])
    pagarme.fail_next(500, path="charges/", times=3)

    await real_time_passes(days=40)
    await shop.advance(await subscriber.invoice.next_attempt())
    [error] = (await subscriber.invoice.pay())["errors"]
    assert "may have been paid" in error["message"]

    await real_time_passes(days=5)
    assert (await ending(subscriber.invoice), methods(pagarme)) == (("PAID", "PIX", None), ["pix"])


async def test_a_code_that_is_never_read_leaves_the_recovery_to_the_merchant(
    shop, pagarme, owing, real_time_passes, monkeypatch, desk
):
    monkeypatch.setattr(pix_payments, "READ_AGAIN_AFTER", timedelta(hours=7))  # each reading waits for Pagar.me's rate
    subscriber = await owing("approved")
    await subscriber.get_code()
    pagarme.fail_next(500, path="charges/", times=50)

    async def is_listed(**wanted):
        return {"id": subscriber.invoice.id} in (await shop.query("invoices", "nodes { id }", filter=wanted))["nodes"]

    assert not await is_listed(pixUnread=True)  # a live code is only an offer
    await real_time_passes(days=2)

    await shop.days_pass(16)

    assert (await shop.query("organization", "charging { lapsedRecoveryCount }"))["charging"][
        "lapsedRecoveryCount"
    ] == 1
    assert (methods(pagarme), await subscriber.invoice.attempt_count()) == ([], 1)
    assert "Pix codes with no outcome: 1" in await desk.text("/")
    assert subscriber.invoice.id in (await desk.client.get("/dashboard/unread-pix")).text
    assert (await is_listed(pixUnread=True), await is_listed(pixUnread=False)) == (True, False)
    assert not await is_listed(pixUnread=True, kind="ONE_OFF")
    await subscriber.invoice.void()
    assert "Pix codes with no outcome" not in await desk.text("/")
    assert (await is_listed(pixUnread=True), await is_listed(pixUnread=False)) == (False, True)


@pytest.mark.parametrize(
    ("card", "overpaid", "taken"), [("approved", "49.90", ["pix", "credit_card"]), ("51", None, ["pix"])]
)
async def test_a_card_charge_pending_when_pix_pays_is_still_reconciled(
    shop, pagarme, owing, real_time_passes, card, overpaid, taken
):
    subscriber = await owing("processing")
    code = await subscriber.get_code()
    await subscriber.invoice.pay()
    assert await subscriber.stage(code) == "card_pending"
    pagarme.pay_pix(code["text"])
    await deliver(shop, pagarme)

    pagarme.finish(list(pagarme.charges)[-1], card)
    await real_time_passes(minutes=2)

    assert (await ending(subscriber.invoice), methods(pagarme)) == (("PAID", "PIX", overpaid), taken)
    assert "PENDING" not in [charge["status"] for charge in await subscriber.invoice.charges()]
    assert ((await shop.events()).count("invoice.payment.failed"), await shop.emails()) == (1, ["PAYMENT_FAILED"])


async def test_pix_paid_while_a_retry_is_in_flight_is_one_payment_and_a_visible_overpayment(shop, pagarme, owing):
    subscriber = await owing("held")
    code = await subscriber.get_code()
    retry = asyncio.create_task(shop.advance(await subscriber.invoice.next_attempt()))
    await pagarme.holding.wait()

    pagarme.pay_pix(code["text"])
    await deliver(shop, pagarme)
    pagarme.release.set()
    await retry

    assert (await ending(subscriber.invoice), methods(pagarme)) == (("PAID", "PIX", "49.90"), ["pix", "credit_card"])
    assert [event for event in await shop.events() if "paid" in event] == ["invoice.paid", "invoice.overpaid"]
    assert await (await subscriber.invoice.subscription.renew()).status() == "PAID"


@pytest.mark.parametrize(("action", "status", "path"), [("pay", "PAID", "MERCHANT"), ("void", "VOID", None)])
async def test_pix_paid_after_the_card_or_a_void_is_an_overpayment(
    pagarme, owing, real_time_passes, action, status, path
):
    subscriber = await owing("approved")
    code = await subscriber.get_code()
    await getattr(subscriber.invoice, action)()
    assert await subscriber.stage(code) == "not_needed"

    pagarme.pay_pix(code["text"])
    await real_time_passes(minutes=2)

    assert (await ending(subscriber.invoice), (await subscriber.codes())[0]["isOverpayment"]) == (
        (status, path, "49.90"),
        True,
    )
    timeline = (await subscriber.invoice.get("recovery { timeline { kind } }"))["recovery"]["timeline"]
    assert timeline[-1] == {"kind": "OVERPAID_BY_PIX"}
    assert "for a refund" in (await subscriber.client.get(f"{subscriber.url}/pix/{code['id']}")).text


async def test_a_last_second_payment_is_found_without_a_webhook_even_after_downtime(pagarme, owing, real_time_passes):
    subscriber = await owing()
    code = await subscriber.get_code()
    await real_time_passes(minutes=29)
    pagarme.pay_pix(code["text"])
    pagarme.fail_next(500)

    await real_time_passes(days=3)
    assert await subscriber.invoice.status() == "OPEN"
    await real_time_passes(days=1)

    assert await ending(subscriber.invoice) == ("PAID", "PIX", None)


async def test_polling_stops_shortly_after_expiry_and_a_webhook_still_counts(shop, pagarme, owing, real_time_passes):
    subscriber = await owing()
    code = await subscriber.get_code()
    reads = []
    for minutes in (31, 10, 10):
        pagarme.calls.clear()
        await real_time_passes(minutes=minutes)
        reads.append(len(pagarme.calls))
    assert reads == [1, 1, 0]

    pagarme.take_webhooks()
    pagarme.pay_pix(code["text"])
    [(body, headers)] = pagarme.take_webhooks()
    pagarme.fail_next(500)
    sent = [await shop.client.post(f"/webhooks/pagarme/{shop.id}", content=body, headers=headers) for _ in range(2)]

    assert ([response.status_code for response in sent], await subscriber.invoice.status()) == ([503, 200], "PAID")


async def test_a_webhook_that_says_paid_is_not_believed(shop, pagarme, owing):
    subscriber = await owing()
    code = await subscriber.get_code()
    event = {"type": "charge.paid", "data": {"id": "ch_1", "code": code["id"], "status": "paid"}}

    response = await shop.client.post(f"/webhooks/pagarme/{shop.id}", json=event, auth=("", pagarme.webhook_password))

    assert (response.status_code, await subscriber.invoice.status()) == (200, "OPEN")


async def test_pix_reactivates_a_suspended_subscription(shop, link_to):
    await shop.policy(finalAction="MARK_UNPAID")
    invoice = await shop.renew(card="stolen_card")
    await shop.days_pass(25)
    assert await invoice.subscription.status() == "UNPAID"
    code = await (await link_to(invoice, hosted=True)).get_code()

    for _ in range(2):
        paid = await shop.mutate("sandboxPixPay", "pixCode { status }", id=code["id"])

    assert (paid["pixCode"]["status"], await invoice.captures()) == ("PAID", ["49.90"])
    assert (await ending(invoice), await invoice.subscription.status()) == (("PAID", "PIX", None), "ACTIVE")


async def test_only_a_live_code_of_ones_own_sandbox_is_paid_by_mutation(shop, new_shop, link_to):
    invoice = await shop.renew(card="insufficient_funds")
    code = await (await link_to(invoice)).get_code()
    foreign = await (await new_shop()).attempt("sandboxPixPay", id=code["id"])
    await shop.days_pass(hours=0.5)

    expired = await shop.attempt("sandboxPixPay", id=code["id"])

    assert [payload["errors"][0]["code"] for payload in (foreign, expired)] == ["NOT_FOUND", "INVALID"]
    assert await invoice.captures() == []


async def test_a_pagarme_code_cannot_be_paid_as_if_it_were_the_sandboxs(shop, owing):
    subscriber = await owing()
    code = await subscriber.get_code()

    await subscriber.post(f"/pix/{code['id']}/pay")

    assert (await shop.attempt("sandboxPixPay", id=code["id"]))["errors"][0]["code"] == "INVALID"
    assert not await PixCode.filter(id=code["id"], paid_at__isnull=False).exists()


async def test_pix_pays_an_invoice_that_another_system_reported(shop, link_to):
    biller = Biller(shop)
    await biller.go_live()
    invoice = await biller.fail(card="approved")
    code = await (await link_to(invoice, hosted=True)).get_code()

    await shop.mutate("sandboxPixPay", id=code["id"])
    await shop.days_pass(14)

    [told] = await shop.payloads("invoice.paid")
    assert (await ending(invoice), await invoice.captures()) == (("PAID", "PIX", None), ["49.90"])
    assert (told["data"]["object"]["external_id"], told["data"]["object"]["paid_via"]) == ("inv-1", "pix")


async def test_another_invoices_page_opens_while_a_charge_is_pending_on_one_paid_by_pix(shop, client, pagarme, owing):
    subscriber = await owing("processing")
    code, subscription = await subscriber.get_code(), subscriber.invoice.subscription
    await subscriber.invoice.pay()
    pagarme.pay_pix(code["text"])
    await deliver(shop, pagarme)
    fields = {"customerId": subscription.customer_id, "subscriptionId": subscription.id}
    total = {"amount": "9.90", "currency": "BRL"}
    other = await shop.mutate("invoiceCreate", "invoice { hostedUrl }", input=fields | {"total": total})

    page = await client.get(other["invoice"]["hostedUrl"])

    assert page.status_code == 200
    assert "9.90" in page.text
