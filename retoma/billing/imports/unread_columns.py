"""Columns that no field reads, but that may change the amount, the frequency or the end of billing.

The header selects a rule, and the rule compares the cell with the row's terms. A cell that is blank, zero or
consistent with those terms stops nothing.
"""

import re
from collections.abc import Callable, Mapping
from datetime import timedelta, tzinfo
from enum import Enum, auto
from typing import NamedTuple

from retoma.billing.imports import amounts
from retoma.billing.imports.currencies import find_currency
from retoma.billing.imports.dates import parse_date
from retoma.billing.imports.headers import normalize_header
from retoma.billing.imports.options import DateOrder
from retoma.billing.imports.words import Standing, find_flag, find_interval, find_standing, is_absent, plain
from retoma.rules.refusal import Refusal
from retoma.rules.states import BillingInterval
from retoma.store.models import Subscription


class Effect(Enum):
    AMOUNT = auto()
    FREQUENCY = auto()
    END = auto()


class Terms(NamedTuple):
    """A row as the mapped columns describe it."""

    subscription: Subscription
    quantity: int
    date_order: DateOrder | None
    zone: tzinfo


class Rule(NamedTuple):
    effect: Effect
    header_pattern: re.Pattern[str]
    conflicts: Callable[[str, Terms], bool]


def _is_unset(text: str) -> bool:
    return find_flag(text) is False or is_absent(text)


def _is_set(text: str, terms: Terms) -> bool:
    return not _is_unset(text)


def _is_false(text: str, terms: Terms) -> bool:
    return find_flag(text) is False or bool(_NEGATION.match(plain(text))) or _is_stopped_status(text, terms)


def _is_nonzero_number(text: str, terms: Terms) -> bool:
    return find_flag(text) is True or any(amounts.readings(text.strip("+-−()% ")).values())


def _is_other_price(text: str, terms: Terms) -> bool:
    price = terms.subscription.money
    same = {price.amount, price.minor, price.amount / terms.quantity}
    return bool(values := amounts.readings(text).values()) and any(values) and same.isdisjoint(values)


def _is_not_the_price(text: str, terms: Terms) -> bool:
    return _is_other_price(text, terms) if amounts.readings(text) else _is_set(text, terms)


def _is_tax_excluded(text: str, terms: Terms) -> bool:
    """The cell is either a flag or the price with the tax."""
    return find_flag(text) is not True and (_is_false(text, terms) or _is_other_price(text, terms))


def _is_other_quantity(text: str, terms: Terms) -> bool:
    return amounts.whole_number(text) not in (None, 0, terms.quantity)


def _is_other_currency(text: str, terms: Terms) -> bool:
    return find_currency(text) not in (None, terms.subscription.currency)


def _is_other_interval(text: str, terms: Terms) -> bool:
    subscription = terms.subscription
    if (count := amounts.whole_number(text)) is not None:
        return count not in (0, subscription.interval_count)
    if (interval := find_interval(text)) is None:
        return bool(_INTERVAL_WORD.search(plain(text)) or _COUNTED_UNIT.search(plain(text)))
    if _BARE_UNIT.fullmatch(plain(text)) and interval[0] == subscription.interval:
        return False  # the count is in another column
    return _convert_to_months(*interval) != _convert_to_months(subscription.interval, subscription.interval_count)


def _convert_to_months(unit: BillingInterval, count: int) -> tuple[BillingInterval, int]:
    """Only years are converted."""
    return (BillingInterval.MONTH, 12 * count) if unit == BillingInterval.YEAR else (unit, count)


def _is_other_schedule(text: str, terms: Terms) -> bool:
    return _is_false(text, terms) or _is_other_interval(text, terms)


def names_other_interval(text: str, terms: Terms) -> bool:
    """For the name of a plan, such as `Plano anual`."""
    own = terms.subscription.interval, terms.subscription.interval_count
    return any(find_interval(match[0]) != own for match in _INTERVAL_WORD.finditer(plain(text)))


def _is_other_day(text: str, terms: Terms) -> bool:
    return amounts.whole_number(text) not in (None, 0, terms.subscription.anchor_at.astimezone(terms.zone).day)


def _is_after_next_billing(text: str, terms: Terms) -> bool:
    try:
        moment = parse_date(text, "date", terms.date_order, terms.zone)
    except Refusal:
        return False
    return moment > terms.subscription.anchor_at + timedelta(days=1)  # the column's time zone is unknown


def _is_expiry(text: str, terms: Terms) -> bool:
    return _is_set(text, terms) and not _CARD_EXPIRY.fullmatch(text)


def _is_stopped_status(text: str, terms: Terms) -> bool:
    is_stopped = find_standing(text) in (Standing.ENDED, Standing.SUSPENDED, Standing.NOT_RENEWING)
    return is_stopped or bool(_STOPPED_WORD.search(plain(text)))


def _compile_words(words: str) -> re.Pattern[str]:
    """`words` is a comma-separated list of patterns that match whole words. `*` stands for any ending."""
    return re.compile(rf"\b(?:{words.replace(', ', '|').replace('*', r'\w*')})\b")


_CARD_EXPIRY = re.compile(r"[0-9]{1,2}[/-](?:20)?[0-9]{2}")
_INTERVAL_WORD = _compile_words(
    "(bi)?weekly, (bi)?monthly, fortnightly, quarterly, yearly, (semi)?annual(ly)?, semanal, quin[zc]enal, mensal, "
    "mensual, bimestral, trimestral, cuatrimestral, semestral, anual, bienal"
)
_BARE_UNIT = _compile_words("days?, dias?, weeks?, semanas?, months?, mes, meses, years?, anos?")
_COUNTED_UNIT = _compile_words(
    "(other|2nd|3rd|second|third) (day|week|month|year), (day|dia|week|semana|month|mese|year|ano)s"
)
_NEGATION = _compile_words("no, nao, not, non, sem, sin, never, nunca, off, manual*")
_STOPPED_WORD = _compile_words(
    "cancel*, suspen*, paus*, bloque*, blocked, tranca*, congela*, frozen, (in|des|de)ac?tiv*, disabled, desliga*, "
    "(des|in)habilitad*, encerrad*, terminad*, terminated, rescindid*, desist*, baja(?! california)"
)
# Charges that are not part of a renewal. Their headers may still state its end: `Fim da matrícula`.
_ONE_TIME_CHARGE = _compile_words("setup, sign ?up, adesao, matricula, multa, juros")
# Contact details, card details and history.
_UNRELATED = _compile_words(
    "metadata, address*, endereco, direccion, ^end$, postcode, postal, zip, cep, phone, telefone, telefono, celular, "
    "e ?mail*, city, country, location, (first|last) name, reason, motivo, feedback, notes?, "
    "^(?!.*(desc|discount|parcela|cuota|install)).*(card|cartao|tarjeta), cc, tax (id|number|code|exempt), "
    "vat (id|number), previous, anterior, paid, (total|valor|parcelas|ciclos|cuotas) pag(ad)?[oa]s?, spent, gasto, "
    "ltv, lifetime, mrr, arr, refund*, inclusive, application fee, ^end (d[aeo]|comercial|residencial), "
    "(mes|ano) (de )?(validade|expir*), expir* (month|year), horario, fi[mn] de semana, "
    "(cliente|consumidor|usuario) final, newsletter, marketing"
)
_PLAN_RULE = Rule(
    Effect.FREQUENCY, _compile_words("plan, plano, product, produc?to, tipo, type, modalidad*"), names_other_interval
)
_ADJUSTMENT_RULE = Rule(
    Effect.AMOUNT,
    _compile_words(
        "discount*, descontos?, descuentos?, dcto, dscto, dto, coupon*, cupo[mn]*, promo(?!tor)*, voucher*, "
        "bolsa, bolsista, beca*, bonifica*, abatimento, rebaja, rebate, (percent|amount) off, isen[tc]*, exent[oa], "
        "cortesia, tax (rates?|percent), ^(free|gratis|gratuit[oa])$"
    ),
    _is_set,
)
_SURCHARGE_RULE = Rule(
    Effect.AMOUNT,
    _compile_words(
        "tax, taxes, taxas?, tasas?, impostos?, impuestos?, iva, vat, igv, iss, icms, fees?, surcharge*, acrescimos?, "
        "recargos?, shipping, frete, flete, envio, add ?ons?, adiciona(l|is|les), extras?, desc, credits?, creditos?, "
        "saldo, balance"
    ),
    _is_nonzero_number,
)
_TAX = "(iva|igv|vat|tax|taxes|impuestos?|impostos?)"
# The first match applies.
_RULES = (
    Rule(Effect.END, _compile_words("last, ultim[oa]"), _is_after_next_billing),  # history, unless it is still ahead
    _ADJUSTMENT_RULE,
    Rule(Effect.END, _compile_words("cancel*, manual"), _is_set),
    Rule(
        Effect.FREQUENCY,
        _compile_words("trial*, teste, prueba, carencia, (period|term|cycle) end*, fi[mn] (do |del )?(periodo|ciclo)"),
        _is_after_next_billing,
    ),
    Rule(
        Effect.FREQUENCY,
        _compile_words("(billing|due|charge) day, dia (d[aeo]l? )?(venc*|cobr*|pag*|fa[ct]*)"),
        _is_other_day,
    ),
    Rule(Effect.AMOUNT, _compile_words("reajuste*, ajustes?, aumento, increase, adjustment*"), _is_set),
    Rule(
        Effect.AMOUNT,
        _compile_words(f"{_TAX} inclu*, (inclu*|com|con|with) {_TAX}"),
        _is_tax_excluded,
    ),
    _SURCHARGE_RULE,
    Rule(Effect.AMOUNT, _compile_words("^cuota( mensual| social)?$"), _is_not_the_price),
    Rule(Effect.END, _compile_words("expir*, validade?, validez, caduc*"), _is_expiry),
    Rule(
        Effect.AMOUNT,
        _compile_words("amount, price, valor, preco, monto, importe, precio, cost, custo, costo, mens(ua|a)lidade?"),
        _is_other_price,
    ),
    Rule(
        Effect.END,
        _compile_words(
            "ends?, ended, ending, end ?date, fim, fin, (data|fecha) final, finaliz*, termin*, until, ate, hasta, "
            "(?<!inicio )(?<!inicio d[ae] )vigencia, encerra*, baja, stop*, parar, paus*, suspen*, churn*, deleted, "
            "exclu[ií]d*, eliminad*, (in|des)ac?tiv*, deactivated, disabled, blocked, bloquead*, parcela*, cuotas?, "
            "tranca*, congela*, frozen, rescis*, desliga*, desist*, data (de )?saida, vezes, veces, ^(times|term)$, "
            "quotas, instal?lments?, cycles, ciclos, repeti*, occurrences, ocorrencias, remaining, restantes?, "
            "duration, duracao, duracion, length, prazo, plazo, (max*|limit*|n|no|num*|qtd*|quantidade|cantidad|total) "
            "(de |of )?(payments|charges|cobrancas|cobros|pagamentos|pagos|recorrencias|renewals|periods)"
        ),
        _is_set,
    ),
    Rule(Effect.END, _compile_words("renew*, renova*, renueva, autorenew*, recurring$, rec[ou]rrente"), _is_false),
    Rule(
        Effect.FREQUENCY,
        _compile_words(
            "interval*, frequen*, frecuen*, freq, period*, cycle, ciclo, recurrence, rec[ou]rrencia, every, cada, "
            "months, meses, weeks, semanas"
        ),
        _is_other_interval,
    ),
    Rule(
        Effect.AMOUNT,
        _compile_words("quantity, qty, quant, quantidade, qtde?, cantidad, cant, seats, units, unidades, licen[cs]*"),
        _is_other_quantity,
    ),
    Rule(Effect.AMOUNT, _compile_words("(sub)?total, cents, centavos"), _is_other_price),
    Rule(Effect.AMOUNT, _compile_words("currency, moeda, moneda, divisa"), _is_other_currency),
    Rule(Effect.END, _compile_words("ac?tiv[aeo], enabled, habilitad[oa], vigente"), _is_false),
    Rule(Effect.END, _compile_words("e?status, state, estado, situac*"), _is_stopped_status),
    Rule(Effect.FREQUENCY, _compile_words("^(cobrar|faturar|facturar|bill|billable|repeats?)$"), _is_other_schedule),
    Rule(
        Effect.FREQUENCY,
        _compile_words(
            "venc*, due, starts?, inicio, (next|first|proxim[oa]|primei?r[oa]?) (pay*|bill*|charge|pag*|cobr*|fa[ct]*)"
        ),
        _is_after_next_billing,
    ),
)
_FINAL_AMOUNT = _compile_words("(order|recurring) total")  # WooCommerce's includes discounts, taxes and shipping


def select_rules(unread: Mapping[int, str], columns: Mapping[str, str]) -> dict[int, Rule]:
    """Return the rule of each relevant column, by index. `columns` maps the fields that are read to their headers."""
    rules = _RULES if "interval" in columns else (*_RULES, _PLAN_RULE)
    is_final_amount = _FINAL_AMOUNT.search(normalize_header(columns["amount"]))
    included = (_ADJUSTMENT_RULE, _SURCHARGE_RULE) if is_final_amount else ()
    selected = {}
    for index, header in unread.items():
        words = normalize_header(header)
        rule = next((rule for rule in rules if rule.header_pattern.search(words)), None)
        if rule is None or rule in included or _UNRELATED.search(words):
            continue
        if rule.effect is not Effect.AMOUNT or not _ONE_TIME_CHARGE.search(words):
            selected[index] = rule
    return selected


def is_unset_marker(rule: Rule | None, text: str) -> bool:
    """Whether `text` is the no or the zero of a column such as `Cancelled`, in which only another value matters."""
    return rule is not None and rule.conflicts is _is_set and _is_unset(text)


def is_conflict(rule: Rule, text: str, terms: Terms) -> bool:
    subscription = terms.subscription
    if subscription.ends_at is not None and subscription.ends_at <= subscription.anchor_at:
        return False  # it is never billed
    return (rule.effect is not Effect.END or subscription.status.is_live) and rule.conflicts(text, terms)
