"""From a file to billing: dry runs, repeats, crashes, activation and discarding."""

import asyncio

import pytest

from retoma.billing.imports import records, survey
from retoma.billing.imports.report import Stage
from retoma.recovery.import_activation import activate_import
from retoma.rules.states import FindingKind
from retoma.store.lookup import load_organization
from tests.imports.importer import places, table
from tests.support.counterparts import counterpart_of

FIVE = table({}, {}, {}, {}, {})


class Crash(Exception):
    pass


def crash_during(stage):
    def progress(current, done, total):
        if current is stage:
            raise Crash

    return progress


@pytest.fixture
def small_chunks(monkeypatch):
    for module in (survey, records):
        monkeypatch.setattr(module, "CHUNK_ROWS", 2)


async def imports(shop):
    return [tuple(each.values()) for each in await shop.all("imports", "status subscriptionCount")]


async def test_a_dry_run_reports_and_writes_nothing(importer, shop):
    report = await importer.run(FIVE, dry_run=True)

    assert (report.new_count, [str(total.amount) for total in report.totals]) == (5, ["249.50"])
    assert (await importer.count("customers"), await imports(shop)) == (0, [])


async def test_one_bad_row_keeps_all_out_unless_the_merchant_skips_it(importer, shop, small_chunks):
    file = table({}, {}, {}, {"card_token": "sandbox:nonsense"})

    refused = await importer.run(file)
    assert (refused.is_refused, places(refused), await importer.count("customers")) == (True, [(5, "card_token")], 0)

    [record] = (await importer.run(file, skip_bad_rows=True)).imports
    assert await importer.count("subscriptions") == 3
    findings = await shop.all("importFindings", "kind line externalId", id=record.id)
    assert findings == [{"kind": "BAD_ROW", "line": 5, "externalId": "s4"}]


async def test_the_same_file_again_changes_nothing_before_or_after_billing(importer, shop):
    first, again = await importer.run(FIVE), await importer.run(FIVE)
    assert (again.new_count, again.existing_count, again.imports[0].id) == (0, 5, first.imports[0].id)

    await importer.activate(again)
    await shop.days_pass(20)
    events, later = await shop.events(), await importer.run(FIVE)
    await importer.activate(first)

    assert (later.new_count, later.findings, later.imports) == (0, [], [])
    assert (await shop.events(), await imports(shop)) == (events, [("ACTIVE", 5)])
    assert await importer.count("customers") == 5


async def test_a_row_that_differs_from_an_activated_subscription_stops_the_import(importer):
    await importer.activate(await importer.run(table({}, {}, {})))

    report = await importer.run(table({"amount": "99.00"}, {"status": "canceled"}, {}, {}))

    assert (places(report), report.is_refused) == ([(2, "amount"), (3, "status")], True)
    assert await (await importer.subscription("s1")).get("price { amount }") == {"price": {"amount": "49.90"}}


async def test_a_crashed_import_cannot_be_activated_until_running_it_again_completes_it(importer, shop, small_chunks):
    with pytest.raises(Crash):
        await importer.run(FIVE, crash_during(Stage.WRITING))
    assert await imports(shop) == [("WRITING", 2)]
    [crashed] = await shop.all("imports", "id")
    assert "not completely written" in (await shop.attempt("importActivate", **crashed))["errors"][0]["message"]

    await importer.run(FIVE)

    assert (await imports(shop), await importer.count("customers")) == ([("READY", 5)], 5)


async def test_a_crashed_activation_is_completed_by_activating_again(importer, services, shop, small_chunks):
    [record] = (await importer.run(FIVE)).imports
    with pytest.raises(Crash):
        await activate_import(
            services, await load_organization(shop.id), record.id, progress=crash_during(Stage.ACTIVATING)
        )
    assert "being activated" in (await shop.attempt("importDiscard", id=record.id))["errors"][0]["message"]

    await importer.activate(await importer.run(FIVE))

    assert (await shop.events()).count("subscription.created") == 5


async def test_two_runs_at_once_write_each_row_once(importer, small_chunks):
    reports = await asyncio.gather(importer.run(FIVE), importer.run(FIVE))

    assert sum(report.new_count for report in reports) == 5
    assert (await importer.count("subscriptions"), await importer.count("customers")) == (5, 5)


async def test_nothing_is_billed_or_emailed_before_activation_whatever_the_merchant_does(importer, shop):
    await importer.run(table({"card_token": "sandbox:insufficient_funds;exp=2026-10"}, {"card_token": ""}, {}))
    edited = await importer.subscription("s3")
    await edited.update(nextBillingAt="2026-10-02T12:00:00Z")
    await edited.change_card("approved;exp=2026-10")
    await edited.update(status="UNPAID")
    await edited.update(status="ACTIVE")
    invoice = {
        "customerId": edited.customer_id,
        "subscriptionId": edited.id,
        "total": {"amount": "5", "currency": "BRL"},
    }
    refusals = [
        await shop.attempt("portalLinkCreate", subscriptionId=edited.id),
        await shop.attempt("invoiceCreate", input=invoice),
    ]

    await shop.days_pass(70)

    assert all("Activate that first" in refusal["errors"][0]["message"] for refusal in refusals)
    assert (await importer.count("invoices"), await shop.emails()) == (0, [])


async def test_a_card_that_waits_in_an_import_is_no_backup_for_a_live_subscription(importer, shop):
    await shop.policy(useBackupCard=True)
    invoice = await shop.renew(card="lost_card", customer={"email": "ana1@example.com"})
    assert (await importer.run(table({"amount": "10"}))).import_id

    await shop.days_pass(3)

    assert (await importer.count("customers"), await invoice.captures()) == (1, [])


async def test_activation_announces_the_records_and_starts_billing(importer, shop):
    report = await importer.run(table({}, {"card_token": "sandbox:approved;exp=2026-10"}))
    assert await shop.events() == []

    await importer.activate(report)
    assert await shop.events() == ["customer.created", "payment_method.attached", "subscription.created"] * 2
    await shop.days_pass(15)

    [invoice] = await (await importer.subscription("s1")).invoices()
    assert (await invoice.captures(), await shop.emails()) == (["49.90"], ["CARD_EXPIRING"])


@pytest.mark.parametrize(
    ("bill_current_period", "at_once"), [(False, []), (True, [("s1", "2026-09-30"), ("s2", "2026-10-03")])]
)
async def test_dates_that_have_passed_are_listed_and_never_billed_for_each_period(
    importer, shop, bill_current_period, at_once
):
    report = await importer.run(table({"next_billing_at": "2026-01-31"}, {"next_billing_at": "2026-10-03"}))
    assert places(report, FindingKind.REVIEW) == [(2, "next_billing_at")]
    await shop.days_pass(5)

    await importer.activate(report, billCurrentPeriod=bill_current_period)
    await shop.advance("2026-11-05T00:00:00Z")

    assert await importer.billed() == sorted([*at_once, ("s1", "2026-10-31"), ("s2", "2026-11-03")])
    findings = await shop.all("importFindings", "line externalId", id=report.imports[0].id)
    assert [each["externalId"] for each in findings if each["line"] is None] == ["s1", "s2"]


async def test_only_those_who_should_be_billed_are(importer, shop):
    past = {"next_billing_at": "2026-08-15"}
    rows = {
        "trial": {"status": "trialing"},
        "late": {"status": "past_due"},
        "canceled": {"status": "Cancelada", "next_billing_at": "", "amount": ""},
        "unpaid": {"status": "unpaid", **past},
        "paused": {"status": "paused"},
        "leaving": {"cancel_at_period_end": "true"},
        "left": {"status": "non_renewing", **past},
        "ended": {"ends_at": "2026-09-20", **past},
        "invoiced": {"collection_method": "send_invoice"},
    }
    report = await importer.run(table(*(row | {"external_id": name} for name, row in rows.items())), skip_bad_rows=True)

    await importer.activate(report, billCurrentPeriod=True)
    await shop.days_pass(30)

    assert await importer.billed() == [("late", "2026-10-15"), ("trial", "2026-10-15")]
    statuses = [each["status"] for each in await shop.all("subscriptions", "status")]
    assert statuses == ["ACTIVE"] * 2 + ["UNPAID"] * 2 + ["EXPIRED"] * 3
    assert (places(report, FindingKind.LEFT_OUT), await shop.emails()) == ([(4, "status")], [])


async def test_rows_share_a_customer_by_id_or_by_address_and_name_together(importer, shop, small_chunks):
    known = await shop.customer(externalId="c1", email="old@example.com")
    shared = {"email": "family@example.com"}
    await importer.run(
        table(
            {"customer_external_id": "c1"},
            shared,
            {"email": "Family@example.com", "amount": "10"},
            shared | {"name": "Rui Souza"},
        )
    )

    first, second, third, fourth = [
        each["customer"]["id"] for each in await shop.all("subscriptions", "customer { id }")
    ]
    assert (first, second) == (known, third)
    assert len({first, second, fourth}) == 3


async def test_one_customer_id_with_two_addresses_is_a_bad_row(importer):
    report = await importer.run(table({"gateway_customer_id": "cus_1"}, {"gateway_customer_id": "cus_1"}))

    assert places(report) == [(3, "gateway_customer_id")]


async def test_discarding_removes_what_the_import_made_and_nothing_else(importer, shop, small_chunks):
    live = await shop.subscribe(customer={"email": "ana1@example.com"})
    [record] = (await importer.run(FIVE, allow_duplicates=True)).imports
    used = await importer.subscription("s2")
    await shop.subscribe(customer=used.customer_id, card=None, paymentMethodId=used.card_id)

    await shop.mutate("importDiscard", id=record.id)

    customers = await shop.all("customers", "id paymentMethods { id }")
    assert customers == [{"id": each.customer_id, "paymentMethods": [{"id": each.card_id}]} for each in (live, used)]
    assert "been discarded" in (await shop.attempt("importActivate", id=record.id))["errors"][0]["message"]
    assert (await importer.run(FIVE, allow_duplicates=True)).new_count == 5


async def test_an_imported_card_that_the_merchant_attaches_too_outlasts_the_discarding(importer, shop, configure):
    async with counterpart_of("stripe", shop, configure) as stripe:
        token, _ = stripe.card("approved")
        [record] = (await importer.run(table({"card_token": token}))).imports
        imported = await importer.subscription("s1")
        await shop.mutate("paymentMethodAttach", input={"customerId": imported.customer_id, "token": token})

    await shop.mutate("importDiscard", id=record.id)

    assert await shop.all("customers", "paymentMethods { id }") == [{"paymentMethods": [{"id": imported.card_id}]}]


async def test_another_organization_cannot_see_or_touch_an_import(importer, new_shop):
    [record], other = (await importer.run(FIVE)).imports, await new_shop()

    assert await other.query("subscriptionImport", "id", id=record.id) is None
    for mutation in ("importActivate", "importDiscard"):
        assert (await other.attempt(mutation, id=record.id))["errors"][0]["code"] == "NOT_FOUND"


@pytest.mark.parametrize(("first", "again"), [("00123", "123"), ("123", "00123"), ("000", "0")])
@pytest.mark.parametrize("ids", [["external_id"], ["external_id", "customer_external_id"]])
async def test_a_file_whose_ids_lost_or_gained_zeros_bills_nobody_twice(importer, shop, first, again, ids):
    await importer.activate(await importer.run(table(dict.fromkeys(ids, first))))

    report = await importer.run(table(dict.fromkeys(ids, again)), skip_bad_rows=True)

    assert (places(report), report.imports) == ([(2, "external_id")], [])
    await shop.days_pass(15)
    assert await importer.billed() == [(first, "2026-10-15")]


async def test_two_people_may_have_ids_that_differ_only_by_zeros(importer):
    await importer.run(table({"external_id": "0123"}))

    report = await importer.run(table({"external_id": "123", "name": "Bento Souza"}))

    assert (report.findings, report.new_count) == ([], 1)


async def test_a_row_like_a_live_subscription_of_its_customer_is_a_bad_row(importer, shop):
    held = [await shop.subscribe(customer={"email": f"ana{n}@example.com"}) for n in range(1, 6)]
    await held[1].update(externalId="another")
    await held[4].cancel()

    report = await importer.run(table({}, {}, {"amount": "10"}, {"interval": "year"}, {}))

    assert (places(report), report.new_count) == ([(2, "external_id"), (3, "external_id")], 3)
    assert held[0].id in report.findings[0].message


@pytest.mark.parametrize("address", ["ÉLODIE@example.com", "élodie@example.com"])
async def test_a_row_finds_its_customer_whatever_the_case_of_an_accented_address(importer, shop, address):
    await shop.customer(email="Élodie@example.com")

    await importer.run(table({"email": address}))

    assert await importer.count("customers") == 1


@pytest.mark.usefixtures("small_chunks")
async def test_a_discard_does_not_let_the_same_file_bring_an_erased_person_back(importer, shop):
    [record] = (await importer.run(FIVE)).imports
    await shop.mutate("customerErase", id=(await importer.subscription("s1")).customer_id, confirmCancel=True)

    await shop.mutate("importDiscard", id=record.id)

    assert await shop.all("customers", "name") == [{"name": "Erased customer"}]
    await importer.activate(await importer.run(FIVE))
    await shop.days_pass(15)
    assert [external_id for external_id, _ in await importer.billed()] == ["s2", "s3", "s4", "s5"]
