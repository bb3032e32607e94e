"""`retoma import`, as an operator runs it."""

import json
import shlex

import pytest

from tests.imports.importer import table

pytestmark = pytest.mark.one_database


@pytest.fixture
async def org(retoma):
    created = await retoma.json("org", "create", "Loja", "--sandbox", "--clock", "2026-10-01T12:00:00Z")
    return "--org", created["id"]


async def test_a_file_is_tried_imported_and_activated_beside_a_server(retoma):
    shop = await retoma.new_shop(await retoma.serve(), "--sandbox", "--clock", "2026-10-01T12:00:00Z")
    (retoma.directory / "a.csv").write_text(table({}, {"next_billing_at": "2026-09-20"}))
    command = ("import", "a.csv", "--org", shop.id)

    tried = await retoma.run(*command, "--dry-run", "--activate")
    assert "line 3, s2, column next_billing_at: 2026-09-20 has passed" in tried.stdout
    assert "would import 2 subscriptions (99.80 BRL)" in tried.stdout
    [waiting] = (await retoma.json(*command))["waiting"]
    again = await retoma.json(*command, "--activate")
    assert (again["imported"], again["existing"], again["waiting"]) == (0, 2, [])
    assert [(each["id"], len(each["passed_dates"])) for each in again["activated"]] == [(waiting["id"], 1)]

    await shop.days_pass(15)
    assert await shop.all("invoices", "status") == [{"status": "PAID"}]


async def test_refusals_name_their_option_and_bad_rows_fail_the_command(retoma, org):
    file = table({"name": "João", "next_billing_at": "01/02/2027"}, {"email": "\x1b[2J"})
    (retoma.directory / "a.csv").write_bytes(file.replace("amount", "custo").encode("cp1252"))
    command = ("import", "a.csv", *org)

    for option, value in (("--map", "amount=Custo"), ("--date-order", "dmy")):
        refused = await retoma.run(*command)
        assert (refused.status, option in refused.stderr) == (1, True)
        command += (option, value)
    failed = await retoma.run(*command, "--json")

    report = json.loads(failed.stdout)
    assert (failed.status, report["imported"]) == (1, 0)
    assert [(error["line"], error["column"]) for error in report["errors"]] == [(3, "email")]


async def test_an_import_is_listed_and_discarded(retoma, org):
    (retoma.directory / "a.csv").write_text(table({}))
    [waiting] = (await retoma.json("import", "a.csv", *org))["waiting"]

    assert (await retoma.run("imports", "discard", waiting["id"], *org)).status == 0

    assert await retoma.json("imports", "list", *org) == [waiting | {"status": "discarded"}]
    assert "has been discarded" in (await retoma.run("imports", "activate", waiting["id"], *org)).stderr


async def test_the_operators_changes_are_in_the_audit_log(retoma):
    shop = await retoma.new_shop(await retoma.serve(), "--sandbox", "--clock", "2026-10-01T12:00:00Z")
    (retoma.directory / "a.csv").write_text(table({}))
    command = ("import", "a.csv", "--org", shop.id)

    await retoma.json(*command, "--dry-run")
    [first] = (await retoma.json(*command))["waiting"]
    await retoma.run("imports", "discard", first["id"], "--org", shop.id)
    [second] = (await retoma.json(*command, "--activate"))["activated"]
    await retoma.json("org", "key", shop.id)

    entries = await shop.all("auditLog", "action targetId", filter={"actorId": "operator"})
    assert [tuple(entry.values()) for entry in entries] == [
        ("importCreate", first["id"]),
        ("importDiscard", first["id"]),
        ("importCreate", second["id"]),
        ("importActivate", second["id"]),
        ("apiKeyCreate", (await shop.all("apiKeys", "id"))[-1]["id"]),
    ]


async def test_each_stop_names_its_option_and_a_corrected_file_is_activated(retoma, org):
    row = {"email": "ana@example.com", "amount": "4990", "Desconto (%)": "10"}
    (path := retoma.directory / "a.csv").write_text(table(row, row))
    command = ("import", "a.csv", *org)

    for option in (("--amount-unit", "minor"), ("--ignore-column", "Desconto (%)"), ("--allow-duplicates",)):
        refused = await retoma.run(*command)
        assert (refused.status, shlex.join(option) in refused.stdout + refused.stderr) == (1, True)
        command += option
    [waiting] = (await retoma.json(*command))["waiting"]
    path.write_text(table(row, row | {"amount": "1990"}))
    report = await retoma.json(*command, "--activate")

    assert (report["corrected"], [each["id"] for each in report["activated"]]) == (1, [waiting["id"]])
