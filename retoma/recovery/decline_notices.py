"""Emails the decline of a subscriber's own payment when no page showed it."""

from retoma.outbox.mail import new_notification
from retoma.recovery.book import Book, Notice
from retoma.recovery.incident_declines import is_during_incident
from retoma.rules.declines import CONNECTION_ERROR
from retoma.rules.states import ChargeOrigin, LinkKind, NotificationKind, SubscriptionStatus
from retoma.store.models import Charge, Invoice
from retoma.store.models.base import by_id

_LINK_KINDS = {ChargeOrigin.PORTAL: LinkKind.PORTAL, ChargeOrigin.HOSTED_INVOICE: LinkKind.HOSTED_INVOICE}


def will_email_decline(book: Book, invoice: Invoice) -> bool:
    """For the pending charge of `book`, or without one for the subscriber's own charge of `invoice`."""
    if (pending := book.pending) is not None:
        if (charged := by_id(book.invoices).get(pending.invoice_id)) is None:
            return False  # paid another way meanwhile, so the book has not loaded it
        invoice = charged
        is_dunned = pending.origin.is_automatic and (invoice.is_queued or book.active_recovery_of(invoice))
        if pending.origin not in _LINK_KINDS and not is_dunned:
            return False
    is_canceled = book.subscription is not None and book.subscription.status is SubscriptionStatus.CANCELED
    policy = book.policy_of(book.recoveries.get(invoice.id))
    return policy.email_on_failure and bool(book.customer.email) and not is_canceled


def notify_unseen_decline(book: Book, charge: Charge) -> None:
    batch, invoice = book.batch, book.invoice(charge.invoice_id)
    # After `send_by`, the request that claimed the charge may have timed out or crashed.
    if charge.origin not in _LINK_KINDS or (charge.is_attended and batch.real_now <= charge.send_by):
        return
    if not invoice.status.is_payable or not will_email_decline(book, invoice):
        return
    card, recovery = book.cards[charge.payment_method_id], book.active_recovery_of(invoice)
    is_gateway_failure = charge.decline_code == CONNECTION_ERROR or is_during_incident(book, card, charge.raw_decline)
    has_next_attempt = recovery.next_step_at is not None if recovery else invoice.is_queued
    if is_gateway_failure and has_next_attempt and book.usable_card is card:
        return
    if recovery:  # a final action in this transaction turns the notice into its own email
        book.notices[invoice.id] = Notice(NotificationKind.PAYMENT_FAILED, charge.decline_code, card.id)
        return
    batch.changes.add(
        new_notification(
            book.customer,
            NotificationKind.PAYMENT_FAILED,
            batch.now,
            batch.real_now,
            subscription_id=charge.subscription_id,
            invoice_id=invoice.id,
            payment_method_id=charge.payment_method_id,
            charge_id=charge.id,
            decline_code=charge.decline_code,
            link_kind=_LINK_KINDS[charge.origin],
        )
    )
