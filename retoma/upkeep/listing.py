"""Reading a gateway's list of payments, and writing down those that the database has no attempt for."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from retoma.gateways.history import Payment, PaymentPage
from retoma.rules.states import FoundPaymentState
from retoma.rules.text import sought_email_key
from retoma.services import Services
from retoma.store import rows
from retoma.store.models import Charge, Customer, FoundPayment, Organization, PixCode

CLOCK_MARGIN = timedelta(hours=1)  # between this machine's and the gateway's


async def list_page(
    services: Services, organization: Organization, gateway: str, since: datetime, cursor: str | None
) -> PaymentPage:
    line = services.gateways.line(organization, gateway)
    if line.pace is not None:
        await line.pace.wait_turn(urgent=False)
    return await line.gateway.list_payments(organization.id, since - CLOCK_MARGIN, cursor)


async def write_down(organization_id: str, gateway: str, payments: Sequence[Payment]) -> None:
    """Under the organization's exclusive lock. Safe to repeat."""
    ids = [payment.attempt_id for payment in payments]
    known = (await rows.select_by_id(Charge, ids)).keys() | (await rows.select_by_id(PixCode, ids)).keys()
    new = {payment.reference: payment for payment in payments if payment.attempt_id not in known}
    for seen in await rows.select(FoundPayment, "organization_id = ? AND reference IN ?", organization_id, new.keys()):
        del new[seen.reference]
    found = [_found(organization_id, gateway, payment) for payment in new.values()]
    payers = await rows.select_by_id(Customer, (payment.told_customer_id for payment in found))
    for payment in found:
        if (payer := payers.get(payment.told_customer_id or "")) and payer.erased_at:
            payment.forget_payer()
    await rows.insert(found)


def _found(organization_id: str, gateway: str, payment: Payment) -> FoundPayment:
    debt = payment.debt
    return FoundPayment.new(
        organization_id=organization_id,
        gateway=gateway,
        reference=payment.reference,
        amount_minor=payment.amount.minor,
        currency=payment.amount.currency,
        attempt_id=payment.attempt_id,
        told_invoice_id=payment.invoice_id,
        state=FoundPaymentState.NEW,
        is_paid=payment.is_paid,
        created_at=payment.made_at.astimezone(UTC),
        paid_from=(debt.clock_at or payment.made_at).astimezone(UTC) if payment.is_paid else None,
        subscription_id=debt.subscription_id,
        period_start=debt.period_start,
        external_id=debt.external_id,
        stopped_as=debt.stopped_as,
        told_customer_id=debt.customer_id,
        customer_reference=payment.customer_reference,
        payer_email=payment.payer_email and sought_email_key(payment.payer_email),
    )
