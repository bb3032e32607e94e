"""Amounts as people write them: `R$ 1.234,56`, `1,234.56 USD`, `900`."""

import re
from decimal import Decimal
from functools import lru_cache

from retoma.billing.imports.currencies import find_currency, get_symbols
from retoma.billing.imports.files import Number
from retoma.billing.imports.options import AmountUnit, DecimalMark
from retoma.rules.money import decimals_of
from retoma.rules.refusal import invalid

_AMOUNT = re.compile(r"([^\d\s,.()+−-]{1,4}\.?)?\s*([0-9](?:[0-9.,'’\s]{0,30}[0-9])?)\s*([^\d\s,.()+−-]{1,5})?")
_NUMBERS = {
    DecimalMark.POINT: re.compile(r"([0-9]+|[1-9][0-9]{0,2}(?:[,'’\s][0-9]{3})+)(?:\.([0-9]+))?"),
    DecimalMark.COMMA: re.compile(r"([0-9]+|[1-9][0-9]{0,2}(?:[.'’\s][0-9]{3})+)(?:,([0-9]+))?"),
}
_WHOLE = re.compile(r"([0-9]{1,6})(?:[.,]00?)?")
_NOT_A_DIGIT = re.compile(r"\D")


@lru_cache(maxsize=4096, typed=True)  # a file has few prices; `typed` tells a Number from its text
def readings(text: str) -> dict[DecimalMark, Decimal]:
    """What the text is worth under each decimal mark that fits it. `1.234` is worth two things."""
    if isinstance(text, Number):
        return dict.fromkeys(DecimalMark, Decimal(text))
    amount = _AMOUNT.fullmatch(text)
    return {
        mark: Decimal(f"{_NOT_A_DIGIT.sub('', number[1])}.{number[2] or ''}")
        for mark, pattern in _NUMBERS.items()
        if amount and (number := pattern.fullmatch(amount[2]))
    }


@lru_cache(maxsize=4096, typed=True)
def parse_amount(text: str, currency: str, unit: AmountUnit, mark: DecimalMark | None, *, insist: bool) -> Decimal:
    """In major units. `mark` decides what reads two ways; with `insist`, a text that uses the other is refused."""
    values = readings(text)
    if not values or (insist and mark not in values):
        example = "1.234,56" if mark is DecimalMark.COMMA else "1234.56"
        raise invalid("amount", f"{text[:40]!r} is not an amount above zero, such as {example}.")
    amount = values[mark] if mark in values else next(iter(values.values()))
    if not insist and amount < max(values.values()) and decimals_of(currency) < 3:
        raise invalid("amount", f"{text!r} has three decimals, going by the rest of its column; {currency} has fewer.")
    if match := _AMOUNT.fullmatch(text):
        for sign in filter(None, match.group(1, 3)):
            if sign.upper().removesuffix(".") not in get_symbols(currency):
                raise invalid("amount", f"The amount is in {sign!r}, but the row's currency is {currency}.")
    if unit is AmountUnit.MAJOR:
        return amount
    if amount != int(amount):
        raise invalid("amount", f"{text!r} is not a whole number of minor units.")
    return amount.scaleb(-decimals_of(currency))


def whole_number(text: str) -> int | None:
    match = _WHOLE.fullmatch(text)
    return int(match[1]) if match else None


@lru_cache(maxsize=4096)
def find_amount_currency(text: str) -> str | None:
    """Return the currency that the amount's own symbol identifies, as in `R$ 49,90`."""
    match = _AMOUNT.fullmatch(text)
    return find_currency(match[1] or match[3] or "") if match else None
