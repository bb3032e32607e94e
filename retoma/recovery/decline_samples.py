"""Queries on the renewal attempts that the circuit breaker samples."""

from datetime import datetime, timedelta
from typing import NamedTuple

from retoma.rules.circuit_breaker import INCIDENT_CODES, MAX_HOLD, MAX_SAMPLE_SIZE, MIN_SAMPLE_SIZE, is_healthy
from retoma.store import rows

HEALTH_TTL = timedelta(minutes=1)
MAX_HISTORY = 1000  # above the most charges that a worker has in flight
MAX_DUE_SCAN = 400

_SAMPLED = "FROM charge WHERE organization_id = ? AND is_sampled AND created_at >= ?"
_HISTORY = f"""
    SELECT id, created_at, card_key, decline_code, is_in_flight, status = 'PENDING' AND decline_code IS NULL
    {_SAMPLED} AND gateway = ? AND NOT is_discounted ORDER BY created_at DESC, id DESC LIMIT {MAX_HISTORY}"""
_LATEST_ANSWERED = f"""
    SELECT decline_code {_SAMPLED} AND NOT is_in_flight ORDER BY created_at DESC, id DESC LIMIT {MIN_SAMPLE_SIZE}"""
_IMMINENT = f"""
    SELECT count(*) FROM (
        SELECT id, next_period_at FROM subscription WHERE organization_id = ? AND due_at <= ?
        ORDER BY due_at LIMIT {MAX_DUE_SCAN}) AS due
    WHERE next_period_at <= ? OR EXISTS (SELECT 1 FROM invoice WHERE subscription_id = due.id AND is_queued)"""


class SampledAttempt(NamedTuple):
    charge_id: str
    created_at: datetime
    card_key: str
    has_failed: bool  # with an incident decline
    is_in_flight: bool
    is_unresolved: bool  # in flight, or pending at the gateway


async def list_sampled_attempts(organization_id: str, gateway: str, since: datetime) -> list[SampledAttempt]:
    """Newest first."""
    return [
        SampledAttempt(id_, rows.instant(at), card_key, code in INCIDENT_CODES, bool(in_flight), bool(unresolved))
        for id_, at, card_key, code, in_flight, unresolved in await rows.query(
            _HISTORY, organization_id, since, gateway
        )
    ]


async def count_imminent_renewals(organization_id: str, now: datetime) -> int:
    [(count,)] = await rows.query(_IMMINENT, organization_id, now + MAX_HOLD, now + MAX_HOLD)
    return int(count)


async def get_renewal_limit(organization_id: str, now: datetime) -> int | None:
    """How many more renewals may be sent: one sample at a time, or any number (None) while outcomes are healthy."""
    values = (organization_id, now - HEALTH_TTL)
    if is_healthy([code in INCIDENT_CODES for (code,) in await rows.query(_LATEST_ANSWERED, *values)]):
        return None
    [(in_flight_count,)] = await rows.query(f"SELECT count(*) {_SAMPLED} AND is_in_flight", *values)
    return MAX_SAMPLE_SIZE - int(in_flight_count)
