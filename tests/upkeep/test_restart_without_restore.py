"""A normal restart costs one request, and an attempt that is not lost pauses nothing."""

import asyncio
from datetime import UTC, datetime, timedelta

from retoma.gateways.protocol import Fault
from retoma.rules.states import FaultKind
from retoma.store.lookup import load_organization
from retoma.store.models import LateLook, Organization, PaymentMethod
from retoma.upkeep.checkpoints import initialize_checkpoints
from retoma.upkeep.restore_detection import RestoreDetector
from retoma.upkeep.restore_marks import skip_wait
from tests.support.counterparts import new_order
from tests.upkeep.rewinding import Snapshot
from tests.upkeep.test_after_a_restore import found, on_both, resolve_all
from tests.upkeep.test_restore_detection import add_stripe_intents, deliver_webhooks, get_state, verify_database


@on_both
async def test_concurrent_first_charges_share_one_request_after_a_restart(
    shop, counterpart, subscribe, restart, list_calls
):
    invoices = [await (await subscribe("no_funds", "approved")).renew() for _ in range(3)]
    if counterpart.name == "pagarme":  # only distinct creation times prove the list's order
        for age_seconds, order in enumerate(reversed(counterpart.fake.orders.values())):
            order["created_at"] = f"{datetime.now(UTC) - timedelta(seconds=2 * age_seconds):%FT%TZ}"
    list_calls.clear()

    restart()
    await asyncio.gather(*(invoice.pay() for invoice in invoices))
    await shop.days_pass(31)

    assert list_calls == [None]
    assert (await get_state(shop), len(counterpart.fake.captures)) == ("RUNNING", 6)


async def test_restarts_in_one_hour_share_one_final_reading(shop, services, counterpart, restart):
    for _ in range(4):
        restart()
        await verify_database(services, shop)

    assert await LateLook.filter(organization_id=shop.id).count() == 1


async def test_the_search_stops_at_the_page_of_a_completed_charge(
    shop, services, counterpart, subscribe, restart, list_calls
):
    add_stripe_intents(counterpart.fake, 150)
    await (await subscribe("approved")).renew()
    list_calls.clear()

    restart()

    assert await verify_database(services, shop) is None
    assert list_calls == [None]


@on_both
async def test_another_installations_payment_is_no_evidence(shop, client, services, counterpart, subscribe, gateway):
    await (await subscribe("approved")).renew()
    card = await PaymentMethod.get(organization_id=shop.id)
    for _ in range(2):
        await gateway.charge(new_order(card.token, card.customer_reference, "org_other"))
    assert len(counterpart.fake.captures) == 3

    services.restore_guard = RestoreDetector()

    assert await deliver_webhooks(client, shop, counterpart) == {200}
    assert await verify_database(services, shop) is None


@on_both
async def test_a_withdrawn_charge_that_the_gateway_lists_is_no_evidence(
    shop, client, services, counterpart, subscribe, gateway, restart, monkeypatch
):
    subscription, charge = await subscribe("no_funds"), gateway.charge

    async def reject_after_creating(order):
        await charge(order)
        return Fault(FaultKind.REJECTED, "The account is restricted.")

    monkeypatch.setattr(gateway, "charge", reject_after_creating)
    assert await (await subscription.renew()).charges() == []

    restart()

    assert await deliver_webhooks(client, shop, counterpart) == {200}
    assert await verify_database(services, shop) is None


async def test_a_charge_in_flight_in_another_process_is_no_evidence(shop, services, counterpart, subscribe, gateway):
    invoice, charge = await (await subscribe("no_funds", "approved")).renew(), gateway.charge
    results = []

    async def verify_before_replying(order):
        reply = await charge(order)
        results.append(await RestoreDetector().verify(services, await load_organization(shop.id)))
        return reply

    gateway.charge = verify_before_replying
    await invoice.pay()

    assert results == [None]


@on_both
async def test_what_an_earlier_restore_reconciled_is_no_evidence(
    shop, client, services, counterpart, subscribe, restore_unannounced, restart, check
):
    backup = await Snapshot.of(shop)
    for outcome in ("approved", "no_funds"):
        await (await subscribe(outcome)).renew()
    await restore_unannounced(backup)
    await verify_database(services, shop)
    await check()
    await resolve_all(shop)
    assert await found(shop) == [("RESOLVED", "UNKNOWN_INVOICE")]

    restart()

    assert await deliver_webhooks(client, shop, counterpart) == {200}
    assert await verify_database(services, shop) is None


async def test_a_late_payment_after_a_skipped_wait_starts_no_second_pause(
    shop, client, services, counterpart, subscribe, check
):
    subscription = await subscribe("late")
    backup = await Snapshot.of(shop)
    await subscription.renew()
    await backup.restore()
    await skip_wait(services, shop.id)
    await check()

    counterpart.fake.complete_late_charges()
    await deliver_webhooks(client, shop, counterpart)

    assert await get_state(shop) == "RUNNING"


async def test_an_erased_customers_payment_is_no_evidence(shop, services, subscribe, restart):
    subscription = await subscribe("approved")
    await subscription.renew()
    await shop.mutate("customerErase", id=subscription.customer_id, confirmCancel=True)

    restart()

    assert await verify_database(services, shop) is None


async def test_a_read_only_key_is_enough(shop, services, counterpart, restart):
    counterpart.fake.read_only = ("payment_intents", "invoices", "subscriptions", "customers")
    restart()

    assert await verify_database(services, shop) is None


@on_both
async def test_a_charge_withdrawn_before_an_upgrade_is_no_evidence(
    shop, client, services, counterpart, subscribe, gateway, restart, monkeypatch
):
    """Earlier versions recorded no withdrawal, and a repeated rejection writes no event."""
    invoice, charge = await (await subscribe("no_funds")).renew(), gateway.charge

    async def reject_after_creating(order):
        await charge(order)
        return Fault(FaultKind.REJECTED, "The account is restricted.")

    monkeypatch.setattr(gateway, "charge", reject_after_creating)
    await invoice.pay()
    assert len(await invoice.charges()) == 1
    await Organization.filter(id=shop.id).update(checkpoint_at=None, checkpoint_gateways=None, charge_withdrawn_at=None)

    await initialize_checkpoints()
    restart()

    assert await verify_database(services, shop) is None
    assert await deliver_webhooks(client, shop, counterpart) == {200}
    assert (await load_organization(shop.id)).restored_from is None


async def test_a_restart_during_a_decline_incident_is_no_restore(shop, services, subscribe, restart):
    for _ in range(22):
        await subscribe("declined")
    await shop.days_pass(1)
    assert (await load_organization(shop.id)).open_circuits

    restart()

    assert await verify_database(services, shop) is None
    await shop.days_pass(1)
    assert await verify_database(services, shop) is None
