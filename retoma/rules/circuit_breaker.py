"""The circuit breaker on a gateway's rate of technical and generic declines among first attempts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from retoma.rules.card_limits import Attempt, next_allowed_at
from retoma.rules.decline_catalogue import CATALOGUE, DeclineCategory
from retoma.rules.declines import CONNECTION_ERROR, GENERIC_DECLINE, Block, DeclineOverrides, RawDecline, read_decline

# (sample size, declines among them that open the circuit). The second catches an incident that affects most cards.
THRESHOLDS = ((20, 18), (40, 30))
MIN_SAMPLE_SIZE, MAX_SAMPLE_SIZE = THRESHOLDS[0][0], THRESHOLDS[-1][0]
MAX_SAMPLE_AGE = timedelta(hours=24)
MAX_HOLD = timedelta(minutes=25)  # of a decline, while the sample that it belongs to is incomplete
UNATTEMPTED_PROBES_TO_CLOSE = 3
REPEAT_PROBES_TO_CLOSE = 5
MIN_PROBE_INTERVAL = timedelta(minutes=1)
MAX_PROBE_INTERVAL = timedelta(minutes=30)

INCIDENT_CODES = frozenset(
    {GENERIC_DECLINE, "try_again_later", "invalid_merchant"}
    | {code for code, entry in CATALOGUE.items() if entry.category is DeclineCategory.TECHNICAL}
) - {CONNECTION_ERROR}  # no answer from the gateway; a crash of Retoma's own causes a run of them
_ALL_SOFT = DeclineOverrides(soft_codes=tuple(sorted(INCIDENT_CODES)))


def is_incident_decline(raw: RawDecline, brand: str) -> bool:
    """True if a gateway incident could explain `raw`, and the card's network does not forbid a retry."""
    decline = read_decline(raw, brand, _ALL_SOFT)
    return decline.code in INCIDENT_CODES and decline.block is Block.NONE


def exceeds_threshold(declines: Sequence[bool]) -> bool:
    """`declines` has one item for each distinct card, oldest first: whether it got an incident decline."""
    return any(
        sum(declines[start : start + size]) >= threshold
        for size, threshold in THRESHOLDS
        for start in range(len(declines) - size + 1)
    )


def is_decline_isolated(later_healthy_count: int) -> bool:
    """True once enough healthy outcomes follow a decline that no sample which starts with it can open the circuit."""
    return all(later_healthy_count > size - threshold for size, threshold in THRESHOLDS)


def is_healthy(latest_declines: Sequence[bool]) -> bool:
    return len(latest_declines) >= MIN_SAMPLE_SIZE and 2 * sum(latest_declines) <= len(latest_declines)


@dataclass(frozen=True, slots=True)
class CircuitBreaker:
    """One gateway's state. Times are on the organization's clock."""

    opened_at: datetime | None = None  # None while closed
    closed_at: datetime | None = None  # earlier attempts are left out of the sample
    samples_repeats: bool = False  # closed by repeated renewals, so their cards are good and can reopen it
    probe_at: datetime | None = None
    probe_cursor: str = ""  # the last subscription id considered for a probe
    prefers_unattempted: bool = False  # for the next probe
    unattempted_streak: int = 0  # consecutive passed probes of each kind
    repeat_streak: int = 0


def open_circuit(now: datetime) -> CircuitBreaker:
    return CircuitBreaker(opened_at=now, probe_at=now + MIN_PROBE_INTERVAL)


def start_probe(breaker: CircuitBreaker, cursor: str, now: datetime) -> CircuitBreaker:
    """Schedule the next probe, of the other kind, so that it follows even if no outcome arrives."""
    interval = min(max(now - (breaker.opened_at or now), MIN_PROBE_INTERVAL), MAX_PROBE_INTERVAL)
    prefers_unattempted = not breaker.prefers_unattempted
    return replace(breaker, probe_at=now + interval, probe_cursor=cursor, prefers_unattempted=prefers_unattempted)


def record_probe(breaker: CircuitBreaker, now: datetime, *, has_failed: bool, is_unattempted: bool) -> CircuitBreaker:
    """The two kinds have separate streaks: cards that fail again while new ones pass are really bad."""
    if is_unattempted:
        breaker = replace(breaker, unattempted_streak=0 if has_failed else breaker.unattempted_streak + 1)
    else:
        breaker = replace(breaker, repeat_streak=0 if has_failed else breaker.repeat_streak + 1)
    if breaker.unattempted_streak >= UNATTEMPTED_PROBES_TO_CLOSE or breaker.repeat_streak >= REPEAT_PROBES_TO_CLOSE:
        return CircuitBreaker(closed_at=now, samples_repeats=not is_unattempted)
    return breaker if has_failed else replace(breaker, probe_at=now, prefers_unattempted=is_unattempted)


def may_probe_card(
    breaker: CircuitBreaker, brand: str, attempts: Sequence[Attempt], now: datetime, zone: ZoneInfo
) -> bool:
    """Probes use at most half of each network cap, and skip a card that failed in the second half of the incident."""
    cutoff = now - (now - (breaker.opened_at or now)) / 2
    if attempts and not attempts[-1].approved and attempts[-1].at > cutoff:
        return False
    return next_allowed_at(brand, [attempt for attempt in attempts for _ in range(2)], now, zone) <= now
