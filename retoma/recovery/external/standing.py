"""A subscription's card and its suspension. Both sides change them, so Retoma's writes are told from the other's."""

from datetime import timedelta

from retoma.gateways.reports import InvoiceReport
from retoma.outbox.events import EventType
from retoma.recovery.book import Batch, Book
from retoma.recovery.external.reactivation import reactivate_subscription
from retoma.recovery.external.takeover import Links
from retoma.recovery.transitions import set_default_card
from retoma.rules.states import BillingSystem, StripeWriteKind, SubscriptionStatus
from retoma.store.models import ExternalInvoice, PaymentMethod, StripeWrite, Subscription

UNLISTED_CHECK_EVERY = timedelta(days=1)


def newest_of(links: Links) -> ExternalInvoice | None:
    """The one that has the other system's last word on the subscription."""
    return max(links.values(), key=lambda link: (link.as_of, link.id), default=None)


def note_write(batch: Batch, links: Links, write: StripeWrite, card: PaymentMethod | None) -> None:
    """Stripe has taken it. With no digest, the next poll reads the invoice even if the change has been undone."""
    if (newest := newest_of(links)) is None:
        return
    if write.kind is StripeWriteKind.SET_CARD:
        newest.card_token, newest.card_id = write.card_token, card and card.id
        newest.card_set_at, newest.digest = batch.real_now, None
    elif write.kind is StripeWriteKind.PAUSE:
        newest.suspended_at, newest.digest = batch.real_now, None
        newest.check_after = newest.check_after or batch.real_now + UNLISTED_CHECK_EVERY
    elif write.kind is StripeWriteKind.RESUME:
        for link in links.values():
            link.suspended_at = None


def predates_card_write(links: Links, report: InvoiceReport) -> bool:
    return any(link.card_set_at and report.as_of <= link.card_set_at for link in links.values())


async def follow_new_card(book: Book, subscription: Subscription, card: PaymentMethod | None) -> None:
    """The other system's card has changed. One that the merchant has detached leaves the subscription with none."""
    if not subscription.in_shadow and await _is_waiting(subscription, "card"):
        return  # Retoma's is about to replace it
    if card is not None and not card.is_on_file and not card.was_detached:
        card.is_on_file = True
        book.events.append((EventType.PAYMENT_METHOD_ATTACHED, card))
    if card is None or not card.is_on_file:
        set_default_card(book, None)
    else:
        card.is_provisional = False
        book.batch.reported.add(card.id)
        set_default_card(book, card)
    subscription.card_changed_at = None


def predates_card_change(subscription: Subscription, report: InvoiceReport) -> bool:
    """Stripe's reads are ordered by `predates_card_write` instead."""
    changed_at = subscription.card_changed_at
    return report.system is BillingSystem.OTHER and changed_at is not None and report.as_of < changed_at


async def follow_resumption(
    subscription: Subscription, links: Links, report: InvoiceReport, invoice_id: str, *, is_billed_again: bool
) -> None:
    """The system bills what Retoma suspended or canceled. `is_billed_again` means that this invoice shows so."""
    if subscription.status.is_live:
        return
    is_resumed = is_billed_again
    if report.system is BillingSystem.STRIPE_BILLING:
        if not report.subscription.is_billing or await _is_waiting(subscription, "status"):
            return
        # A status set in shadow mode is never written to Stripe, and lasts until another renewal fails.
        suspended_at = max((link.suspended_at for link in links.values() if link.suspended_at), default=None)
        if suspended_at is not None and subscription.status is SubscriptionStatus.UNPAID:
            is_resumed = report.as_of > suspended_at
    if is_resumed:  # for Stripe, this queues the write that clears Retoma's mark
        reactivate_subscription(subscription, links, invoice_id)


async def _is_waiting(subscription: Subscription, topic: str) -> bool:
    return await StripeWrite.exists(subscription_id=subscription.id, topic=topic)
