"""An import bills what the file means, or stops and names the column and the option."""

import pytest

from retoma.billing.imports.options import AmountUnit
from retoma.rules.refusal import Refusal
from retoma.rules.states import FindingKind
from tests.imports.importer import places, table

pytestmark = pytest.mark.one_database

WOOCOMMERCE = """\
subscription_id,subscription_status,customer_email,billing_first_name,billing_last_name,billing_state,\
billing_postcode,shipping_postcode,start_date,trial_end_date,next_payment_date,last_payment_date,end_date,\
billing_period,billing_interval,order_shipping,order_tax,cart_discount,order_total,order_currency,coupon_items
1,wc-active,a@example.com,Ana,Souza,SP,01310100,01310100,2026-01-01 12:00:00,0,2026-10-15 12:00:00,2026-10-01 12:00:00,\
0,week,2,10.00,0,5.00,54.90,BRL,code:FIVE
2,wc-pending-cancel,b@example.com,Bia,Lima,RJ,,,2026-01-01 12:00:00,0,0,0,2026-10-20 12:00:00,month,1,0,0,0,49.90,BRL,
3,wc-on-hold,c@example.com,Caio,Melo,MG,,,2026-01-01 12:00:00,0,0,0,0,month,1,0,0,0,49.90,BRL,
4,wc-cancelled,d@example.com,Davi,Reis,BA,,,2026-01-01 12:00:00,0,0,0,0,month,1,0,0,0,49.90,BRL,
"""
NAMES = ["João Conceição", "Iñaki Muñoz", "André", "ÂNGELA ARAÚJO", "Mª Agüero D’Ávila"]


def build_date_table(*dates: str) -> str:
    return table(*({"next_billing_at": text} for text in dates))


async def load_amounts(importer, content, **options) -> list[str]:
    return [each["price"]["amount"] for each in await importer.load(content, **options)]


@pytest.mark.parametrize("header", ["amount_cents", "priceInCents", "Valor (centavos)", "Monto en centavos"])
@pytest.mark.parametrize("is_mapped", [False, True])
async def test_a_header_that_states_cents_is_read_in_cents(importer, header, is_mapped):
    file = table({"amount": "4990"}).replace("amount", header)

    assert await load_amounts(importer, file, columns={"amount": header} if is_mapped else {}) == ["49.90"]


@pytest.mark.parametrize("amounts", [["4990"], ["990", "299"], ["4990", "4990", "9990", "990", "49.90"]])
async def test_integers_that_may_be_cents_need_the_amount_unit(importer, amounts):
    file = table(*({"amount": text} for text in amounts))

    with pytest.raises(Refusal, match=f"column 'amount', '{amounts[0]}' on line 2") as raised:
        await importer.run(file)

    assert raised.value.field == "amount_unit"
    assert (await load_amounts(importer, file, amount_unit=AmountUnit.MAJOR))[0] == f"{amounts[0]}.00"


@pytest.mark.parametrize(
    ("amounts", "currency"),
    [(["150", "299"], "BRL"), (["1200", "99"], "BRL"), (["1200", "149,90"], "BRL"), (["49900"], "COP")],
)
async def test_ordinary_integer_prices_need_no_option(importer, amounts, currency):
    file = table(*({"amount": text, "currency": currency} for text in amounts))

    assert (await load_amounts(importer, file))[0] == f"{amounts[0]}.00"


@pytest.mark.parametrize(
    ("header", "amount"), [("Valor (R$)", "1200"), ("Valor em reais", "1200"), ("Valor", "R$ 1200")]
)
async def test_the_amount_column_may_state_the_currency(importer, header, amount):
    file = table({"amount": amount}).replace("amount,currency", header).replace(",BRL", "")

    assert [each["price"] for each in await importer.load(file)] == [{"amount": "1200.00", "currency": "BRL"}]


@pytest.mark.parametrize(("header", "row"), [("Valor (US$)", {}), ("Mensalidade", {"interval": "anual"})])
async def test_an_amount_header_that_contradicts_the_row_is_a_bad_row(importer, header, row):
    assert places(await importer.run(table(row).replace("amount", header))) == [(2, header)]


async def test_a_shared_currency_symbol_needs_a_default(importer):
    file = table({"currency": "$"})

    assert places(await importer.run(file)) == [(2, "currency")]
    assert (await importer.load(file, defaults={"currency": "MXN"}))[0]["price"]["currency"] == "MXN"


@pytest.mark.parametrize(("unit", "count"), [("billing_period", "billing_interval"), ("frequency_type", "frequency")])
async def test_an_interval_count_is_read_with_its_unit(importer, unit, count):
    file = table({"interval": "week", "count": "2"}).replace("interval", unit).replace("count", count)

    [found] = await importer.load(file, columns={"interval": unit})

    assert (found["interval"], found["intervalCount"]) == ("WEEK", 2)


async def test_a_woocommerce_export_is_billed_as_woocommerce_would(importer, shop):
    report = await importer.run(WOOCOMMERCE, columns={"card_token": ""})
    await importer.activate(report)
    await shop.advance("2026-10-16T00:00:00Z")

    first, *others = await importer.load(WOOCOMMERCE, columns={"card_token": ""})
    assert (first["customer"]["name"], first["price"]["amount"], first["intervalCount"]) == ("Ana Souza", "54.90", 2)
    assert [(each["status"], each["nextBillingAt"]) for each in others] == [("ACTIVE", None), ("UNPAID", None)]
    assert await importer.billed() == [("1", "2026-10-15")]


CONFLICTING_CELLS = {
    "Coupon": "HALF",
    "Desconto (%)": "10",
    "Descuento": "$ 5",
    "Tax Percent": "16",
    "Exclusive Tax Rate": "txr_1Abc",
    "Desconto no cartão": "5%",
    "Última parcela": "2027-03-15",
    "IVA": "21%",
    "Frete": "R$ 9,90",
    "Valor final": "39,90",
    "price": "59.90",
    "Total": "99.80",
    "Qtd": "2",
    "Licencias": "3",
    "Reajuste": "IGPM",
    "Cobrar a cada": "3",
    "Frecuencia de facturación": "trimestral",
    "Periodicidade do plano": "quinzenal",
    "Dia de vencimento": "31",
    "Trial End": "2026-12-01",
    "Parcelas": "12x",
    "Cuotas restantes": "3",
    "maxPayments": "12",
    "Nº de cobranças": "6",
    "remaining_billing_cycles": "2",
    "Fim do contrato": "2027-01-31",
    "Válido até": "2027-01-31",
    "Expires": "2027-01-31",
    "Data de cancelamento": "2026-09-20",
    "Renovação automática": "Não",
    "requires_manual_renewal": "true",
    "Situação do cliente": "Inativo",
    "Situação financeira": "Bloqueado por atraso",
    "Estado del socio": "Dado de baja",
    "Fim da matrícula": "2027-01-31",
    "Parcelas sem juros": "12",
    "Vencimiento del contrato": "2027-01-31",
    "Fecha de vencimiento": "2027-01-31",
    "Data do próximo pagamento": "2026-12-15",
    "Data de início": "2027-01-01",
    "Data de rescisão": "2026-09-01",
    "Cancelado": "✔",
    "Trancado": "Sim",
    "Vezes": "12",
    "term": "12",
    "Gratuito": "Sim",
    "Cobrar": "Não",
    "auto_renew": "off",
    "Renovação": "Desativada",
    "Renovación": "No renovar",
    "Renovar": "❌",
    "IVA incluido": "No",
    "Precio con IVA": "57.88",
    "Cuota": "3/12",
    "Frequência de pagamento": "a cada duas semanas",
    "Repeats": "every other month",
}
HARMLESS_CELLS = {
    "Desconto": "R$ 0,00",
    "Cupom": "Nenhum",
    "Tax Percent": "0",
    "Valor final": "49,90",
    "Valor pago": "499,00",
    "Qtd": "1",
    "Frequência de pagamento": "Mensal",
    "Dia de vencimento": "15",
    "Trial End": "2026-02-01",
    "Parcelas": "-",
    "Fim do contrato": "Indeterminado",
    "Data de cancelamento": "0000-00-00",
    "Renovação automática": "Sim",
    "Validade": "12/29",
    "Final do cartão": "4242",
    "End.": "Rua A, 10",
    "Telefone": "11999990000",
    "Estado civil": "Casada",
    "Último pagamento": "2026-09-15",
    "Início da vigência": "2026-01-15",
    "discount (metadata)": "x",
    "Desconto mensal": "R$ -",
    "Descuento": "$ -",
    "Cancelado": "❌",
    "Taxa de matrícula": "99,00",
    "IVA incluido": "Sí",
    "Precio con IVA": "49.90",
    "Cuota": "49.90",
    "End. de cobrança": "Rua A, 10",
    "Promotor": "José",
    "Mês de validade": "12",
    "Horário fim": "19:00",
    "Renovación": "Automática",
    "Periodicidade do plano": "Todo mês",
    "Período": "Meio dia",
    "Data de início": "2026-01-15",
    "Fecha de vencimiento": "2026-10-15",
}


async def test_an_unread_column_that_may_affect_billing_makes_its_rows_bad(importer):
    file = table(*({"status": "active", header: text} for header, text in CONFLICTING_CELLS.items()), {})

    report = await importer.run(file)

    assert places(report) == list(enumerate(CONFLICTING_CELLS, 2))
    assert ({finding.option for finding in report.findings}, report.is_refused) == ({"ignored_columns"}, True)
    assert set(await load_amounts(importer, file, ignored_columns=report.conflicting_columns)) == {"49.90"}


async def test_unread_cells_that_agree_with_the_row_stop_nothing(importer):
    assert await load_amounts(importer, table(HARMLESS_CELLS)) == ["49.90"]


@pytest.mark.parametrize(
    ("interval", "text", "is_refused"),
    [("trimestral", "Mensal", True), ("trimestral", "month", False), ("anual", "12 meses", False)],
)
async def test_a_second_frequency_is_compared_with_the_whole_interval(importer, interval, text, is_refused):
    report = await importer.run(table({"interval": interval, "Frequência de pagamento": text}))

    assert report.is_refused is is_refused


@pytest.mark.parametrize(
    "row",
    [
        {"Plano": "Ouro", "Descrição": "Musculação"},
        {"Ativo": "Sim", "Estado": "SP"},
        {"Estatus": "Al corriente", "Estado": "Baja California"},
        {"Fecha de alta": "2026-01-15", "Documento": "30.123.456"},
    ],
    ids=", ".join,
)
async def test_ordinary_columns_need_no_mapping(importer, row):
    assert [each["status"] for each in await importer.load(table(row))] == ["ACTIVE"]


async def test_headers_like_those_of_stripe_do_not_decide_the_amount_unit(importer):
    file = (
        "id,customer_id,customer_email,amount,currency,interval,current_period_end\n"
        "1,7,ana@example.com,4990,BRL,month,2026-10-15\n"
    )

    with pytest.raises(Refusal, match="'4990' on line 2 could be a price or cents"):
        await importer.run(file)


@pytest.mark.parametrize("header", ["Plano", "Modalidade"])
async def test_a_default_interval_never_overrides_the_name_of_a_plan(importer, header):
    file = table({"interval": "Plano Anual"}, {"interval": "Plano Mensal"}).replace("interval", header)

    assert places(await importer.run(file, defaults={"interval": "month"})) == [(2, header)]


async def test_an_active_flag_is_read_as_the_status(importer):
    assert [each["externalId"] for each in await importer.load(table({"Ativo": "Não"}, {"Ativo": "Sim"}))] == ["s2"]


@pytest.mark.parametrize("text", ["0", "0000-00-00 00:00:00", "Nunca", "sem prazo"])
async def test_a_placeholder_is_no_end_date(importer, text):
    assert [each["endsAt"] for each in await importer.load(table({"ends_at": text}))] == [None]


@pytest.mark.parametrize(
    "second", [{}, {"name": "ANA  SOUZÁ", "email": "Ana1@example.com"}, {"card_token": "sandbox:approved,approved"}]
)
async def test_two_rows_for_one_person_price_and_interval_are_billed_once(importer, shop, second):
    file = table({}, {"email": "ana1@example.com"} | second)

    refused = await importer.run(file)
    assert (places(refused), refused.is_refused) == ([(3, "external_id")], True)
    await importer.activate(await importer.run(file, skip_bad_rows=True))
    assert places(await importer.run(file)) == [(3, "external_id")]
    await shop.advance("2026-10-16T00:00:00Z")

    assert await importer.billed() == [("s1", "2026-10-15")]


async def test_duplicates_are_imported_on_request(importer):
    report = await importer.run(table({}, {"email": "ana1@example.com"}), allow_duplicates=True)

    assert (report.new_count, places(report, FindingKind.REVIEW)) == (2, [(3, "external_id")])


@pytest.mark.parametrize("first", [{"status": "canceled"}, {"status": "non_renewing"}, {"name": "Rui Souza"}])
async def test_a_row_that_is_not_billable_or_another_person_is_no_duplicate(importer, first):
    assert places(await importer.run(table(first, {"email": "ana1@example.com"}))) == []


@pytest.mark.parametrize("header", ["next_billing_at", "Próxima cobrança"])
@pytest.mark.parametrize("typo_count", [1, 5])
async def test_one_typo_never_selects_the_date_order(importer, header, typo_count):
    file = build_date_table("05/11/2026", "10/11/2026", "01/12/2026", *["05/13/2026"] * typo_count)

    with pytest.raises(Refusal, match="'05/13/2026' on line 5 may be a typo") as raised:
        await importer.run(file.replace("next_billing_at", header))

    assert (raised.value.field, repr(header) in raised.value.message) == ("date_order", True)


async def test_several_month_first_dates_select_that_order(importer):
    first, *_ = await importer.load(build_date_table("12/01/2026", "11/13/2026", "11/20/2026", "10/28/2026"))

    assert first["nextBillingAt"].startswith("2026-12-01")


async def test_a_header_may_state_the_date_order(importer):
    [found] = await importer.load(build_date_table("01/12/2026").replace("next_billing_at", "Vencimento (dd/mm/aaaa)"))

    assert found["nextBillingAt"].startswith("2026-12-01")


@pytest.mark.parametrize("name", NAMES)
async def test_a_name_in_a_one_row_windows_1252_file_is_decoded(importer, name):
    [found] = await importer.load(table({"name": name}).encode("cp1252"))

    assert found["customer"]["name"] == name


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
async def test_names_at_the_end_of_a_large_ascii_file_are_decoded(importer, encoding):
    padding = [{"status": "canceled", "notes": "x" * 5000}] * 300

    found = await importer.load(table(*padding, *({"name": name} for name in NAMES)).encode(encoding))

    assert [each["customer"]["name"] for each in found] == NAMES


async def test_a_word_that_resembles_a_currency_code_stays_in_the_header(importer):
    [found] = await importer.load(table({"Data fim": "2027-03-20"}))

    assert found["endsAt"].startswith("2027-03-20")
