"""What failed, and what came back. A field's figures are summed only if it is selected."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any

import strawberry

from api.context import Info
from api.fields import about, computed, plain, shown
from api.guard import query
from api.records import Recovery
from retoma.insights.figures import CURVE_DAYS, Outcomes, Tally
from retoma.insights.metrics import Metrics, recovery_metrics
from retoma.insights.periods import MAX_COHORTS, MetricsInterval, parse_period
from retoma.rules.money import Money
from retoma.rules.refusal import invalid
from retoma.rules.states import PaymentPath, Scope

MAX_LARGEST = 100


@dataclass(frozen=True, slots=True)
class Group:
    """The value behind every type here."""

    metrics: Metrics
    key: Any
    outcomes: Outcomes


Source = strawberry.Parent[Group]


def _amount(description: str, pick: Callable[[Group], Tally]) -> Any:
    return plain(description, lambda group: Money(pick(group).amount_minor, group.metrics.currency).amount)


def _groups(source: Group, figures: dict[Any, Outcomes] | dict[Any, Tally]) -> Any:
    return [
        Group(source.metrics, key, Outcomes(recovered=value) if isinstance(value, Tally) else value)
        for key, value in figures.items()
    ]


@strawberry.type
class _Recovered:
    recovered: Decimal = _amount("The amount paid later, by any path.", lambda group: group.outcomes.recovered)
    recovered_count: int = plain("How many invoices that is.", "outcomes.recovered.count")


@strawberry.type
class _Outcomes(_Recovered):
    failed: Decimal = _amount("The amount that failed: recovered + inRecovery + lost.", lambda g: g.outcomes.failed)
    failed_count: int = plain("How many invoices failed.", "outcomes.failed.count")
    in_recovery: Decimal = _amount("The amount still being recovered.", lambda group: group.outcomes.in_recovery)
    in_recovery_count: int = plain("How many invoices are being recovered.", "outcomes.in_recovery.count")
    lost: Decimal = _amount("Ended unpaid, stopped or voided. A later payment moves it.", lambda g: g.outcomes.lost)
    lost_count: int = plain("How many invoices are lost.", "outcomes.lost.count")
    recovery_rate: float | None = plain("recovered / failed. Null if nothing failed.", "outcomes.recovery_rate")


@strawberry.type(description="The renewals that first failed in one local day, week or month.")
class MetricsCohort(_Outcomes):
    starts_at: datetime = plain("When it starts.", "key.period.start")
    ends_at: datetime = plain("When the next starts.", "key.period.end")
    is_open: bool = plain("Whether it is not over, or has invoices still in recovery.", "key.is_open")


@strawberry.type(description="The recoveries that began with one decline.")
class ReasonMetrics(_Outcomes):
    decline_code: str = plain("The first decline's normalized code.", "key")


@strawberry.type(description="The recoveries that began on one brand of card.")
class BrandMetrics(_Outcomes):
    brand: str | None = plain("In lower case. Null where there was no card.", "key")


@strawberry.type(description="The recoveries under one version of the policy.")
class PolicyVersionMetrics(_Outcomes):
    policy_version: int = plain("The version.", "key")


@strawberry.type(description="What came back by one path.")
class PathMetrics(_Recovered):
    path: PaymentPath = plain("The origin of the payment.", "key")


@strawberry.type(description="What came back at one attempt.")
class AttemptMetrics(_Recovered):
    attempt: int = plain("The invoice's `attemptCount` when it was paid. The first retry is 2.", "key")


@strawberry.type(description="All that had come back some days after the first failure.")
class RecoveryCurvePoint(_Recovered):
    day: int = plain("Whole days since the first failure. Day 0 is the first 24 hours.", "key")
    recovery_rate: float | None = plain(
        "As a share of all that failed.", lambda g: g.outcomes.recovered.share_of(g.metrics.totals.outcomes.failed)
    )


@strawberry.type(description="How long recovered invoices took to be paid, from the first failure.")
class TimeToRecover:
    median_hours: int | None = plain("In whole hours. Null if none was recovered.", lambda g: g.key.hours_at(0.5))
    p90_hours: int | None = plain("The same, for nine in ten.", lambda group: group.key.hours_at(0.9))
    curve: list[RecoveryCurvePoint] = plain(
        f"Cumulative, to the last payment or day {CURVE_DAYS}.", lambda g: _groups(g, dict(enumerate(g.key.curve)))
    )


@strawberry.type(description="The renewals of one currency that first failed in a period, as they stand now.")
class RecoveryMetrics(_Outcomes):
    currency: str = plain("The ISO 4217 code. Amounts are in its major units.", "metrics.currency")
    is_open: bool = plain("Whether the period is not over, or has invoices still in recovery.", "key.is_open")
    renewals_charged: Decimal = _amount("The renewals that Retoma bills.", lambda g: g.metrics.renewals_charged)
    renewals_charged_count: int = plain("How many renewals that is.", "metrics.renewals_charged.count")
    failure_rate: float | None = plain("The share of renewalsCharged that failed.", "metrics.failure_rate")

    @computed(f"By the organization's own calendar, in at most {MAX_COHORTS} points.")
    @staticmethod
    async def series(
        source: Source, interval: Annotated[MetricsInterval, about("Each point's length.")] = MetricsInterval.DAY
    ) -> list[MetricsCohort]:
        return shown([Group(source.metrics, item, item.outcomes) for item in await source.metrics.series(interval)])

    @computed("Largest first.")
    @staticmethod
    async def by_path(source: Source, info: Info) -> list[PathMetrics]:
        return shown(_groups(source, (await info.context.load(_breakdowns, source)).by_path))

    @computed("Largest first.")
    @staticmethod
    async def by_reason(source: Source, info: Info) -> list[ReasonMetrics]:
        return shown(_groups(source, (await info.context.load(_breakdowns, source)).by_reason))

    @computed("Largest first.")
    @staticmethod
    async def by_brand(source: Source, info: Info) -> list[BrandMetrics]:
        return shown(_groups(source, (await info.context.load(_breakdowns, source)).by_brand))

    @computed("Earliest first.")
    @staticmethod
    async def by_attempt(source: Source, info: Info) -> list[AttemptMetrics]:
        return shown(_groups(source, (await info.context.load(_breakdowns, source)).by_attempt))

    @computed("Oldest first.")
    @staticmethod
    async def by_policy_version(source: Source, info: Info) -> list[PolicyVersionMetrics]:
        return shown(_groups(source, (await info.context.load(_breakdowns, source)).by_policy_version))

    @computed("How long it took, and the cumulative recovery curve.")
    @staticmethod
    async def time_to_recover(source: Source) -> TimeToRecover:
        return shown(Group(source.metrics, await source.metrics.time_to_recover(), source.outcomes))

    @computed("The largest amounts in recovery now, whenever they first failed.")
    @staticmethod
    async def largest_in_recovery(
        source: Source, first: Annotated[int, about(f"How many, up to {MAX_LARGEST}.")] = 10
    ) -> list[Recovery]:
        if not 0 <= first <= MAX_LARGEST:
            raise invalid("first", f"Ask for 0 to {MAX_LARGEST}.")
        return shown(await source.metrics.largest_in_recovery(first))


async def _breakdowns(context: object, sources: Any) -> list[Any]:
    """One query gives all five, however many are selected."""
    distinct = {id(source): source for source in sources}
    found = {key: await source.metrics.breakdowns() for key, source in distinct.items()}
    return [found[id(source)] for source in sources]


@strawberry.type
class Queries:
    @query(Scope.READ, "One for each currency in which a renewal was charged or failed in the period.")
    async def recovery_metrics(
        self,
        info: Info,
        start: Annotated[datetime, strawberry.argument(name="from", description="The period's start.")],
        to: Annotated[datetime, about("Its end, which is not included.")],
    ) -> list[RecoveryMetrics]:
        found = await recovery_metrics(info.context.services, info.context.organization, parse_period(start, to))
        return shown([Group(metrics, metrics.totals, metrics.totals.outcomes) for metrics in found])
