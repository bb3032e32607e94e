"""Which of a file's columns holds what."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from retoma.billing.imports.files import MAX_COLUMNS
from retoma.billing.imports.headers import find_header_currency, is_spanish, normalize_header, strip_annotations
from retoma.billing.imports.options import ImportOptions
from retoma.billing.imports.words import by_word, plain
from retoma.rules.refusal import ErrorCode, Refusal, invalid

# Each field, and its other names.
_NAMES = {
    "external_id": "id, subscription id, id externo, codigo, codigo externo, id assinatura, id suscripcion",
    "name": "customer name, full name, nome, nome completo, nome cliente, cliente, nombre, nombre completo, "
    "nombre cliente",
    "email": "customer email, email address, email cliente, correo, correo electronico",
    "amount": "price, valor, preco, mensalidade, monto, importe, precio",
    "currency": "currency code, moeda, moneda, divisa",
    "interval": "frequency, billing interval, intervalo, periodicidade, frequencia, ciclo, periodicidad, frecuencia",
    "next_billing_at": "next billing, next billing date, next charge, current period end, proxima cobranca, "
    "data proxima cobranca, vencimento, proximo vencimento, proximo cobro, fecha proximo cobro, proximo pago, "
    "proxima facturacion, vencimiento, proximo vencimiento",
    "card_token": "token, card id, payment method id, token cartao, cartao, token tarjeta, tarjeta",
    "interval_count": "quantidade intervalos, numero intervalos, cantidad intervalos",
    "locale": "language, idioma",
    "tax_id": "cpf, cnpj, cpf cnpj, cpf ou cnpj",
    "gateway_customer_id": "stripe customer id, id cliente gateway, id cliente pasarela",
    "customer_external_id": "customer id, id cliente, codigo cliente",
    "status": "subscription status, situacao, status assinatura, situacao assinatura, estado suscripcion",
    "description": "descricao, descripcion",
    "quantity": "quantidade, cantidad",
    "cancel_at_period_end": "cancelar fim periodo, cancelar al final periodo",
    "ends_at": "end date, cancel at, data fim, data termino, fecha fin",
    "period_start_at": "current period start",
    "collection_method": "auto collection",
    "last_name": "surname, billing last name, sobrenome, apellido, apellidos",
}
# Names that apply only to a field that has no column under the names above.
_FALLBACK_NAMES = {
    "external_id": "codigo assinatura, numero assinatura, codigo suscripcion, numero suscripcion",
    "name": "first name, billing first name, primeiro nome, nombres, assinante, nome assinante, suscriptor, "
    "razao social, razon social",
    "email": "billing email, payer email, endereco email, email assinante, correo cliente, mail",
    "amount": "order total, recurring total, recurring amount, transaction amount, valor assinatura, valor plano, "
    "valor cobranca, valor mensal, valor mensalidade, mensualidad, monto mensual, precio mensual, monto suscripcion, "
    "cuota mensual",
    "currency": "order currency, currency id",
    "interval": "billing period, billing cycle, billing frequency, cycle, recorrencia, recurrencia, ciclo cobranca, "
    "frequencia cobranca, frecuencia cobro, frecuencia pago, periodo cobranca, periodo facturacion",
    "next_billing_at": "next payment, next payment date, next due date, next charge date, due date, renewal date, "
    "data vencimento, data proximo vencimento, proximo pagamento, data proximo pagamento, proxima fatura, "
    "fecha vencimiento, fecha proximo pago, fecha proximo vencimiento, proxima fecha cobro, proxima fecha pago",
    "status": "estatus, active, is active, ativo, ativa, activo, activa",
    "description": "product, plano, produto, producto",
    "ends_at": "data encerramento, data final, fecha termino, fecha finalizacion, fecha final",
}
# The headers of an interval's unit and of its count. Alone, the second would be the interval.
_INTERVAL_PAIRS = (
    ("billing period unit", "billing period"),
    ("billing period", "billing interval"),
    ("frequency type", "frequency"),
    ("interval unit", "interval"),
    ("tipo frecuencia", "frecuencia"),
    ("tipo frequencia", "frequencia"),
    ("unidade intervalo", "intervalo"),
)
FIELDS = tuple(_NAMES)
REQUIRED_FIELDS = FIELDS[:8]
DATE_FIELDS = ("next_billing_at", "ends_at", "period_start_at")
FIELDS_WITH_DEFAULTS = ("currency", "interval", "interval_count", "locale")

_FILLERS = frozenset({"de", "do", "da", "del", "la", "no", "en", "utc"})
_STRIPE_SIGNS = frozenset({"id", "customerid", "customeremail", "currentperiodend"})
# Optional columns of Stripe's export, and the headers that state the same.
_STRIPE_TERM_HEADERS = {
    "Coupon": re.compile(r"\b(coupon|discount)"),
    "Tax Percent": re.compile(r"(?<!inclusive )\btax (percent|rate)"),
    "Pause Collection": re.compile(r"\bpause"),
}
_STATUS_WORD = re.compile(
    r"\b(e?status|state|estado|(in|des)?ac?tiv(ad)?[aeo]|deactivated|enabled|disabled|blocked|ended|deleted|baja)\b"
    r"|\b(situac|cancel|churn|suspen|paus|bloque|encerra|terminat|finaliz|expire|expirad|exclu|eliminad|vigente)"
    r"|\b((des|in)?habilitad|inadimpl|moros|delinquent)"
)
_NOT_A_STATUS = re.compile(r"\b(estado civil|marital status|(billing|shipping) state|metadata)\b")


def _key(header: str) -> str:
    return "".join(word for word in plain(header).split() if word not in _FILLERS)


_FIELD_BY_KEY = {_key(name): field for name, field in by_word(_NAMES).items()} | {_key(f): f for f in FIELDS}
_FALLBACK_FIELD_BY_KEY = {_key(name): field for name, field in by_word(_FALLBACK_NAMES).items()}


class ColumnRefusal(Refusal):
    """Mapping columns would settle it, so it carries the headers to choose from, and the matches so far."""

    def __init__(self, message: str, layout: Layout) -> None:
        super().__init__(ErrorCode.INVALID, message, field="columns")
        self.headers = [header for header in layout.headers if header]
        self.matched = layout.columns


@dataclass(frozen=True, slots=True)
class Layout:
    headers: list[str]
    positions: dict[str, int]  # by field
    is_stripe_export: bool
    unread: dict[int, str]  # index to header, for the columns that are neither read nor ignored on request

    @property
    def columns(self) -> dict[str, str]:
        return {field: self.headers[position] for field, position in self.positions.items()}

    @property
    def ignored(self) -> list[str]:
        used = self.positions.values()
        return [header for position, header in enumerate(self.headers) if header and position not in used]

    def header_of(self, field: str) -> str:
        return self.headers[self.positions[field]] if field in self.positions else field

    def is_utc(self, field: str) -> bool:
        return not {"utc", "gmt"}.isdisjoint(plain(self.header_of(field)).split())

    def list_missing_stripe_columns(self) -> tuple[str, ...]:
        words = "\n".join(map(normalize_header, self.headers))
        missing = [column for column, pattern in _STRIPE_TERM_HEADERS.items() if not pattern.search(words)]
        fields = {"Cancel At Period End": "cancel_at_period_end", "Cancel At": "ends_at"}
        return (*missing, *(column for column, field in fields.items() if field not in self.positions))

    def list_status_like_indexes(self) -> list[int]:
        words = {index: normalize_header(header) for index, header in self.unread.items()}
        return [index for index, text in words.items() if _STATUS_WORD.search(text) and not _NOT_A_STATUS.search(text)]


def header_likeness(options: ImportOptions, cells: list[str]) -> tuple[int, int]:
    keys = {_key(cell[:200]) for cell in cells[:MAX_COLUMNS]} - {""}
    known = _FIELD_BY_KEY.keys() | _FALLBACK_FIELD_BY_KEY.keys() | set(map(_key, options.columns.values()))
    recognized = len(keys & known)
    return recognized if recognized > 1 else 0, len(keys)  # one familiar word makes no header


def find_layout(cells: list[str], options: ImportOptions) -> Layout:
    _check_names(options.columns, FIELDS, "columns")
    _check_names(options.defaults, FIELDS_WITH_DEFAULTS, "defaults")
    if any(cells[MAX_COLUMNS:]):
        raise invalid("file", f"The file has more than {MAX_COLUMNS} columns.")
    headers = ["".join(filter(str.isprintable, " ".join(cell[:200].split()))) for cell in cells[:MAX_COLUMNS]]
    is_stripe_export = set(map(_key, headers)) >= _STRIPE_SIGNS
    candidates = _candidates(headers, options, is_stripe_export)
    positions = {field: candidates[field][0] for field in FIELDS if len(candidates[field]) == 1}
    excluded = {*positions.values(), *_find_ignored_indexes(headers, options)}
    unread = {index: header for index, header in enumerate(headers) if header and index not in excluded}
    layout = Layout(headers, positions, is_stripe_export, unread)
    if problem := _mapping_problem(layout, candidates, options) or _gap_problem(layout, options):
        raise ColumnRefusal(problem, layout)
    return layout


def _check_names(given: Iterable[str], allowed: tuple[str, ...], option: str) -> None:
    for name in given:
        if name not in allowed:
            raise invalid(option, f"Unknown field {name[:40]!r}. Use one of: {', '.join(allowed)}.")


def _find_indexes(headers: list[str], name: str) -> list[int]:
    """An exact match takes precedence, since `Desconto` and `Desconto %` have the same key."""
    exact = [index for index, header in enumerate(headers) if name and header == name]
    return exact or [index for index, header in enumerate(headers) if _key(name) and _key(header) == _key(name)]


def _find_ignored_indexes(headers: list[str], options: ImportOptions) -> set[int]:
    return {index for name in options.ignored_columns for index in _find_indexes(headers, name)}


def _candidates(headers: list[str], options: ImportOptions, is_stripe_export: bool) -> dict[str, list[int]]:
    """In order of precedence: the merchant's mapping, a field's own name, its other names, its fallback names."""
    candidates = defaultdict(list, {field: _find_indexes(headers, name) for field, name in options.columns.items()})
    excluded = _find_ignored_indexes(headers, options).union(*candidates.values())
    keys = [_key(strip_annotations(header)) for header in headers]
    contextual_names = {"customerid": "gateway_customer_id"} if is_stripe_export else {}
    for unit, count in _INTERVAL_PAIRS:
        if _key(unit) in keys and _key(count) in keys:
            contextual_names |= {_key(unit): "interval", _key(count): "interval_count"}
            break
    own_names = {_key(field): field for field in FIELDS}
    # `Estado` may be part of an address. In a Spanish-language file, `Documento` is no CPF or CNPJ.
    ambiguous_names = {"estado": "status"} | ({} if is_spanish(headers) else {"documento": "tax_id"})
    for names in (contextual_names, own_names, _FIELD_BY_KEY, _FALLBACK_FIELD_BY_KEY, ambiguous_names):
        resolved = {*options.columns, *(field for field, indexes in candidates.items() if indexes)}
        for index, key in enumerate(keys):
            if index not in excluded and (field := names.get(key)):
                excluded.add(index)
                if field not in resolved:
                    candidates[field].append(index)
    return candidates


def _mapping_problem(layout: Layout, candidates: dict[str, list[int]], options: ImportOptions) -> str | None:
    for field in FIELDS:
        if len(candidates[field]) > 1:
            rivals = _listed(layout.headers[position] for position in candidates[field])
            return f"More than one column could be {field}: {rivals}. Say which it is, or rename the others."
        if (header := options.columns.get(field)) and not candidates[field]:
            return f"There is no column {header[:40]!r}. The file has {_listed(layout.headers)}."
    return None


def _gap_problem(layout: Layout, options: ImportOptions) -> str | None:
    settled = {*layout.positions, *options.defaults}
    if layout.is_stripe_export or "card_token" in options.columns:
        settled.add("card_token")
    if layout.is_stripe_export:
        settled.add("name")
    missing = [field for field in REQUIRED_FIELDS if field not in settled]
    if find_header_currency(layout.header_of("amount")) or missing == ["currency"]:  # the amounts may state it
        missing = [field for field in missing if field != "currency"]
    return describe_missing_columns(layout, missing) if missing else None


def describe_missing_columns(layout: Layout, fields: list[str]) -> str:
    return f"No column was found for {', '.join(fields)}. The file has {_listed(layout.headers)}."


def _listed(headers: Iterable[str]) -> str:
    return ", ".join(repr(header[:40]) for header in headers if header)
