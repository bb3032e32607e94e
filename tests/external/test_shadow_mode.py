"""Shadow mode does nothing and shows everything, and leaving it sets off nothing that has passed."""

from datetime import timedelta

import pytest

from retoma.recovery.external import sources
from tests.support.shop import START, instant
from tests.support.stories import delivered, gaps, origins, recovery_status, refusal, timeline

FORECAST = "forecast { plan declineCode retries emails finalAction finalActionAt }"


async def forecast(invoice):
    return (await invoice.get(FORECAST))["forecast"]


async def test_nobody_is_charged_or_emailed_by_any_path(shop, shadowed):
    await shop.policy(emailReminders=True, emailOnCardExpiring=True)
    invoice = await shadowed.fail(card="approved;exp=2026-11")

    assert refusal(await invoice.pay()) == "CHARGING_PAUSED"
    assert refusal(await shop.attempt("portalLinkCreate", subscriptionId=invoice.subscription.id)) == "CHARGING_PAUSED"
    assert await invoice.hosted_url() is None
    await invoice.subscription.change_card("approved;exp=2026-12")
    await shop.days_pass(120)

    assert (await invoice.captures(), await shop.emails(), await invoice.recovery()) == ([], [], None)
    assert await invoice.subscription.get("status inShadow") == {"status": "PAST_DUE", "inShadow": True}


async def test_leaving_needs_a_confirmation(shop, shadowed):
    await shadowed.fail()
    assert refusal(await shop.attempt("billingSourceGoLive", system="OTHER")) == "CONFIRMATION_REQUIRED"
    assert await shop.query("billingSources", "inShadow waitingTotals { amount }") == [
        {"inShadow": True, "waitingTotals": [{"amount": "49.90"}]}
    ]


async def test_the_forecast_follows_the_policy_and_is_what_then_happens(shop, shadowed):
    invoice = await shadowed.fail(card="insufficient_funds", days_ago=4)
    await shop.policy(schedule=gaps(3, 5, 7), finalAction="SKIP_CYCLE")
    events = await shop.events()

    planned = await forecast(invoice)
    assert await shop.all("waitingInvoices", "id", system="OTHER") == [{"id": invoice.id}]
    assert await shop.events() == events
    await shadowed.go_live()
    assert (await forecast(invoice), await shop.all("waitingInvoices", "id", system="OTHER")) == (None, [])
    await shop.days_pass(30)

    assert list(map(instant, planned["retries"])) == [START + timedelta(days=4), START + timedelta(days=11)]
    assert (await invoice.charge_times())[1:] == list(map(instant, planned["retries"]))
    assert (planned["finalAction"], await invoice.status()) == ("SKIP_CYCLE", "UNCOLLECTIBLE")
    assert await invoice.attempt_count() == 3


@pytest.mark.parametrize(
    ("policy", "failure"),
    [
        ({}, {"days_ago": 20}),
        ({"onHardDecline": "END"}, {"code": "stolen_card"}),
        ({"retriesEnabled": False}, {}),
    ],
)
async def test_what_would_have_ended_waits_for_the_merchant(shop, shadowed, policy, failure):
    await shop.policy(**policy, emailReminders=True, finalAction="CANCEL", confirmCancel=True)
    invoice = await shadowed.fail(**failure)
    assert (await forecast(invoice))["plan"] == "AWAIT_MERCHANT"

    await shadowed.go_live()
    await shop.days_pass(30)

    assert (await origins(invoice), await shop.emails()) == (["ELSEWHERE"], [])
    assert await invoice.subscription.status() == "PAST_DUE"
    await shop.mutate("lapsedRecoveriesResolve", action="APPLY_FINAL_ACTION", confirmCancel=True)
    assert await invoice.subscription.status() == "CANCELED"


async def test_the_merchant_can_charge_the_old_backlog_once_more(shop, shadowed):
    invoice = await shadowed.fail(days_ago=40)
    await shadowed.go_live()
    await shop.mutate("lapsedRecoveriesResolve", action="CHARGE_ONCE_MORE")
    await shop.days_pass()
    assert await invoice.captures() == ["49.90"]


async def test_a_step_that_has_only_just_passed_is_dropped_too(shop, shadowed):
    await shop.policy(emailReminders=True)
    invoice = await shadowed.fail()
    await shop.days_pass(1, hours=1)

    await shadowed.go_live()
    await shop.days_pass(hours=12)

    assert (await invoice.captures(), await shop.emails()) == ([], [])
    assert await timeline(invoice, "DROPPED") == [("DROPPED", "OTHER_SYSTEM")]


async def test_whoever_has_no_usable_card_is_asked_for_one_on_going_live(shop, shadowed):
    invoice = await shadowed.fail(code="expired_card", days_ago=3)
    assert (await forecast(invoice))["plan"] == "ASK_FOR_CARD"
    await shadowed.go_live()
    assert await shop.emails() == ["CARD_NEEDED"]


async def test_of_several_invoices_the_oldest_with_time_left_is_recovered(shop, shadowed):
    invoices = [await shadowed.fail(f"inv-{days}", days_ago=days) for days in (2, 40, 9)]
    assert [(await forecast(invoice))["plan"] for invoice in invoices] == ["QUEUE", "LEAVE", "RETRY"]

    await shadowed.go_live()
    await shop.days_pass(20)

    assert [await invoice.status() for invoice in invoices] == ["PAID", "OPEN", "PAID"]


async def test_what_the_other_system_recovered_meanwhile_is_no_recovery_of_retomas(shop, shadowed):
    invoice = await shadowed.fail()
    await shadowed.paid()
    await shadowed.go_live()
    assert (await invoice.recovery(), await invoice.subscription.status()) == (None, "ACTIVE")


async def test_going_back_silences_everything_and_coming_out_again_sets_off_nothing(shop, biller):
    first, second = await biller.fail(), await biller.fail("inv-2")
    url = await first.subscription.portal_url()

    await shop.mutate("billingSourceShadow", system="OTHER")
    assert (await shop.client.get(url)).status_code == 404
    await biller.paid()
    await shop.days_pass(30)
    await biller.go_live()
    await shop.days_pass(1)

    assert (await first.captures(), await second.captures(), await delivered(shop)) == ([], [], [])
    assert (await second.get("recovery { awaitsMerchant }"))["recovery"] == {"awaitsMerchant": True}


async def test_going_live_is_finished_after_a_crash(shop, shadowed, services, monkeypatch):
    invoice = await shadowed.fail()
    with monkeypatch.context() as patch:
        patch.setattr(sources, "_wake_batch", None)
        assert (
            "errors"
            in (
                await shop.post(
                    "mutation { billingSourceGoLive(system: OTHER, confirmOwnRetriesOff: true) { errors { code } } }"
                )
            ).json()
        )
    assert shop.id in await sources.organizations_waking(services)

    await sources.wake_subscriptions(services, shop.id)

    assert await recovery_status(invoice) == "RETRYING"
    assert shop.id not in await sources.organizations_waking(services)


async def test_subscriptions_that_retoma_bills_go_on_beside_it(shop, shadowed):
    await shadowed.fail()
    assert await (await shop.renew()).status() == "PAID"
