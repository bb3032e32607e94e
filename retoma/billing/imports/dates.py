"""Dates as people write them: `2027-01-31T09:00-03:00`, `31/01/2027`, `1/31/27 9:00 AM`, `31 jan 2027`."""

import re
from datetime import UTC, date, datetime, time, tzinfo
from functools import cache, lru_cache

from babel.dates import get_month_names

from retoma.billing.imports.options import DateOrder
from retoma.billing.imports.words import plain
from retoma.rules.calendar import parse_instant
from retoma.rules.language import Language
from retoma.rules.refusal import invalid

_YEAR = r"(?P<year>[0-9]{4}|[0-9]{2})"
_MONTH_NAME = r"(?P<month>[^\W\d_]{3,10})\.?"
_REST = r"(?:(?:T|,?\s+)(?P<time>.+))?"
_NUMERIC = re.compile(rf"(?P<first>[0-9]{{1,2}})[/.-](?P<second>[0-9]{{1,2}})[/.-]{_YEAR}{_REST}")
_UNMISTAKABLE = (
    re.compile(rf"(?P<year>[0-9]{{4}})[/.-](?P<month>[0-9]{{1,2}})[/.-](?P<day>[0-9]{{1,2}}){_REST}"),
    re.compile(rf"(?P<day>[0-9]{{1,2}})(?: de |[ /-]){_MONTH_NAME}(?: de |,? |[/-]){_YEAR}{_REST}"),
    re.compile(rf"{_MONTH_NAME} (?P<day>[0-9]{{1,2}}),? {_YEAR}{_REST}"),
)
_TIME = re.compile(
    r"([0-9]{1,2})((?::[0-9]{2}){1,2}(?:\.[0-9]+)?)\s*(?:([ap])\.?\s?m\.?)?\s*(z|utc|[+-][0-9:]{2,5})?", re.IGNORECASE
)
_DAY_NUMBER = re.compile(r"[0-9]{5}(?:[.,][0-9]+)?")
_UNIX_TIME = re.compile(r"[0-9]{10}")


@lru_cache(maxsize=4096)
def readings(text: str) -> dict[DateOrder, tuple[int, int]]:
    """The month and day under each order that fits a date such as 01/02/2027. Other forms have none."""
    if (match := _NUMERIC.fullmatch(text)) is None:
        return {}
    first, second = int(match["first"]), int(match["second"])
    both = {DateOrder.DAY_FIRST: (second, first), DateOrder.MONTH_FIRST: (first, second)}
    return {order: (month, day) for order, (month, day) in both.items() if 1 <= month <= 12 and 1 <= day <= 31}


@lru_cache(maxsize=4096)
def parse_date(text: str, field: str, order: DateOrder | None, zone: tzinfo) -> datetime:
    """A time with no offset is in `zone`, and a date with no time is at its start."""
    if _DAY_NUMBER.fullmatch(text):
        raise invalid(field, f"{text} looks like a spreadsheet's day number. Format the column as a date.")
    try:
        moment = _moment(text, order)
    except ValueError, KeyError:
        example = {DateOrder.DAY_FIRST: "31/01/2027", DateOrder.MONTH_FIRST: "01/31/2027", None: "2027-01-31"}[order]
        raise invalid(field, f"{text[:40]!r} is not a date, such as {example} or {example} 09:00.") from None
    return parse_instant(moment if moment.tzinfo else moment.replace(tzinfo=zone), field)


def _moment(text: str, order: DateOrder | None) -> datetime:
    if match := _NUMERIC.fullmatch(text):
        month, day = readings(text)[order or DateOrder.DAY_FIRST]
    elif match := next(filter(None, (pattern.fullmatch(text) for pattern in _UNMISTAKABLE)), None):
        month = int(match["month"]) if match["month"].isdigit() else _months()[plain(match["month"])]
        day = int(match["day"])
    elif _UNIX_TIME.fullmatch(text):
        return datetime.fromtimestamp(int(text), UTC)
    else:
        return datetime.fromisoformat(text)
    year = int(match["year"]) + (2000 if len(match["year"]) == 2 else 0)
    return datetime.combine(date(year, month, day), _time(match["time"]) if match["time"] else time.min)


def _time(text: str) -> time:
    if (match := _TIME.fullmatch(text)) is None:
        raise ValueError(text)
    hour, rest, half, offset = match.groups("")
    hours = int(hour) % 12 + (12 if half in "pP" else 0) if half and int(hour) <= 12 else int(hour)
    return time.fromisoformat(f"{hours:02}{rest}{'Z' if offset.isalpha() else offset}")


@cache
def _months() -> dict[str, int]:
    return {
        spelling: number
        for language in Language
        for number, name in get_month_names("wide", locale=language.value).items()
        for spelling in (plain(name), plain(name)[:3], plain(name)[:4])
    }
