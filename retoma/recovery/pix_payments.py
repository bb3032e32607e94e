"""Finding out that a Pix code was paid. Webhooks, polls, card charges and final actions all read it here."""

import asyncio
import logging
from datetime import datetime, timedelta

from retoma.gateways.abilities import PixGateway, PixReply, Unpaid, pix_order
from retoma.gateways.protocol import Approved, Unknown
from retoma.recovery.book import Book, begin_batch, invoice_book
from retoma.recovery.closing import commit
from retoma.recovery.external.closures import is_only_marked_paid
from retoma.recovery.settling import NotSent
from retoma.recovery.transitions import note, take_payment
from retoma.rules.refusal import ErrorCode, Refusal
from retoma.rules.states import PaymentPath, PixStatus, TimelineKind
from retoma.services import Services
from retoma.store import rows
from retoma.store.leases import lease_due
from retoma.store.lookup import find, load_organization, require
from retoma.store.models import ExternalInvoice, FoundPayment, Invoice, Organization, PixCode
from retoma.store.models.pix import PIX_READ_TIMEOUT
from retoma.store.transactions import atomic

BATCH_SIZE = 20
POLL_EVERY = timedelta(minutes=1)
POLL_PAST_EXPIRY = timedelta(minutes=10)  # a payment made in the last second takes a moment to show
# After its expiry, for a code that the gateway will not tell about. A card charge waits for as long as it takes.
WAITED_FOR = PIX_READ_TIMEOUT  # by the final action, emails and a fresh code
READ_AGAIN_AFTER = timedelta(minutes=5)

logger = logging.getLogger(__name__)


async def why_not_charge(services: Services, organization: Organization, invoice_id: str) -> NotSent | None:
    """Before a card charge: None only if none of the invoice's codes has been paid. Never raises."""
    try:
        codes = await rows.select(PixCode, "invoice_id = ? AND text IS NOT NULL", invoice_id)
    except Exception:
        logger.exception("Could not load the Pix codes of invoice %s", invoice_id)
        return NotSent()
    is_paid = any(code.paid_at for code in codes)
    for code in codes:
        if not is_paid and code.poll_at is not None:
            reply = await read_code(services, organization, code)
            is_paid = isinstance(reply, Approved)
            if isinstance(reply, Unknown):
                return NotSent(f"A Pix code of this invoice may have been paid. {reply.detail}", READ_AGAIN_AFTER)
    return NotSent("The invoice has just been paid by Pix.", code=ErrorCode.INVOICE_NOT_OPEN) if is_paid else None


async def read_invoice_codes(services: Services, organization_id: str, invoice_id: str) -> None:
    """Before a manual mark or a void: record a Pix that has already paid `invoice_id`."""
    invoice = await find(Invoice, organization_id, invoice_id)
    if invoice is not None and invoice.has_pix_codes and invoice.status.is_payable:
        await why_not_charge(services, await load_organization(organization_id), invoice.id)


def is_waited_for(services: Services, code: PixCode) -> bool:
    return services.real_now() < code.live_until + WAITED_FOR


async def poll_codes(services: Services, organization_id: str) -> bool:
    """Read one batch of the codes whose turn has come. True if there may be more."""
    if codes := await _lease(services, organization_id):
        organization = await load_organization(organization_id)
        await asyncio.gather(*(read_code(services, organization, code) for code in codes))
    return len(codes) == BATCH_SIZE


async def read_hinted_code(services: Services, organization: Organization, pix_id: str) -> None:
    """A webhook spoke of it. If no poll will follow, a failure is for the gateway to send again."""
    code = await find(PixCode, organization.id, pix_id)
    if code is not None and code.paid_at is None:
        reply = await read_code(services, organization, code)
        if isinstance(reply, Unknown) and code.poll_at is None:
            raise Refusal(ErrorCode.GATEWAY_UNAVAILABLE, reply.detail)


async def read_code(services: Services, organization: Organization, code: PixCode) -> PixReply:
    """Ask the gateway, outside any transaction, and settle what it says. Never raises."""
    asked_at = services.real_now()
    overdue = asked_at - code.live_until
    had_expired = code.status_at(services.now(organization), services.real_now()) is PixStatus.EXPIRED
    try:
        reply = await _ask(services, organization, code)
        if isinstance(reply, Approved):
            await _settle(services, code, reply)
            services.wake(organization.id)
        elif isinstance(reply, Unpaid) and overdue > POLL_PAST_EXPIRY:
            await atomic(rows.execute)("UPDATE pix_code SET poll_at = NULL WHERE id = ?", code.id)
        elif isinstance(reply, Unpaid) and had_expired and not code.has_lapsed:
            await atomic(rows.execute)("UPDATE pix_code SET has_lapsed = TRUE WHERE id = ?", code.id)
        elif isinstance(reply, Unpaid) and not had_expired:
            await atomic(rows.execute)("UPDATE pix_code SET unpaid_at = ? WHERE id = ?", asked_at, code.id)
    except Exception:
        logger.exception("Could not read or settle Pix code %s", code.id)
        return Unknown("The look-up failed in an unforeseen way.")
    return reply


async def _ask(services: Services, organization: Organization, code: PixCode) -> PixReply:
    try:
        gateway = services.gateways.line(organization, code.gateway).gateway
    except Refusal as refusal:
        return Unknown(refusal.message)
    assert isinstance(gateway, PixGateway), "it made the code"
    return await gateway.read_pix(pix_order(code, services.now(organization)))


@atomic
async def _settle(services: Services, code: PixCode, reply: Approved) -> None:
    batch = await begin_batch(services, code.organization_id)
    book, invoice = await invoice_book(batch, code.invoice_id)
    [code] = batch.changes.watch([await require(PixCode, code.organization_id, code.id, lock=True)])
    if code.paid_at is not None:
        return
    code.paid_at, code.reference, code.poll_at = batch.now, reply.reference, None
    made_at = min(code.expires_at, batch.now) if batch.organization.restored_from else None
    if await _explains_manual_mark(book, invoice, code):
        invoice.paid_via = PaymentPath.PIX
        if recovery := book.recoveries.get(invoice.id):
            recovery.recovered_via = PaymentPath.PIX
    else:
        code.is_overpayment = not take_payment(book, invoice, PaymentPath.PIX, code.amount_minor, made_at)
    if code.is_overpayment and (recovery := book.recoveries.get(invoice.id)):
        note(book, recovery, TimelineKind.OVERPAID_BY_PIX)
    await commit(batch)


async def _explains_manual_mark(book: Book, invoice: Invoice, code: PixCode) -> bool:
    """Whether `code` was paid before `invoice` was marked paid by hand, with no other payment on record."""
    if invoice.paid_via is not PaymentPath.ELSEWHERE or invoice.paid_at is None or invoice.paid_at < code.expires_at:
        return False
    if book.subscription is not None and book.subscription.billed_by is not None:
        links = await rows.select(ExternalInvoice, "invoice_id = ?", invoice.id)
        if not all(is_only_marked_paid(invoice, link) for link in links):
            return False
    return not await FoundPayment.exists(organization_id=invoice.organization_id, invoice_id=invoice.id)


async def _lease(services: Services, organization_id: str) -> list[PixCode]:
    now = services.real_now()

    def next_poll(code: PixCode) -> datetime:
        return now + max(POLL_EVERY, (now - code.live_until) / 10)

    return await lease_due(PixCode, organization_id, "poll_at", now, BATCH_SIZE, next_poll)
