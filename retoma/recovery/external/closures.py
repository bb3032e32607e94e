"""Payments, voids and cancellations made in the other system. They have happened, so none is refused."""

from datetime import datetime

from retoma.recovery.book import Book
from retoma.recovery.external.records import subject
from retoma.recovery.transitions import cancel, mark_void, take_payment
from retoma.rules.refusal import invalid
from retoma.rules.states import BillingSystem, InvoiceStatus, PaymentPath, SubscriptionStatus
from retoma.store import rows
from retoma.store.models import EarlyClosure, ExternalInvoice, FoundPayment, Invoice, Subscription

MAX_PAYMENTS = 20
_VOIDED = "(voided)"
_OWN_PAYMENTS = """
    SELECT id, reference FROM charge WHERE invoice_id = ? AND status <> 'FAILED'
    UNION ALL SELECT id, reference FROM pix_code WHERE invoice_id = ?"""


async def follow_payment(book: Book, invoice: Invoice, link: ExternalInvoice, payment_id: str) -> None:
    """Each id counts once. One of Retoma's own is only the other system repeating what it was told."""
    own = {name for row in await rows.query(_OWN_PAYMENTS, invoice.id, invoice.id) for name in row}
    if not invoice.status.is_payable:
        own |= {invoice.id, invoice.payment_intent}
    if payment_id in own or payment_id in link.payment_ids:
        return
    refuse_one_payment_more(link.payment_ids)
    was_marked_paid = is_only_marked_paid(invoice, link)
    link.payment_ids, link.is_waiting = [*link.payment_ids, payment_id], False
    if not was_marked_paid:
        book.batch.reported.add(invoice.id)
        take_payment(book, invoice, PaymentPath.ELSEWHERE, invoice.amount_minor)


def refuse_one_payment_more(payment_ids: list[str]) -> None:
    if len(payment_ids) >= MAX_PAYMENTS:
        raise invalid("payment_id", f"At most {MAX_PAYMENTS} different payments can be reported for one invoice.")


def is_only_marked_paid(invoice: Invoice, link: ExternalInvoice) -> bool:
    """No payment has been named for it, so the first that turns up is taken to be the one."""
    return invoice.paid_via is PaymentPath.ELSEWHERE and not link.payment_ids


def follow_void(book: Book, invoice: Invoice, link: ExternalInvoice) -> None:
    """What Retoma has collected for a voided invoice is an overpayment, whichever of the two came first."""
    book.batch.reported.add(invoice.id)
    link.is_waiting = False
    was_collected = invoice.status is InvoiceStatus.PAID and invoice.paid_via is not PaymentPath.ELSEWHERE
    if invoice.status.is_payable:
        mark_void(book, invoice)
    elif was_collected and _VOIDED not in link.payment_ids:
        link.payment_ids = [*link.payment_ids, _VOIDED]
        take_payment(book, invoice, PaymentPath.ELSEWHERE, invoice.amount_minor)


def follow_cancellation(book: Book, subscription: Subscription, canceled_at: datetime | None = None) -> None:
    """The latest cancellation counts: a late report of a renewal between two of them must not reactivate it."""
    book.batch.reported.add(subscription.id)
    if subscription.status is not SubscriptionStatus.CANCELED:
        cancel(book)
        if canceled_at is not None:
            subscription.canceled_at = subscription.billing_stopped_at = canceled_at
    elif canceled_at is not None:
        subscription.billing_stopped_at = max(subscription.billing_stopped_at or canceled_at, canceled_at)


async def follow_early_closures(
    book: Book, subscription: Subscription, invoice: Invoice, link: ExternalInvoice
) -> None:
    of_invoice = subject(Invoice, invoice.external_id or "")
    subjects = [of_invoice, subject(Subscription, subscription.external_id or "")]
    for closure in await rows.select(
        EarlyClosure, "organization_id = ? AND subject IN ? ORDER BY id", link.organization_id, subjects
    ):
        book.batch.changes.remove(closure)
        if closure.subject != of_invoice:
            follow_cancellation(book, subscription, closure.closed_at)
        elif closure.payment_id is None:
            follow_void(book, invoice, link)
        else:
            await follow_payment(book, invoice, link, closure.payment_id)
            if link.system is BillingSystem.STRIPE_BILLING and await _was_left_by_a_restore(closure):
                book.batch.collected.add(invoice.id)


async def _was_left_by_a_restore(closure: EarlyClosure) -> bool:
    return await FoundPayment.exists(organization_id=closure.organization_id, attempt_id=closure.payment_id)
