"""The dashboard in Chromium. Unless a test says otherwise, JavaScript is off."""

import re

import pytest
from axe_playwright_python.async_playwright import Axe
from playwright.async_api import expect

from retoma.accounts.sign_ins import issue_link
from retoma.rules.states import Role
from retoma.store.models import Member
from tests.support.browser import PHONE

pytestmark = pytest.mark.one_database


@pytest.fixture
def signed_in(services, site, new_member, new_page):
    async def open_dashboard(role="ADMIN", **options):
        page = await new_page(**{"java_script_enabled": False, "base_url": f"{site}/dashboard/"} | options)
        await page.goto(await issue_link(services, await new_member(role)))
        await press(page, "Sign in")
        return page

    return open_dashboard


async def press(page, name):
    async with page.expect_navigation():
        await page.get_by_role("button", name=name, exact=True).click()


async def policy(shop):
    return await shop.query("recoveryPolicy", "version finalAction")


async def test_a_member_signs_in_by_email_on_a_phone_and_signs_out(site, smtp, configure, new_member, new_page):
    configure(**smtp.settings)
    member, page = await new_member(), await new_page(java_script_enabled=False, viewport=PHONE)

    await page.goto(site)
    await page.get_by_label("Email").fill(member.email)
    await press(page, "Email me a link")
    await page.goto(re.search(r"http\S+", (await smtp.wait_for(member.email)).get_body(["plain"]).get_content())[0])
    await press(page, "Sign in")
    await expect(page.locator("h1")).to_have_text("Overview")

    await page.get_by_role("button", name="Menu").click()
    await press(page, "Sign out")
    await expect(page.locator("h1")).to_have_text("Sign in")


async def test_a_policy_is_saved_only_after_its_dates_are_shown_and_cancelling_is_confirmed(shop, signed_in):
    page = await signed_in("OPERATOR")
    await page.goto("settings/recovery")
    await page.get_by_label("On the days you choose").check()
    await page.get_by_label("Gaps, in days").fill("3, 90")
    await press(page, "Preview dates")
    await expect(page.get_by_role("alert")).to_contain_text("at most 60")

    await page.get_by_label("Gaps, in days").fill("3, 5, 7")
    await press(page, "Preview dates")
    await expect(page.locator(".dates time")).to_contain_text(["Oct 4, 2026", "Oct 9, 2026", "Oct 16, 2026"])

    await page.get_by_label("Cancel the subscription").check()
    await press(page, "Save")
    await expect(page.locator("#dates")).to_contain_text("Final action: Cancel the subscription")
    await press(page, "Save")
    await expect(page.get_by_role("alert")).to_contain_text("cannot be undone")
    assert (await policy(shop))["version"] == 1

    await page.get_by_label("I understand").check()
    await press(page, "Save")
    assert await policy(shop) == {"version": 2, "finalAction": "CANCEL"}
    invoice = await shop.renew(card="insufficient_funds")
    await shop.days_pass(16)
    assert await invoice.charge_days() == [0, 3, 8, 15]


async def test_an_operator_finds_a_recovery_and_charges_it(shop, signed_in):
    invoice = await shop.renew("49.90", card="insufficient_funds,approved")
    page = await signed_in("OPERATOR")

    await page.get_by_role("link", name="Recoveries").click()
    await page.get_by_role("link", name="Ana Souza").click()
    await page.get_by_role("button", name="Charge now").click()
    await press(page, "Charge R$49.90")

    await expect(page.get_by_role("status")).to_contain_text("The charge was approved")
    assert await invoice.captures() == ["49.90"]


async def test_a_viewer_has_no_buttons_and_is_refused_on_a_page_from_before_the_demotion(shop, signed_in, desk):
    invoice = await shop.renew(card="insufficient_funds,approved")
    page = await signed_in("OPERATOR")
    await page.goto(f"invoices/{invoice.id}")
    operator = await Member.get(organization_id=shop.id, role=Role.OPERATOR)
    await desk.post(f"/settings/team/{operator.id}/role", role="VIEWER")

    await page.get_by_role("button", name="Charge now").click()
    await press(page, "Charge R$49.90")
    await expect(page.locator("h1")).to_have_text("Not allowed")
    assert await invoice.captures() == []

    await page.goto(f"invoices/{invoice.id}")
    await expect(page.locator("main").get_by_role("button")).to_have_count(0)
    await page.goto("settings/recovery?preset=DODO")
    await page.locator("#dates button").evaluate("button => button.name = 'save'")
    await press(page, "Preview dates")
    await expect(page.locator("h1")).to_have_text("Not allowed")


async def test_an_inbox_link_opens_the_portal_and_a_preview_fills_its_frame(shop, signed_in):
    await shop.renew(card="insufficient_funds")
    page = await signed_in()
    await page.goto("inbox")
    await page.get_by_role("link", name="did not go through").click()

    async with page.context.expect_page() as opened:
        await page.frame_locator("iframe").get_by_role("link", name="Update card").click()
    await expect((await opened.value).locator("[autocomplete=cc-number]")).to_be_visible()

    await page.goto("settings/emails")
    await page.get_by_label("Subject").fill("Oi, {customer_name}")
    await page.get_by_role("button", name="Preview").click()
    await expect(page.frame_locator("iframe").locator("h1")).to_have_text("Oi, Ana Souza")


async def test_with_javascript_a_link_can_be_copied(shop, signed_in):
    invoice = await shop.renew(card="insufficient_funds")
    page = await signed_in(java_script_enabled=True, permissions=["clipboard-read", "clipboard-write"])
    await page.goto(f"invoices/{invoice.id}")

    await page.get_by_role("button", name="Copy").first.click()

    await expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert f"/pay/{invoice.subscription.id}." in await page.evaluate("navigator.clipboard.readText()")


async def test_a_long_address_pushes_no_amount_out_of_the_overview(shop, signed_in):
    await shop.renew(card="expired_card", customer={"email": "maria.aparecida.dos.santos.nascimento@example.com"})
    page = await signed_in(java_script_enabled=True, viewport={"width": 1180, "height": 900})

    hidden = await page.locator(".scroll:has(.who)").evaluate("table => table.scrollWidth - table.clientWidth")

    assert hidden == 0


async def test_axe_finds_nothing_serious_and_nothing_overflows_or_breaks_the_csp(shop, signed_in):
    await shop.renew(card="insufficient_funds,approved")
    await shop.renew(card="approved@999h")
    blocked, retrying = await shop.renew(card="expired_card"), await shop.renew(card="insufficient_funds")
    await shop.days_pass(2)
    page, faults = await signed_in(java_script_enabled=True, viewport=PHONE), []
    page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
    menu = await page.locator("#menu a").evaluate_all("links => links.map(link => link.href)")
    others = [f"invoices/{blocked.id}", f"invoices/{retrying.id}", "stuck", "unread-pix", "sign-in", "nowhere"]
    portal = [await blocked.subscription.portal_url(), await retrying.hosted_url(), "/pay/tampered"]

    async def inspect():
        found = await Axe().run(page, options={"resultTypes": ["violations"], "iframes": False})
        serious = [item for item in found.response["violations"] if item["impact"] in ("serious", "critical")]
        faults.extend((page.url, item["id"], item["nodes"][0]["html"]) for item in serious)
        if await page.evaluate("document.documentElement.scrollWidth > innerWidth"):
            faults.append((page.url, "overflows"))

    for url in [*menu, *others, *portal]:
        await page.goto(url)
        await page.locator("details").evaluate_all("all => all.forEach(details => details.open = true)")
        await inspect()
    await page.set_viewport_size({"width": 1280, "height": 900})
    await page.goto(f"invoices/{retrying.id}")
    await inspect()
    await page.get_by_role("button", name="Charge now").click()
    await inspect()

    assert len(menu) > 10
    assert faults == []
