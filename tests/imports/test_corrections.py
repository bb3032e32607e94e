"""A corrected file, imported before the earlier one is activated."""

import pytest

from retoma.billing.imports import survey
from retoma.billing.imports.report import Stage
from retoma.store.models import Subscription
from tests.imports.importer import TERMS, Importer, table
from tests.imports.test_lifecycle import Crash, crash_during
from tests.support.counterparts import counterpart_of


async def test_a_corrected_price_is_the_one_billed(importer, shop):
    first = await importer.run(table({"amount": "499,00"}, {}))

    second = await importer.run(table({"amount": "49,90"}, {}))
    await importer.activate(first)
    await shop.advance("2026-10-16T00:00:00Z")

    [invoice] = await (await importer.subscription("s1")).invoices()
    assert (await invoice.captures(), second.import_id) == (["49.90"], first.import_id)


@pytest.mark.parametrize(
    "mistake",
    [
        {"currency": "USD"},
        {"interval": "week"},
        {"next_billing_at": "2026-12-15"},
        {"ends_at": "2026-11-01"},
        {"status": "paused"},
        {"email": "wrong@example.com"},
        {"name": "Anna Sousa"},
        {"card_token": ""},
    ],
    ids=lambda mistake: next(iter(mistake)),
)
async def test_a_corrected_file_gives_the_same_as_a_correct_one(importer, services, new_shop, mistake):
    await importer.run(table(mistake))

    assert await importer.load(table({})) == await Importer(services, await new_shop()).load(table({}))
    assert await importer.count("customers") == 1


async def test_an_email_address_is_corrected_for_a_card_at_a_gateway(importer, shop, configure):
    async with counterpart_of("stripe", shop, configure) as stripe:
        token, _ = stripe.card("approved")
        await importer.run(table({"card_token": token, "email": "wrong@example.com"}))

        [found] = await importer.load(table({"card_token": token}))

    assert (found["customer"]["email"], await importer.count("customers")) == ("ana1@example.com", 1)


@pytest.mark.parametrize("row", [{"status": "canceled"}, {"amount": "free"}, {"card_token": "sandbox:nonsense"}])
async def test_a_row_that_is_no_longer_imported_is_not_billed(importer, shop, row):
    await importer.run(table({}, {}))

    await importer.activate(await importer.run(table(row, {}), skip_bad_rows=True))
    await shop.advance("2026-10-16T00:00:00Z")

    assert await importer.billed() == [("s2", "2026-10-15")]
    assert (await shop.all("imports", "subscriptionCount"), await importer.count("customers")) == (
        [{"subscriptionCount": 1}],
        1,
    )


async def test_an_import_with_no_row_left_is_discarded(importer, shop):
    await importer.run(table({}))

    report = await importer.run(table({"status": "canceled"}))

    assert (report.imports, await shop.all("imports", "status")) == ([], [{"status": "DISCARDED"}])


@pytest.mark.parametrize(("row", "options"), [({}, {"dry_run": True}), ({"amount": "free"}, {})])
async def test_a_dry_run_or_a_rejected_file_corrects_nothing(importer, shop, row, options):
    before = await importer.load(table({}, {}, {}))

    report = await importer.run(table({"amount": "10"}, {"status": "canceled"}, row), **options)

    assert (report.corrected_count, await shop.all("subscriptions", TERMS)) == (1, before)


async def test_the_merchants_edits_survive_unless_the_file_changes_that_field(importer):
    await importer.run(table({}, {}))
    await (await importer.subscription("s1")).update(nextBillingAt="2026-11-20T12:00:00Z")
    await (await importer.subscription("s2")).cancel()

    assert (await importer.run(table({}, {}))).corrected_count == 0
    edited, canceled = await importer.load(table({"amount": "10"}, {"amount": "10"}))

    assert (edited["price"]["amount"], edited["nextBillingAt"][:10]) == ("10.00", "2026-11-20")
    assert canceled["status"] == "CANCELED"
    assert len((await importer.run(table({"amount": "10"}, {"status": "canceled"}))).imports) == 1


async def test_a_waiting_subscription_with_no_checksums_is_corrected(importer, shop):
    await importer.run(table({"amount": "499"}, {}))
    await Subscription.filter(organization_id=shop.id).update(import_checksums=None)

    report = await importer.run(table({}, {}))

    assert (report.corrected_count, report.existing_count) == (1, 1)
    assert await shop.all("subscriptions", "price { amount }") == [{"price": {"amount": "49.90"}}] * 2


async def test_an_interrupted_correction_blocks_activation_until_it_is_completed(importer, shop, monkeypatch):
    monkeypatch.setattr(survey, "CHUNK_ROWS", 2)
    first = await importer.run(table(*[{"amount": "499"}] * 3))
    with pytest.raises(Crash):
        await importer.run(table({}, {}, {}), crash_during(Stage.WRITING))

    assert "being corrected" in (await shop.attempt("importActivate", id=first.import_id))["errors"][0]["message"]
    await importer.activate(await importer.run(table({}, {}, {})))

    assert await shop.all("subscriptions", "price { amount }") == [{"price": {"amount": "49.90"}}] * 3


async def test_earlier_imports_that_still_wait_are_reported(importer, shop):
    unrelated = await importer.run(table({"external_id": "other", "name": "Rui Souza"}))
    overlapping = await importer.run(table({}, {}))

    report = await importer.run(table({"amount": "10"}))

    assert [record.id for record in report.unrelated] == [unrelated.import_id]
    assert (report.imports, report.unlisted_count_by_import) == ([], {overlapping.import_id: 1})
    await importer.activate(unrelated)
    assert await shop.all("imports", "id", status="READY") == [{"id": overlapping.import_id}]
