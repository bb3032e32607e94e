"""What is asked of a provider's real test mode. The default suite puts the same questions to the fakes."""

import asyncio
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import httpx

from retoma.gateways.abilities import Payer, PixOrder
from retoma.gateways.protocol import Approved, CardPageOrder, CardUse, Declined, NotFound
from retoma.rules.money import Money
from retoma.rules.payers import Address, PayerDetails, Phone
from retoma.store.ids import new_id
from tests.support.counterparts import new_order
from tests.support.fake_pagarme import APPROVES, CPF, DECLINES

ADDRESS = Address("Avenida Paulista", "1000", "Bela Vista", "01310100", "São Paulo", "SP")
PATIENCE_SECONDS = 90


async def verify_stripe(gateway, approving_card, declining_card):
    """Each card is a function from a Stripe customer's id to the id of a payment method."""
    assert await gateway.check() is None
    assert await gateway.check_charging() is None
    back = "https://example.com/back"
    page = await gateway.open_card_page(
        CardPageOrder(new_id("cs"), new_id("cus"), None, "Retoma test", "test@example.com", "pt-BR", back, back)
    )
    assert page.url.startswith(gateway.card_page_origins())
    assert await gateway.card_from_page(page.reference) is None
    owner = page.customer_reference
    for card, expected in ((approving_card, Approved), (declining_card, Declined)):
        saved = await gateway.read_card(card(owner), "customer", owner)
        await _charge(gateway, new_order(saved.details.token, owner), expected)
    assert await gateway.look_up(new_order(saved.details.token, owner)) == NotFound()


async def verify_pagarme_cards(gateway):
    assert await gateway.check() is None
    assert await gateway.check_charging() is None
    payer = _new_payer()
    saved = await gateway.exchange_token(await _tokenize(gateway, APPROVES, "123"), payer)
    token, owner = saved.details.token, saved.customer_reference
    assert await gateway.read_card(token, payer.customer_id, owner) == saved

    first = await _charge(gateway, replace(new_order(token, owner), card_use=CardUse.FIRST), Approved)
    await _charge(gateway, replace(new_order(token, owner), series_reference=first.series_reference), Approved)
    await _charge(gateway, new_order(token, owner), Approved)  # as an imported card is: with no first charge to name
    assert await gateway.look_up(new_order(token, owner)) == NotFound()


async def verify_pagarme_decline(gateway):
    """A gateway account's simulator declines by the number, and a PSP account's by the security code."""
    saved = await gateway.exchange_token(await _tokenize(gateway, DECLINES, "612"), _new_payer())
    order = replace(new_order(saved.details.token, saved.customer_reference), card_use=CardUse.FIRST)
    await _charge(gateway, order, Declined)


async def verify_pagarme_pix(gateway, pay=lambda text: None):
    """The real test mode pays a small code by itself."""
    order = PixOrder(new_id("pix"), "org", new_id("in"), Money(4990, "BRL"), None, datetime.now(UTC))
    offer = await gateway.create_pix(order, _new_payer(), timedelta(minutes=30))
    pay(offer.text)
    for known in (order, replace(order, reference=offer.reference)):
        assert await _soon(gateway.read_pix, known, Approved) == Approved(offer.reference)


async def _charge(gateway, order, expected):
    """And find it again without its reference, as after a lost reply."""
    reply = await gateway.charge(order)
    assert isinstance(reply, expected), reply
    assert await _soon(gateway.look_up, order, expected) == reply
    return reply


async def _soon(ask, order, expected):
    for _ in range(PATIENCE_SECONDS // 3):
        if isinstance(reply := await ask(order), expected):
            break
        await asyncio.sleep(3)
    return reply


def _new_payer():
    name = new_id("cus")
    return Payer(name, None, "Retoma test", f"{name}@example.com", PayerDetails(CPF, Phone("11", "912345678"), ADDRESS))


async def _tokenize(gateway, number, cvv):
    card = {"number": number, "holder_name": "Retoma Test", "exp_month": 12, "exp_year": 2040, "cvv": cvv}
    async with httpx.AsyncClient(timeout=30) as browser:
        response = await browser.post(gateway.tokens_url, json={"type": "card", "card": card})
    assert response.is_success, response.text
    return response.json()["id"]
