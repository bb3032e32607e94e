"""Calling the gateway, outside any transaction, and handing each answer on to be settled."""

import logging
from collections.abc import Sequence
from time import perf_counter

from retoma.gateways.protocol import Fault, Unknown
from retoma.recovery.circuit_breaker import record_outcomes
from retoma.recovery.claims import Claim
from retoma.recovery.external.charging import goes_through_stripe_invoice, pay_stripe_invoice, why_not_send
from retoma.recovery.pausing import pause_for_fault
from retoma.recovery.pix_payments import why_not_charge
from retoma.recovery.settling import NotSent, Outcome
from retoma.rules.refusal import Refusal
from retoma.rules.states import FaultKind
from retoma.services import Services
from retoma.store.models import Organization

logger = logging.getLogger(__name__)


async def call_gateway(services: Services, organization: Organization, claim: Claim) -> Outcome:
    """Never raises: whatever goes wrong once the request may have left is an unknown outcome."""
    charge = claim.charge
    try:
        line = services.gateways.line(organization, charge.gateway)
    except Refusal as refusal:
        return Outcome(charge, Fault(FaultKind.NOT_CONNECTED, refusal.message))
    if line.pace is not None:
        await line.pace.wait_turn(urgent=not charge.origin.is_automatic)
    if unverified := await _verify_database(services, organization, charge.id):
        return Outcome(charge, unverified)
    if claim.billed_by and (objection := await why_not_send(services, organization, claim)):
        return Outcome(charge, objection)
    if claim.has_pix_codes and (not_sent := await why_not_charge(services, organization, charge.invoice_id)):
        return Outcome(charge, not_sent)
    if services.real_now() > charge.send_by:
        return Outcome(charge, NotSent())
    started = perf_counter()
    try:
        if claim.billed_by and goes_through_stripe_invoice(claim):
            reply = await pay_stripe_invoice(services, organization, claim)
        else:
            reply = await line.gateway.charge(claim.order)
    except Exception:
        logger.exception("The gateway call for charge %s failed", charge.id)
        reply = Unknown("The call to the gateway failed in an unforeseen way.")
    services.time_charge(charge.gateway, type(reply).__name__.lower(), perf_counter() - started)
    if not isinstance(reply, Fault | NotSent):
        services.restore_guard.record_sent(organization.id, charge.id)
    return Outcome(charge, reply)


async def _verify_database(services: Services, organization: Organization, charge_id: str) -> NotSent | None:
    """Never raises. A database that was restored may lack this invoice's payment, or the claim itself."""
    try:
        refusal = await services.restore_guard.verify(services, organization, charge_id=charge_id)
    except Exception:
        logger.exception("Could not verify the database before charge %s", charge_id)
        return NotSent("The database could not be verified first.")
    return None if refusal is None else NotSent(refusal.message, code=refusal.code)


async def settle_calls(services: Services, organization: Organization, outcomes: Sequence[Outcome]) -> None:
    faults = {charge.gateway: reply for charge, reply in outcomes if isinstance(reply, Fault)}
    for gateway, fault in faults.items():
        try:
            newest_id = max(charge.id for charge, reply in outcomes if isinstance(reply, Fault))
            await services.restore_guard.record_withdrawal(organization.id, newest_id)
            await pause_for_fault(services, organization.id, gateway, fault)
        except Exception:  # the outcomes matter more, and the next call will meet the same fault
            logger.exception("Could not pause the charging of organization %s", organization.id)
    await record_outcomes(services, organization, outcomes)
