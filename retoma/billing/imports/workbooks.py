"""The rows of an .xlsx workbook, streamed.

openpyxl reads the workbook's structure and types its cells. Its own loop over the XML takes three times as long: it
parses in pure Python, builds an object for each text, and reads a sheet twice if that declares no size.
"""

from collections.abc import Iterator
from typing import IO, Any
from xml.etree.ElementTree import Element, iterparse

from defusedxml import ElementTree as defused  # type: ignore[import-untyped]
from openpyxl.reader.excel import ExcelReader
from openpyxl.styles.stylesheet import apply_stylesheet
from openpyxl.worksheet._reader import WorkSheetParser
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS

_ROW, _SHARED, _INLINE, _RUN, _TEXT = (f"{{{SHEET_MAIN_NS}}}{tag}" for tag in ("row", "si", "is", "r", "t"))


class Workbook:
    def __init__(self, file: IO[bytes]) -> None:
        self._reader = reader = ExcelReader(file, read_only=True, data_only=True, keep_links=False)
        reader.read_manifest()
        reader.read_workbook()
        apply_stylesheet(reader.archive, reader.wb)  # which tells dates from numbers
        strings = reader.package.find(SHARED_STRINGS)  # type: ignore[no-untyped-call]
        shared = self._elements(strings.PartName[1:], _SHARED) if strings else ()
        self._strings = [_text_of(element).replace("x005F_", "") for element in shared]
        sheets = [
            (sheet, part.target)
            for sheet, part in reader.parser.find_sheets()
            if part.target in reader.valid_files and "chartsheet" not in part.Type
        ]
        self.parts: dict[str, str] = {sheet.name: part for sheet, part in sheets}
        self.visible: list[str] = [sheet.name for sheet, _ in sheets if sheet.state == "visible"]

    def rows(self, sheet: str, max_columns: int) -> Iterator[list[object]]:
        """From the first, with the empty ones that the file leaves out."""
        book: Any = self._reader.wb
        parser: Any = _CellParser("", self._strings, True, book.epoch, book._date_formats, book._timedelta_formats)
        count = 0
        for element in self._elements(self.parts[sheet], _ROW):
            number, cells = parser.parse_row(element)
            yield from ([] for _ in range(count + 1, number))
            count = max(count + 1, number)
            values = {cell["column"]: cell["value"] for cell in cells}
            yield list(map(values.get, range(1, min(max(values, default=0), max_columns) + 1)))

    def close(self) -> None:
        self._reader.archive.close()

    def _elements(self, part: str, tag: str) -> Iterator[Element]:
        with self._reader.archive.open(part) as xml:
            next(defused.iterparse(xml, ("start",)))  # refuses entities, which can be declared only before the root
            xml.seek(0)
            for _, element in iterparse(xml):
                if element.tag == tag:
                    yield element
                    element.clear()


class _CellParser(WorkSheetParser):
    def parse_cell(self, element: Any) -> dict[str, Any]:
        if element.get("t") != "inlineStr" or (inline := element.find(_INLINE)) is None:
            return super().parse_cell(element)
        element.remove(inline)
        return super().parse_cell(element) | {"value": _text_of(inline)}


def _text_of(element: Element) -> str:
    """Its formatted runs too, but not its phonetic hints."""
    return element.findtext(_TEXT, "") + "".join([run.findtext(_TEXT, "") for run in element.findall(_RUN)])
