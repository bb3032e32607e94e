"""Saved cards: references to what a gateway holds."""

import re
from datetime import datetime
from functools import partial

from retoma.accounts.idempotency import Once
from retoma.gateways.protocol import SavedCard
from retoma.gateways.registry import look_at_card
from retoma.outbox.events import EventType, publish
from retoma.rules.cards import card_key
from retoma.rules.refusal import invalid, not_found
from retoma.rules.text import parse_line
from retoma.services import Services
from retoma.store import rows
from retoma.store.changes import Changes
from retoma.store.lookup import find, require_customer
from retoma.store.models import Customer, Organization, PaymentMethod, Subscription

MAX_CARDS_ON_FILE = 100
_CARD_NUMBER = re.compile(r"[0-9][0-9 .-]{11,}")
_LATEST_ON_FILE_FIRST = "customer_id = ? ORDER BY is_on_file DESC, id DESC"


def parse_token(text: str, field: str = "token") -> str:
    token = parse_line(text, field, 2000)
    if _CARD_NUMBER.fullmatch(token):
        raise invalid(field, "That looks like a card number. Give the gateway's reference to the card instead.")
    return token


async def attach_card(
    services: Services, organization: Organization, customer_id: str, token: str, idempotency_key: str | None = None
) -> PaymentMethod:
    once = Once(services, organization.id, PaymentMethod, idempotency_key, [customer_id, token])
    if card := await once.earlier():
        return card
    customer = await require_customer(organization.id, customer_id)
    token = parse_token(token)
    gateway = services.gateways.line(organization).gateway
    in_shadow = await Subscription.exists(customer_id=customer.id, in_shadow=True)
    read = partial(look_at_card, gateway) if in_shadow else gateway.read_card
    saved = await read(token, customer.id, customer.gateway_customer_id)
    if customer.gateway_customer_id is None and saved.customer_reference is not None:
        owners = Customer.filter(organization_id=organization.id, gateway_customer_id=saved.customer_reference)
        if await owners.exclude(id=customer.id).exists():
            raise invalid("token", "That card belongs to another customer.")
    return await once.create(
        lambda: _attach(organization.id, customer.id, gateway.name, saved, services.now(organization))
    )


async def _attach(
    organization_id: str, customer_id: str, gateway: str, saved: SavedCard, now: datetime
) -> PaymentMethod:
    changes = Changes()
    [customer] = changes.watch([await require_customer(organization_id, customer_id)])
    cards = changes.watch(await rows.select(PaymentMethod, _LATEST_ON_FILE_FIRST, customer_id))
    # The same reference is the same saved card: attaching it again must not lift its block.
    card = next((card for card in cards if (card.gateway, card.token) == (gateway, saved.details.token)), None)
    if card is not None and card.is_on_file and not card.is_provisional:
        return card
    if sum(other.is_on_file for other in cards if other is not card) >= MAX_CARDS_ON_FILE:
        raise invalid("customer_id", f"A customer may have at most {MAX_CARDS_ON_FILE} cards. Detach one first.")
    card = card or changes.add(new_card(customer, gateway, saved, now))
    card.is_on_file, card.is_provisional = True, False
    customer.gateway_customer_id = customer.gateway_customer_id or saved.customer_reference
    publish(changes, EventType.PAYMENT_METHOD_ATTACHED, card, now)
    await changes.flush()
    return card


def new_card(customer: Customer, gateway: str, saved: SavedCard, now: datetime) -> PaymentMethod:
    details = saved.details
    return PaymentMethod.new(
        organization_id=customer.organization_id,
        customer_id=customer.id,
        gateway=gateway,
        token=details.token,
        customer_reference=saved.customer_reference,
        card_key=f"{customer.organization_id}:{card_key(details, customer.id)}",
        brand=details.brand,
        last4=details.last4,
        exp_month=details.exp_month,
        exp_year=details.exp_year,
        created_at=now,
    )


async def card_on_file(organization_id: str, customer_id: str, card_id: str) -> PaymentMethod:
    card = await find(PaymentMethod, organization_id, card_id)
    if card is None or not card.is_on_file:
        raise not_found("payment method", "payment_method_id")
    if card.customer_id != customer_id:
        raise invalid("payment_method_id", "That card belongs to another customer.")
    return card
