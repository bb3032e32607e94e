"""Invoices. Only automatically collected renewals are ever retried or dunned."""

from datetime import datetime

from retoma.billing.billed_again import hold_if_billed_again
from retoma.billing.subscriptions import require_activated
from retoma.billing.uniqueness import free_external_id
from retoma.outbox.events import EventType, publish
from retoma.rules.money import Money
from retoma.rules.refusal import invalid
from retoma.rules.states import CollectionMethod, InvoiceKind, InvoiceStatus
from retoma.rules.text import parse_metadata, parse_optional_line
from retoma.services import Services
from retoma.store import rows
from retoma.store.changes import Changes
from retoma.store.lookup import require, require_customer
from retoma.store.models import Invoice, Organization, Subscription
from retoma.store.transactions import atomic


def new_renewal(subscription: Subscription, period_start: datetime, period_end: datetime, now: datetime) -> Invoice:
    price = subscription.get_period_price(period_start)
    return Invoice.new(
        organization_id=subscription.organization_id,
        customer_id=subscription.customer_id,
        subscription_id=subscription.id,
        amount_minor=price.minor,
        currency=price.currency,
        description=subscription.description,
        kind=InvoiceKind.RENEWAL,
        collection_method=CollectionMethod.AUTOMATIC,
        status=InvoiceStatus.OPEN,
        period_start=period_start,
        period_end=period_end,
        is_queued=True,
        created_at=now,
    )


@atomic
async def create_invoice(
    services: Services,
    organization: Organization,
    *,
    customer_id: str,
    total: Money,
    kind: InvoiceKind = InvoiceKind.ONE_OFF,
    collection_method: CollectionMethod = CollectionMethod.AUTOMATIC,
    subscription_id: str | None = None,
    external_id: str | None = None,
    description: str | None = None,
    metadata: object = None,
) -> Invoice:
    """The invoice is left open: the merchant charges it, or the customer pays it on its hosted page."""
    if kind is InvoiceKind.RENEWAL and collection_method is CollectionMethod.AUTOMATIC:
        raise invalid("kind", "Retoma creates automatically collected renewals itself, on the billing date.")
    await rows.lock_names([organization.id], shared=True)  # no found payment is being matched
    customer = await require_customer(organization.id, customer_id)
    if subscription_id is not None:
        subscription = await require(Subscription, organization.id, subscription_id, "subscription_id")
        if subscription.customer_id != customer.id:
            raise invalid("subscription_id", "That subscription belongs to another customer.")
        require_activated(subscription)
        if subscription.billed_by is not None:
            raise invalid("subscription_id", "Another system bills that subscription, and makes all of its invoices.")
    now = services.now(organization)
    invoice = Invoice.new(
        organization_id=organization.id,
        customer_id=customer.id,
        subscription_id=subscription_id,
        amount_minor=total.minor,
        currency=total.currency,
        kind=kind,
        collection_method=collection_method,
        status=InvoiceStatus.OPEN,
        description=parse_optional_line(description, "description"),
        metadata=parse_metadata(metadata),
        external_id=await free_external_id(Invoice, organization.id, external_id),
        created_at=now,
    )
    changes = Changes()
    publish(changes, EventType.INVOICE_CREATED, changes.add(invoice), now)
    await changes.flush()
    await hold_if_billed_again(organization.id, [customer.id], now)
    return invoice
