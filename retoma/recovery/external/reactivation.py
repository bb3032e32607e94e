"""A suspended or canceled subscription is live again once its own system bills a later renewal."""

from datetime import datetime

from retoma.recovery.external.takeover import Links
from retoma.rules.reports import Renewal, is_billed_after_stop
from retoma.rules.states import CollectionMethod, InvoiceKind, InvoiceStatus, SubscriptionStatus
from retoma.store import rows
from retoma.store.models import Invoice, Subscription


def is_billed_again(subscription: Subscription, renewal: Renewal) -> bool:
    stopped_at = subscription.billing_stopped_at
    is_stopped = subscription.status in (SubscriptionStatus.UNPAID, SubscriptionStatus.CANCELED)
    return is_stopped and stopped_at is not None and is_billed_after_stop(renewal, subscription.status, stopped_at)


def reactivate_subscription(subscription: Subscription, links: Links, reported_invoice_id: str) -> None:
    """Earlier invoices stay open for manual collection, as the suspension or cancellation left them."""
    subscription.status, subscription.canceled_at = SubscriptionStatus.ACTIVE, None
    for invoice_id, link in links.items():
        if invoice_id != reported_invoice_id:
            link.is_waiting = False


async def has_renewal_after(subscription: Subscription, canceled_at: datetime) -> bool:
    invoices = await rows.select(Invoice, "subscription_id = ? AND created_at > ?", subscription.id, canceled_at)
    return any(
        is_billed_after_stop(
            Renewal(invoice.created_at, invoice.period_start), SubscriptionStatus.CANCELED, canceled_at
        )
        for invoice in invoices
        if invoice.kind is InvoiceKind.RENEWAL
        and invoice.collection_method is CollectionMethod.AUTOMATIC
        and invoice.status is not InvoiceStatus.VOID
    )


async def exclude_waiting_invoices(subscription: Subscription) -> None:
    """The merchant has set it ACTIVE, which also stops the recoveries that shadow mode or a hold had put off."""
    if subscription.billed_by is not None:
        await rows.execute("UPDATE external_invoice SET is_waiting = false WHERE subscription_id = ?", subscription.id)
