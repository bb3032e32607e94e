"""The first pass: keep the cells that matter, and settle what no single row can tell."""

import asyncio
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import islice
from typing import IO, NamedTuple

from retoma.billing.imports import amounts, headers
from retoma.billing.imports.columns import (
    DATE_FIELDS,
    ColumnRefusal,
    Layout,
    describe_missing_columns,
    find_layout,
    header_likeness,
)
from retoma.billing.imports.currencies import find_currency
from retoma.billing.imports.files import Moment, Row, open_rows
from retoma.billing.imports.inference import AmountUnitInference, DateOrderInference
from retoma.billing.imports.options import AmountUnit, DateOrder, DecimalMark, ImportOptions
from retoma.billing.imports.report import Progress, Stage
from retoma.billing.imports.spool import CHUNK_ROWS, Spool
from retoma.billing.imports.unread_columns import Rule, is_unset_marker, select_rules
from retoma.billing.imports.words import Standing, find_flag, find_standing, is_absent, is_brazilian_state, plain
from retoma.rules.language import Language
from retoma.rules.refusal import Refusal, invalid
from retoma.rules.text import MAX_LINE_LENGTH

MAX_ROWS = 1_000_000
MAX_LINES = 3 * MAX_ROWS  # blank ones included

_INVISIBLE = "\u200b\u200e\u200f\u2060\ufeff"  # copying from a web page brings these along
_NOTHING = frozenset({"-", "–", "—", "n/a", "N/A", "null", "NULL", "\\N"})
_TOTAL_LABEL = re.compile(r"(grand |sub ?)?tota(l|is|les)( geral| general)?|soma|suma")
_ACTIVE_FLAG_HEADER = re.compile(r"(is )?ac?tiv[aeo]")


class Line(NamedTuple):
    number: int
    cells: dict[str, str]  # by field; blank ones are left out
    overflows: bool  # it has values beyond the header's last column
    unread_cells: dict[int, str]  # by index, for the columns in `Survey.unread_rules`


class Cell(NamedTuple):
    line: int
    field: str
    text: str


@dataclass(frozen=True, slots=True)
class Survey:
    layout: Layout
    date_order: DateOrder | None
    decimal: DecimalMark | None
    amount_unit: AmountUnit
    unread_rules: Mapping[int, Rule]  # by column index
    repeats: Mapping[int, int]  # line to another with the same external id, unless it is the first of equal rows


class _Evidence:
    """Cells that read only one way decide those that read two."""

    def __init__(self) -> None:
        self.proofs: dict[DecimalMark, Cell] = {}
        self.doubt: Cell | None = None

    def weigh(self, readings: Mapping[DecimalMark, object], cell: Cell) -> None:
        if len(readings) == 1:
            self.proofs.setdefault(next(iter(readings)), cell)
        elif self.doubt is None and len(set(readings.values())) > 1:
            self.doubt = cell

    def verdict(self, layout: Layout, option: str, question: str) -> DecimalMark | None:
        if len(self.proofs) == 1:
            return next(iter(self.proofs))
        if self.doubt is None:
            return None
        line, field, text = self.doubt
        proofs = " and ".join(f"{cell.text!r} on line {cell.line}" for cell in self.proofs.values())
        others = f"the file has both {proofs}" if proofs else "no other row decides it"
        raise invalid(
            option, f"In column {layout.header_of(field)!r}, {text!r} on line {line} {question}, and {others}."
        )


class _Surveyor:
    def __init__(self, rows: Iterator[Row], options: ImportOptions, lines: Spool[Line]) -> None:
        self.rows = rows
        self.options = options
        self.lines = lines
        _, self.header = next(rows)
        self.layout = find_layout(self.header, options)
        self.orders, self.units, self.marks = DateOrderInference(), AmountUnitInference(), _Evidence()
        self.columns = columns = self.layout.columns
        self.header_currency = headers.find_header_currency(columns["amount"])
        self.default_currency = find_currency(options.defaults.get("currency", ""))
        self.date_order = options.date_order or headers.find_header_date_order(columns["next_billing_at"])
        self.amount_unit = options.amount_unit or self._find_stated_unit()
        self.unread_rules = select_rules(self.layout.unread, columns)
        status_header = headers.normalize_header(columns.get("status", ""))
        self.is_status_a_flag = bool(_ACTIVE_FLAG_HEADER.fullmatch(status_header))
        self.may_status_be_address = status_header == "estado" and "status" not in options.columns
        needs_status = "status" not in options.columns and ("status" not in columns or self.may_status_be_address)
        self.status_like_indexes = self.layout.list_status_like_indexes() if needs_status else []
        self.first_seen: dict[str, tuple[int, int]] = {}  # external id to its line and that row's hash
        self.currencies: set[str] = set()
        self.repeats: dict[int, int] = {}
        self.highest_day = 0  # among a workbook's date cells
        self.has_statuses: bool | None = None  # None while that column is blank

    def _find_stated_unit(self) -> AmountUnit | None:
        if headers.states_minor_units(self.columns["amount"]):
            return AmountUnit.MINOR
        return AmountUnit.MAJOR if self.header_currency else None

    def read_chunk(self) -> bool:
        """False at the end of the file."""
        rows = list(islice(self.rows, CHUNK_ROWS))
        self.lines.add([self._read(*row) for row in rows if self._is_data_row(row[1])])
        if self.lines.count > MAX_ROWS or (rows and rows[-1][0] > MAX_LINES):
            raise invalid("file", f"The file has more than {MAX_ROWS:,} rows. Split it.")
        return bool(rows)

    def _is_data_row(self, row: list[str]) -> bool:
        """Blank rows, repeated headers and totals are not."""
        if row == self.header or not "".join(row).strip():
            return False
        indexes = self.layout.positions
        if "@" in _get_cell(row, indexes["email"]) or _get_cell(row, indexes["next_billing_at"]):
            return True
        return not any(_TOTAL_LABEL.fullmatch(plain(cell[:40])) for cell in row)

    def conclude(self, language: Language) -> Survey:
        if self.lines.count == 0:
            raise invalid("file", "The file has a header, but no rows.")
        self._check_not_swapped()
        self._check_not_a_place()
        is_english = language is Language.ENGLISH and not headers.is_portuguese_or_spanish(self.layout.headers)
        is_day_first = not (is_english and "USD" in self.currencies)
        order = self.date_order or self.orders.infer_order(DateOrder.DAY_FIRST if is_day_first else None)
        mark = self.options.decimal or self.marks.verdict(self.layout, "decimal", "could have decimals or thousands")
        self.units.require_major_units()
        return Survey(self.layout, order, mark, self.amount_unit or AmountUnit.MAJOR, self.unread_rules, self.repeats)

    def _check_not_swapped(self) -> None:
        """A spreadsheet set to the other order swaps the dates that it can, and leaves the rest as text."""
        samples = self.orders.list_unambiguous_samples()
        if 0 < self.highest_day <= 12 and samples and not self.orders.ambiguous:
            line, header, text = samples[0]
            found = f"In column {header!r}, {text!r} on line {line} is text, among date cells"
            advice = "Import the original CSV file, or check those cells and then give the order."
            raise invalid("date_order", f"{found} whose day and month the spreadsheet may have swapped. {advice}")

    def _check_not_a_place(self) -> None:
        """`Estado` is a status in Spanish, and part of an address in Brazil."""
        header = self.layout.header_of("status")
        if self.may_status_be_address and self.has_statuses is False:
            message = f"Column {header!r} holds no status that Retoma knows. Say that there is none, or which it is."
            raise ColumnRefusal(message, self.layout)

    def _read(self, number: int, row: list[str]) -> Line:
        cells = {field: text for field, text in self.options.defaults.items() if text}
        for field, position in self.layout.positions.items():
            if (
                position < len(row)
                and (text := _trimmed(row[position]))
                and (field == "status" or text not in _NOTHING)
            ):
                cells[field] = text
        self._read_status(cells, row)
        self._read_dates(number, cells)
        if "amount" in cells:
            self._read_amount(number, cells)
        if self.options.amount_is is None and (count := amounts.whole_number(cells.get("quantity", "")) or 0) > 1:
            raise self._quantity_refusal(number, count)
        if external_id := cells.get("external_id"):
            self._note_repeat(external_id, number, hash(tuple(row)))
        unread_cells = {index: text for index in self.unread_rules if (text := _get_cell(row, index))}
        return Line(number, cells, bool("".join(row[len(self.header) :]).strip()), unread_cells)

    def _read_status(self, cells: dict[str, str], row: list[str]) -> None:
        if self.may_status_be_address and is_brazilian_state(cells.get("status", "")):
            del cells["status"]
        if "status" in cells:
            if self.is_status_a_flag and (is_active := find_flag(cells["status"])) is not None:
                cells["status"] = "active" if is_active else "inactive"
            self.has_statuses = self.has_statuses or find_standing(cells["status"]) is not None
            return
        for index in self.status_like_indexes:  # left unread, such a column would have cancelled subscribers billed
            text = _get_cell(row, index)
            if not text or is_unset_marker(self.unread_rules.get(index), text):
                continue
            if not is_brazilian_state(text) and find_standing(text) is not Standing.ACTIVE:
                header = self.layout.headers[index]
                message = f"{header!r} may say who must not be billed. Give it as status, or say that there is none."
                raise ColumnRefusal(message, self.layout)

    def _read_dates(self, number: int, cells: dict[str, str]) -> None:
        for field in DATE_FIELDS:
            if (text := cells.get(field)) is None:
                continue
            if isinstance(text, Moment):
                self.highest_day = max(self.highest_day, datetime.fromisoformat(text).day)
            elif field != "next_billing_at" and is_absent(text):
                del cells[field]
            elif self.date_order is None:
                self.orders.add_cell(number, self.columns[field], text)

    def _read_amount(self, number: int, cells: dict[str, str]) -> None:
        text = cells["amount"]
        if "currency" not in cells:
            if stated := self.header_currency or amounts.find_amount_currency(text):
                cells["currency"] = stated
            elif "currency" not in self.columns and amounts.readings(text):
                raise ColumnRefusal(describe_missing_columns(self.layout, ["currency"]), self.layout)
        if self.options.decimal is None:
            self.marks.weigh(amounts.readings(text), Cell(number, "amount", text[:40]))
        if currency := find_currency(cells.get("currency", "")) or self.default_currency:
            self.currencies.add(currency)
            if self.amount_unit is None and amounts.readings(text):
                self.units.add_cell(number, self.columns["amount"], text, currency)

    def _note_repeat(self, external_id: str, number: int, row_hash: int) -> None:
        """Rows that disagree are all bad: Stripe writes one for each item, and one item is not the whole price."""
        first, first_hash = self.first_seen.setdefault(external_id[:MAX_LINE_LENGTH], (number, row_hash))
        if first != number:
            self.repeats[number] = first
            if first_hash != row_hash:
                self.repeats.setdefault(first, number)

    def _quantity_refusal(self, number: int, quantity: int) -> Refusal:
        message = f"Line {number} has {quantity} in column {self.layout.header_of('quantity')!r}, and the file does"
        return invalid("amount_is", f"{message} not say whether its amount is for one unit or the total.")


def _get_cell(row: list[str], index: int) -> str:
    text = _trimmed(row[index]) if index < len(row) else ""
    return "" if text in _NOTHING else text[:MAX_LINE_LENGTH]


def _trimmed(cell: str) -> str:
    text = cell.strip().strip(_INVISIBLE).strip()
    if text.startswith('="') and text.endswith('"'):  # how exports keep a spreadsheet from dropping leading zeros
        text = text[2:-1]
    return cell if text == cell else text  # a workbook's number keeps its type


async def survey_file(
    file: IO[bytes], options: ImportOptions, language: Language, lines: Spool[Line], progress: Progress
) -> Survey:
    """In a thread, a chunk at a time, so that a server goes on charging and answering meanwhile."""
    with ExitStack() as stack:
        rows = await asyncio.to_thread(stack.enter_context, open_rows(file, options, partial(header_likeness, options)))
        surveyor = await asyncio.to_thread(_Surveyor, rows, options, lines)
        while await asyncio.to_thread(surveyor.read_chunk):
            progress(Stage.READING, lines.count, None)
    return surveyor.conclude(language)
