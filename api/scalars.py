"""Scalars that refuse whatever could be read in two ways."""

import re
from datetime import datetime, time
from decimal import Decimal
from typing import Any

import strawberry
from graphql import GraphQLError
from strawberry.scalars import JSON
from strawberry.types.scalar import ScalarDefinition

_DECIMAL = re.compile(r"-?[0-9]{1,30}(\.[0-9]{1,30})?")


def _parse_decimal(value: object) -> Decimal:
    if not isinstance(value, str) or not _DECIMAL.fullmatch(value):
        raise GraphQLError('A Decimal is a string of digits in major units, such as "49.90".')
    return Decimal(value)


def _parse_date_time(value: Any) -> datetime:
    try:
        if (moment := datetime.fromisoformat(value.upper())).tzinfo is not None:
            return moment
    except AttributeError, ValueError:
        pass
    raise GraphQLError('A DateTime is a string with an offset, such as "2027-01-31T09:00:00-03:00".')


def _parse_time(value: Any) -> time:
    try:
        return time.fromisoformat(value)
    except TypeError, ValueError:
        raise GraphQLError('A Time is a string from "00:00:00" to "23:59:59".') from None


SCALARS: dict[object, ScalarDefinition] = {
    Decimal: strawberry.scalar(
        name="Decimal",
        description='An exact number, as a string in major units: "49.90", "900".',
        serialize=str,
        parse_value=_parse_decimal,
    ),
    datetime: strawberry.scalar(
        name="DateTime",
        description="An instant in RFC 3339, with an offset. Answers are in UTC.",
        serialize=datetime.isoformat,
        parse_value=_parse_date_time,
    ),
    time: strawberry.scalar(
        name="Time",
        description='A wall-clock time in the organization\'s zone: "09:30:00".',
        serialize=time.isoformat,
        parse_value=_parse_time,
    ),
    JSON: strawberry.scalar(
        name="JSON", description="Any JSON value.", serialize=lambda value: value, parse_value=lambda value: value
    ),
}
