"""The dashboard's import pages, in a browser."""

import os

import pytest
from axe_playwright_python.async_playwright import Axe
from playwright.async_api import expect

from retoma.accounts.members import add_member
from retoma.accounts.sign_ins import issue_link
from retoma.rules.states import Role
from tests.imports.importer import table

pytestmark = pytest.mark.one_database


@pytest.fixture
def sign_in(services, shop, site):
    async def sign_in(page, role=Role.OPERATOR):
        member = await add_member(services, shop.id, f"{role.lower()}@example.com", role)
        await page.goto(await issue_link(services, member))
        await page.locator("main button").click()
        await page.wait_for_url(f"{site}/dashboard/")
        return await page.goto(f"{site}/dashboard/imports/new")

    return sign_in


async def choose(page, text):
    await page.set_input_files("#file", {"name": "<b>clube.csv", "mimeType": "text/csv", "buffer": text.encode()})


async def press(page, name):
    await page.get_by_role("button", name=name, exact=True).last.click()


async def assert_usable(page):
    assert (await Axe().run(page)).violations_count == 0
    assert await page.evaluate("document.documentElement.scrollWidth <= innerWidth")


async def test_a_file_is_chosen_once_then_mapped_checked_imported_and_activated(page, sign_in, importer, shop):
    await sign_in(page)
    # Enough rows that the upload is larger than the dashboard's other forms may be.
    rows = [{"next_billing_at": "02/09/2026"}, {"amount": "<i>free"}, *[{"status": "canceled", "x": "x" * 900}] * 80]
    await choose(page, table(*rows).replace("amount", "custo"))

    await press(page, "Check the file")
    await expect(page.get_by_text("No column was found for amount")).to_be_visible()
    await page.get_by_label("amount", exact=True).select_option(label="custo")
    await press(page, "Check again")
    await expect(page.get_by_label("Dates")).to_be_focused()
    await page.get_by_label("Dates").select_option("dmy")
    await press(page, "Check again")
    await expect(page.get_by_text("'<i>free' is not an amount")).to_be_visible()
    await assert_usable(page)
    assert await importer.count("subscriptions") == 0

    await press(page, "Import the good rows")
    await expect(page.get_by_role("heading", name="<b>clube.csv")).to_be_visible()
    await assert_usable(page)
    await page.get_by_role("button", name="Activate").click()
    await page.get_by_label("The other system has stopped").check()
    await page.get_by_label("Bill those whose date has passed").check()
    await press(page, "Activate")
    await expect(page.get_by_text("Only the period that began on 2026-09-02 is billed.")).to_be_visible()

    await shop.days_pass(hours=1)
    assert await importer.billed() == [("s1", "2026-09-02")]


async def test_without_scripts_a_file_is_imported_and_then_discarded(new_page, sign_in, importer):
    page = await new_page(java_script_enabled=False)
    await sign_in(page)

    for button in ("Check the file", "Import"):
        await choose(page, table({}))
        await press(page, button)
        await page.wait_for_load_state()
    await page.get_by_role("button", name="Discard").click()
    assert await importer.count("subscriptions") == 1
    await press(page, "Discard")

    await expect(page.get_by_text("The import has been discarded.")).to_be_visible()
    assert await importer.count("subscriptions") == 0


async def test_a_viewer_cannot_import(page, sign_in):
    assert (await sign_in(page, Role.VIEWER)).status == 403


async def test_a_file_corrected_on_disk_is_checked_again_with_its_mapping(page, sign_in, importer, tmp_path):
    await sign_in(page)
    (path := tmp_path / "clube.csv").write_text(table({"amount": "free"}).replace("amount", "custo"))
    await page.set_input_files("#file", path)
    await press(page, "Check the file")
    await page.get_by_label("amount", exact=True).select_option(label="custo")
    await press(page, "Check again")
    await expect(page.get_by_text("'free' is not an amount")).to_be_visible()

    path.write_text(table({}).replace("amount", "custo"))
    os.utime(path, (0, path.stat().st_mtime + 60))
    await press(page, "Check the file")
    await expect(page.get_by_text("The file has changed since you chose it")).to_be_visible()
    await page.set_input_files("#file", path)
    await press(page, "Check the file")
    await press(page, "Import")

    await expect(page.get_by_role("heading", name="clube.csv")).to_be_visible()
    assert await (await importer.subscription("s1")).get("price { amount }") == {"price": {"amount": "49.90"}}


async def test_each_stop_offers_its_option_and_a_waiting_import_is_shown(page, sign_in, importer, site):
    await importer.run(table({"external_id": "earlier"}))
    await sign_in(page)
    await expect(page.get_by_text("1 other import has not been activated")).to_be_visible()
    row = {"email": "bia@example.com", "amount": "4990", "<b>Desconto": "10"}
    await choose(page, table(row, row))

    await press(page, "Check the file")
    await expect(page.get_by_label("Amounts")).to_be_focused()
    await page.get_by_label("Amounts").select_option("minor")
    for option in ("Ignore <b>Desconto", "Allow duplicates"):
        await press(page, "Check again")
        await page.get_by_label(option).check()
    await assert_usable(page)
    await press(page, "Check again")
    await press(page, "Import")

    await expect(page.get_by_role("heading", name="<b>clube.csv")).to_be_visible()
    assert await importer.count("subscriptions") == 3
    await page.goto(f"{site}/dashboard/")
    await expect(page.get_by_text("An import has not been activated")).to_have_count(2)
