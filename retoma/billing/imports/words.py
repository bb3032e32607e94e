"""The words that files use for intervals, states, yes and no, in English, Portuguese and Spanish."""

import re
from collections.abc import Mapping
from enum import Enum, auto
from functools import lru_cache

from retoma.rules.refusal import invalid
from retoma.rules.states import BillingInterval
from retoma.rules.text import folded


class Standing(Enum):
    """A subscription's state in the system that it comes from."""

    ACTIVE = auto()
    TRIAL = auto()
    PAST_DUE = auto()
    NOT_RENEWING = auto()
    SUSPENDED = auto()
    ENDED = auto()


@lru_cache(maxsize=4096)
def plain(text: str) -> str:
    """Without case, accents or punctuation: `Próxima_Cobrança` is `proxima cobranca`."""
    return " ".join(re.findall(r"[^\W_]+", folded(text)))


def by_word[T](words: Mapping[T, str]) -> dict[str, T]:
    return {word: meaning for meaning, listed in words.items() for word in listed.split(", ")}


_UNITS = by_word(
    {
        BillingInterval.DAY: "day, days, daily, dia, dias, diario, diaria, diariamente",
        BillingInterval.WEEK: "week, weeks, weekly, semana, semanas, semanal, semanalmente",
        BillingInterval.MONTH: "month, months, monthly, mes, meses, mensal, mensalmente, mensual, mensualmente",
        BillingInterval.YEAR: "year, years, yearly, annual, annually, ano, anos, anual, anualmente",
    }
)
# "Quinzenal", "biweekly" and "bimonthly" are left out: each means two things.
_MONTHS = by_word(
    {
        2: "bimestral, bimestralmente, bimestre",
        3: "quarter, quarterly, trimestral, trimestralmente, trimestre",
        4: "cuatrimestral, quadrimestral",
        6: "semiannual, semiannually, semi annual, semi annually, semestral, semestralmente, semestre",
    }
)
_COUNTED = re.compile(r"(?:every |a cada |cada )?(?:([0-9]{1,3}) )?(\w+)")
_STANDINGS = by_word(
    {
        Standing.ACTIVE: "active, ativo, ativa, activo, activa, em dia, al dia, vigente, authorized, "
        "autorizado, autorizada, adimplente, al corriente, wc active",
        Standing.TRIAL: "trial, trialing, in trial, em teste, periodo de teste, en prueba, prueba",
        Standing.PAST_DUE: "past due, atrasado, atrasada, em atraso, en mora",
        Standing.NOT_RENEWING: "non renewing, not renewing, pending cancel, pending cancellation, wc pending cancel, "
        "cancelamento pendente, cancelamento agendado, cancelacion pendiente, pendiente de cancelacion",
        Standing.SUSPENDED: "unpaid, overdue, paused, suspended, on hold, incomplete, inadimplente, pausado, pausada, "
        "suspenso, suspensa, suspendido, suspendida, impago, impaga, moroso, morosa, em espera, en espera, "
        "wc on hold, wc pending",
        Standing.ENDED: "canceled, cancelled, expired, ended, inactive, incomplete expired, cancelado, cancelada, "
        "expirado, expirada, encerrado, encerrada, inativo, inativa, inactivo, inactiva, finalizado, finalizada, "
        "finished, switched, trash, wc cancelled, wc expired, wc switched",
    }
)
_FLAGS = by_word({True: "true, yes, y, 1, sim, si, s, verdadeiro, verdadero", False: "false, no, n, 0, nao, falso"})
_FLAG_BY_SYMBOL = dict.fromkeys("✓✔✅☑", True) | dict.fromkeys("✗✘❌☐", False)
_ABSENT = re.compile(
    r"(r|us)?[0 ]*|none|never|unlimited|forever|nunca|nenhuma?|ningun[oa]?|(indeterminad|indefinid|ilimitad)[oa]"
    r"|prazo indeterminado|(sem|sin) .+|(nao se|no) aplica|n a|na|n d"
)
_BRAZILIAN_STATE = re.compile(
    r"a[clpm]|ba|ce|df|es|go|m[atsg]|p[abrei]|r[jnsor]|s[cpe]|to|acre|alagoas|amapa|amazonas|bahia|ceara|goias"
    r"|distrito federal|espirito santo|maranhao|mato grosso( do sul)?|minas gerais|para|paraiba|parana|pernambuco"
    r"|piaui|rio de janeiro|rio grande do (norte|sul)|rondonia|roraima|santa catarina|sao paulo|sergipe|tocantins"
)
_IS_AUTOMATIC = by_word({True: "charge automatically, automatic, on", False: "send invoice, manual, off"})


@lru_cache(maxsize=256)
def find_interval(text: str) -> tuple[BillingInterval, int] | None:
    if months := _MONTHS.get(plain(text)):
        return BillingInterval.MONTH, months
    if (match := _COUNTED.fullmatch(plain(text))) and match[2] in _UNITS and not text.startswith("-"):
        return _UNITS[match[2]], int(match[1] or 1)
    return None


def parse_interval(text: str) -> tuple[BillingInterval, int]:
    if interval := find_interval(text):
        return interval
    raise invalid("interval", f"Unknown interval {text[:40]!r}. Use day, week, month or year, or such as '3 months'.")


def find_standing(text: str) -> Standing | None:
    return _STANDINGS.get(plain(text))


def find_flag(text: str) -> bool | None:
    return _FLAGS.get(words) if (words := plain(text)) else _FLAG_BY_SYMBOL.get(text[:1])


def is_absent(text: str) -> bool:
    """Whether `text` is a placeholder for no value, such as `0`, `0000-00-00` or `sem prazo`. A symbol is a value."""
    return bool(_ABSENT.fullmatch(words)) if (words := plain(text)) else not text.strip(" -–—_./:$€%")


def is_brazilian_state(text: str) -> bool:
    return bool(_BRAZILIAN_STATE.fullmatch(plain(text)))


def parse_standing(text: str) -> Standing:
    return _look_up(_STANDINGS, text, "status", "active, trialing, past_due, unpaid, paused or canceled")


def parse_flag(text: str, field: str) -> bool:
    return _look_up(_FLAGS, text, field, "true or false")


def is_collected_automatically(text: str) -> bool:
    return _look_up(_IS_AUTOMATIC, text, "collection_method", "charge_automatically or send_invoice")


def _look_up[T](words: Mapping[str, T], text: str, field: str, examples: str) -> T:
    if (word := plain(text)) not in words:
        raise invalid(field, f"Unknown value {text[:40]!r}. Use {examples}.")
    return words[word]
