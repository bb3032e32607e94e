"""What is going wrong in an organization that a person should look at."""

from dataclasses import dataclass
from datetime import timedelta

from retoma.billing import listing
from retoma.billing.imports.records import list_waiting_imports
from retoma.outbox.mail import missing_mail_settings
from retoma.outbox.webhooks.endpoints import endpoints_of
from retoma.rules.states import ChargeStatus, DeliveryState, FoundPaymentState
from retoma.rules.webhooks import DisabledReason
from retoma.services import Services
from retoma.store import rows
from retoma.store.models import (
    BillingSource,
    Charge,
    Import,
    Invoice,
    Notification,
    Organization,
    StripeWrite,
    WebhookEndpoint,
)

STUCK_AFTER = timedelta(minutes=30)
PIX_UNREAD_AFTER = timedelta(days=1)  # past the code's expiry
OVERPAYMENTS_SHOWN_FOR = timedelta(days=60)  # Retoma never hears of the refund
BOUNCES_SHOWN_FOR = timedelta(days=7)


@dataclass(frozen=True, slots=True)
class Attention:
    """A pause, and a missing gateway, are on the organization itself."""

    lapsed_recoveries: int
    doubted_payments: int
    stuck_charges: int
    unread_pix_invoices: int
    overpaid_invoices: int
    missing_mail_settings: list[str]
    delayed_email: Notification | None
    refused_emails: int
    failing_endpoints: list[WebhookEndpoint]
    billing_sources: list[BillingSource]
    failing_stripe_write: StripeWrite | None
    waiting_imports: list[Import]


def stuck_charges(services: Services, organization: Organization) -> listing.Listing[Charge]:
    pending = listing.charges(organization.id, status=ChargeStatus.PENDING)
    # Either clock will do: a test clock stands still, or leaps.
    since = (services.now(organization) - STUCK_AFTER, services.real_now() - STUCK_AFTER)
    return pending.where("(created_at < ? OR send_by < ?)", *since)


def invoices_with_unread_pix(services: Services, organization: Organization) -> listing.Listing[Invoice]:
    return by_unread_pix(services, listing.invoices(organization.id), is_unread=True)


def by_unread_pix(
    services: Services, invoices: listing.Listing[Invoice], *, is_unread: bool | None
) -> listing.Listing[Invoice]:
    """No card is charged for such an invoice, and what its subscription owes next waits behind that charge."""
    if is_unread is None:
        return invoices
    unread = """
        status IN ('OPEN', 'UNCOLLECTIBLE') AND id IN (SELECT invoice_id FROM pix_code
        WHERE organization_id = ? AND poll_at IS NOT NULL AND text IS NOT NULL AND live_until < ?)"""
    expired_by = services.real_now() - PIX_UNREAD_AFTER
    condition = unread if is_unread else f"NOT ({unread})"
    return invoices.where(condition, invoices.organization_id, expired_by, narrow=is_unread)


def recent_overpayments(services: Services, organization: Organization) -> listing.Listing[Invoice]:
    since = services.now(organization) - OVERPAYMENTS_SHOWN_FOR
    return listing.invoices(organization.id, overpaid=True).where(
        "coalesce(overpaid_at, paid_at, created_at) > ?", since
    )


async def needs_attention(services: Services, organization: Organization) -> Attention:
    refused = listing.notifications(organization.id, state=DeliveryState.FAILED)
    delayed = "organization_id = ? AND send_at IS NOT NULL AND attempts > 0 ORDER BY send_at DESC LIMIT 1"
    return Attention(
        lapsed_recoveries=await listing.recoveries(organization.id, awaits_merchant=True).count(),
        doubted_payments=await listing.found_payments(organization.id, FoundPaymentState.IN_DOUBT).count(),
        stuck_charges=await stuck_charges(services, organization).count(),
        unread_pix_invoices=await invoices_with_unread_pix(services, organization).count(),
        overpaid_invoices=await recent_overpayments(services, organization).count(),
        missing_mail_settings=missing_mail_settings(services, sandbox=organization.is_sandbox),
        delayed_email=next(iter(await rows.select(Notification, delayed, organization.id)), None),
        refused_emails=await refused.created(services.now(organization) - BOUNCES_SHOWN_FOR, None).count(),
        billing_sources=await BillingSource.filter(organization_id=organization.id).order_by("id"),
        failing_stripe_write=await StripeWrite.filter(organization_id=organization.id, attempts__gt=1).first(),
        waiting_imports=await list_waiting_imports(organization.id),
        failing_endpoints=[
            endpoint
            for endpoint in await endpoints_of(organization.id)
            if (endpoint.failing_since or endpoint.disabled_at)
            and endpoint.disabled_reason is not DisabledReason.MERCHANT_DECISION
        ],
    )
