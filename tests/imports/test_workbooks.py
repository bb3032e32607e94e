"""A workbook's XML, as programs other than openpyxl write it."""

import io
from zipfile import ZipFile

import pytest
from openpyxl.xml.constants import ARC_CONTENT_TYPES, SHARED_STRINGS, SHEET_MAIN_NS

from retoma.billing.imports.workbooks import Workbook
from tests.imports.importer import workbook

RICH = '<r><t xml:space="preserve">Ana </t></r><r><rPr><b/></rPr><t>Souza</t></r><rPh sb="0" eb="1"><t>アナ</t></rPh>'


def rows_of(sheet: str, strings: str = "", prolog: str = "") -> list[list]:
    with ZipFile(io.BytesIO(workbook(Data=[]))) as empty:
        parts = {name: empty.read(name).decode() for name in empty.namelist()}
    declared = f'<Override PartName="/xl/sharedStrings.xml" ContentType="{SHARED_STRINGS}"/></Types>'
    parts[ARC_CONTENT_TYPES] = parts[ARC_CONTENT_TYPES].replace("</Types>", declared)
    parts["xl/sharedStrings.xml"] = f'{prolog}<sst xmlns="{SHEET_MAIN_NS}">{strings}</sst>'
    data = f'<dimension ref="A1"/><sheetData>{sheet}</sheetData>'  # a size that would cut rows off
    parts["xl/worksheets/sheet1.xml"] = f'<worksheet xmlns="{SHEET_MAIN_NS}">{data}</worksheet>'
    with ZipFile(file := io.BytesIO(), "w") as changed:
        for name, content in parts.items():
            changed.writestr(name, content)
    return list(Workbook(file).rows("Data", max_columns=4))


def test_shared_inline_and_calculated_texts_read_as_they_show():
    cells = f'<c t="s"><v>1</v></c><c t="inlineStr"><is>{RICH}</is></c><c t="str"><f>A1</f><v>Ana Souza</v></c>'

    assert rows_of(f"<row>{cells}</row>", f"<si><t/></si><si>{RICH}</si>") == [["Ana Souza"] * 3]


def test_rows_and_cells_keep_their_places_and_none_is_lost_for_being_out_of_order():
    sheet = '<row r="3"><c r="C3"><v>3</v></c><c r="A3"><v>1</v></c></row><row r="3"><c r="XFD3"><v>5</v></c></row>'

    assert rows_of(sheet) == [[], [], [1, None, 3], [None] * 4]


def test_entities_are_refused_among_the_shared_texts_too():
    with pytest.raises(ValueError, match="EntitiesForbidden"):
        rows_of("", "<si><t>&b;</t></si>", prolog='<!DOCTYPE sst [<!ENTITY b "c">]>')
