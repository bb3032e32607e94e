"""How much work is waiting, and since when, over all organizations that are on real time."""

from datetime import datetime
from typing import NamedTuple

from retoma.services import Services
from retoma.store import rows

# CROSS JOIN makes SQLite start from the organizations, and so use the indexes that find work.
_ON_REAL_TIME = "FROM organization o CROSS JOIN {} t WHERE t.organization_id = o.id AND o.clock_at IS NULL"
_DUE = f"SELECT count(*), min(t.due_at) {_ON_REAL_TIME.format('subscription')} AND t.due_at <= ?"
_PENDING = f"SELECT count(*), min(t.created_at) {_ON_REAL_TIME.format('charge')} AND t.status = 'PENDING'"
_UNSENT = f"SELECT count(*), min(t.created_at) {_ON_REAL_TIME.format('notification')} AND t.send_at IS NOT NULL"
_FAULTED = """
    SELECT count(*) FROM organization WHERE clock_at IS NULL AND coalesce(fault_since, circuit_probe_at) IS NOT NULL"""


class Queues(NamedTuple):
    backlog: int
    lateness_seconds: float
    pending_charges: int
    pending_charge_age_seconds: float
    outbox: int
    outbox_age_seconds: float
    faulted_organizations: int


async def measure_queues(services: Services) -> Queues:
    now = services.real_now()
    [(faulted,)] = await rows.query(_FAULTED)
    due, pending, unsent = await _queue(now, _DUE, now), await _queue(now, _PENDING), await _queue(now, _UNSENT)
    return Queues(*due, *pending, *unsent, faulted)


async def _queue(now: datetime, sql: str, *values: datetime) -> tuple[int, float]:
    [(size, oldest)] = await rows.query(sql, *values)
    return size, 0 if oldest is None else max(0, (now - rows.instant(oldest)).total_seconds())
