"""What people really save."""

import io
from datetime import date
from zipfile import ZIP_DEFLATED, ZipFile

import pytest

from retoma.billing.imports import files, survey
from retoma.billing.imports.options import AmountUnit, DateOrder, DecimalMark
from retoma.rules.refusal import Refusal
from tests.imports.importer import USUAL, Importer, places, table, workbook
from tests.support.shop import instant

pytestmark = pytest.mark.one_database

HEADER = ",".join(USUAL)
CLEAN = f"""{HEADER}
1,João Conceição,joao@example.com,1234.56,BRL,month,2027-01-31,sandbox:approved
2,"Silva, Ana",ana@example.com,49.90,BRL,year,2027-02-03,sandbox:approved
"""
BRAZILIAN = """\ufeffID externo;Nome;E-mail;Valor;Moeda;Periodicidade;Próxima cobrança;Token do cartão\r
1;João Conceição;joao@example.com;1.234,56;BRL;mensal;31/01/2027;sandbox:approved\r
2;Silva, Ana;ana@example.com;R$ 49,90;brl;Anual;03/02/2027;sandbox:approved\r
"""
SPANISH = """ TARJETA \tCorreo electrónico\tNombre\tMonto\tMoneda\tFrecuencia\tFecha de próximo cobro\tid
sandbox:approved\tjoao@example.com\t João  Conceição \t1,234.56\tBRL\tmensual\t31/1/2027\t1
sandbox:approved\tana@example.com\tSilva, Ana\t49.9\tBRL\tanual\t3/2/2027\t2"""
CELLS = [
    list(USUAL),
    [1, "João Conceição", "joao@example.com", 1234.56, "BRL", "month", date(2027, 1, 31), "sandbox:approved"],
    [],
    [2, "Silva, Ana", "ana@example.com", 4.99 * 10 + 1e-14, "BRL", "year", "03 fev 2027", "sandbox:approved"],
]
SAME_AS_CLEAN = {
    "Brazilian Excel": (BRAZILIAN, {}),
    "Spanish, tabs, another order": (SPANISH, {}),
    "a title and blank rows": ("Assinantes, 2027\n\n,,,\n" + CLEAN.replace("\n2,", "\n\n,,,,,,,\n2,") + "\n\n", {}),
    "Excel's separator line": ("sep=;\r\n" + BRAZILIAN[1:], {}),
    "notes under no header": (CLEAN.replace("token\n", "token,\n").replace("approved\n", "approved,ok\n"), {}),
    "the header again": (CLEAN.replace("\n2,", f"\n{HEADER}\n2,"), {}),
    "a workbook": (workbook(Notes=[["Exported on Monday"]], Data=[["Assinantes"], [], *CELLS]), {}),
    "a workbook's numbers under another decimal mark": (workbook(Data=CELLS), {"decimal": DecimalMark.COMMA}),
    "Windows text": (BRAZILIAN[1:].encode("cp1252"), {"encoding": "cp1252"}),
    "UTF-16": (SPANISH.encode("utf-16"), {"encoding": "utf-16"}),
    "Windows text, with no option": (BRAZILIAN[1:].encode("cp1252"), {}),
    "UTF-16, with no option": (SPANISH.encode("utf-16"), {}),
    "month first": (SPANISH.replace("31/1/", "1/31/").replace("3/2/", "2/3/"), {"date_order": DateOrder.MONTH_FIRST}),
    "a currency in the header": (BRAZILIAN.replace("Valor", "Valor (R$)"), {}),
    "a row of totals": (CLEAN + "Total,,,1284.46,,,,\n", {}),
    "a due date": (BRAZILIAN.replace("Próxima cobrança", "Data de Vencimento"), {}),
    "a symbol as the currency": (BRAZILIAN.replace("BRL", "R$").replace("brl", "Reais"), {}),
}


async def refusal_of(importer, content, **options) -> Refusal:
    with pytest.raises(Refusal) as raised:
        await importer.run(content, **options)
    assert await importer.count("subscriptions") == 0
    return raised.value


async def test_a_clean_file_gives_its_subscriptions(importer):
    first, second = await importer.load(CLEAN)

    assert first["price"] == {"amount": "1234.56", "currency": "BRL"}
    assert (first["externalId"], first["status"], first["interval"]) == ("1", "ACTIVE", "MONTH")
    assert instant(first["nextBillingAt"]) == instant("2027-01-31T00:00-03:00")
    assert (first["customer"]["name"], first["paymentMethod"]) == ("João Conceição", {"last4": "4242"})
    assert (second["customer"]["name"], second["interval"]) == ("Silva, Ana", "YEAR")


@pytest.mark.parametrize("name", SAME_AS_CLEAN)
async def test_an_untidy_file_gives_the_same_as_a_clean_one(importer, services, new_shop, name):
    content, options = SAME_AS_CLEAN[name]

    assert await importer.load(content, **options) == await Importer(services, await new_shop()).load(CLEAN)


async def test_unknown_columns_are_ignored_and_listed(importer):
    report = await importer.run(table({"Observações": "x", "locale": "pt_br"}))

    assert (report.ignored_columns, report.new_count) == (["Observações"], 1)


async def test_dates_that_all_read_two_ways_need_the_merchants_word(importer):
    file = table({"next_billing_at": "01/02/2027"}, {"next_billing_at": "03/03/2027"})

    refusal = await refusal_of(importer, file)
    assert refusal.field == "date_order"
    assert "'next_billing_at', '01/02/2027' on line 2" in refusal.message
    first, _ = await importer.load(file, date_order=DateOrder.MONTH_FIRST)
    assert first["nextBillingAt"].startswith("2027-01-02")


async def test_dates_in_both_orders_decide_nothing(importer):
    dates = ("01/02/2027", "13/02/2027", "02/13/2027")

    refusal = await refusal_of(importer, table(*({"next_billing_at": text} for text in dates)))

    assert "both '13/02/2027' on line 3 and '02/13/2027' on line 4" in refusal.message


async def test_a_workbook_that_took_only_some_texts_for_dates_has_swapped_them(importer):
    converted, left = [*CELLS[1][:6], date(2027, 3, 2), ""], [*CELLS[3][:6], "01/31/2027", ""]

    assert "may have swapped" in (await refusal_of(importer, workbook(Data=[CELLS[0], converted, left]))).message


async def test_amounts_that_all_read_two_ways_need_the_merchants_word(importer):
    file = table({"amount": "1.234"}, {"amount": "50"})

    refusal = await refusal_of(importer, file)
    assert refusal.field == "decimal"
    assert "'amount', '1.234' on line 2" in refusal.message
    first, _ = await importer.load(file, decimal=DecimalMark.COMMA)
    assert first["price"]["amount"] == "1234.00"


async def test_a_later_row_decides_an_amount_that_reads_two_ways(importer):
    first, _ = await importer.load(table({"amount": "1.234"}, {"amount": "49,90"}))

    assert first["price"]["amount"] == "1234.00"


async def test_text_that_is_not_in_the_given_encoding_is_refused_with_its_cause(importer):
    refusal = await refusal_of(importer, CLEAN.encode("cp1252"), encoding="utf-8")

    assert (refusal.field, "not UTF-8" in refusal.message) == ("encoding", True)


async def test_a_date_with_no_offset_is_local_unless_the_header_says_utc(importer):
    local = table({"next_billing_at": "2027-01-31 09:00"}, {"next_billing_at": "2027-01-31T09:00+01:00"})
    utc = table({"external_id": "utc", "name": "Rui", "next_billing_at": "2027-01-31 09:00"}).replace(
        "_at", "_at (UTC)"
    )
    await importer.run(local)

    assert [instant(each["nextBillingAt"]).hour for each in await importer.load(utc)] == [12, 8, 9]


async def test_currencies_without_decimals_keep_their_amount(importer):
    found = await importer.load(table({"amount": "900", "currency": "JPY"}, {"amount": "900", "currency": "CLP"}))

    assert [each["price"]["amount"] for each in found] == ["900", "900"]


async def test_tax_ids_are_kept_as_text_and_regain_the_zeros_that_a_spreadsheet_dropped(importer):
    given = ("012.345.678-90", "12.ABC.345/01DE-35", "1234567890", '="01234567890"', "")

    found = await importer.load(table(*({"tax_id": text} for text in given)))

    cpf = "01234567890"
    assert [each["customer"]["taxId"] for each in found] == [cpf, "12ABC34501DE35", cpf, cpf, None]


async def test_the_api_sets_and_clears_a_tax_id(shop):
    customer_id = await shop.customer(taxId="12.abc.345/01de-35")
    assert await shop.query("customer", "taxId", id=customer_id) == {"taxId": "12ABC34501DE35"}

    [error] = (await shop.attempt("customerUpdate", input={"id": customer_id, "taxId": "123"}))["errors"]
    assert error["field"] == ["taxId"]
    cleared = await shop.mutate("customerUpdate", "customer { taxId }", input={"id": customer_id, "taxId": None})
    assert cleared["customer"] == {"taxId": None}


async def test_each_bad_row_has_its_line_column_and_cause(importer):
    bad = {
        "email": "nobody",
        "amount": "9.9999",
        "currency": "DINHEIRO",
        "interval": "sometimes",
        "interval_count": "99",
        "next_billing_at": "2027-02-30",
        "card_token": "4111 1111 1111 1111",
        "tax_id": "123",
        "locale": "klingon",
        "status": "perhaps",
        "external_id": "1.23457E+17",
        "name": "x" * 2001,
        "description": "#REF!",
    }

    report = await importer.run(table({"name": "Two\nlines"}, *({column: text} for column, text in bad.items())))

    assert places(report) == list(enumerate(bad, 4))
    assert "card number" in report.findings[6].message
    assert "4111" not in repr(report.findings)


async def test_an_unquoted_comma_never_shifts_a_price(importer):
    header = HEADER.replace("amount,", "") + ",amount"

    report = await importer.run(f"{header}\n1,Ana,ana@example.com,BRL,month,2027-01-31,sandbox:approved,49,90\n")

    assert places(report) == [(2, None)]


async def test_rows_that_share_an_id_are_all_bad_unless_they_are_equal(importer):
    same = {"external_id": "same", "email": "same@example.com"}

    report = await importer.run(table({"external_id": "a"}, {"external_id": "a"}, same, same), skip_bad_rows=True)

    assert ([line for line, _ in places(report)], report.new_count) == ([2, 3, 5], 1)


async def test_another_systems_export_is_read_by_mapping_its_columns(importer):
    file = """subscriptions.id,customers.email,customers.company,subscriptions.plan_amount,\
subscriptions.current_term_end,subscriptions.status
cb_1,ana@example.com,Ana Ltda,4990,31-Jan-2027 09:00,active
cb_2,bia@example.com,Bia Ltda,4990,31-Jan-2027 09:00,cancelled
"""
    fields = ("external_id", "email", "name", "amount", "next_billing_at", "status")
    columns = dict(zip(fields, file.partition("\n")[0].split(","), strict=True)) | {"card_token": ""}
    options = {"defaults": {"currency": "BRL", "interval": "month"}, "amount_unit": AmountUnit.MINOR}

    assert "'subscriptions.id'" in (await refusal_of(importer, file)).message
    without_status = {field: header for field, header in columns.items() if field != "status"}
    assert "must not be billed" in (await refusal_of(importer, file, columns=without_status, **options)).message
    [found] = await importer.load(file, columns=columns, **options)
    assert (found["externalId"], found["price"]["amount"], found["paymentMethod"]) == ("cb_1", "49.90", None)


def with_part(name: str, content: bytes) -> bytes:
    with (
        ZipFile(io.BytesIO(workbook(Data=CELLS))) as whole,
        ZipFile(file := io.BytesIO(), "w", ZIP_DEFLATED) as changed,
    ):
        for part in whole.namelist():
            changed.writestr(part, content if part == name else whole.read(part))
    return file.getvalue()


SHEET = "xl/worksheets/sheet1.xml"
UNREADABLE = {
    "empty": (lambda: "", {}, "empty"),
    "only a header": (lambda: HEADER, {}, "no rows"),
    "no header": (lambda: CLEAN.partition("\n")[2], {}, "No column was found for external_id"),
    "two amounts": (lambda: BRAZILIAN.replace("Moeda", "Preço"), {}, "More than one column could be amount"),
    "an open quote": (lambda: CLEAN.replace('Ana"', "Ana"), {}, "Line 3 is not valid CSV"),
    "an endless line": (lambda: CLEAN + "x" * 200_000, {}, "Line 4 has more than 100,000"),
    "too wide": (lambda: HEADER + ",x" * 500, {}, "more than 500 columns"),
    "a cut workbook": (lambda: workbook(Data=CELLS)[:900], {}, "not a readable"),
    "XML entities": (lambda: with_part(SHEET, b'<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>'), {}, "not a readable"),
    "a workbook that swells": (lambda: with_part(SHEET, b" " * 2**25), {}, "too large once unpacked"),
    "two likely sheets": (lambda: workbook(Old=CELLS, New=CELLS), {}, "'Old', 'New'"),
    "an unknown sheet": (lambda: workbook(Data=CELLS), {"sheet": "Other"}, "has 'Data'"),
    "an unknown encoding": (lambda: CLEAN, {"encoding": "zip"}, "Unknown encoding"),
    "an unknown field": (lambda: CLEAN, {"columns": {"cost": "amount"}}, "Unknown field 'cost'"),
    "an unknown header": (lambda: CLEAN, {"columns": {"amount": "Cost"}}, "no column 'Cost'"),
}


@pytest.mark.parametrize("name", UNREADABLE)
async def test_a_file_that_cannot_be_read_is_refused_with_its_cause(importer, name):
    content, options, cause = UNREADABLE[name]

    assert cause in (await refusal_of(importer, content(), **options)).message


@pytest.mark.parametrize(("module", "limit"), [(files, "MAX_FILE_BYTES"), (survey, "MAX_ROWS")])
async def test_a_file_past_a_limit_is_refused(importer, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 1)

    assert "Split it" in (await refusal_of(importer, CLEAN)).message


@pytest.mark.parametrize("header", ["Ativa", "Activo", "Estatus", "isActive"])
async def test_a_status_column_with_an_unknown_value_is_a_bad_row(importer, header):
    assert places(await importer.run(table({header: "x"}))) == [(2, header)]


@pytest.mark.parametrize("header", ["Cancelada em", "canceled_at", "state", "Fecha de baja"])
async def test_a_column_that_may_say_who_has_left_is_never_passed_over(importer, header):
    assert "must not be billed" in (await refusal_of(importer, table({header: "x"}))).message


async def test_other_columns_are_passed_over(importer):
    headers = ["Data de ativação", "Statement descriptor", "UF"]

    assert (await importer.run(table(dict.fromkeys(headers, "x")))).ignored_columns == headers


async def test_estado_is_a_status_only_if_it_holds_one(importer):
    addresses = table({"Estado": "Jalisco"}, {"Estado": "Sonora"})

    assert (await importer.run(table({"Estado": "SP"}, {"Estado": "Paraná"}), dry_run=True)).new_count == 2
    assert "holds no status" in (await refusal_of(importer, addresses)).message
    assert (await importer.run(addresses, columns={"status": ""}, dry_run=True)).new_count == 2
    assert (await importer.run(table({"Estado": "Cancelada"}, {"Estado": "Activa"}))).new_count == 1
