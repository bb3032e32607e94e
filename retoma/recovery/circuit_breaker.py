"""Opening and closing a gateway's circuit breaker from charge outcomes, before they are recorded."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

from retoma.gateways.protocol import Approved, Declined
from retoma.recovery.decline_samples import SampledAttempt, count_imminent_renewals, list_sampled_attempts
from retoma.recovery.pausing import unpark
from retoma.recovery.settling import Outcome, settle
from retoma.rules import circuit_breaker as rules
from retoma.rules.circuit_breaker import CircuitBreaker
from retoma.rules.states import ChargeOrigin, ChargeStatus
from retoma.services import Services
from retoma.store import rows
from retoma.store.lookup import load_organization, lock_organization
from retoma.store.models import Charge, Organization, PaymentMethod
from retoma.store.transactions import atomic

type Verdict = tuple[Charge, bool]  # whether the charge got an incident decline

_COLUMNS = ("circuit_breakers", "circuit_probe_at")

logger = logging.getLogger(__name__)


async def record_outcomes(services: Services, organization: Organization, outcomes: Sequence[Outcome]) -> None:
    """Record `outcomes`. An incident decline stays PENDING while the outcomes to come may still open the circuit."""
    held_ids: set[str] = set()
    answered = [
        outcome
        for outcome in outcomes
        if outcome.charge.origin.is_automatic
        and outcome.charge.status is ChargeStatus.PENDING
        and isinstance(outcome.reply, Approved | Declined)
    ]
    # Without the card's brand, any network code is a generic decline: this test only spares the queries.
    if (answered and organization.circuit_probe_at) or any(_is_incident_decline(item, "") for item in answered):
        try:
            held_ids = await _update_circuit_breakers(services, organization.id, answered)
        except Exception:  # recording the outcomes matters more
            logger.exception("Could not update the circuit breakers of organization %s", organization.id)
    await settle(services, organization.id, outcomes, held_ids)


@atomic
async def close_circuits(services: Services, organization_id: str) -> Organization:
    """The merchant's override: the held renewals are charged again, and their declines then count as usual."""
    organization = await lock_organization(organization_id)
    closed = CircuitBreaker(closed_at=services.now(organization))
    for gateway in organization.open_circuits:
        await save_circuit_breaker(services, organization, gateway, closed)
    return organization


async def save_circuit_breaker(
    services: Services, organization: Organization, gateway: str, breaker: CircuitBreaker
) -> None:
    """`organization` is locked exclusively."""
    organization.set_circuit_breaker(gateway, breaker)
    await rows.update([organization], _COLUMNS)
    if breaker.opened_at is None:
        logger.info("Organization %s: the circuit breaker of %s is closed.", organization.id, gateway)
        await unpark(services.now(organization), "organization_id = ?", organization.id)


def _is_incident_decline(outcome: Outcome, brand: str) -> bool:
    return isinstance(outcome.reply, Declined) and rules.is_incident_decline(outcome.reply.raw, brand)


async def _update_circuit_breakers(services: Services, organization_id: str, outcomes: Sequence[Outcome]) -> set[str]:
    """Return the ids of the charges whose declines are to be held."""
    organization = await load_organization(organization_id)
    declined_card_ids = (charge.payment_method_id for charge, reply in outcomes if isinstance(reply, Declined))
    cards = await rows.select_by_id(PaymentMethod, declined_card_ids)
    verdicts: dict[str, list[Verdict]] = defaultdict(list)
    for outcome in outcomes:
        card = cards.get(outcome.charge.payment_method_id)
        has_failed = card is not None and _is_incident_decline(outcome, card.brand)
        verdicts[outcome.charge.gateway].append((outcome.charge, has_failed))
    held_ids = set()
    for gateway, items in verdicts.items():
        if opened_at := organization.get_circuit_breaker(gateway).opened_at:
            for charge, has_failed in items:
                if charge.origin is ChargeOrigin.RENEWAL and charge.created_at > opened_at:
                    await _record_probe(services, charge, has_failed=has_failed)
        elif any(has_failed for _, has_failed in items):
            held_ids |= await _evaluate_sample(services, organization, gateway, items)
    return held_ids


async def _evaluate_sample(
    services: Services, organization: Organization, gateway: str, verdicts: Sequence[Verdict]
) -> set[str]:
    now = services.now(organization)
    attempts = await _list_attempts(organization, gateway, verdicts, now)
    latest_by_card = {item.card_key: item.has_failed for item in reversed(attempts) if not item.is_in_flight}
    if rules.exceeds_threshold(list(latest_by_card.values())):
        await _open_circuit(services, organization.id, gateway)
        return set()
    imminent_count = await count_imminent_renewals(organization.id, now)
    is_growing = imminent_count > 0 or any(item.is_unresolved for item in attempts)
    if not is_growing or len(attempts) + imminent_count < rules.MIN_SAMPLE_SIZE:
        return set()
    healthy = [(item.created_at, item.charge_id) for item in attempts if not item.has_failed and not item.is_unresolved]
    return {
        charge.id
        for charge, has_failed in verdicts
        if has_failed
        and now < (charge.decline_held_at or now) + rules.MAX_HOLD
        and not rules.is_decline_isolated(sum(key > (charge.created_at, charge.id) for key in healthy))
    }


async def _list_attempts(
    organization: Organization, gateway: str, verdicts: Sequence[Verdict], now: datetime
) -> list[SampledAttempt]:
    """The stored attempts, newest first, as they will be once `verdicts` are recorded."""
    since = now - rules.MAX_SAMPLE_AGE
    since = max(since, organization.get_circuit_breaker(gateway).closed_at or since)
    failed = {charge.id: has_failed for charge, has_failed in verdicts}
    return [
        item._replace(has_failed=failed[item.charge_id], is_in_flight=False, is_unresolved=False)
        if item.charge_id in failed
        else item
        for item in await list_sampled_attempts(organization.id, gateway, since)
    ]


@atomic
async def _open_circuit(services: Services, organization_id: str, gateway: str) -> None:
    organization = await lock_organization(organization_id)
    if gateway not in organization.open_circuits:
        logger.warning("Organization %s stops charging at %s: HIGH_DECLINE_RATE.", organization_id, gateway)
        await save_circuit_breaker(services, organization, gateway, rules.open_circuit(services.now(organization)))
        held = "organization_id = ? AND status = 'PENDING' AND gateway = ? AND decline_held_at IS NOT NULL"
        await rows.execute(f"UPDATE charge SET is_discounted = TRUE WHERE {held}", organization_id, gateway)


@atomic
async def _record_probe(services: Services, charge: Charge, *, has_failed: bool) -> None:
    organization = await lock_organization(charge.organization_id)
    if breaker := organization.open_circuits.get(charge.gateway):
        now = services.now(organization)
        breaker = rules.record_probe(breaker, now, has_failed=has_failed, is_unattempted=charge.is_sampled)
        await save_circuit_breaker(services, organization, charge.gateway, breaker)
