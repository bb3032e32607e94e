import re

import pytest

from tests.support.stories import day


async def create_lapsed_recoveries(shop, *names):
    subscriptions = [await shop.subscribe(card="insufficient_funds", customer={"name": name}) for name in names]
    await shop.days_pass(hours=1)
    await shop.mutate("chargingPause")
    await shop.days_pass(14)
    await shop.mutate("chargingResume")
    return subscriptions


async def list_shown_ids(desk):
    return re.findall(r'name="recovery_ids" value="(\w+)"', (await desk.get("/")).text)


async def test_the_dialog_acts_only_on_the_recoveries_that_it_showed(shop, desk):
    shown = await create_lapsed_recoveries(shop, "Bia", "Caio")
    shown_ids = await list_shown_ids(desk)
    later = await create_lapsed_recoveries(shop, "Davi", "Eva", "Gil", "Iara")

    await desk.post("/lapsed", action="APPLY_FINAL_ACTION", recovery_ids=shown_ids)

    assert [await item.status() for item in shown + later] == ["UNPAID"] * 2 + ["PAST_DUE"] * 4


async def test_a_submission_with_no_recovery_ticked_changes_nothing(shop, desk):
    [subscription] = await create_lapsed_recoveries(shop, "Bia")

    response = await desk.post("/lapsed", action="APPLY_FINAL_ACTION")

    assert "Select from 1 to 10000 recoveries, got 0." in desk.words(response)
    assert await subscription.status() == "PAST_DUE"


@pytest.mark.parametrize("action", ["APPLY_FINAL_ACTION", "CHARGE_ONCE_MORE"])
async def test_the_dialog_names_a_cancellation_and_requires_its_confirmation(shop, desk, action):
    await shop.policy(finalAction="CANCEL", confirmCancel=True)
    [subscription] = await create_lapsed_recoveries(shop, "Bia")
    text, form = await desk.text("/"), {"action": action, "recovery_ids": await list_shown_ids(desk)}

    rejected = await desk.post("/lapsed", **form)
    await shop.days_pass(hours=1)
    status_before = await subscription.status()
    await desk.post("/lapsed", confirm_cancel="on", **form)
    await shop.days_pass(hours=1)

    assert "Bia · R$49.90 Final action: Cancel" in text
    assert "If the charge is declined, or no card can be charged, the final action applies." in text
    assert "Tick the box to confirm it." in desk.words(rejected)
    assert (status_before, await subscription.status()) == ("PAST_DUE", "CANCELED")


async def test_the_mutation_acts_on_listed_ids_of_its_own_organization(shop, new_shop):
    first, second = await create_lapsed_recoveries(shop, "Bia", "Caio")
    [other] = await create_lapsed_recoveries(await new_shop(), "Davi")
    ids = [(await item.shop.all("recoveries", "id"))[0]["id"] for item in (first, other)]

    rejected = await shop.attempt("lapsedRecoveriesResolve", action="STOP", recoveryIds=ids)
    payload = await shop.mutate(
        "lapsedRecoveriesResolve", "resolvedCount", action="APPLY_FINAL_ACTION", recoveryIds=ids[:1]
    )

    assert [error["code"] for error in rejected["errors"]] == ["NOT_FOUND"]
    assert payload["resolvedCount"] == 1
    assert [await item.status() for item in (first, second, other)] == ["UNPAID", "PAST_DUE", "PAST_DUE"]


async def test_an_unconfirmed_cancellation_rejects_the_whole_mutation(shop):
    [suspended] = await create_lapsed_recoveries(shop, "Bia")
    await shop.policy(finalAction="CANCEL", confirmCancel=True)
    [canceled] = await create_lapsed_recoveries(shop, "Caio")

    [error] = (await shop.attempt("lapsedRecoveriesResolve", action="APPLY_FINAL_ACTION"))["errors"]
    assert (error["code"], error["field"]) == ("CONFIRMATION_REQUIRED", ["confirmCancel"])
    assert [await suspended.status(), await canceled.status()] == ["PAST_DUE", "PAST_DUE"]

    await shop.mutate("lapsedRecoveriesResolve", action="APPLY_FINAL_ACTION", confirmCancel=True)
    assert [await suspended.status(), await canceled.status()] == ["UNPAID", "CANCELED"]


async def test_an_open_circuit_is_shown_and_can_be_closed(shop, desk):
    for _ in range(20):
        await shop.subscribe(card="processing_error", at=day(0))
    await shop.advance(day(0))
    assert "The gateway is declining most renewals" in await desk.text("/")

    response = await desk.post("/circuit-breaker/close")
    await shop.advance(day(0))

    assert "The gateway is declining most renewals" not in desk.words(response)
    assert await shop.emails() == ["PAYMENT_FAILED"] * 20
