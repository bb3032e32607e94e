"""Which card each of a customer's subscriptions has after a submission."""

import asyncio

import pytest

from tests.external.conftest import Biller
from tests.portal.subscriber import APPROVES, LOST, MASTERCARD, NO_FUNDS, get_last4, last_emailed_link, visit

RECOVERS = "insufficient_funds,approved;last4=1111"


@pytest.mark.parametrize("on_hard_decline", ["WAIT", "END"])
@pytest.mark.parametrize("is_paused", [False, True])
async def test_a_hard_declined_card_does_not_replace_a_usable_one(client, shop, on_hard_decline, is_paused):
    await shop.policy(onHardDecline=on_hard_decline)
    invoice = await shop.renew(card=RECOVERS)
    if is_paused:
        await shop.mutate("chargingPause")

    await (await visit(client, await invoice.subscription.portal_url())).pay(LOST)
    await shop.mutate("chargingResume")
    await shop.days_pass(15)

    assert await get_last4(invoice.subscription) == "1111"
    assert (await invoice.captures(), await invoice.subscription.status()) == (["49.90"], "ACTIVE")


async def test_the_decline_page_names_the_card_that_stays(client, url):
    result = await (await visit(client, url)).pay(LOST)

    assert "Your subscription’s card is Visa •••• 1111" in result.text


async def test_two_cards_hard_declined_in_turn_restore_the_original(client, shop, invoice, url):
    await shop.mutate("chargingPause")
    await (await visit(client, url)).pay("4000 0000 0000 0069")
    await (await visit(client, url)).pay(LOST)
    await shop.mutate("chargingResume")

    await shop.days_pass(2)

    assert await get_last4(invoice.subscription) == "1111"


async def test_a_card_saved_with_nothing_owed_is_rolled_back_at_its_first_hard_decline(client, shop):
    subscription = await shop.subscribe(card="approved;last4=1111")
    await (await visit(client, await subscription.portal_url())).pay(LOST)

    invoice = await subscription.renew()
    await shop.days_pass(1)

    assert (await get_last4(subscription), await invoice.captures()) == ("1111", ["49.90"])


async def test_a_restored_card_is_charged_before_the_final_action(client, shop):
    await shop.policy(retriesEnabled=False)
    subscription = await shop.subscribe(card="approved")
    await (await visit(client, await subscription.portal_url())).pay(LOST)

    invoice = await subscription.renew()

    assert (await subscription.status(), await invoice.captures()) == ("ACTIVE", ["49.90"])


async def test_a_detached_card_is_not_restored(client, shop, invoice, url):
    await shop.mutate("chargingPause")
    await (await visit(client, url)).pay(LOST)
    await shop.mutate("paymentMethodDetach", id=invoice.subscription.card_id)
    await shop.mutate("chargingResume")

    await shop.days_pass(2)

    assert (await get_last4(invoice.subscription), len(await invoice.charges())) == ("9987", 2)


async def test_a_subscription_billed_by_another_system_keeps_its_usable_card(client, shop):
    biller = Biller(shop)
    await biller.go_live()
    invoice = await biller.fail(card="approved;last4=1111")

    await (await visit(client, await invoice.subscription.portal_url())).pay(LOST)
    await shop.days_pass(2)

    assert (await get_last4(invoice.subscription), await invoice.captures()) == ("1111", ["49.90"])


async def test_paying_from_the_suspension_email_replaces_a_blocked_card_by_default(client, shop):
    invoice = await shop.renew(card="stolen_card")
    await shop.days_pass(15)

    declined = await (await visit(client, await last_emailed_link(shop))).pay(NO_FUNDS)
    await (await declined.follow("Try another card")).pay(MASTERCARD)

    assert await get_last4(invoice.subscription) == "4444"
    assert await (await invoice.subscription.renew()).status() == "PAID"


@pytest.mark.parametrize(
    ("card", "is_checked"), [("insufficient_funds", False), (None, True), ("insufficient_funds;exp=2026-09", True)]
)
async def test_keep_card_is_checked_by_default_only_without_a_usable_card(client, shop, card, is_checked):
    invoice = await shop.renew(card=card)

    assert ("keep_card" in (await visit(client, await invoice.hosted_url())).checked_fields) == is_checked


@pytest.mark.parametrize(("card", "choice"), [("insufficient_funds", "on"), ("stolen_card", None)])
async def test_the_keep_card_choice_survives_a_decline(client, shop, card, choice):
    invoice = await shop.renew(card=card)

    declined = await (await visit(client, await invoice.hosted_url())).pay(NO_FUNDS, keep_card=choice)

    assert (await declined.follow("Try another card")).checked_fields.get("keep_card") == choice


@pytest.fixture
def add_subscription(shop, invoice):
    async def add(description, **fields):
        fields = {"card": None, "paymentMethodId": invoice.subscription.card_id, "at": "2026-10-20T12:00:00Z"} | fields
        return await shop.subscribe(
            "19.90", customer=invoice.subscription.customer_id, description=description, **fields
        )

    return add


@pytest.mark.parametrize("is_portal", [True, False])
async def test_other_subscriptions_on_the_replaced_card_are_offered_and_checked(
    client, shop, invoice, add_subscription, is_portal
):
    selected, cleared, canceled = [await add_subscription(name) for name in ("Tea", "Cocoa", "Mate")]
    await canceled.cancel()
    other_card_id = await shop.attach(selected.customer_id, "approved;last4=2222")
    unrelated = await add_subscription("Juice", paymentMethodId=other_card_id)

    page = await visit(client, await (invoice.subscription.portal_url() if is_portal else invoice.hosted_url()))
    assert page.checked_fields.keys() == {selected.id, cleared.id}
    assert "Tea · R$19.90" in page.text
    result = await page.pay(MASTERCARD, keep_card="on", **{cleared.id: None, unrelated.id: "on", canceled.id: "on"})

    assert [await get_last4(item) for item in (selected, cleared, canceled, unrelated)] == [
        "4444",
        "1111",
        "1111",
        "2222",
    ]
    assert "This card is also used for: Tea" in result.text


async def test_a_card_that_is_not_kept_changes_no_other_subscription(client, invoice, add_subscription):
    other = await add_subscription("Tea")

    await (await visit(client, await invoice.hosted_url())).pay(MASTERCARD)

    assert (await invoice.status(), await get_last4(other)) == ("PAID", "1111")


@pytest.mark.parametrize("number", [LOST, NO_FUNDS])
async def test_a_declined_card_stays_on_no_other_subscription(client, url, add_subscription, number):
    other = await add_subscription("Tea")

    declined = await (await visit(client, url)).pay(number)
    assert await get_last4(other) == "1111"

    await (await declined.follow("Try another card")).pay(APPROVES)
    assert await get_last4(other) == "4242"


async def test_a_late_approval_moves_the_other_subscriptions(client, shop, invoice, add_subscription):
    other = await add_subscription("Tea")
    await (await visit(client, await invoice.hosted_url())).pay("4000 0000 0000 0259", keep_card="on")
    assert await get_last4(other) == "1111"

    await shop.days_pass(hours=1)

    assert await get_last4(other) == "0259"


async def test_simultaneous_saves_on_two_subscriptions_of_one_card_charge_once(client, invoice, url, add_subscription):
    other = await add_subscription("Tea")
    forms = [await visit(client, address) for address in (url, await other.portal_url())]

    results = await asyncio.gather(forms[0].pay(APPROVES), forms[1].pay(MASTERCARD))

    assert [result.response.status_code for result in results] == [200, 200]
    assert await invoice.captures() == ["49.90"]
    assert {await get_last4(invoice.subscription), await get_last4(other)} <= {"4242", "4444"}
