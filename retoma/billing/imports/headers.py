"""What a header states about its column's values: `Valor (R$)`, `amount_cents`, `Vencimento (dd/mm/aaaa)`."""

import re
from collections.abc import Iterable
from functools import lru_cache

from retoma.billing.imports.currencies import COMMON_CURRENCIES, find_currency
from retoma.billing.imports.options import DateOrder
from retoma.billing.imports.words import plain

_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])")
_LAST_TOKEN = re.compile(r"(.+?)(?:\s+(?:em|en|in))?[\s_(\[]+([^\s_()\[\]]+)[)\]\s*:]*", re.IGNORECASE)
_MINOR_UNITS = r"cents?|centavos?|centimos?|ctvs?|minor(?: units?)?|subunits?|pence"
_MINOR_UNIT_SUFFIX = re.compile(rf"(?:\b(?:em|en|in) )?\b(?:{_MINOR_UNITS})\b")
_DATE_FORMATS = {
    DateOrder.DAY_FIRST: re.compile(r"\bdd mm [ay]{2,4}\b"),
    DateOrder.MONTH_FIRST: re.compile(r"\bmm dd [ay]{2,4}\b"),
}
_ANNOTATION = re.compile(
    r"\b((dd mm|mm dd) [ay]{2,4}|[ay]{4} mm dd|optional|opcional|required|obrigatorio|obligatorio|gmt)\b"
)
_MONTHLY = re.compile(r"\b(mensalidade|mensualidad|mensal|mensual|monthly)\b")
_PORTUGUESE_OR_SPANISH = re.compile(
    r"\b(nome|nombre|cliente|correo|valor|monto|importe|preco|precio|moeda|moneda|fecha|vencim|proxim|periodicid)"
)
_SPANISH = re.compile(r"\b(nombres?|apellidos?|correo|monto|importe|precio|moneda|fecha|tarjeta|vencimiento)\b")


def normalize_header(header: str) -> str:
    """Return lower-case words with no accents: `amountInCents` is `amount in cents`."""
    return plain(_CAMEL_CASE_BOUNDARY.sub(" ", header))


@lru_cache(maxsize=1024)
def strip_annotations(header: str) -> str:
    """Return the normalized header without its currency, unit or date format."""
    if (match := _LAST_TOKEN.fullmatch(header)) and (find_header_currency(header) or match[2] == "$"):
        header = match[1]
    return _ANNOTATION.sub("", _MINOR_UNIT_SUFFIX.sub("", normalize_header(header)))


def find_header_currency(header: str) -> str | None:
    """Outside brackets a word may only resemble a currency: `Valor real`, or `Data fim` and the code FIM."""
    if (match := _LAST_TOKEN.fullmatch(header)) is None or (currency := find_currency(match[2])) is None:
        return None
    is_bracketed = header[match.start(2) - 1] in "(["
    return currency if is_bracketed or (currency in COMMON_CURRENCIES and match[2].lower() != "real") else None


def find_header_date_order(header: str) -> DateOrder | None:
    return next((order for order, pattern in _DATE_FORMATS.items() if pattern.search(plain(header))), None)


def states_minor_units(header: str) -> bool:
    return bool(_MINOR_UNIT_SUFFIX.search(normalize_header(header))) or plain(header).endswith("cents")


def states_monthly_amount(header: str) -> bool:
    return bool(_MONTHLY.search(normalize_header(header)))


def is_spanish(headers: Iterable[str]) -> bool:
    return any(_SPANISH.search(normalize_header(header)) for header in headers)


def is_portuguese_or_spanish(headers: Iterable[str]) -> bool:
    return any(_PORTUGUESE_OR_SPANISH.search(normalize_header(header)) for header in headers)
