"""Asks the gateway about charges left pending. It never resends: a resend could charge an invoice paid meanwhile."""

import asyncio
import logging
from collections.abc import Sequence
from datetime import timedelta

from retoma.gateways.protocol import Approved, Declined, LookUpReply, NotFound, Unknown
from retoma.recovery.card_pages import poll_card_pages
from retoma.recovery.circuit_breaker import record_outcomes
from retoma.recovery.claims import order_for
from retoma.recovery.external.charging import look_up_on_invoice, stripe_invoice_ids
from retoma.recovery.pipeline import follow_up
from retoma.recovery.pix_payments import poll_codes
from retoma.recovery.settling import NOTHING_CHARGED, Outcome
from retoma.rules.refusal import ErrorCode, Refusal
from retoma.rules.states import ChargeStatus
from retoma.services import Services
from retoma.store import rows
from retoma.store.leases import lease_due
from retoma.store.lookup import find, load_organization
from retoma.store.models import Charge, Organization, PaymentMethod
from retoma.store.models.accounts import AWAITS_FIRST_READING
from retoma.store.transactions import uninterrupted

BATCH_SIZE = 50
LEASE = timedelta(minutes=1)

logger = logging.getLogger(__name__)


async def organizations_to_reconcile(services: Services) -> list[str]:
    due = f"""
        SELECT organization_id FROM charge WHERE status = 'PENDING' AND reconcile_at <= ?
        UNION SELECT organization_id FROM pix_code WHERE poll_at <= ?
        UNION SELECT organization_id FROM card_setup WHERE poll_at <= ?
        EXCEPT SELECT id FROM organization WHERE {AWAITS_FIRST_READING}"""
    # After a restore, an old decline must not end a recovery before the payments that followed it are known.
    return [row[0] for row in await rows.query(due, *[services.real_now()] * 3)]


@uninterrupted
async def reconcile(services: Services, organization_id: str) -> bool:
    """Ask about a batch each of the charges, Pix codes and card pages that are due. True if there may be more."""
    if await services.is_blocked_by_restore_guard(await load_organization(organization_id)):
        return False
    charges = await _lease(services, organization_id)
    if charges:
        await look_up(services, await load_organization(organization_id), charges)
        services.wake(organization_id)
    has_more = [await poll(services, organization_id) for poll in (poll_codes, poll_card_pages)]
    return any(has_more) or len(charges) == BATCH_SIZE


async def reconcile_hinted(
    services: Services, organization: Organization, charge_id: str, reference: str | None
) -> None:
    """A gateway's webhook spoke of this charge. Even one given up as never charged may turn out to be paid."""
    charge = await find(Charge, organization.id, charge_id)
    if charge is None or charge.status is ChargeStatus.SUCCEEDED:
        return
    if await services.is_blocked_by_restore_guard(organization):
        if charge.status is ChargeStatus.PENDING:
            return  # a poll will settle it
        raise _try_again(Unknown("The database has not been compared with the gateways yet."))
    charge.reference = charge.reference or reference
    [outcome] = await _ask(services, organization, [charge])
    if isinstance(outcome.reply, Unknown):
        if charge.status is ChargeStatus.PENDING:
            return  # the reply or the next poll will settle it
        raise _try_again(outcome.reply)
    if organization.awaits_first_reading and not isinstance(outcome.reply, Approved):
        return  # the poll settles a decline, once the payments that followed it are known
    await record_outcomes(services, organization, [outcome])
    await follow_up(services, organization.id, charge.subscription_id)


async def look_up(services: Services, organization: Organization, charges: Sequence[Charge]) -> None:
    """Restore detection takes a settled charge as proof that nothing older is lost, so it comes first."""
    if not await services.is_blocked_by_restore_guard(organization):
        await record_outcomes(services, organization, await _ask(services, organization, charges))


async def _lease(services: Services, organization_id: str) -> list[Charge]:
    now, pending = services.real_now(), "status = 'PENDING'"
    return await lease_due(Charge, organization_id, "reconcile_at", now, BATCH_SIZE, lambda _: now + LEASE, pending)


async def _ask(services: Services, organization: Organization, charges: Sequence[Charge]) -> list[Outcome]:
    cards = await rows.select_by_id(PaymentMethod, (charge.payment_method_id for charge in charges))
    through = await stripe_invoice_ids(charges)
    return await asyncio.gather(
        *(_ask_about(services, organization, c, cards[c.payment_method_id], through.get(c.id)) for c in charges)
    )


async def _ask_about(
    services: Services, organization: Organization, charge: Charge, card: PaymentMethod, stripe_invoice_id: str | None
) -> Outcome:
    if charge.decline_held_at is not None:
        return Outcome(charge, Declined(charge.reference, charge.raw_decline))
    try:
        line = services.gateways.line(organization, charge.gateway)
        if line.pace is not None:
            await line.pace.wait_turn(urgent=False)
        asked_at, order = services.real_now(), order_for(charge, card, services.now(organization))
        if stripe_invoice_id is None:
            reply: LookUpReply = await line.gateway.look_up(order)
        else:
            reply = await look_up_on_invoice(services, organization, stripe_invoice_id, charge, order)
    except Refusal as refusal:
        return Outcome(charge, Unknown(refusal.message))
    except Exception:
        logger.exception("The look-up of charge %s failed", charge.id)
        return Outcome(charge, Unknown("The look-up failed in an unforeseen way."))
    if not isinstance(reply, NotFound):
        return Outcome(charge, reply)
    margin = line.gateway.not_found_margin
    if margin is None or asked_at > charge.send_by + line.gateway.timeout + margin:
        return Outcome(charge, NOTHING_CHARGED)
    return Outcome(charge, Unknown("The gateway has no trace of the charge yet. It may still turn up."))


def _try_again(unknown: Unknown) -> Refusal:
    """No poll follows a charge that was given up, so the gateway has to send its webhook again."""
    return Refusal(ErrorCode.GATEWAY_UNAVAILABLE, unknown.detail)
