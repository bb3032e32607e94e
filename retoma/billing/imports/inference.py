"""Infers a file's date order and amount unit. One cell may be a typo, so it never selects the less likely option."""

import re
from typing import NamedTuple

from retoma.billing.imports import dates
from retoma.billing.imports.options import DateOrder
from retoma.rules.money import decimals_of
from retoma.rules.refusal import invalid

MIN_UNAMBIGUOUS_DATES = 3  # distinct days of the year
MIN_UNAMBIGUOUS_DATE_SHARE = 0.4  # evenly spread dates give 0.6
MIN_MAJOR_UNIT_SHARE = 0.25
MIN_PRICE_MINOR = 100

# The lowest integer that is a likely price in minor units too. It is higher where a major unit is worth little.
_AMBIGUOUS_FROM = {"MXN": 2_000, "UYU": 2_000, "DOP": 2_000, "CRC": 50_000, "ARS": 100_000, "COP": 300_000}
_DEFAULT_AMBIGUOUS_FROM = 500
_INTEGER = re.compile(r"([0-9]{1,15})(?:\.0)?")


class Sample(NamedTuple):
    line: int
    header: str
    text: str


class DateOrderInference:
    def __init__(self) -> None:
        # The first cell for each distinct month and day.
        self.unambiguous: dict[DateOrder, dict[tuple[int, int], Sample]] = {}
        self.ambiguous: dict[tuple[int, int], Sample] = {}

    def add_cell(self, line: int, header: str, text: str) -> None:
        readings = dates.readings(text)
        if len(readings) == 1:
            [(order, month_and_day)] = readings.items()
            samples = self.unambiguous.setdefault(order, {})
        elif len(set(readings.values())) > 1:
            samples, month_and_day = self.ambiguous, readings[DateOrder.DAY_FIRST]
        else:
            return
        if month_and_day not in samples:
            samples[month_and_day] = Sample(line, header, text[:40])

    def list_unambiguous_samples(self) -> list[Sample]:
        """Return the first cell of each order."""
        return [next(iter(samples.values())) for samples in self.unambiguous.values()]

    def infer_order(self, expected: DateOrder | None) -> DateOrder | None:
        """`expected` is the order usual in the file's region. Raise if an ambiguous date remains undecided."""
        order = next(iter(self.unambiguous)) if len(self.unambiguous) == 1 else None
        if not self.ambiguous or (order and (order is expected or self._is_corroborated(order))):
            return order
        line, header, text = next(iter(self.ambiguous.values()))
        match self.list_unambiguous_samples():
            case [one, other]:
                message = (
                    f"In column {header!r}, {text!r} on line {line} could have the day or the month first. "
                    f"The file has both {one.text!r} on line {one.line} and {other.text!r} on line {other.line}."
                )
            case [only]:
                message = (
                    f"In column {header!r}, {text!r} on line {line} could have the day or the month first. "
                    f"Too few dates decide it: {only.text!r} on line {only.line} may be a typo."
                )
            case _:
                message = (
                    f"In column {header!r}, {text!r} on line {line} could have the day or the month first. "
                    "No row decides it."
                )
        raise invalid("date_order", message)

    def _is_corroborated(self, order: DateOrder) -> bool:
        count = len(self.unambiguous[order])
        return count >= max(MIN_UNAMBIGUOUS_DATES, MIN_UNAMBIGUOUS_DATE_SHARE * (count + len(self.ambiguous)))


class AmountUnitInference:
    """Decimals, a currency symbol or a very low value indicate major units. `4990` indicates neither unit."""

    def __init__(self) -> None:
        self.cell_count = self.major_unit_count = 0
        self.ambiguous: Sample | None = None

    def add_cell(self, line: int, header: str, text: str, currency: str) -> None:
        if decimals_of(currency) == 0 or text == "0":
            return
        self.cell_count += 1
        if (match := _INTEGER.fullmatch(text)) is None or int(match[1]) < MIN_PRICE_MINOR:
            self.major_unit_count += 1
        elif self.ambiguous is None and int(match[1]) >= _AMBIGUOUS_FROM.get(currency, _DEFAULT_AMBIGUOUS_FROM):
            self.ambiguous = Sample(line, header, text)

    def require_major_units(self) -> None:
        if self.ambiguous and self.major_unit_count < MIN_MAJOR_UNIT_SHARE * self.cell_count:
            line, header, text = self.ambiguous
            raise invalid("amount_unit", f"In column {header!r}, {text!r} on line {line} could be a price or cents.")
