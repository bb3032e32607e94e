"""A CSV file or a workbook, as numbered rows of text."""

import csv
import io
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import date
from functools import partial
from itertools import islice
from typing import IO, TYPE_CHECKING
from zipfile import ZipFile

import chardet

from retoma.billing.imports.options import ImportOptions
from retoma.rules.refusal import Refusal, invalid

if TYPE_CHECKING:
    from retoma.billing.imports.workbooks import Workbook

MEGABYTE = 2**20
MAX_FILE_BYTES = 500 * MEGABYTE
MAX_LINE_LENGTH = 100_000
MAX_COLUMNS = 500
MAX_SHEETS = 50
MAX_EXPANSION = 100  # a workbook's unpacked size, in times its own
MAX_SHEET_BYTES = 1024 * MEGABYTE
MAX_STRINGS_BYTES = 256 * MEGABYTE
MAX_PART_BYTES = 16 * MEGABYTE
HEADER_WITHIN_ROWS = 30

_DELIMITERS = ",;\t|"
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_ZIP_SIGNATURE = b"PK\x03\x04"

Row = tuple[int, list[str]]
Judge = Callable[[list[str]], tuple[int, int]]  # how like a header a row is: columns recognized, cells filled


class Number(str):
    """A workbook's numeric cell: its point is a decimal point, whatever the file's language."""

    __slots__ = ()


class Moment(str):
    """A workbook's date cell, in ISO form."""

    __slots__ = ()


@contextmanager
def open_rows(file: IO[bytes], options: ImportOptions, judge: Judge) -> Iterator[Iterator[Row]]:
    """The header, and then every row below it."""
    if (size := file.seek(0, io.SEEK_END)) > MAX_FILE_BYTES:
        raise invalid("file", f"The file is larger than {MAX_FILE_BYTES // MEGABYTE} MB. Split it.")
    file.seek(0)
    with ExitStack() as stack:
        if file.read(len(_ZIP_SIGNATURE)) == _ZIP_SIGNATURE:
            workbook = _open_workbook(file, size)
            stack.callback(workbook.close)
            readings = {name: partial(_sheet_rows, workbook, name) for name in _sheet_names(workbook, options.sheet)}
        else:
            text = _open_text(file, options.encoding or _detect_encoding(file, size))
            stack.callback(text.detach)
            readings = {delimiter: partial(_text_rows, text, delimiter) for delimiter in _DELIMITERS}
        yield _from_header(readings, judge)


def _from_header(readings: Mapping[str, Callable[[], Iterator[Row]]], judge: Judge) -> Iterator[Row]:
    """Of the ways to read the file, take the one that shows the best header."""
    headers: dict[str, tuple[tuple[int, int], int]] = {}  # each one's likeness and position
    faults = []
    for name, read in readings.items():
        try:
            for position, (_, cells) in enumerate(islice(read(), HEADER_WITHIN_ROWS)):
                if (likeness := judge(cells)) > headers.get(name, ((0, 0), 0))[0]:
                    headers[name] = (likeness, position)
        except Refusal as fault:  # if this reading is the right one, its rows will raise it again
            faults.append(fault)
    if not headers:
        raise faults[0] if faults else invalid("file", "The file is empty.")
    best = max(headers, key=lambda name: headers[name][0])
    (recognized, filled), position = headers[best]
    if filled == 1 and faults:
        raise faults[0]
    alike = [name for name in headers if headers[name][0][0] == recognized and name not in tuple(_DELIMITERS)]
    if recognized and len(alike) > 1:
        raise invalid("sheet", f"Several sheets have these columns: {', '.join(map(repr, alike))}. Say which to read.")
    return islice(readings[best](), position, None)


def _detect_encoding(file: IO[bytes], size: int) -> str:
    """The only accented name may be in the last row, so the whole file is examined."""
    file.seek(0)
    if encoding := chardet.detect(file.read(), max_bytes=size + 1, include_encodings=_ENCODINGS)["encoding"]:
        return encoding
    raise invalid("file", "The file is neither CSV text nor an .xlsx workbook. Save it as one of those.")


def _open_text(file: IO[bytes], encoding: str) -> io.TextIOWrapper:
    try:
        return io.TextIOWrapper(file, encoding, newline="")
    except LookupError, ValueError:
        raise invalid("encoding", f"Unknown encoding {encoding[:40]!r}. Excel on Windows writes cp1252.") from None


def _text_rows(text: io.TextIOWrapper, delimiter: str) -> Iterator[Row]:
    reader, line = csv.reader(_lines(text), delimiter=delimiter, skipinitialspace=True, strict=True), 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise invalid("file", f"Line {line} is not valid CSV: {error}. Look for a stray quotation mark.") from None
    except UnicodeError:
        message = f"The file is not {text.encoding.upper()} text, nor an .xlsx workbook. Save it as one, or give its"
        raise invalid("encoding", f"{message} encoding: Excel on Windows writes cp1252.") from None


def _lines(text: io.TextIOWrapper) -> Iterator[str]:
    text.seek(0)
    for number, line in enumerate(iter(partial(text.readline, MAX_LINE_LENGTH + 1), ""), 1):
        if len(line) > MAX_LINE_LENGTH:
            raise invalid("file", f"Line {number} has more than {MAX_LINE_LENGTH:,} characters.")
        yield line.removeprefix("\ufeff")


def _open_workbook(file: IO[bytes], size: int) -> Workbook:
    from retoma.billing.imports.workbooks import Workbook  # openpyxl is slow to import

    with _as_workbook(), warnings.catch_warnings(action="ignore"):
        parts = ZipFile(file).infolist()
        is_bloated = sum(part.file_size for part in parts) > max(MAX_PART_BYTES, MAX_EXPANSION * size)
        if is_bloated or any(part.file_size > _limit_of(part.filename) for part in parts):
            raise invalid("file", "The workbook is too large once unpacked. Save the sheet as CSV.")
        return Workbook(file)


def _limit_of(part_name: str) -> int:
    """Only sheets are streamed: the other parts are held in memory."""
    if part_name.startswith("xl/worksheets/sheet"):
        return MAX_SHEET_BYTES
    return MAX_STRINGS_BYTES if part_name == "xl/sharedStrings.xml" else MAX_PART_BYTES


def _sheet_names(workbook: Workbook, wanted: str | None) -> list[str]:
    names = list(workbook.parts) if wanted else workbook.visible
    if wanted and wanted not in names:
        raise invalid("sheet", f"There is no sheet {wanted[:40]!r}. The workbook has {', '.join(map(repr, names))}.")
    return [wanted] if wanted else names[:MAX_SHEETS]


def _sheet_rows(workbook: Workbook, name: str) -> Iterator[Row]:
    with _as_workbook():
        for line, values in enumerate(workbook.rows(name, MAX_COLUMNS + 1), 1):
            yield line, [_cell_text(value) for value in values]


def _cell_text(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, date):
        return Moment(value.isoformat())
    if isinstance(value, int | float) and not isinstance(value, bool):
        return Number(f"{value:.15g}")  # the digits that a spreadsheet keeps
    return str(value)


@contextmanager
def _as_workbook() -> Iterator[None]:
    try:
        yield
    except Refusal:
        raise
    except Exception as error:  # openpyxl lets through whatever a damaged file makes zipfile or the XML parser raise
        raise invalid("file", "The file is not a readable .xlsx workbook. Save it again, or as CSV.") from error
