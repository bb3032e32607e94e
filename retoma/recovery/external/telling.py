"""What the system that bills a subscription is told at the end of a transition."""

from collections.abc import Iterator

from retoma.gateways.registry import STRIPE
from retoma.outbox.events import EventType
from retoma.outbox.snapshots import Snapshot
from retoma.recovery.book import Book
from retoma.rules.states import (
    BillingSystem,
    InvoiceStatus,
    PaymentPath,
    RecoveryStatus,
    StripeWriteKind,
    SubscriptionStatus,
)
from retoma.store.models import Charge, Invoice, PaymentMethod, Recovery, StripeWrite, Subscription
from retoma.store.models.base import Owned

Kind = StripeWriteKind

_INVOICE_WRITES = {
    EventType.INVOICE_PAID: Kind.MARK_PAID,
    EventType.INVOICE_VOIDED: Kind.VOID,
    EventType.INVOICE_MARKED_UNCOLLECTIBLE: Kind.MARK_UNCOLLECTIBLE,
}


def source_details(book: Book, subscription: Subscription, record: Owned) -> Snapshot:
    """An event's `source`: enough for that system to act without having kept any of Retoma's ids."""
    invoice_id = record.id if isinstance(record, Invoice) else record.__dict__.get("invoice_id")
    invoice = next((invoice for invoice in book.invoices if invoice.id == invoice_id), None)
    card = record if isinstance(record, PaymentMethod) else book.default_card
    is_exhausted = isinstance(record, Recovery) and record.status is RecoveryStatus.EXHAUSTED
    return {
        "system": (subscription.billed_by or "").lower(),
        "shadow": subscription.in_shadow,
        "customer": book.customer.external_id,
        "subscription": subscription.external_id,
        "invoice": invoice and invoice.external_id,
        "card": card and {"gateway": card.gateway, "token": card.token, "customer": card.customer_reference},
        "final_action": book.policy_of(book.recoveries[invoice.id]).final_action.lower()
        if invoice and is_exhausted
        else None,
    }


def queue_stripe_writes(book: Book, subscription: Subscription) -> None:
    """In the transition's own transaction, so that no change is made here and forgotten there."""
    if subscription.billed_by is not BillingSystem.STRIPE_BILLING:
        return
    batch, card = book.batch, book.default_card
    for kind, topic, invoice in (*_invoice_writes(book), *_subscription_writes(book, subscription)):
        took_money = kind is Kind.MARK_PAID and invoice is not None and _is_collected_here(book, invoice)
        # A pause made while live has to be lifted some day, so that write is kept until going live again.
        if took_money or kind is Kind.RESUME or not subscription.in_shadow:
            batch.changes.add(
                StripeWrite.new(
                    organization_id=subscription.organization_id,
                    subscription_id=subscription.id,
                    kind=kind,
                    topic=topic,
                    stripe_subscription_id=subscription.external_id,
                    stripe_invoice_id=invoice and invoice.external_id,
                    card_token=card.token if card and kind is Kind.SET_CARD else None,
                    due_at=batch.real_now,
                    created_at=batch.real_now,
                )
            )


def _is_collected_here(book: Book, invoice: Invoice) -> bool:
    return invoice.paid_via is not PaymentPath.ELSEWHERE or invoice.id in book.batch.collected


def _invoice_writes(book: Book) -> Iterator[tuple[Kind, str, Invoice | None]]:
    found = book.batch.collected
    for invoice in book.invoices:
        if invoice.id in found and invoice.status is InvoiceStatus.PAID:  # even if marked so before, in shadow mode
            yield Kind.MARK_PAID, invoice.id, invoice
    paid_at_stripe = {
        record.invoice_id
        for event_type, record in book.events
        if event_type is EventType.CHARGE_SUCCEEDED and isinstance(record, Charge) and record.gateway == STRIPE
    }
    for event_type, record in book.events:
        is_news_there = not any(record.id in ids for ids in (book.batch.reported, paid_at_stripe, found))
        if is_news_there and event_type in _INVOICE_WRITES and isinstance(record, Invoice):
            yield _INVOICE_WRITES[event_type], record.id, record


def _subscription_writes(book: Book, subscription: Subscription) -> Iterator[tuple[Kind, str, Invoice | None]]:
    before, card, reported = book.batch.changes.before(subscription), book.default_card, book.batch.reported
    if card and card.id != before.payment_method_id and card.id not in reported and card.gateway == STRIPE:
        yield Kind.SET_CARD, "card", None
    if subscription.status is before.status or subscription.id in reported:
        return
    ended = (record for event_type, record in book.events if event_type is EventType.RECOVERY_EXHAUSTED)
    cause = next((book.invoice(record.invoice_id) for record in ended if isinstance(record, Recovery)), None)
    if subscription.status is SubscriptionStatus.CANCELED:
        yield Kind.CANCEL, "status", cause
    elif subscription.status is SubscriptionStatus.UNPAID:
        yield Kind.PAUSE, "status", cause
    elif not before.status.is_live:
        yield Kind.RESUME, "status", None
