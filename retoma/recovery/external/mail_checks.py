"""Reads a Stripe invoice before an e-mail about it is sent: the webhook of its payment may have been lost."""

from datetime import datetime

from retoma.gateways.reports import InvoiceReport
from retoma.outbox.mail import AWAITING_STRIPE_READ
from retoma.recovery.external.stripe_sync import try_refresh
from retoma.services import Services
from retoma.store import rows
from retoma.store.lookup import load_organization
from retoma.store.models import Invoice, Notification
from retoma.store.transactions import atomic

READ_FAILED = "The invoice could not be read at Stripe."
_IS_AWAITING = "send_at IS NOT NULL AND is_held AND detail = ?"
_ORGANIZATIONS = f"""
    SELECT organization_id FROM billing_source WHERE system = 'STRIPE_BILLING' AND EXISTS (
        SELECT 1 FROM notification WHERE organization_id = billing_source.organization_id AND {_IS_AWAITING})"""
_RELEASE = f"""
    UPDATE notification SET detail = ?, send_at = coalesce(?, send_at)
    WHERE organization_id = ? AND invoice_id = ? AND {_IS_AWAITING}"""


async def list_organizations_awaiting_reads(services: Services) -> list[str]:
    return [row[0] for row in await rows.query(_ORGANIZATIONS, AWAITING_STRIPE_READ)]


async def read_invoices_for_mail(services: Services, organization_id: str, until: datetime | None = None) -> bool:
    """True if there may be more. After a failed read, the e-mail asks for another when its hold ends."""
    organization = await load_organization(organization_id)
    oldest = f"organization_id = ? AND {_IS_AWAITING} ORDER BY send_at LIMIT 1"
    while found := await rows.select(Notification, oldest, organization_id, AWAITING_STRIPE_READ):
        invoice = await Invoice.get(id=found[0].invoice_id)
        is_read = isinstance(await try_refresh(services, organization, invoice.external_id or ""), InvoiceReport)
        detail, send_at = (None, services.real_now()) if is_read else (READ_FAILED, None)
        await atomic(rows.execute)(_RELEASE, detail, send_at, organization_id, invoice.id, AWAITING_STRIPE_READ)
        if services.is_stopping or (until is not None and services.real_now() >= until):
            return True
    return False
