"""The card networks' caps on attempts, counted per card across invoices and origins."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from dateutil.relativedelta import relativedelta

from retoma.rules.calendar import at_local, local_day
from retoma.rules.declines import CONNECTION_ERROR

LOOK_BACK = timedelta(days=32)
PENDING_RECHECK_INTERVAL = timedelta(hours=1)


class Attempt(NamedTuple):
    at: datetime
    approved: bool  # a pending charge counts as not approved
    retry_not_before: datetime | None  # the network's advice, if it gave any
    decline_code: str | None = None  # None while pending, and for a decline during a gateway incident


@dataclass(frozen=True, slots=True)
class Cap:
    """Only attempts that were not approved count, the first of them included."""

    max_declines: int
    window: timedelta | None  # rolling; None is the calendar month
    resets_on_approval: bool = False


# docs/card-networks.md gives the sources. No window may be longer than LOOK_BACK.
CAPS = {
    "visa": (Cap(20, timedelta(days=30), resets_on_approval=True),),
    "mastercard": (Cap(7, timedelta(hours=24)), Cap(35, timedelta(days=30))),
    "elo": (Cap(15, None),),
    "hipercard": (Cap(8, None),),
}


def next_allowed_at(brand: str, attempts: Sequence[Attempt], now: datetime, zone: ZoneInfo) -> datetime:
    """The first instant, from `now` on, at which the card may be charged. `attempts` run from oldest to newest."""
    allowed_at = now
    for attempt in attempts:
        if attempt.retry_not_before is not None:
            allowed_at = max(allowed_at, attempt.retry_not_before)
    for cap in CAPS.get(brand, ()):
        if len(attempts) >= cap.max_declines and (declined_at := _decline_that_fills(cap, attempts)):
            allowed_at = max(allowed_at, _stops_counting_at(declined_at, cap, zone))
    return allowed_at


def decide_capped_renewal(
    brand: str, attempts: Sequence[Attempt], now: datetime, zone: ZoneInfo, *, has_waited: bool
) -> datetime | str:
    """For a renewal whose card allows no attempt: return when to check again, or the code that opens its recovery.

    It waits out one advised wait, and any cap that only pending, lost or discounted charges fill.
    """
    answered = [item for item in attempts if item.approved or item.decline_code not in (None, CONNECTION_ERROR)]
    is_cap_full = next_allowed_at(brand, [item._replace(retry_not_before=None) for item in answered], now, zone) > now
    advised_at = next_allowed_at(brand, answered, now, zone)
    if is_cap_full or (has_waited and advised_at > now):
        return next(item.decline_code for item in reversed(answered) if item.decline_code)
    if advised_at > now:
        return advised_at
    return min(next_allowed_at(brand, attempts, now, zone), now + PENDING_RECHECK_INTERVAL)


def _decline_that_fills(cap: Cap, attempts: Sequence[Attempt]) -> datetime | None:
    """Counting back from the newest, the decline that uses up the cap: there is room again once it ages out."""
    room = cap.max_declines
    for attempt in reversed(attempts):
        if not attempt.approved:
            room -= 1
            if room == 0:
                return attempt.at
        elif cap.resets_on_approval:
            break
    return None


def _stops_counting_at(declined_at: datetime, cap: Cap, zone: ZoneInfo) -> datetime:
    if cap.window is not None:
        return declined_at + cap.window
    return at_local(local_day(declined_at, zone) + relativedelta(months=1, day=1), time.min, zone)
