"""What becomes of a found payment that could not simply be recorded: it was under way, or is in doubt."""

import asyncio
from datetime import timedelta

from retoma.gateways.abilities import PixGateway, PixOrder, PixReply, Unpaid
from retoma.gateways.protocol import Approved, ChargeOrder, Declined, LookUpReply, Unknown
from retoma.recovery.book import Batch
from retoma.recovery.pix_offers import LIFETIME
from retoma.recovery.pix_payments import POLL_PAST_EXPIRY
from retoma.rules.refusal import Refusal, invalid
from retoma.rules.states import FoundPaymentState
from retoma.services import Services
from retoma.store import rows
from retoma.store.leases import lease_due
from retoma.store.lookup import load_organization, lock_organization, require
from retoma.store.models import FoundPayment, Organization
from retoma.store.transactions import atomic
from retoma.upkeep.holds import update_holds
from retoma.upkeep.matching import is_pix, match_batch

BATCH_SIZE = 20
ASK_EVERY = timedelta(minutes=1)
MAY_BE_GIVEN_UP_AFTER = timedelta(days=7)  # one that is still under way, as in an account that has been closed


@atomic
async def resolve_found_payment(services: Services, organization_id: str, payment_id: str) -> FoundPayment:
    """The merchant has put the records right, so its customer may be charged and e-mailed again."""
    batch = Batch.of(services, await lock_organization(organization_id))
    payment = await require(FoundPayment, organization_id, payment_id)
    is_old = batch.real_now - payment.created_at > MAY_BE_GIVEN_UP_AFTER
    is_stuck = is_old and payment.state is FoundPaymentState.UNDER_WAY
    if payment.state is not FoundPaymentState.IN_DOUBT and not is_stuck:
        raise invalid("id", "That payment is not waiting to be reviewed.")
    await _close(batch, payment, FoundPaymentState.RESOLVED)
    return payment


async def ask_again(services: Services, organization_id: str) -> bool:
    """About one batch of those under way. True if there may be more."""
    if payments := await _lease(services, organization_id):
        organization = await load_organization(organization_id)
        await asyncio.gather(*(_follow(services, organization, payment) for payment in payments))
    return len(payments) == BATCH_SIZE


async def _lease(services: Services, organization_id: str) -> list[FoundPayment]:
    now = services.real_now()
    return await lease_due(FoundPayment, organization_id, "ask_at", now, BATCH_SIZE, lambda _: now + ASK_EVERY)


async def _follow(services: Services, organization: Organization, payment: FoundPayment) -> None:
    has_expired = services.real_now() > payment.created_at + LIFETIME + POLL_PAST_EXPIRY
    reply = await _ask(services, organization, payment)
    if isinstance(reply, Approved | Declined) or (isinstance(reply, Unpaid) and has_expired):
        await _conclude(services, payment, is_paid=isinstance(reply, Approved))


async def _ask(services: Services, organization: Organization, payment: FoundPayment) -> LookUpReply | PixReply:
    try:
        gateway = services.gateways.line(organization, payment.gateway).gateway
    except Refusal as refusal:
        return Unknown(refusal.message)
    about, now = (
        (payment.attempt_id, organization.id, payment.told_invoice_id, payment.money),
        services.now(organization),
    )
    if is_pix(payment) and isinstance(gateway, PixGateway):
        return await gateway.read_pix(PixOrder(*about, payment.reference, now))
    return await gateway.look_up(ChargeOrder(*about, "", None, payment.reference, payment.created_at, now))


@atomic
async def _conclude(services: Services, payment: FoundPayment, *, is_paid: bool) -> None:
    """The hold ends in the transaction that records the payment."""
    batch = Batch.of(services, await lock_organization(payment.organization_id))
    payment = await require(FoundPayment, payment.organization_id, payment.id)
    if payment.state is FoundPaymentState.UNDER_WAY:
        payment.is_paid = is_paid
        await _close(batch, payment, FoundPaymentState.NEW if is_paid else FoundPaymentState.NOT_PAID)
        if not batch.organization.awaits_first_reading:  # otherwise the check is still to match it, in its turn
            await match_batch(services, payment.organization_id)


async def _close(batch: Batch, payment: FoundPayment, state: FoundPaymentState) -> None:
    payment.state, payment.ask_at = state, None
    if state is not FoundPaymentState.NEW:
        payment.forget_payer()
    await rows.update([payment], ("state", "ask_at", "is_paid", "customer_reference", "payer_email"))
    await update_holds(batch, [payment])
