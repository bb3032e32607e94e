"""Reads typed values from a form or a query string, and refuses bad ones by field."""

from collections.abc import Callable
from datetime import date
from enum import Enum

from starlette.datastructures import ImmutableMultiDict

from retoma.rules.calendar import EARLIEST, LATEST
from retoma.rules.refusal import invalid

Values = ImmutableMultiDict[str, str]


def parsed[T](text: str, field: str, parse: Callable[[str], T], expected: str) -> T:
    try:
        return parse(text.strip())
    except ValueError:
        raise invalid(field, f"{text[:40]!r} is not {expected}.") from None


def choice[E: Enum](values: Values, field: str, enum: type[E]) -> E:
    return parsed(values.get(field, ""), field, enum, "one of the choices")


def optional_choice[E: Enum](values: Values, field: str, enum: type[E]) -> E | None:
    return choice(values, field, enum) if values.get(field) else None


def number(values: Values, field: str) -> int:
    return parsed(values.get(field, ""), field, int, "a whole number")


def words(values: Values, field: str) -> tuple[str, ...]:
    """Separated by commas or spaces."""
    return tuple(values.get(field, "").replace(",", " ").split())


def numbers(values: Values, field: str) -> tuple[int, ...]:
    return tuple(parsed(word, field, int, "a whole number") for word in words(values, field))


def optional_day(values: Values, field: str) -> date | None:
    if not values.get(field):
        return None
    day = parsed(values[field], field, date.fromisoformat, "a date such as 2027-01-31")
    if not EARLIEST.year <= day.year < LATEST.year:
        raise invalid(field, f"The year must be from {EARLIEST.year} to {LATEST.year - 1}.")
    return day
