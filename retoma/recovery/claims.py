"""Claiming a charge: writing down the intent, under the locks, before any gateway hears of it."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from retoma.gateways.history import debt_of
from retoma.gateways.protocol import CardUse, ChargeOrder
from retoma.recovery.book import Batch, Book
from retoma.recovery.pausing import why_nobody_may_pay
from retoma.rules.card_limits import LOOK_BACK, Attempt, next_allowed_at
from retoma.rules.refusal import ErrorCode, Refusal
from retoma.rules.states import BillingSystem, ChargeOrigin, ChargeStatus
from retoma.store import rows
from retoma.store.models import Charge, Invoice, PaymentMethod

# A charge is never sent later than this after its claim, so a stalled worker cannot wake up and charge.
SEND_WINDOW = timedelta(seconds=10)
_REPLY_SLACK = timedelta(seconds=2)

_RECENT_ATTEMPTS = """
    SELECT card_key, created_at, status, retry_not_before, is_in_flight, payment_method_id,
    CASE WHEN status = 'FAILED' AND NOT is_discounted THEN decline_code END
    FROM charge WHERE card_key IN ? AND created_at > ? ORDER BY card_key, created_at, id"""


@dataclass(slots=True)
class Claim:
    charge: Charge
    order: ChargeOrder
    has_pix_codes: bool
    billed_by: BillingSystem | None
    external_invoice_id: str | None


class Claimer:
    """Makes one batch's claims, and counts them against each card's limits."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.claims: list[Claim] = []
        self.sampled_count = 0
        self._attempts: dict[str, list[Attempt]] = defaultdict(list)
        self._cards_in_flight: set[str] = set()
        self._card_keys_in_flight: set[str] = set()

    @classmethod
    async def of(cls, batch: Batch) -> Claimer:
        claimer = cls(batch)
        keys = {card.card_key for book in batch.books for card in book.cards.values()}
        await rows.lock_names(keys)
        for key, at, status, not_before, in_flight, card_id, code in await rows.query(
            _RECENT_ATTEMPTS, keys, batch.now - LOOK_BACK
        ):
            attempt = Attempt(rows.instant(at), status == "SUCCEEDED", not_before and rows.instant(not_before), code)
            claimer._attempts[key].append(attempt)
            if in_flight:
                claimer._cards_in_flight.add(card_id)
                claimer._card_keys_in_flight.add(key)
        return claimer

    def allowed_at(self, card: PaymentMethod) -> datetime:
        return next_allowed_at(card.brand, self._attempts[card.card_key], self.batch.now, self.batch.zone)

    def list_attempts(self, card: PaymentMethod) -> list[Attempt]:
        return self._attempts[card.card_key]

    def has_attempt_in_flight(self, card: PaymentMethod) -> bool:
        """On any saved card with the same fingerprint."""
        return card.card_key in self._card_keys_in_flight

    def is_busy(self, book: Book, card: PaymentMethod) -> bool:
        """Another subscription's charge is on its way, and its answer may block this card."""
        return any(copy.id in self._cards_in_flight for copy in book.copies_of(card))

    def claim(self, book: Book, invoice: Invoice, card: PaymentMethod, origin: ChargeOrigin, **columns: Any) -> Claim:
        batch = self.batch
        send_by = batch.real_now + SEND_WINDOW
        times = {"send_by": send_by, "reconcile_at": send_by + self._timeout(card) + _REPLY_SLACK}
        charge = new_charge(invoice, card, origin, ChargeStatus.PENDING, created_at=batch.now, **times, **columns)
        charge.is_sampled = origin is ChargeOrigin.RENEWAL and self._is_sampled(invoice, card)
        self.sampled_count += charge.is_sampled
        book.pending = batch.changes.add(charge)
        self._attempts[card.card_key].append(Attempt(batch.now, False, None))
        self._cards_in_flight.add(card.id)
        self._card_keys_in_flight.add(card.card_key)
        order, billed_by = order_for(charge, card, batch.now), book.subscription and book.subscription.billed_by
        order.debt = debt_of(invoice, book.subscription, batch.organization.clock_at)
        self.claims.append(claim := Claim(charge, order, invoice.has_pix_codes, billed_by, invoice.external_id))
        return claim

    def claim_by_hand(
        self, book: Book, invoice: Invoice, card: PaymentMethod | None, origin: ChargeOrigin, **columns: Any
    ) -> Claim:
        """A person's charge: where the schedule would skip or wait, they get a refusal."""
        refuse_unless_payable(book, invoice)
        if book.pending is not None:
            raise _charge_pending()
        refuse_in_shadow(book)
        if refusal := why_nobody_may_pay(self.batch.organization, book.customer):
            raise refusal
        if card is None:
            raise Refusal(ErrorCode.NO_PAYMENT_METHOD, "There is no card to charge.", field="payment_method_id")
        if card.blocked_code is not None:
            message = f"The card ending in {card.last4} is blocked after a hard decline ({card.blocked_code})."
            raise Refusal(ErrorCode.CARD_BLOCKED, f"{message} Use another card.", decline_code=card.blocked_code)
        if (allowed_at := self.allowed_at(card)) > self.batch.now:
            message = f"The card's network allows no more attempts until {allowed_at.isoformat(timespec='seconds')}."
            raise Refusal(ErrorCode.CARD_LIMIT, message, allowed_at=allowed_at)
        return self.claim(book, invoice, card, origin, **columns)

    def _is_sampled(self, invoice: Invoice, card: PaymentMethod) -> bool:
        """A card whose last charge was really declined says nothing about the gateway."""
        if (attempts := self._attempts[card.card_key]) and attempts[-1].decline_code is not None:
            return False
        return invoice.attempt_count == 0 or self.batch.organization.get_circuit_breaker(card.gateway).samples_repeats

    def _timeout(self, card: PaymentMethod) -> timedelta:
        try:
            return self.batch.services.gateways.line(self.batch.organization, card.gateway).gateway.timeout
        except Refusal:
            return timedelta()  # the call will find the same fault, and send nothing


def new_charge(
    invoice: Invoice, card: PaymentMethod, origin: ChargeOrigin, status: ChargeStatus, **more: Any
) -> Charge:
    return Charge.new(
        organization_id=invoice.organization_id,
        customer_id=invoice.customer_id,
        subscription_id=invoice.subscription_id,
        invoice_id=invoice.id,
        amount_minor=invoice.amount_minor,
        currency=invoice.currency,
        payment_method_id=card.id,
        card_key=card.card_key,
        gateway=card.gateway,
        origin=origin,
        status=status,
        **more,
    )


def refuse_unless_payable(book: Book, invoice: Invoice) -> None:
    if not invoice.status.is_payable:
        raise Refusal(ErrorCode.INVOICE_NOT_OPEN, f"The invoice is already {invoice.status.lower()}.", field="id")
    if book.pending is not None and book.pending.invoice_id == invoice.id:
        raise _charge_pending()


def refuse_in_shadow(book: Book) -> None:
    if book.in_shadow:
        raise Refusal(ErrorCode.CHARGING_PAUSED, "Its billing system is in shadow mode, so Retoma leaves it alone.")


def order_for(charge: Charge, card: PaymentMethod, now: datetime) -> ChargeOrder:
    return ChargeOrder(
        charge.id,
        charge.organization_id,
        charge.invoice_id,
        charge.money,
        card.token,
        card.customer_reference,
        charge.reference,
        charge.send_by,
        now,
        _card_use(charge, card),
        card.series_reference,
    )


def _card_use(charge: Charge, card: PaymentMethod) -> CardUse:
    if card.series_reference or charge.origin not in (ChargeOrigin.PORTAL, ChargeOrigin.HOSTED_INVOICE):
        return CardUse.STORED
    return CardUse.FIRST if card.is_on_file or charge.keeps_card else CardUse.ONCE


def _charge_pending() -> Refusal:
    return Refusal(ErrorCode.CHARGE_PENDING, "A charge is pending. Wait until the gateway says what became of it.")
