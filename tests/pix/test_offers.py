"""Who is given a code, and how often."""

import asyncio

import pytest

from retoma.gateways.pagarme import PagarmeGateway
from retoma.recovery.pix_offers import CODES_PER_CUSTOMER
from retoma.rules.states import BillingSystem
from retoma.store.models import Subscription
from tests.support.counterparts import counterpart_of


async def test_opening_a_link_makes_no_code_and_many_taps_make_one(pagarme, owing):
    subscriber = await owing()
    for suffix in ("", "/pix", "/pix/pix_1", "/pix/pix_1/stage"):
        await subscriber.client.get(subscriber.url + suffix)
    assert await subscriber.codes() == []

    pages = await asyncio.gather(*(subscriber.post("/pix") for _ in range(5)))

    assert (len({page.url for page in pages}), len(await subscriber.codes())) == (1, 1)
    assert [charge["payment_method"] for charge in pagarme.charges.values()] == ["credit_card", "pix"]


async def test_an_expired_code_gives_way_to_a_fresh_one(owing, real_time_passes):
    subscriber = await owing()
    first = await subscriber.get_code()
    await real_time_passes(minutes=30)
    assert await subscriber.stage(first) == "expired"

    second = await subscriber.get_code()

    assert (second["text"] != first["text"], await subscriber.stage(second)) == (True, "waiting")


async def test_a_code_paid_as_it_expired_is_noticed_before_a_fresh_one_is_made(pagarme, owing, real_time_passes):
    subscriber = await owing()
    pagarme.pay_pix((await subscriber.get_code())["text"])
    await real_time_passes(minutes=30, poll=False)

    await subscriber.post("/pix")

    assert [code["status"] for code in await subscriber.codes()] == ["PAID"]


@pytest.mark.parametrize(("is_paid", "codes"), [(True, ["PAID"]), (False, ["EXPIRED", "WAITING"])])
async def test_no_fresh_code_is_made_until_the_last_is_read_after_its_expiry(
    pagarme, owing, real_time_passes, is_paid, codes
):
    subscriber = await owing()
    code = await subscriber.get_code()
    await real_time_passes(minutes=29)  # unpaid, but too early to count
    if is_paid:
        pagarme.pay_pix(code["text"])
    pagarme.fail_next(500, path="charges/")
    await real_time_passes(minutes=2, poll=False)

    page = await subscriber.post("/pix")
    assert (page.url.path.endswith(code["id"]), 'data-stage="checking"' in page.text) == (True, True)

    await real_time_passes(seconds=6, poll=False)
    await subscriber.post("/pix")
    assert [code["status"] for code in await subscriber.codes()] == codes


async def test_a_code_that_cannot_be_read_is_replaced_a_day_after_its_expiry(pagarme, owing, real_time_passes):
    subscriber = await owing()
    first = await subscriber.get_code()
    pagarme.fail_next(500, path="charges/", times=20)

    await real_time_passes(hours=24)
    assert (await subscriber.get_code())["id"] == first["id"]
    await real_time_passes(minutes=31)
    assert (await subscriber.get_code())["id"] != first["id"]


async def test_a_code_that_the_test_clock_expired_is_replaced_at_once(shop, owing):
    subscriber = await owing()
    first = await subscriber.get_code()
    await shop.days_pass(hours=0.5)

    assert (await subscriber.get_code())["id"] != first["id"]


async def test_watching_pages_share_one_read_every_few_seconds(pagarme, owing, real_time_passes):
    subscriber = await owing()
    code = await subscriber.get_code()
    await real_time_passes(seconds=6, poll=False)
    pagarme.calls.clear()

    await asyncio.gather(*(subscriber.stage(code) for _ in range(10)))

    assert len(pagarme.calls) == 1


async def test_a_customer_gets_only_so_many_codes_a_day(shop, link_to, real_time_passes):
    subscriber = await link_to(await shop.renew(card="insufficient_funds"))
    for _ in range(CODES_PER_CUSTOMER):
        await subscriber.post("/pix")
        await real_time_passes(minutes=31, poll=False)

    assert ((await subscriber.post("/pix")).status_code, len(await subscriber.codes())) == (429, CODES_PER_CUSTOMER)
    await real_time_passes(hours=14, poll=False)
    assert (await subscriber.get_code())["status"] == "WAITING"


async def test_a_gateway_that_makes_no_code_is_told_to_both_and_may_be_asked_again(pagarme, owing):
    subscriber = await owing()
    pagarme.fail_next(500, path="orders")

    assert (await subscriber.post("/pix")).status_code == 503
    await subscriber.get_code()

    failed, made = await subscriber.codes()
    assert (failed["status"], "answered 500" in failed["failure"], made["status"]) == ("FAILED", True, "WAITING")


@pytest.mark.parametrize(
    "obstacle", ["currency", "pause", "pending", "paid", "expired link", "another invoice", "csrf", "Stripe Billing"]
)
async def test_no_code_is_made(shop, link_to, obstacle):
    card = "insufficient_funds,approved" + ("@9h" if obstacle == "pending" else "")
    subscriber = await link_to(await shop.renew(card=card, currency="USD" if obstacle == "currency" else "BRL"))
    fields = {"another invoice": {"invoice": "in_1"}, "csrf": {"csrf": "1" * 32}}.get(obstacle, {})
    if obstacle == "Stripe Billing":
        await Subscription.filter(id=subscriber.invoice.subscription.id).update(billed_by=BillingSystem.STRIPE_BILLING)
    if obstacle == "pause":
        await shop.mutate("chargingPause")
    if obstacle in ("pending", "paid"):
        await subscriber.invoice.pay()
    if obstacle == "expired link":
        await shop.days_pass(90, outage=True)

    await subscriber.post("/pix", **fields)

    assert await subscriber.codes() == []
    assert ('id="pix"' in (await subscriber.client.get(subscriber.url)).text) == bool(fields)


async def test_a_link_shows_no_other_invoices_code(shop, link_to):
    mine, theirs = [await link_to(await shop.renew(card="insufficient_funds")) for _ in range(2)]
    code = await theirs.get_code()

    await mine.post(f"/pix/{code['id']}/pay")

    assert (await mine.stage(code), await theirs.stage(code)) == ("gone", "waiting")


async def test_turning_pix_off_ends_the_offer_and_still_finds_a_payment(shop, pagarme, owing, real_time_passes):
    subscriber = await owing()
    code = await subscriber.get_code()

    await shop.mutate("gatewayConnect", input={"pagarme": pagarme.keys | {"pix": False}})
    assert 'id="pix"' not in (await subscriber.client.get(subscriber.url)).text
    pagarme.pay_pix(code["text"])
    await real_time_passes(minutes=2)

    assert await subscriber.invoice.status() == "PAID"


async def test_pagarme_serves_pix_while_stripe_takes_the_cards(shop, pagarme, configure, link_to):
    async with counterpart_of("stripe", shop, configure) as stripe:
        token, owner = stripe.card("no_funds", "approved")
        subscriber = await link_to(await shop.renew(card=token, customer={"gatewayCustomerId": owner}))
        code = await subscriber.get_code(tax_id="529.982.247-25", phone="11 91234-5678")
        pagarme.pay_pix(code["text"])

        await shop.days_pass(14)

        assert (await subscriber.invoice.status(), stripe.fake.captures) == ("PAID", [])


async def test_a_code_that_comes_too_late_to_be_polled_for_its_whole_life_is_never_shown(
    owing, real_time_passes, monkeypatch
):
    subscriber, create_pix = await owing(), PagarmeGateway.create_pix

    async def after_a_stall(*arguments):
        await real_time_passes(minutes=20)
        return await create_pix(*arguments)

    monkeypatch.setattr(PagarmeGateway, "create_pix", after_a_stall)
    await subscriber.post("/pix")

    assert [(code["status"], code["text"]) for code in await subscriber.codes()] == [("FAILED", None)]
