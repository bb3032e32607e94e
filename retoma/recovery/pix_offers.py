"""Offering Pix through a subscriber's link. Only `offer_pix` makes a code, and an invoice shows one at a time."""

import asyncio
import logging
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta

from retoma.gateways.abilities import PixGateway, pix_order
from retoma.gateways.history import debt_of
from retoma.gateways.registry import PAGARME
from retoma.gateways.sandbox import SANDBOX
from retoma.gateways.sandbox_pix import pay_code
from retoma.recovery.book import begin_batch
from retoma.recovery.card_swap import payer_of
from retoma.recovery.claims import refuse_unless_payable
from retoma.recovery.pausing import why_nobody_may_pay
from retoma.recovery.pipeline import follow_up
from retoma.recovery.pix_payments import POLL_EVERY, WAITED_FOR, is_waited_for, read_code
from retoma.recovery.quotes import invoice_to_pay
from retoma.recovery.statement import LinkState, Statement, link_book, link_state
from retoma.rules.payers import PayerDetails
from retoma.rules.refusal import ErrorCode, Refusal, invalid
from retoma.rules.states import BillingSystem, LinkKind, PixStatus
from retoma.services import Services
from retoma.store import rows
from retoma.store.lookup import find, require
from retoma.store.models import Customer, Invoice, Organization, PixCode, Subscription
from retoma.store.transactions import atomic, uninterrupted

CURRENCY = "BRL"
LIFETIME = timedelta(minutes=30)
LONGEST_PREPARATION = timedelta(minutes=1)  # by then the gateway has answered, or the process has died
CODES_PER_CUSTOMER = 20
CODE_PERIOD = timedelta(hours=24)
READ_EVERY = timedelta(seconds=5)  # while a page is watching
LONGEST_WAIT_SECONDS = 2

_TAKE_TURN = "UPDATE pix_code SET read_at = ? WHERE id = ? AND read_at = ? RETURNING id"

logger = logging.getLogger(__name__)


def is_pix_offered(services: Services, statement: Statement) -> bool:
    invoice = statement.invoice
    return (
        statement.state is LinkState.OPEN
        and invoice is not None
        and _why_no_pix(services, statement.organization, statement.customer, invoice, statement.subscription) is None
    )


@uninterrupted
async def offer_pix(services: Services, statement: Statement, shown_invoice_id: str, details: PayerDetails) -> PixCode:
    """The invoice's code that is live or may have been paid, or else a fresh one.

    An INVALID refusal's field names a detail to ask the payer for.
    """
    organization = statement.organization
    if unverified := await services.restore_guard.verify(services, organization):
        raise unverified
    for earlier in await _polled_codes(statement.invoice) if statement.invoice else ():
        await _read_if_due(services, organization, earlier)  # it may have been paid in its last second
    code, gateway = await _reserve(services, statement, shown_invoice_id)
    if gateway is None:
        return code
    try:
        payer = payer_of(statement.customer, details)
        debt = debt_of(
            await require(Invoice, organization.id, code.invoice_id), statement.subscription, organization.clock_at
        )
        order = replace(pix_order(code, services.now(organization)), debt=debt)
        offer = await gateway.create_pix(order, payer, LIFETIME)
        if _is_abandoned(code, services.real_now()):  # it could be paid after the last poll
            raise Refusal(ErrorCode.GATEWAY_UNAVAILABLE, "The gateway took too long to make the code.")
    except Refusal as refusal:
        # Even if the gateway did make a code, nobody has seen it, so nobody can pay it.
        await PixCode.filter(id=code.id).update(failure=refusal.message, poll_at=None)
        if refusal.code is ErrorCode.GATEWAY_UNAVAILABLE:
            logger.warning("No Pix code for invoice %s. %s", code.invoice_id, refusal.message)
        raise
    code.reference, code.text = offer.reference, offer.text
    await PixCode.filter(id=code.id).update(reference=code.reference, text=code.text)
    return code


async def watch_pix(services: Services, statement: Statement, pix_id: str) -> tuple[PixCode, Invoice] | None:
    """A code of this link and its invoice, as they stand. However many pages watch, the gateway is asked seldom."""
    organization, link = statement.organization, statement.link
    if (code := await find(PixCode, organization.id, pix_id)) is None:
        return None
    invoice = await require(Invoice, organization.id, code.invoice_id)
    if link.target_id != (invoice.subscription_id if link.kind is LinkKind.PORTAL else invoice.id):
        return None
    if not _is_visible(services, statement, code):
        return None
    if not await _read_if_due(services, organization, code):
        return code, invoice
    return await require(PixCode, organization.id, code.id), await require(Invoice, organization.id, invoice.id)


async def find_open_code(services: Services, statement: Statement) -> PixCode | None:
    """A code that is live or may have been paid, for an invoice that a card given through this link would pay."""
    organization, is_portal = statement.organization, statement.link.kind is LinkKind.PORTAL
    lines = statement.quote.lines if is_portal else statement.quote.invoice_lines
    polled = "invoice_id IN ? AND text IS NOT NULL AND poll_at IS NOT NULL ORDER BY id DESC"
    for code in await rows.select(PixCode, polled, [line.invoice_id for line in lines if line.invoice_id]):
        is_live = pix_status(services, organization, code) is PixStatus.WAITING
        if (is_live or may_have_been_paid(services, organization, code)) and _is_visible(services, statement, code):
            return code
    return None


def _is_visible(services: Services, statement: Statement, code: PixCode) -> bool:
    """An expired link still shows a code created before its expiry, until `WAITED_FOR` after the code's own."""
    if statement.state is not LinkState.EXPIRED:
        return True
    is_recent = services.now(statement.organization) < code.expires_at + WAITED_FOR
    return is_recent and code.created_at <= statement.link.expires_at


def pix_status(services: Services, organization: Organization, code: PixCode) -> PixStatus:
    real_now = services.real_now()
    status = code.status_at(services.now(organization), real_now)
    return PixStatus.FAILED if status is PixStatus.PREPARING and _is_abandoned(code, real_now) else status


def _is_abandoned(code: PixCode, real_now: datetime) -> bool:
    return real_now > code.live_until - LIFETIME + LONGEST_PREPARATION


def may_have_been_paid(services: Services, organization: Organization, code: PixCode) -> bool:
    """It has expired, and the gateway has not said since that it is unpaid."""
    is_open = code.text is not None and code.poll_at is not None and not code.has_lapsed
    return is_open and pix_status(services, organization, code) is PixStatus.EXPIRED and is_waited_for(services, code)


@uninterrupted
async def pay_sandbox_pix(services: Services, organization: Organization, pix_id: str) -> PixCode:
    """Pay as a bank would: whatever has become of the invoice, for as long as the code is live."""
    code = await require(PixCode, organization.id, pix_id)
    if code.gateway != SANDBOX:
        raise invalid("id", "Only a code of the sandbox gateway can be paid here.")
    if (status := pix_status(services, organization, code)) not in (PixStatus.WAITING, PixStatus.PAID):
        raise invalid("id", f"The code cannot be paid: it is {status.lower()}. Ask for a fresh one.")
    await pay_code(pix_order(code, services.now(organization)))
    await read_code(services, organization, code)
    invoice = await require(Invoice, organization.id, code.invoice_id)
    await follow_up(services, organization.id, invoice.subscription_id)
    return await require(PixCode, organization.id, code.id)


@atomic
async def _reserve(services: Services, statement: Statement, invoice_id: str) -> tuple[PixCode, PixGateway | None]:
    """Write the code down before the gateway hears of it. No gateway comes with a code that exists already."""
    batch = await begin_batch(services, statement.organization.id)
    book, organization = await link_book(batch, statement.link.target_id), batch.organization
    invoice = invoice_to_pay(book, statement.link.target_id)
    if invoice is None or invoice.id != invoice_id or link_state(book, statement.link) is not LinkState.OPEN:
        raise Refusal(ErrorCode.INVOICE_NOT_OPEN, "This link no longer pays that invoice.")
    refuse_unless_payable(book, invoice)
    if refusal := _why_no_pix(services, organization, book.customer, invoice, book.subscription):
        raise refusal
    for code in await _polled_codes(invoice):
        is_live = pix_status(services, organization, code) in (PixStatus.PREPARING, PixStatus.WAITING)
        if is_live or may_have_been_paid(services, organization, code):
            return code, None
    recent = PixCode.filter(customer_id=invoice.customer_id, live_until__gt=batch.real_now + LIFETIME - CODE_PERIOD)
    if await recent.count() >= CODES_PER_CUSTOMER:
        raise Refusal(ErrorCode.RATE_LIMITED, "Too many Pix codes have been asked for. Try again tomorrow.")
    name, gateway = pix_gateways(services, organization)[0]
    code = PixCode.new(
        organization_id=organization.id,
        customer_id=invoice.customer_id,
        invoice_id=invoice.id,
        amount_minor=invoice.amount_minor,
        currency=invoice.currency,
        gateway=name,
        expires_at=batch.now + LIFETIME,
        live_until=batch.real_now + LIFETIME,
        read_at=batch.real_now,
        poll_at=batch.real_now + POLL_EVERY,
        created_at=batch.now,
    )
    invoice.has_pix_codes = True
    batch.changes.add(code)
    await batch.changes.flush()
    return code, gateway


async def _polled_codes(invoice: Invoice) -> list[PixCode]:
    return await rows.select(PixCode, "invoice_id = ? AND poll_at IS NOT NULL", invoice.id)


async def _read_if_due(services: Services, organization: Organization, code: PixCode) -> bool:
    now = services.real_now()
    has_just_expired = code.read_at < code.live_until and may_have_been_paid(services, organization, code)
    is_polled = code.text is not None and code.poll_at is not None
    is_due = has_just_expired or (is_polled and now - code.read_at >= READ_EVERY)
    if not is_due or not await atomic(rows.execute)(_TAKE_TURN, now, code.id, code.read_at):
        return False
    with suppress(TimeoutError):  # the read goes on, and the page's next look shows what it found
        await asyncio.wait_for(uninterrupted(read_code)(services, organization, code), LONGEST_WAIT_SECONDS)
    return True


def _why_no_pix(
    services: Services,
    organization: Organization,
    customer: Customer,
    invoice: Invoice,
    subscription: Subscription | None,
) -> Refusal | None:
    if subscription and subscription.billed_by is BillingSystem.STRIPE_BILLING:
        return invalid(None, "Stripe Billing could collect the invoice too, without reading the code first.")
    if invoice.currency != CURRENCY:
        return invalid(None, f"Pix pays only invoices in {CURRENCY}.")
    if refusal := why_nobody_may_pay(organization, customer):
        return refusal
    if not pix_gateways(services, organization):
        return invalid(None, "No gateway with Pix is connected.")
    return None


def pix_gateways(services: Services, organization: Organization) -> list[tuple[str, PixGateway]]:
    """Pagar.me serves Pix even while another gateway takes the cards."""
    found: list[tuple[str, PixGateway]] = []
    for name in dict.fromkeys((organization.gateway or PAGARME, PAGARME)):
        with suppress(Refusal):
            gateway = services.gateways.line(organization, name).gateway
            if isinstance(gateway, PixGateway) and gateway.offers_pix:
                found.append((name, gateway))
    return found
