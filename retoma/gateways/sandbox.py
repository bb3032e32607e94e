"""Test mode. Like the worst real gateway it does not deduplicate: a resend is a second capture."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta

from retoma.gateways.abilities import Payer, PixOffer, PixOrder, PixReply
from retoma.gateways.attempts import AttemptPage
from retoma.gateways.history import NO_DEBT, Payment, PaymentPage, debt_of
from retoma.gateways.protocol import (
    Approved,
    CardPage,
    CardPageOrder,
    ChargeOrder,
    ChargeReply,
    Declined,
    Fault,
    Hint,
    LookUpReply,
    NotFound,
    SavedCard,
    Unknown,
)
from retoma.gateways.sandbox_cards import APPROVED, TIMEOUT_CHARGED, TIMEOUT_LOST, decline_of, new_card, step_of
from retoma.gateways.sandbox_pix import offer_for, read_code
from retoma.rules.money import Money
from retoma.rules.refusal import invalid
from retoma.store import rows
from retoma.store.ids import first_id_at, made_at, new_id
from retoma.store.lookup import load_organization
from retoma.store.models import Invoice, SandboxEntry
from retoma.store.transactions import atomic

SANDBOX = "sandbox"
_CLOSED = "closed"
_PAGE_SIZE = 500
_CAPTURED = (APPROVED, TIMEOUT_CHARGED)
_CHARGES_BY_CARD = f"""
    SELECT card_token, count(*) FROM sandbox_entry
    WHERE card_token IN ? AND outcome <> '{_CLOSED}' GROUP BY card_token"""


class SandboxGateway:
    name = SANDBOX
    timeout = timedelta(seconds=1)
    not_found_margin: timedelta | None = None
    charges_per_second: float | None = None
    offers_pix = True

    def __init__(self, now: Callable[[], datetime]) -> None:
        self._now = now
        self._arrivals: list[ChargeOrder] = []
        self._entries: asyncio.Task[list[SandboxEntry]] | None = None

    async def charge(self, order: ChargeOrder) -> ChargeReply:
        """Requests that arrive together share one commit of the ledger."""
        if self._entries is None:
            self._entries = asyncio.create_task(self._record_arrivals())
        index = len(self._arrivals)
        self._arrivals.append(order)
        entry = (await asyncio.shield(self._entries))[index]
        if entry.outcome in (TIMEOUT_CHARGED, TIMEOUT_LOST, _CLOSED):
            return Unknown("The sandbox did not answer in time.")
        return _outcome(entry, order.business_now)

    async def _record_arrivals(self) -> list[SandboxEntry]:
        orders, self._arrivals, self._entries = self._arrivals, [], None
        return await _record(orders)

    async def look_up(self, order: ChargeOrder) -> LookUpReply:
        entry = await _find_or_close(order)
        return NotFound() if entry.outcome in (TIMEOUT_LOST, _CLOSED) else _outcome(entry, order.business_now)

    async def list_payments(self, organization_id: str, since: datetime, cursor: str | None) -> PaymentPage:
        """The ledger shares the invoices' database, so it has no need of tags."""
        following = f"id > ? AND organization_id = ? AND outcome IN ? ORDER BY id LIMIT {_PAGE_SIZE}"
        after = cursor or first_id_at(SandboxEntry.prefix, since)
        entries = await rows.select(SandboxEntry, following, after, organization_id, _CAPTURED)
        invoices = await rows.select_by_id(Invoice, (entry.invoice_id for entry in entries))
        now = (await load_organization(organization_id)).clock_at or self._now()
        payments = [_payment(entry, invoices.get(entry.invoice_id), now) for entry in entries]
        return PaymentPage(payments, entries[-1].id if len(entries) == _PAGE_SIZE else None)

    async def list_attempts(self, since: datetime, cursor: str | None) -> AttemptPage:
        """The ledger is restored with the database, so it never has an attempt that the database lacks."""
        return AttemptPage([], None)

    async def find_attempt(self, attempt_id: str, reference: str | None) -> None:
        return None

    async def check(self) -> Fault | None:
        return None

    async def read_card(self, token: str, customer_id: str, customer_reference: str | None) -> SavedCard:
        return SavedCard(new_card(token, new_id("card"), self._now().year + 10), None)

    async def create_pix(self, order: PixOrder, payer: Payer, lifetime: timedelta) -> PixOffer:
        return offer_for(order)

    async def read_pix(self, order: PixOrder) -> PixReply:
        return await read_code(order)

    async def open_card_page(self, order: CardPageOrder) -> CardPage:
        raise invalid(None, "The sandbox has no card page of its own.")

    async def card_from_page(self, reference: str) -> SavedCard | None:
        return None

    def card_page_origins(self) -> tuple[str, ...]:
        return ()

    def read_webhook(self, body: bytes, headers: Mapping[str, str]) -> Hint | None:
        raise invalid(None, "The sandbox sends no webhooks.")

    async def close(self) -> None:
        pass


async def sandbox_captures(organization_id: str, invoice_id: str) -> list[Money]:
    entries = await rows.select(SandboxEntry, "invoice_id = ? ORDER BY id", invoice_id)
    return [
        Money(entry.amount_minor, entry.currency)
        for entry in entries
        if entry.organization_id == organization_id and entry.outcome in _CAPTURED
    ]


async def next_sandbox_answer_at(organization_id: str, now: datetime) -> datetime | None:
    """When the first charge that is still processing will have its outcome."""
    pending = "SELECT invoice_id FROM charge WHERE status = 'PENDING' AND organization_id = ?"
    processing = await rows.select(SandboxEntry, f"invoice_id IN ({pending}) AND known_at > ?", organization_id, now)
    return min((entry.known_at for entry in processing), default=None)


def _payment(entry: SandboxEntry, invoice: Invoice | None, now: datetime) -> Payment:
    debt, amount = debt_of(invoice) if invoice else NO_DEBT, Money(entry.amount_minor, entry.currency)
    return Payment(entry.id, entry.charge_id, entry.invoice_id, debt, amount, made_at(entry.id), entry.known_at <= now)


def _outcome(entry: SandboxEntry, now: datetime) -> Approved | Declined | Unknown:
    if entry.known_at > now:
        return Unknown("The sandbox is still processing the charge.", entry.id)
    return Approved(entry.id) if entry.outcome in _CAPTURED else Declined(entry.id, decline_of(entry.outcome))


@atomic
async def _record(orders: Sequence[ChargeOrder]) -> list[SandboxEntry]:
    tokens = {order.card_token for order in orders}
    await rows.lock_names(tokens)
    charges_so_far = dict.fromkeys(tokens, 0) | dict(map(tuple, await rows.query(_CHARGES_BY_CARD, tokens)))
    closed = await rows.select(SandboxEntry, f"card_token IN ? AND outcome = '{_CLOSED}'", tokens)
    closed_ids = {entry.charge_id for entry in closed}
    entries = []
    for order in orders:
        if order.charge_id in closed_ids:
            entries.append(_entry(order, _CLOSED))
            continue
        step = step_of(order.card_token, charges_so_far[order.card_token])
        charges_so_far[order.card_token] += 1
        entries.append(_entry(order, step.outcome, step.processing))
    await rows.insert(entries)
    return entries


@atomic
async def _find_or_close(order: ChargeOrder) -> SandboxEntry:
    """Closing an unseen id for good is what makes "not found" final."""
    await rows.lock_names([order.card_token])
    if seen := await rows.select(SandboxEntry, "invoice_id = ? AND charge_id = ?", order.invoice_id, order.charge_id):
        return next((entry for entry in seen if entry.outcome in _CAPTURED), seen[0])
    entry = _entry(order, _CLOSED)
    await rows.insert([entry])
    return entry


def _entry(order: ChargeOrder, outcome: str, processing: timedelta = timedelta()) -> SandboxEntry:
    return SandboxEntry.new(
        organization_id=order.organization_id,
        created_at=order.business_now,
        charge_id=order.charge_id,
        invoice_id=order.invoice_id,
        card_token=order.card_token,
        amount_minor=order.amount.minor,
        currency=order.amount.currency,
        outcome=outcome,
        known_at=order.business_now + processing,
    )
