"""The gateway answers a charge with a server error, and completes it hours later, after a backup was restored."""

from datetime import datetime, timedelta

import pytest

from retoma.rules.refusal import Refusal
from retoma.store.lookup import load_organization
from retoma.store.models import LateLook
from retoma.upkeep import restore_check
from retoma.upkeep.late_payments import look_again, organizations_to_look_at
from retoma.upkeep.restore_marks import skip_gateway, skip_wait
from server.checkup import _organization
from tests.pix.conftest import Subscriber
from tests.upkeep.rewinding import Snapshot
from tests.upkeep.test_after_a_restore import found, on_both, on_pagarme, statuses


async def charging(shop):
    return (await shop.query("organization", "charging { state restoreResumesAt restoreProblem }"))["charging"]


async def state(shop):
    return (await charging(shop))["state"]


@pytest.fixture
def lose_a_late_charge(shop, subscribe):
    async def lose(later_outcome="approved"):
        subscription = await subscribe("late", later_outcome)
        backup = await Snapshot.of(shop)
        await subscription.renew()
        await backup.restore()
        return subscription

    return lose


@pytest.mark.parametrize(("counterpart", "margin"), [("stripe", 24), ("pagarme", 6)], indirect=["counterpart"])
async def test_a_charge_that_shows_at_the_end_of_the_margin_is_not_made_again(
    shop, counterpart, lose_a_late_charge, run_job, real_time_passes, margin
):
    subscription = await lose_a_late_charge()
    await run_job()
    real_time_passes(hours=margin, minutes=-5)
    await run_job()
    invoice = await subscription.renew()
    assert (await state(shop), await invoice.status()) == ("PAUSED_BY_RESTORE", "OPEN")

    counterpart.fake.complete_late_charges()
    real_time_passes(minutes=5)
    await run_job()
    await shop.days_pass(1)

    assert await charging(shop) == {"state": "RUNNING", "restoreResumesAt": None, "restoreProblem": None}
    assert (await invoice.status(), await found(shop)) == ("PAID", [("RECORDED", None)])
    assert len(counterpart.fake.captures) == 1
    assert not await LateLook.exists(organization_id=shop.id)


async def test_the_first_reading_is_recorded_at_once_and_the_end_is_announced(shop, services, subscribe, run_job, desk):
    subscription = await subscribe("approved")
    backup = await Snapshot.of(shop)
    await subscription.renew()
    await backup.restore()
    assert (await charging(shop))["restoreResumesAt"] is None

    await run_job()

    resumes_at = datetime.fromisoformat((await charging(shop))["restoreResumesAt"])
    assert abs(resumes_at - services.real_now() - timedelta(hours=24)) < timedelta(minutes=2)
    assert [await invoice.status() for invoice in await subscription.invoices()] == ["PAID"]
    assert "may still show a late payment" in await desk.text("/")
    findings = await _organization(services, await load_organization(shop.id))
    assert any(f"paused until {resumes_at:%F %R} UTC" in finding.detail for finding in findings)


@on_pagarme
async def test_a_pix_paid_in_the_wait_is_recorded_before_it_ends(shop, client, counterpart, subscribe, run_job):
    invoice = await (await subscribe("no_funds")).renew()
    backup = await Snapshot.of(shop)
    code = await Subscriber(client, invoice, await invoice.hosted_url()).get_code()
    await backup.restore()
    await run_job()

    counterpart.fake.pay_pix(code["text"])
    await run_job()

    assert (await state(shop), await invoice.status()) == ("PAUSED_BY_RESTORE", "PAID")


async def test_a_worker_that_wakes_from_a_stall_does_not_end_the_wait(shop, services, lose_a_late_charge, run_job):
    await lose_a_late_charge()
    await run_job()

    await restore_check._come_back(shop.id, services.real_now(), None)
    await run_job()

    assert await state(shop) == "PAUSED_BY_RESTORE"


async def test_keys_that_cannot_be_read_in_the_wait_keep_the_pause_and_say_why(
    shop, services, lose_a_late_charge, run_job, real_time_passes
):
    await lose_a_late_charge()
    await run_job()
    organization = await load_organization(shop.id)
    organization.gateway_secrets = {"stripe": "sealed under another key"}
    await organization.save(update_fields=["gateway_secrets"])

    real_time_passes(hours=25)
    await run_job()
    assert "RETOMA_SECRET_KEY" in (await charging(shop))["restoreProblem"]

    await skip_gateway(services, shop.id, "stripe")
    await run_job()
    assert await state(shop) == "RUNNING"


@pytest.mark.parametrize("progress", ["waited", "skipped the wait", "skipped the gateway"])
async def test_a_backup_taken_during_a_check_starts_it_afresh(
    shop, services, lose_a_late_charge, run_job, real_time_passes, progress
):
    await lose_a_late_charge()
    await run_job()
    real_time_passes(hours=25)
    if progress == "skipped the wait":
        await skip_wait(services, shop.id)
    elif progress == "skipped the gateway":
        await skip_gateway(services, shop.id, "stripe")

    await (await Snapshot.of(shop)).restore()
    assert (await charging(shop))["restoreResumesAt"] is None
    await run_job()

    assert await state(shop) == "PAUSED_BY_RESTORE"


@on_both
@pytest.mark.parametrize("is_waiting", [True, False])
@pytest.mark.parametrize(("later_outcome", "overpaid"), [("no_funds", 0), ("approved", 1)])
async def test_without_the_wait_a_late_payment_is_still_recorded_once(
    shop, services, counterpart, lose_a_late_charge, run_job, real_time_passes, is_waiting, later_outcome, overpaid
):
    subscription = await lose_a_late_charge(later_outcome)
    if is_waiting:
        await run_job()
    await skip_wait(services, shop.id)
    await run_job()
    invoice = await subscription.renew()
    looks = 0

    for hour in range(40):
        real_time_passes(hours=1)
        if hour == 5:
            counterpart.fake.complete_late_charges()
        if shop.id in await organizations_to_look_at(services):
            await look_again(services, shop.id)
            looks += 1

    assert (await invoice.status(), await found(shop)) == ("PAID", [("RECORDED", None)])
    assert len(await shop.payloads("invoice.overpaid")) == overpaid == len(counterpart.fake.captures) - 1
    assert looks < 30
    assert not await LateLook.exists(organization_id=shop.id)


async def test_a_charge_that_shows_early_in_the_wait_is_recorded_within_the_hour(
    shop, services, counterpart, lose_a_late_charge, run_job, real_time_passes
):
    subscription = await lose_a_late_charge()
    await run_job()
    real_time_passes(hours=12)
    await look_again(services, shop.id)

    counterpart.fake.complete_late_charges()
    real_time_passes(hours=1)
    await look_again(services, shop.id)

    assert (await state(shop), await statuses(subscription)) == ("PAUSED_BY_RESTORE", ["PAID"])


async def test_there_is_no_wait_to_skip_without_a_restore(shop, services):
    with pytest.raises(Refusal, match="not waiting"):
        await skip_wait(services, shop.id)
