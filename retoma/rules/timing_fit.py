"""Fits learned timing to a merchant's history, and tests it on the part that it has not seen.

A retry is seen only if the invoice was still unpaid, so each counts as a trial given the declines before it. Late
retries also meet more of the invoices that nothing would collect; their share is estimated, so that it is not
mistaken for bad timing. The fit is expectation-maximization.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from math import exp, expm1, log
from operator import mul
from statistics import fmean, stdev
from typing import NamedTuple

from retoma.rules.decline_catalogue import CATALOGUE, DeclineCategory
from retoma.rules.schedule import automatic_days
from retoma.rules.timing import (
    EVERY_DAY,
    Cue,
    Lesson,
    Odds,
    Standing,
    Timing,
    Why,
    arrivals,
    best_days,
    collected,
    cues_of,
    exposure,
)

FEWEST_RECOVERIES, FEWEST_APPROVALS = 200, 50  # in a category
MOST_RECOVERIES = 3000  # in a category, the latest
HELD_OUT_SHARE = 0.3  # the latest
SMALLEST_Z = 2.0  # by which held-out retries must be predicted better than without regard to timing
SMALLEST_GAIN = 0.01
TESTED_SCHEDULE = automatic_days(4, 14)  # with many retries, even a sound model has little room to show a gain
KEPT_OVERNIGHT = (0.0, 0.4, 0.65, 0.85, 0.95)  # never 1, under which every schedule would collect the same
ROUNDS = 40
DOUBT = 1.0  # approvals taken off each cue's credit in each round, so that a cue with little behind it drops out
_SMALLEST_RATE = 1e-4


@dataclass(frozen=True, slots=True)
class Past:
    """One recovery, as the merchant's own records show it."""

    decline_code: str
    failed_on: date
    own_days: frozenset[int]
    retry_days: tuple[int, ...]  # those on which the same card was charged, ascending, from 1
    was_approved: bool  # the last of them


class _Case(NamedTuple):
    """Recoveries that look alike, as exposures to each cue."""

    times: int
    declined: dict[Cue, float]
    approved: dict[Cue, float] | None


def fit_timing(history: Sequence[Past], country: str) -> Timing:
    """`history` runs from oldest to newest."""
    by_category: dict[DeclineCategory, list[Past]] = defaultdict(list)
    for past in history:
        if past.retry_days:
            by_category[CATALOGUE[past.decline_code].category].append(past)
    seen = (category for category in DeclineCategory if category in by_category)
    return Timing(country, tuple(_lesson(it, by_category[it][-MOST_RECOVERIES:], country) for it in seen))


def _lesson(category: DeclineCategory, history: list[Past], country: str) -> Lesson:
    sizes = len(history), sum(past.was_approved for past in history)
    if sizes[0] < FEWEST_RECOVERIES or sizes[1] < FEWEST_APPROVALS:
        return Lesson(category, Standing.LITTLE_HISTORY, *sizes)
    split = round(len(history) * (1 - HELD_OUT_SHARE))
    earlier, held_out = history[:split], history[split:]
    candidate = _best_fit(earlier, country)
    blind = _fit(_cases(earlier, country, 0.0), 0.0, [EVERY_DAY])
    if not _predicts_better(candidate, blind, held_out, country):
        return Lesson(category, Standing.NO_GAIN, *sizes)
    gain = _gain(candidate, _best_fit(held_out, country), held_out, country)
    if gain < SMALLEST_GAIN:
        return Lesson(category, Standing.NO_GAIN, *sizes, gain)
    kept = candidate.kept_overnight
    return Lesson(category, Standing.IN_USE, *sizes, gain, _fit(_cases(history, country, kept), kept))


def _best_fit(history: Sequence[Past], country: str) -> Odds:
    def scored(kept: float) -> tuple[float, Odds]:
        cases = _cases(history, country, kept)
        odds = _fit(cases, kept)
        return sum(map(mul, (case.times for case in cases), _log_likelihoods(odds, cases), strict=False)), odds

    return max(map(scored, KEPT_OVERNIGHT), key=lambda pair: pair[0])[1]


def _cases(history: Sequence[Past], country: str, kept: float) -> list[_Case]:
    return [_case(past, country, kept, times) for past, times in Counter(history).items()]


def _case(past: Past, country: str, kept: float, times: int = 1) -> _Case:
    cues = cues_of(country, past.failed_on, past.own_days, past.retry_days[-1])
    retries = [exposure(cues, kept, *span) for span in zip((0, *past.retry_days), past.retry_days, strict=False)]
    approved = retries.pop() if past.was_approved else None
    declined: dict[Cue, float] = {}
    for shares in retries:
        for cue, share in shares.items():
            declined[cue] = declined.get(cue, 0.0) + share
    return _Case(times, declined, approved)


def _fit(cases: Sequence[_Case], kept: float, cues: Sequence[Cue] | None = None) -> Odds:
    cues = cues or sorted({cue for case in cases for cue in (*case.declined, *(case.approved or ()))})
    # Plain lists, by case and by cue, so that each round is a few dot products.
    paid = [case for case in cases if case.approved is not None]
    unpaid = [case for case in cases if case.approved is None]
    approved = [[(case.approved or {}).get(cue, 0.0) for cue in cues] for case in paid]
    declined = [[case.declined.get(cue, 0.0) for cue in cues] for case in unpaid]
    approved_by_cue = [[row[index] for row in approved] for index in range(len(cues))]
    declined_by_cue = [[row[index] for row in declined] for index in range(len(cues))]
    sure = [
        sum(case.times * (case.declined.get(c, 0.0) + (case.approved or {}).get(c, 0.0)) for case in paid) for c in cues
    ]
    rates, hopeless, total = [_first_guess(cue) for cue in cues], 0.3, sum(case.times for case in cases)
    for _ in range(ROUNDS):
        credit = [case.times / -expm1(-_dot(rates, row)) for case, row in zip(paid, approved, strict=True)]
        hopeful = [case.times * _hope(hopeless, _dot(rates, row)) for case, row in zip(unpaid, declined, strict=True)]
        hopeless = min(max((sum(case.times for case in unpaid) - sum(hopeful)) / total, 0.001), 0.999)
        for index, cue in enumerate(cues):
            if rates[index]:
                earned = rates[index] * _dot(credit, approved_by_cue[index]) - DOUBT
                exposed = sure[index] + _dot(hopeful, declined_by_cue[index]) + 1
                rates[index] = max(earned / exposed, _SMALLEST_RATE if cue == EVERY_DAY else 0.0)
    strongest = sorted(zip(cues, rates, strict=True), key=lambda pair: -pair[1])
    return Odds(tuple(pair for pair in strongest if pair[1] >= _SMALLEST_RATE), kept, hopeless)


def _first_guess(cue: Cue) -> float:
    """Where cues overlap, this leaves the credit with the more general one."""
    return 0.01 if cue[0] in (Why.WEEKDAY, Why.DAY_OF_MONTH) else 0.05


def _dot(left: Sequence[float], right: Sequence[float]) -> float:
    return float(sum(map(mul, left, right, strict=False)))


def _hope(hopeless_share: float, passed_up: float) -> float:
    """The chance that an invoice could have been collected, given that retries which collect this much all failed."""
    unlucky = (1 - hopeless_share) * exp(-passed_up)
    return unlucky / (unlucky + hopeless_share)


def _log_likelihoods(odds: Odds, cases: Sequence[_Case]) -> list[float]:
    rates, found = dict(odds.rates), []

    def rate(shares: dict[Cue, float]) -> float:
        return sum(rates[cue] * share for cue, share in shares.items() if cue in rates)

    for case in cases:
        unlucky = (1 - odds.hopeless_share) * exp(-rate(case.declined))
        chance = unlucky + odds.hopeless_share if case.approved is None else unlucky * -expm1(-rate(case.approved))
        found.append(log(max(chance, 1e-12)))
    return found


def _predicts_better(odds: Odds, other: Odds, held_out: Sequence[Past], country: str) -> bool:
    ours, theirs = (
        _log_likelihoods(it, [_case(past, country, it.kept_overnight) for past in held_out]) for it in (odds, other)
    )
    margins = [one - another for one, another in zip(ours, theirs, strict=True)]
    return bool(fmean(margins) * len(margins) ** 0.5 > SMALLEST_Z * stdev(margins))


def _gain(candidate: Odds, judge: Odds, held_out: Sequence[Past], country: str) -> float:
    """History shows only the days that were tried, so a fit to the held-out part alone judges the other days."""
    proposing, judging, learned, automatic = dict(candidate.rates), dict(judge.rates), 0.0, 0.0
    for past in held_out:
        cues = cues_of(country, past.failed_on, past.own_days, TESTED_SCHEDULE[-1])
        days = best_days(arrivals(proposing, cues), candidate.kept_overnight, TESTED_SCHEDULE)
        arriving = arrivals(judging, cues)
        learned -= expm1(-collected(arriving, judge.kept_overnight, days))
        automatic -= expm1(-collected(arriving, judge.kept_overnight, TESTED_SCHEDULE))
    return learned / automatic - 1
