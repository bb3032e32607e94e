"""The figures that the metrics are made of. Amounts are minor units of one currency."""

from dataclasses import dataclass
from itertools import accumulate

from retoma.insights.periods import Period

CURVE_DAYS = 90


@dataclass(frozen=True, slots=True)
class Tally:
    count: int = 0
    amount_minor: int = 0

    def __add__(self, other: Tally) -> Tally:
        return Tally(self.count + other.count, self.amount_minor + other.amount_minor)

    def __sub__(self, other: Tally) -> Tally:
        return Tally(self.count - other.count, self.amount_minor - other.amount_minor)

    def share_of(self, whole: Tally) -> float | None:
        """By amount."""
        return self.amount_minor / whole.amount_minor if whole.amount_minor else None


@dataclass(frozen=True, slots=True)
class Outcomes:
    """What has become of some failed renewals, as things stand now."""

    recovered: Tally = Tally()
    in_recovery: Tally = Tally()
    lost: Tally = Tally()

    def __add__(self, other: Outcomes) -> Outcomes:
        return Outcomes(self.recovered + other.recovered, self.in_recovery + other.in_recovery, self.lost + other.lost)

    @property
    def failed(self) -> Tally:
        return self.recovered + self.in_recovery + self.lost

    @property
    def recovery_rate(self) -> float | None:
        return self.recovered.share_of(self.failed)


@dataclass(frozen=True, slots=True)
class Cohort:
    """The renewals that first failed in one period."""

    period: Period
    outcomes: Outcomes
    is_open: bool  # the period is not over, or some are still in recovery


@dataclass(frozen=True, slots=True)
class TimeToRecover:
    by_hour: dict[int, Tally]  # whole hours from the first failure to the payment, ascending

    def hours_at(self, quantile: float) -> int | None:
        """The fewest whole hours by which that share of the recovered invoices had been paid."""
        wanted, seen = quantile * sum(tally.count for tally in self.by_hour.values()), 0
        for hours, tally in self.by_hour.items():
            seen += tally.count
            if seen >= wanted:
                return hours
        return None

    @property
    def curve(self) -> list[Tally]:
        """All that was recovered by each whole day after the first failure, from day 0 to the last payment."""
        days = [Tally()] * min(max(self.by_hour, default=-1) // 24 + 1, CURVE_DAYS + 1)
        for hours, tally in self.by_hour.items():
            if hours // 24 < len(days):
                days[hours // 24] += tally
        return list(accumulate(days))
