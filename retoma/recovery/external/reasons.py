"""Why a report opened no recovery, or matched no record."""

from enum import auto

from retoma.recovery.book import Book
from retoma.rules.states import CollectionMethod, InvoiceKind, InvoiceStatus, Named, SubscriptionStatus
from retoma.store.models import Invoice, Subscription


class ReportReason(Named):
    INVOICE_PAID = auto()
    INVOICE_VOID = auto()
    NOT_A_RENEWAL = auto()
    NOT_AUTOMATIC = auto()
    SUBSCRIPTION_CANCELED = auto()
    SUBSCRIPTION_SUSPENDED = auto()
    SHADOW_MODE = auto()
    ALREADY_IN_RECOVERY = auto()
    RECOVERY_ENDED = auto()
    QUEUED = auto()
    LEFT_FOR_MANUAL_COLLECTION = auto()
    UNKNOWN_INVOICE = auto()
    UNKNOWN_SUBSCRIPTION = auto()
    BILLED_AFTER_CANCELLATION = auto()


def explain_no_recovery(book: Book, subscription: Subscription, invoice: Invoice, *, is_waiting: bool) -> ReportReason:
    """The first reason that applies to a failure report that opened no recovery."""
    recovery = book.recoveries.get(invoice.id)
    is_active = recovery is not None and recovery.status.is_active
    conditions = {
        ReportReason.INVOICE_PAID: invoice.status is InvoiceStatus.PAID,
        ReportReason.INVOICE_VOID: invoice.status is InvoiceStatus.VOID,
        ReportReason.NOT_A_RENEWAL: invoice.kind is not InvoiceKind.RENEWAL,
        ReportReason.NOT_AUTOMATIC: invoice.collection_method is not CollectionMethod.AUTOMATIC,
        ReportReason.SUBSCRIPTION_CANCELED: subscription.status is SubscriptionStatus.CANCELED,
        ReportReason.SUBSCRIPTION_SUSPENDED: subscription.status is SubscriptionStatus.UNPAID,
        ReportReason.SHADOW_MODE: subscription.in_shadow and (is_waiting or is_active or invoice.is_queued),
        ReportReason.ALREADY_IN_RECOVERY: is_active,
        ReportReason.RECOVERY_ENDED: recovery is not None,
        ReportReason.QUEUED: invoice.is_queued,
    }
    return next((reason for reason, applies in conditions.items() if applies), ReportReason.LEFT_FOR_MANUAL_COLLECTION)
