"""What failed, and what came back. A recovery belongs to the period of its first failure.

Nothing is rolled up: every figure is summed when asked for, from an index that holds all the columns it needs.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from retoma.insights.figures import Cohort, Outcomes, Tally, TimeToRecover
from retoma.insights.periods import MetricsInterval, Period, divide
from retoma.rules.states import PaymentPath, RecoveryStatus
from retoma.services import Services
from retoma.store import rows
from retoma.store.database import is_postgres
from retoma.store.models import ExternalInvoice, Organization, Recovery

_ACTIVE = "status IN ('RETRYING', 'WAITING_FOR_CARD')"
OUTCOME_CONDITIONS = {  # in the order of `Outcomes`
    "recovered": "status = 'RECOVERED'",
    "in_recovery": _ACTIVE,
    "lost": "status IN ('EXHAUSTED', 'STOPPED')",
}
_OURS = "organization_id = ? AND currency = ?"
_FAILED_IN = f"{_OURS} AND created_at >= ? AND created_at < ?"
_TALLY = "count(*), coalesce(sum(amount_minor), 0)"
_DIMENSIONS = "decline_code, card_brand, policy_version, status, recovered_via, recovered_on_attempt"


@dataclass(frozen=True, slots=True)
class Breakdowns:
    """Paths, reasons and brands come largest first; attempts and versions in their own order."""

    by_path: dict[PaymentPath, Tally]
    by_attempt: dict[int, Tally]
    by_reason: dict[str, Outcomes]
    by_brand: dict[str | None, Outcomes]
    by_policy_version: dict[int, Outcomes]


@dataclass(frozen=True, slots=True)
class Metrics:
    """One currency over one period. Each method beyond the totals is a query of its own."""

    organization: Organization
    currency: str
    period: Period
    now: datetime
    totals: Cohort
    paid_at_once: Tally
    reported_failures: Tally  # of another billing system, whose successful renewals Retoma never sees

    @property
    def own_failures(self) -> Tally:
        return self.totals.outcomes.failed - self.reported_failures

    @property
    def renewals_charged(self) -> Tally:
        return self.paid_at_once + self.own_failures

    @property
    def failure_rate(self) -> float | None:
        return self.own_failures.share_of(self.renewals_charged)

    async def series(self, interval: MetricsInterval) -> list[Cohort]:
        periods = divide(self.period, interval, self.organization.zone)
        return await _cohorts(self.organization.id, self.currency, periods, self.now)

    async def breakdowns(self) -> Breakdowns:
        paths, attempts = defaultdict[PaymentPath, Tally](Tally), defaultdict[int, Tally](Tally)
        reasons, brands = defaultdict[str, Outcomes](Outcomes), defaultdict[str | None, Outcomes](Outcomes)
        versions = defaultdict[int, Outcomes](Outcomes)
        grouped = f"SELECT {_DIMENSIONS}, {_TALLY} FROM recovery WHERE {_FAILED_IN} GROUP BY {_DIMENSIONS}"
        for reason, brand, version, status, path, attempt, count, amount in await self._query(grouped):
            tally = Tally(count, int(amount))
            outcomes = _as_outcomes(RecoveryStatus(status), tally)
            reasons[reason] += outcomes
            brands[brand] += outcomes
            versions[version] += outcomes
            if path is not None:
                paths[PaymentPath(path)] += tally
                attempts[attempt] += tally
        return Breakdowns(
            by_path=dict(sorted(paths.items(), key=lambda item: -item[1].amount_minor)),
            by_attempt=dict(sorted(attempts.items())),
            by_reason=_largest_first(reasons),
            by_brand=_largest_first(brands),
            by_policy_version=dict(sorted(versions.items())),
        )

    async def time_to_recover(self) -> TimeToRecover:
        seconds = (
            "date_part('epoch', recovered_at - created_at)"
            if is_postgres()
            else "(julianday(recovered_at) - julianday(created_at)) * 86400 + 0.5"
        )
        hours = f"SELECT CAST({seconds} AS BIGINT) / 3600, {_TALLY} FROM recovery"
        found = await self._query(f"{hours} WHERE {_FAILED_IN} AND status = 'RECOVERED' GROUP BY 1 ORDER BY 1")
        return TimeToRecover({hour: Tally(count, int(amount)) for hour, count, amount in found})

    async def largest_in_recovery(self, limit: int) -> list[Recovery]:
        """Whenever they first failed."""
        largest = f"{_OURS} AND {_ACTIVE} ORDER BY amount_minor DESC, id LIMIT ?"
        return await rows.select(Recovery, largest, self.organization.id, self.currency, limit)

    async def _query(self, sql: str) -> Sequence[Any]:
        return await rows.scan(sql, self.organization.id, self.currency, self.period.start, self.period.end)


async def recovery_metrics(services: Services, organization: Organization, period: Period) -> list[Metrics]:
    """One for each currency in which a renewal was charged or failed in the period, in alphabetical order."""
    now, result = services.now(organization), []
    for currency in await _currencies(organization.id):
        [totals] = await _cohorts(organization.id, currency, [period], now)
        paid_at_once = await _paid_at_once(organization.id, currency, period)
        if totals.outcomes.failed.count or paid_at_once.count:
            reported = await _sum_reported_failures(organization.id, currency, period)
            result.append(Metrics(organization, currency, period, now, totals, paid_at_once, reported))
    return result


async def _currencies(organization_id: str) -> list[str]:
    """Hops along each index from one currency to the next, where DISTINCT would read all of it."""
    found = set()
    for source in ("recovery WHERE", "invoice WHERE paid_via = 'RENEWAL' AND"):
        following = f"SELECT min(currency) FROM {source} organization_id = ? AND currency > seen.code"
        hops = f"SELECT CAST('' AS TEXT) UNION ALL SELECT ({following}) FROM seen WHERE code IS NOT NULL"
        codes = await rows.scan(f"WITH RECURSIVE seen (code) AS ({hops}) SELECT code FROM seen", organization_id)
        found |= {code for (code,) in codes if code}
    return sorted(found)


async def _cohorts(organization_id: str, currency: str, periods: list[Period], now: datetime) -> list[Cohort]:
    """Each figure is one range of the index, so nothing is sorted, and no database needs to know the time zone."""
    if not periods:
        return []
    instant = "CAST(? AS TIMESTAMPTZ)" if is_postgres() else "?"
    bounds = ", ".join(f"({number}, {instant}, {instant})" for number in range(len(periods)))
    tally = "count(*) || ' ' || coalesce(sum(amount_minor), 0)"  # one value, so that one subquery gives both
    figures = [
        f"(SELECT {tally} FROM recovery WHERE {_OURS} AND {outcome} AND created_at >= starts AND created_at < ends)"
        for outcome in OUTCOME_CONDITIONS.values()
    ]
    found = await rows.scan(
        f"WITH part (number, starts, ends) AS (VALUES {bounds}) SELECT {', '.join(figures)} FROM part ORDER BY number",
        *(bound for period in periods for bound in (period.start, period.end)),
        *(organization_id, currency) * len(figures),
    )
    cohorts = []
    for period, row in zip(periods, found, strict=True):
        outcomes = Outcomes(*(Tally(*map(int, figure.split())) for figure in row))
        cohorts.append(Cohort(period, outcomes, period.end > now or outcomes.in_recovery.count > 0))
    return cohorts


async def _paid_at_once(organization_id: str, currency: str, period: Period) -> Tally:
    """A renewal whose approval came after it was given up on has a recovery, and already counts as failed."""
    tallies = []
    for table, path, paid_at in (("invoice", "paid_via", "paid_at"), ("recovery", "recovered_via", "recovered_at")):
        sql = f"SELECT {_TALLY} FROM {table} WHERE {path} = 'RENEWAL' AND {_OURS} AND {paid_at} >= ? AND {paid_at} < ?"
        [(count, amount)] = await rows.scan(sql, organization_id, currency, period.start, period.end)
        tallies.append(Tally(count, int(amount)))
    return tallies[0] - tallies[1]


async def _sum_reported_failures(organization_id: str, currency: str, period: Period) -> Tally:
    if not await ExternalInvoice.exists(organization_id=organization_id):
        return Tally()
    is_reported = "EXISTS (SELECT 1 FROM external_invoice WHERE invoice_id = recovery.invoice_id)"
    sql = f"SELECT {_TALLY} FROM recovery WHERE {_FAILED_IN} AND {is_reported}"
    [(count, amount)] = await rows.scan(sql, organization_id, currency, period.start, period.end)
    return Tally(count, int(amount))


def _as_outcomes(status: RecoveryStatus, tally: Tally) -> Outcomes:
    if status is RecoveryStatus.RECOVERED:
        return Outcomes(recovered=tally)
    return Outcomes(in_recovery=tally) if status.is_active else Outcomes(lost=tally)


def _largest_first[K](groups: dict[K, Outcomes]) -> dict[K, Outcomes]:
    return dict(sorted(groups.items(), key=lambda item: -item[1].failed.amount_minor))
