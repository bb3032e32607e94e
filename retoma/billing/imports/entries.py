"""One row, checked and turned into the records that it stands for."""

import re
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from retoma.billing.cards import parse_token
from retoma.billing.customers import set_details
from retoma.billing.imports.amounts import parse_amount, whole_number
from retoma.billing.imports.columns import DATE_FIELDS
from retoma.billing.imports.corrections import compute_checksums
from retoma.billing.imports.currencies import resolve_currency
from retoma.billing.imports.dates import parse_date
from retoma.billing.imports.headers import find_header_currency, states_monthly_amount
from retoma.billing.imports.options import AmountIs, ImportOptions
from retoma.billing.imports.report import Finding
from retoma.billing.imports.survey import Line, Survey
from retoma.billing.imports.unread_columns import Effect, Terms, is_conflict, names_other_interval
from retoma.billing.imports.words import (
    Standing,
    is_absent,
    is_collected_automatically,
    parse_flag,
    parse_interval,
    parse_standing,
)
from retoma.billing.subscriptions import new_subscription
from retoma.gateways.protocol import SavedCard
from retoma.rules.calendar import billing_date_after, local_day
from retoma.rules.language import parse_locale
from retoma.rules.money import Money, parse_money
from retoma.rules.refusal import Refusal, invalid
from retoma.rules.states import BillingInterval, FindingKind, SubscriptionStatus
from retoma.rules.tax_ids import CNPJ_LENGTH, CPF_LENGTH
from retoma.rules.text import parse_line, parse_optional_line
from retoma.store.models import Customer, Organization, Subscription

MAX_CELL_LENGTH = 2000

_MONTH_END_SLACK = timedelta(days=4)  # a period from 28 February may end on 31 March
_ROUNDED = re.compile(r"[0-9](?:[.,][0-9]+)?[eE]\+[0-9]+")
_SPREADSHEET_ERROR = re.compile(r"#(?:N/[AD]|DIV/0!|¡?[A-Z]+!|¿?[A-Z]+\?|##+)")
_EXACT_FIELDS = ("amount", "external_id", "customer_external_id", "gateway_customer_id", "tax_id", "card_token")
_REMARKS = {
    Standing.PAST_DUE: "It is past due. The debt is not imported: billing goes on from the next date.",
    Standing.SUSPENDED: "It is imported as unpaid, and is not billed unless you reactivate it.",
}
_locale = lru_cache(maxsize=256)(parse_locale)


@dataclass(slots=True)
class Entry:
    line: int
    external_id: str
    customer: Customer
    subscription: Subscription
    token: str | None
    card: SavedCard | None = None
    remarks: list[Finding] = field(default_factory=list)
    stored: Subscription | None = None  # the subscription of an earlier import that this row corrects
    changed_fields: list[str] = field(default_factory=list)

    def may_update_customer(self, known: Customer) -> bool:
        """Whether `known` is the customer that the earlier version of this row created."""
        return self.stored is not None and known.id == self.stored.customer_id and known.is_provisional


class RowReader:
    def __init__(self, organization: Organization, now: datetime, survey: Survey, options: ImportOptions) -> None:
        self.organization_id = organization.id
        self.zone = organization.zone
        self.now = now
        self.survey = survey
        self.options = options
        self.conflicting_columns: dict[str, None] = {}  # an ordered set of headers
        layout = survey.layout
        self.header_currency = find_header_currency(layout.header_of("amount"))
        self.is_amount_monthly = "amount" not in options.columns and states_monthly_amount(layout.header_of("amount"))
        self.zones = {name: UTC if layout.is_utc(name) else self.zone for name in DATE_FIELDS}

    def read(self, line: Line) -> Entry | Finding:
        """A finding stands for a row that is bad, or that is left out."""
        external_id = line.cells.get("external_id")
        try:
            self._check_shape(line)
            standing = parse_standing(line.cells.get("status", "active"))
            if standing is Standing.ENDED:
                return self.finding(FindingKind.LEFT_OUT, line.number, external_id, "status", "It has ended.")
            entry = self._entry(line, standing)
            return self._check_unread_cells(line, entry) or entry
        except Refusal as refusal:
            return self.bad_row(line.number, external_id, refusal)

    def bad_row(self, line: int, external_id: str | None, refusal: Refusal) -> Finding:
        field = refusal.field and refusal.field.partition(".")[0]
        return self.finding(FindingKind.BAD_ROW, line, external_id, field, refusal.message)

    def remark(self, entry: Entry, field: str | None, message: str) -> Finding:
        return self.finding(FindingKind.REVIEW, entry.line, entry.external_id, field, message)

    def finding(self, kind: FindingKind, line: int, external_id: str | None, field: str | None, text: str) -> Finding:
        shown_id = external_id[:255] if external_id and external_id.isprintable() else None
        return Finding(kind, line, shown_id, field and self.survey.layout.header_of(field), text)

    def _check_shape(self, line: Line) -> None:
        if line.overflows:
            raise invalid(None, "The row is longer than the header. Quote a value with a comma, or name the column.")
        for name, text in line.cells.items():
            if len(text) > MAX_CELL_LENGTH:
                raise invalid(name, f"The cell has more than {MAX_CELL_LENGTH:,} characters.")
            if text[0] == "#" and _SPREADSHEET_ERROR.fullmatch(text):
                raise invalid(name, f"The cell holds a spreadsheet's error, {text}.")
            if name in _EXACT_FIELDS and _ROUNDED.fullmatch(text):
                raise invalid(name, f"A spreadsheet has rounded this to {text}. Export it again, as text.")
        if other := self.survey.repeats.get(line.number):
            raise invalid("external_id", f"Line {other} has the same id. A subscription takes one row.")

    def _entry(self, line: Line, standing: Standing) -> Entry:
        cells = line.cells
        external_id = parse_line(_required(cells, "external_id"), "external_id")
        customer = self._customer(cells)
        subscription = self._subscription(cells, customer, standing)
        subscription.external_id = external_id
        token = parse_token(cells["card_token"], "card_token") if "card_token" in cells else None
        subscription.import_checksums = compute_checksums(subscription, customer, token)
        entry = Entry(line.number, external_id, customer, subscription, token)
        if standing in _REMARKS:
            entry.remarks.append(self.remark(entry, "status", _REMARKS[standing]))
        if (renewal_at := subscription.next_renewal_at) and renewal_at <= self.now:
            message = f"{local_day(renewal_at, self.zone)} has passed. The periods since then are not billed."
            entry.remarks.append(self.remark(entry, "next_billing_at", message))
        return entry

    def _check_unread_cells(self, line: Line, entry: Entry) -> Finding | None:
        """Return a finding for the first unread cell that conflicts with the row's terms."""
        layout, cells = self.survey.layout, line.cells
        is_interval_default = "description" in cells and "interval" not in layout.positions
        if not line.unread_cells and not is_interval_default:
            return None
        terms = Terms(entry.subscription, _count(cells, "quantity"), self.survey.date_order, self.zone)
        conflicts = [
            (layout.headers[index], rule.effect, text)
            for index, text in line.unread_cells.items()
            if is_conflict(rule := self.survey.unread_rules[index], text, terms)
        ]
        if is_interval_default and names_other_interval(cells["description"], terms):
            conflicts.append((layout.header_of("description"), Effect.FREQUENCY, cells["description"]))
        if not conflicts:
            return None
        self.conflicting_columns.update((header, None) for header, _, _ in conflicts)
        header, effect, text = conflicts[0]
        message = _describe_conflict(effect, text[:40])
        return Finding(FindingKind.BAD_ROW, line.number, entry.external_id, header, message, "ignored_columns")

    def _customer(self, cells: dict[str, str]) -> Customer:
        email = _required(cells, "email")
        name = cells.get("name", email) if self.survey.layout.is_stripe_export else _required(cells, "name")
        if (last_name := cells.get("last_name")) and not name.endswith(last_name):
            name = f"{name} {last_name}"
        customer = Customer.new(organization_id=self.organization_id, is_provisional=True, created_at=self.now)
        tax_id, reference = _with_leading_zeros(cells.get("tax_id", "")), cells.get("gateway_customer_id")
        set_details(
            customer,
            {"name": " ".join(name.split()), "email": email, "tax_id": tax_id, "gateway_customer_id": reference},
        )
        customer.locale = _locale(cells["locale"]) if "locale" in cells else None
        customer.external_id = parse_optional_line(cells.get("customer_external_id"), "customer_external_id")
        return customer

    def _subscription(self, cells: dict[str, str], customer: Customer, standing: Standing) -> Subscription:
        if not is_collected_automatically(cells.get("collection_method", "automatic")):
            raise invalid("collection_method", "It is paid by invoice, and Retoma would charge its card.")
        price, (interval, count) = self._price(cells), _interval(cells)
        if self.is_amount_monthly and (interval, count) != (BillingInterval.MONTH, 1):
            raise invalid("amount", "The amount is monthly, but the interval is not. Map the column to confirm it.")
        first_at = self._get_first_billing_at(cells, standing)
        subscription = new_subscription(customer, price, interval, count, first_at, self.now)
        subscription.description = parse_optional_line(" ".join(cells.get("description", "").split()), "description")
        subscription.ends_at = self._date(cells, "ends_at") if "ends_at" in cells else None
        is_last_period = parse_flag(cells.get("cancel_at_period_end", "no"), "cancel_at_period_end")
        if is_last_period or standing is Standing.NOT_RENEWING:
            subscription.ends_at = min(first_at, subscription.ends_at or first_at)
        if standing is Standing.SUSPENDED:
            subscription.status, subscription.next_period_at = SubscriptionStatus.UNPAID, None
        if standing is Standing.TRIAL:
            subscription.trial_ends_at = first_at
        elif "period_start_at" in cells and "interval_count" not in cells:
            self._check_period(self._date(cells, "period_start_at"), subscription)
        return subscription

    def _get_first_billing_at(self, cells: dict[str, str], standing: Standing) -> datetime:
        """Exports omit the next date of a suspended subscription, and write 0 for one in its last period."""
        text = cells.get("next_billing_at", "")
        if is_absent(text):
            if standing is Standing.SUSPENDED:
                return self.now
            if "ends_at" in cells and (standing is Standing.NOT_RENEWING or text.startswith("0")):
                return self._date(cells, "ends_at")
        return self._date(cells, "next_billing_at")

    def _check_period(self, start: datetime, subscription: Subscription) -> None:
        """An export without the interval's count says "month" of a quarterly plan too."""
        end = billing_date_after(start, start, subscription.interval, subscription.interval_count, self.zone)
        if subscription.anchor_at > end + _MONTH_END_SLACK:
            days = (subscription.anchor_at - start).days
            raise invalid("interval", f"Its current period lasts {days} days. Add an interval_count column.")

    def _price(self, cells: dict[str, str]) -> Money:
        options, stated, text = self.options, self.header_currency, _required(cells, "amount")
        currency = resolve_currency(_required(cells, "currency"), options.defaults.get("currency") or stated)
        if stated not in (None, currency):
            raise invalid("amount", f"The amount is in {stated!r}, but the row's currency is {currency}.")
        insist = options.decimal is not None
        amount = parse_amount(text, currency, self.survey.amount_unit, self.survey.decimal, insist=insist)
        quantity = _count(cells, "quantity")
        return parse_money(amount * quantity if options.amount_is is AmountIs.PER_UNIT else amount, currency, "amount")

    def _date(self, cells: dict[str, str], field: str) -> datetime:
        return parse_date(_required(cells, field), field, self.survey.date_order, self.zones[field])


def _describe_conflict(effect: Effect, text: str) -> str:
    match effect:
        case Effect.AMOUNT:
            return f"{text!r} may change the amount, and is not applied. Put the final price in the amount column."
        case Effect.FREQUENCY:
            return f"{text!r} may change when it is billed, and is not applied. Correct the interval or the next date."
        case Effect.END:
            return f"{text!r} may end its billing, and is not applied. Give the row an end date or a status."


def _required(cells: dict[str, str], field: str) -> str:
    if field not in cells:
        raise invalid(field, "The cell has no value.")
    return cells[field]


def _count(cells: dict[str, str], field: str) -> int:
    if count := whole_number(cells.get(field, "1")):
        return count
    raise invalid(field, f"{cells[field][:40]!r} is not a whole number above zero.")


def _interval(cells: dict[str, str]) -> tuple[BillingInterval, int]:
    interval, implied = parse_interval(_required(cells, "interval"))
    count = _count(cells, "interval_count")
    if implied != 1 and count not in (1, implied):
        raise invalid("interval_count", f"The count is {count}, but {cells['interval']!r} already means {implied}.")
    return interval, count if implied == 1 else implied


def _with_leading_zeros(tax_id: str) -> str:
    """A spreadsheet drops them from what it takes for a number. The check digits confirm the repair."""
    if not tax_id.isdecimal() or len(tax_id) < CPF_LENGTH - 3:
        return tax_id
    return tax_id.zfill(CPF_LENGTH if len(tax_id) <= CPF_LENGTH else CNPJ_LENGTH)
