"""What a customer's own app may know and do. It is told nothing that the portal would not tell them."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from retoma.accounts.links import Link
from retoma.billing import listing
from retoma.recovery.book import Batch, invoice_book
from retoma.recovery.quotes import list_invoices_to_charge
from retoma.recovery.subscription_controls import create_portal_link
from retoma.rules.declines import subscriber_reason
from retoma.rules.language import Language
from retoma.rules.lifecycle import link_for_invoice
from retoma.rules.refusal import ErrorCode, Refusal, not_found
from retoma.rules.states import ChargeStatus, LinkKind, RecoveryStatus
from retoma.services import Services
from retoma.store import rows
from retoma.store.lookup import find
from retoma.store.models import Charge, Customer, Invoice, Organization, Recovery, Subscription

LINK_LIFETIME = timedelta(hours=1)  # a short-lived token must not buy a long-lived link
MAX_FAILED_INVOICES = 50

_DORMANT = "(in_shadow OR pending_import_id IS NOT NULL)"  # another system still speaks to the subscriber


@dataclass(frozen=True, slots=True)
class RecoveryState:
    status: RecoveryStatus
    reason: str
    next_attempt_at: datetime | None
    ends_at: datetime
    is_processing: bool


async def own_subscriptions(customer: Customer) -> list[Subscription]:
    return await rows.select(Subscription, f"customer_id = ? AND NOT {_DORMANT} ORDER BY id", customer.id)


def own_invoices(customer: Customer) -> listing.Listing[Invoice]:
    awake = f"NOT EXISTS (SELECT 1 FROM subscription WHERE id = invoice.subscription_id AND {_DORMANT})"
    return listing.invoices(customer.organization_id, customer_id=customer.id).where(awake)


async def failed_invoices(customer: Customer) -> list[Invoice]:
    """Those worth a banner: nobody who has been cancelled, or whom the merchant chose to leave alone, gets one."""
    pursued = """status = 'OPEN'
        AND EXISTS (SELECT 1 FROM recovery WHERE invoice_id = invoice.id AND status <> 'STOPPED')
        AND EXISTS (SELECT 1 FROM subscription WHERE id = invoice.subscription_id AND status <> 'CANCELED')"""
    return (await own_invoices(customer).where(pursued).page(MAX_FAILED_INVOICES)).records


async def recovery_states(invoices: Sequence[Invoice], language: Language) -> list[RecoveryState | None]:
    ids = [invoice.id for invoice in invoices]
    charges = await rows.select(Charge, "invoice_id IN ? ORDER BY id", ids)
    processing = {charge.invoice_id for charge in charges if charge.status is ChargeStatus.PENDING}
    declines = {c.invoice_id: c.decline_code for c in charges if c.decline_code not in (None, "connection_error")}
    states = {
        recovery.invoice_id: RecoveryState(
            recovery.status,
            subscriber_reason(declines.get(recovery.invoice_id) or recovery.decline_code, language),
            recovery.next_step_at if recovery.status is RecoveryStatus.RETRYING else None,
            recovery.ends_at,
            recovery.invoice_id in processing,
        )
        for recovery in await rows.select(Recovery, "invoice_id IN ?", ids)
    }
    return list(map(states.get, ids))


async def create_own_link(services: Services, organization: Organization, customer_id: str, record_id: str) -> Link:
    """To the page that changes a subscription's card, or to the one that pays an invoice."""
    model: type[Subscription | Invoice] = Subscription if Link.kind_of(record_id) is LinkKind.PORTAL else Invoice
    record = await find(model, organization.id, record_id)
    if record is None or record.customer_id != customer_id:
        raise not_found("subscription or invoice")
    if isinstance(record, Subscription):
        target_id = (await create_portal_link(services, organization, record_id)).target_id
    else:
        target_id = await _page_that_pays(Batch.of(services, organization), record_id)
    return Link(target_id, services.now(organization) + LINK_LIFETIME)


async def _page_that_pays(batch: Batch, invoice_id: str) -> str:
    book, invoice = await invoice_book(batch, invoice_id)
    if book.in_shadow:
        raise not_found("subscription or invoice")
    if not invoice.status.is_payable:
        raise Refusal(ErrorCode.INVOICE_NOT_OPEN, f"The invoice is {invoice.status.lower()}.", field="id")
    # The portal will do only for an invoice that a save there charges.
    if (subscription := book.subscription) and (recovery := book.recoveries.get(invoice.id)):
        wanted = book.policy_of(recovery).link_destination
        is_portal = link_for_invoice(wanted, subscription.link_status, invoice.status) is LinkKind.PORTAL
        if is_portal and invoice in list_invoices_to_charge(book, subscription.id):
            return subscription.id
    return invoice.id
