"""The one transition by which a reply, a webhook or a poll settles a charge."""

import logging
from collections.abc import Container, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from retoma.gateways.protocol import Approved, ChargeReply, Declined, Fault, Unknown
from retoma.outbox.events import EventType
from retoma.recovery.book import Book, Notice, begin_batch
from retoma.recovery.card_replacement import (
    find_affected_subscription_ids,
    lock_books,
    replace_cards,
    restore_replaced_cards,
)
from retoma.recovery.closing import commit
from retoma.recovery.decline_notices import notify_unseen_decline
from retoma.recovery.downtime import handle_interrupted_last_steps
from retoma.recovery.incident_declines import discount_incident_decline, is_during_incident
from retoma.recovery.transitions import apply_final_action, open_recovery, pass_step, take_payment
from retoma.rules.declines import CONNECTION_ERROR, Block, Decline, DeclineOverrides, RawDecline, read_decline
from retoma.rules.lifecycle import may_update_card
from retoma.rules.policy import OnHardDecline
from retoma.rules.refusal import ErrorCode
from retoma.rules.states import (
    ChargeOrigin,
    ChargeStatus,
    FaultKind,
    InvoiceStatus,
    NotificationKind,
    PaymentPath,
    Reason,
)
from retoma.services import Services
from retoma.store import rows
from retoma.store.models import Charge, Invoice, PaymentMethod, Recovery
from retoma.store.transactions import atomic

NOTHING_CHARGED = Declined(None, RawDecline(CONNECTION_ERROR))
FIRST_LOOK_UP = timedelta(seconds=5)
LONGEST_LOOK_UP_GAP = timedelta(minutes=15)
REST_AFTER_REJECTION = timedelta(hours=1)

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class NotSent:
    """Its send-by time passed while it waited, or a Pix code or another billing system stood in its way."""

    detail: str = "The charge could not be sent in time."
    rest: timedelta | None = None  # before it is tried again
    code: ErrorCode = ErrorCode.GATEWAY_UNAVAILABLE


class Outcome(NamedTuple):
    charge: Charge
    reply: ChargeReply | NotSent


async def settle(
    services: Services, organization_id: str, outcomes: Sequence[Outcome], held_ids: Container[str] = ()
) -> None:
    """One faulty item never rolls back the others: it stays pending, for the reconciler."""
    try:
        await _settle_together(services, organization_id, outcomes, held_ids)
    except Exception:
        if len(outcomes) == 1:
            logger.exception("Could not settle charge %s", outcomes[0].charge.id)
            return
        for outcome in outcomes:
            await settle(services, organization_id, [outcome], held_ids)


@atomic
async def _settle_together(
    services: Services, organization_id: str, outcomes: Sequence[Outcome], held_ids: Container[str]
) -> None:
    batch = await begin_batch(services, organization_id)
    subscription_ids = await find_affected_subscription_ids(
        {charge.payment_method_id for charge, reply in outcomes if isinstance(reply, Declined) or charge.keeps_card}
    )
    subscription_ids.update(charge.subscription_id for charge, _ in outcomes if charge.subscription_id)
    books = await lock_books(batch, subscription_ids, {charge.invoice_id for charge, _ in outcomes})
    book_of = {invoice.id: book for book in books for invoice in book.invoices}
    unanswered = [
        book_of[charge.invoice_id]
        for charge, reply in outcomes
        if isinstance(reply, Unknown) or reply is NOTHING_CHARGED
    ]
    await handle_interrupted_last_steps(batch, unanswered)
    for charge, reply in outcomes:
        book = book_of[charge.invoice_id]
        if book.pending is not None and book.pending.id == charge.id:
            if charge.id in held_ids and isinstance(reply, Declined):
                _hold_decline(book, book.pending, reply)
            else:
                _apply(book, book.pending, reply)
        elif isinstance(reply, Approved):
            # Money moved after all. A late failure, on the other hand, changes nothing.
            for given_up in batch.changes.watch(await rows.select(Charge, "id = ? AND status = 'FAILED'", charge.id)):
                _approve(book, given_up, reply)
    await commit(batch)


def _apply(book: Book, charge: Charge, reply: ChargeReply | NotSent) -> None:
    if isinstance(reply, Fault | NotSent):
        if charge.is_in_flight:
            _withdraw(book, charge, reply)
            return
        reply = NOTHING_CHARGED
    is_first_word = charge.is_in_flight
    if is_first_word:
        _count(book, charge)
    if isinstance(reply, Approved):
        _approve(book, charge, reply)
        if not _belongs_to_latest_save(book, charge):
            _cancel_portal_charges(book)  # the portal promised them only if the pending charge failed
    elif isinstance(reply, Declined):
        if _belongs_to_latest_save(book, charge):
            _cancel_portal_charges(book)  # a save stops at its first decline
        _decline(book, charge, reply)
    else:
        _keep_pending(book, charge, reply)
        if is_first_word:
            book.events.append((EventType.CHARGE_PENDING, charge))


def _hold_decline(book: Book, charge: Charge, reply: Declined) -> None:
    """Keep the charge PENDING with its decline stored, until the circuit breaker has a full sample."""
    if charge.is_in_flight:
        _count(book, charge)
    brand = book.cards[charge.payment_method_id].brand
    write_decline(charge, read_decline(reply.raw, brand, DeclineOverrides()), reply.raw)
    charge.reference = reply.reference or charge.reference
    charge.decline_held_at = charge.decline_held_at or book.batch.now
    charge.pending_reason = "Declined. Waiting for other renewals, to rule out a gateway incident."
    charge.reconcile_at = book.batch.real_now + max(FIRST_LOOK_UP, (book.batch.now - charge.decline_held_at) / 10)


def _withdraw(book: Book, charge: Charge, reply: Fault | NotSent) -> None:
    """It never reached the card, so it leaves no trace: the work that it stood for is due again."""
    book.batch.changes.remove(charge)
    book.pending = None
    invoice, subscription = book.invoice(charge.invoice_id), book.subscription
    is_collectable = invoice.status is InvoiceStatus.OPEN and subscription and may_update_card(subscription.link_status)
    if (
        charge.was_owed
        and is_collectable
        and (charge.origin is ChargeOrigin.PORTAL or book.active_recovery_of(invoice))
    ):
        invoice.owed_charge = invoice.owed_charge or charge.origin
    if subscription and isinstance(reply, Fault) and reply.kind is FaultKind.REJECTED:
        # Perhaps only this request is at fault. Sent again at once, it would keep pausing everyone else.
        subscription.rests_until = book.batch.now + REST_AFTER_REJECTION
    if subscription and isinstance(reply, NotSent) and reply.rest:
        subscription.rests_until = book.batch.now + reply.rest


def _count(book: Book, charge: Charge) -> None:
    charge.is_in_flight = False
    invoice, recovery = book.invoice(charge.invoice_id), book.recoveries.get(charge.invoice_id)
    if recovery and charge.step is not None:
        pass_step(book, recovery, counted=True)
    if recovery and charge.origin.is_automatic:
        recovery.last_charged_at = charge.created_at
    invoice.attempt_count = max(invoice.attempt_count, 1)
    if book.subscription:
        book.subscription.last_charge_at = charge.created_at
        book.subscription.last_charge_status = ChargeStatus.PENDING


def _keep_pending(book: Book, charge: Charge, reply: Unknown) -> None:
    real_now = book.batch.real_now
    charge.is_attended = None
    charge.reference, charge.pending_reason = reply.reference or charge.reference, reply.detail
    charge.reconcile_at = real_now + min(max((real_now - charge.send_by) / 2, FIRST_LOOK_UP), LONGEST_LOOK_UP_GAP)


def _finish(book: Book, charge: Charge, status: ChargeStatus, reference: str | None) -> None:
    charge.status, charge.settled_at, charge.reference = status, book.batch.now, reference or charge.reference
    charge.reconcile_at = charge.pending_reason = charge.decline_held_at = None
    if book.pending is charge:
        book.pending = None
    if book.subscription and book.subscription.last_charge_at == charge.created_at:
        book.subscription.last_charge_status = status


def _approve(book: Book, charge: Charge, reply: Approved) -> None:
    invoice = book.invoice(charge.invoice_id)
    _finish(book, charge, ChargeStatus.SUCCEEDED, reply.reference)
    charge.decline_code = charge.gateway_code = None
    book.events.append((EventType.CHARGE_SUCCEEDED, charge))
    made_at = charge.created_at if book.batch.organization.restored_from else None
    charge.is_overpayment = not take_payment(book, invoice, PaymentPath(charge.origin), charge.amount_minor, made_at)
    card = book.cards[charge.payment_method_id]
    if reply.series_reference:
        card.series_reference = reply.series_reference
    if charge.keeps_card and book.subscription and may_update_card(book.subscription.link_status):
        card.is_on_file = True
        book.events.append((EventType.PAYMENT_METHOD_ATTACHED, card))
        replace_cards(book, card)
    card.replaced_card_ids = None


def _belongs_to_latest_save(book: Book, charge: Charge) -> bool:
    return charge.origin is ChargeOrigin.PORTAL and book.default_card is book.cards[charge.payment_method_id]


def _cancel_portal_charges(book: Book) -> None:
    for invoice in book.invoices:
        if invoice.owed_charge is ChargeOrigin.PORTAL:
            invoice.owed_charge = None


def _decline(book: Book, charge: Charge, reply: Declined) -> None:
    invoice, card, raw = book.invoice(charge.invoice_id), book.cards[charge.payment_method_id], reply.raw
    recovery = book.active_recovery_of(invoice)
    decline = read_decline(raw, card.brand, book.policy_of(recovery).decline_overrides)
    _finish(book, charge, ChargeStatus.FAILED, reply.reference)
    write_decline(charge, decline, raw)
    book.events.append((EventType.CHARGE_FAILED, charge))
    if invoice.status.is_payable:  # a Pix may have paid it meanwhile
        book.events.append((EventType.INVOICE_PAYMENT_FAILED, invoice))
    notify_unseen_decline(book, charge)
    if charge.is_discounted or is_during_incident(book, card, raw):
        discount_incident_decline(book, charge)
        return
    if charge.origin is ChargeOrigin.RENEWAL and invoice.is_queued:
        recovery = open_recovery(book, invoice, decline.code, card, charge.created_at)
        decline = read_decline(raw, card.brand, book.policy.decline_overrides)  # as the chosen policy classes it
    if decline.code == CONNECTION_ERROR:
        return  # not the card's doing, whatever the policy says: nothing is blocked and no dunning email is sent
    block_card(book, card, decline, recovery)
    restore_replaced_cards(book, charge)
    if recovery and charge.origin.is_automatic:
        if book.policy.email_on_failure:
            book.notices[invoice.id] = Notice(NotificationKind.PAYMENT_FAILED, decline.code, card.id)
        if decline.block is not Block.NONE:
            _follow_hard_decline(book, invoice, recovery)


def write_decline(charge: Charge, decline: Decline, raw: RawDecline) -> None:
    charge.decline_code, charge.gateway_code = decline.code, raw.code
    charge.network_code, charge.network_advice = raw.network_code, raw.network_advice
    charge.gateway_advice = raw.gateway_advice
    charge.retry_not_before = charge.created_at + decline.wait if decline.wait else None


def block_card(
    book: Book, card: PaymentMethod, decline: Decline, recovery: Recovery | None, reported_for: datetime | None = None
) -> None:
    """Another system's word may come late, or again. It spares the copies saved after the time it is `reported_for`."""
    for copy in book.copies_of(card):
        if copy is not card and reported_for is not None and copy.created_at > reported_for:
            continue
        if decline.block is Block.FOR_GOOD and (copy.blocked_code is None or copy.blocked_for_recovery_id):
            copy.blocked_code, copy.blocked_for_recovery_id = decline.code, None
        elif decline.block is Block.FOR_THE_RECOVERY and recovery and copy.blocked_code is None:
            copy.blocked_code, copy.blocked_for_recovery_id = decline.code, recovery.id
        else:
            continue
        book.events.append((EventType.PAYMENT_METHOD_UPDATED, copy))


def _follow_hard_decline(book: Book, invoice: Invoice, recovery: Recovery) -> None:
    if (card := book.usable_card) is None:
        if book.policy.on_hard_decline is OnHardDecline.END:
            apply_final_action(book, recovery, Reason.HARD_DECLINE)
    elif card is not book.default_card or recovery.next_step_at is None:  # no step would try the new default card
        invoice.owed_charge = invoice.owed_charge or ChargeOrigin.RETRY
