"""Currencies as files write them: `BRL`, `R$`, `reais`."""

from contextlib import suppress
from functools import cache, lru_cache

from babel import UnknownLocaleError
from babel.numbers import get_currency_symbol

from retoma.billing.imports.words import by_word
from retoma.rules.money import parse_currency
from retoma.rules.refusal import Refusal, invalid
from retoma.rules.text import folded

_CODE_BY_NAME = by_word(
    {
        "BRL": "r$, real, reais, reales, real brasileiro, brl r$",
        "USD": "us$, u$s, u$d, usd$, us dollar, dolar americano, dolar estadounidense",
        "EUR": "€, euro, euros",
        "GBP": "£",
        "MXN": "mx$, mxn$, peso mexicano, pesos mexicanos",
        "ARS": "ar$, peso argentino, pesos argentinos",
        "CLP": "clp$, peso chileno, pesos chilenos",
        "COP": "col$, cop$, peso colombiano, pesos colombianos",
        "UYU": "$u, peso uruguayo, pesos uruguayos",
        "DOP": "rd$",
        "PEN": "s/, sol, soles",
        "PYG": "₲, gs, guarani, guaranies",
        "CRC": "₡",
    }
)
COMMON_CURRENCIES = frozenset(_CODE_BY_NAME.values())
_AMBIGUOUS_NAMES = frozenset({"$", "peso", "pesos"})


@lru_cache(maxsize=256)
def find_currency(text: str) -> str | None:
    """Return the ISO 4217 code if `text` identifies exactly one currency."""
    with suppress(Refusal):
        return _CODE_BY_NAME.get(folded(text).strip().removesuffix(".")) or parse_currency(text)
    return None


@lru_cache(maxsize=256)
def resolve_currency(text: str, default: str | None) -> str:
    """`default` resolves a symbol that several currencies share, such as `$`."""
    if folded(text) not in _AMBIGUOUS_NAMES:
        return find_currency(text) or parse_currency(text)
    if (code := find_currency(default or "")) and "$" in get_symbols(code):
        return code
    raise invalid("currency", f"{text!r} is used by several currencies. Set a default currency, such as MXN.")


@cache
def get_symbols(currency: str) -> frozenset[str]:
    """Return the upper-case symbols that may accompany an amount in `currency`."""
    symbols = {currency, *(name.upper() for name, code in _CODE_BY_NAME.items() if code == currency)}
    for locale in ("en", "pt_BR", "es", f"es_{currency[:2]}", f"en_{currency[:2]}"):
        with suppress(UnknownLocaleError):
            symbols.add(get_currency_symbol(currency, locale).upper().removesuffix("."))
    return frozenset(symbols | {symbol[-1] for symbol in symbols if not symbol[-1].isalpha()})  # R$ may be written $
