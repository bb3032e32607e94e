"""Two transactions that overlap at one chosen point, which the races seldom or never hit."""

import asyncio
from unittest.mock import AsyncMock, patch

import pytest

from retoma.billing import cards, customers, invoices, subscriptions
from retoma.billing.imports import writing
from retoma.billing.imports.people import Directory
from retoma.gateways.protocol import Declined, SavedCard
from retoma.gateways.sandbox import SandboxGateway
from retoma.gateways.sandbox_cards import new_card
from retoma.outbox import mail
from retoma.recovery import payments
from retoma.recovery.settling import Outcome, settle
from retoma.rules.declines import RawDecline
from retoma.rules.states import FoundPaymentState, NotificationKind
from retoma.store import rows
from retoma.store.changes import Changes
from retoma.store.lookup import load_organization
from retoma.store.models import Customer, FoundPayment, PaymentMethod
from retoma.store.transactions import is_in_transaction
from retoma.upkeep.matching import match_batch
from tests.external.conftest import Biller
from tests.imports.importer import Importer, table
from tests.portal.subscriber import visit
from tests.upkeep.rewinding import doubted_payment

pytestmark = pytest.mark.postgres_only

_WAITS = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"


async def overlap(first, second, *, after=(Changes, "flush")):
    """`first` stops in its transaction, `after` that call, until `second` has ended or waits for a lock."""
    call, has_stopped, may_go_on = getattr(*after), asyncio.Event(), asyncio.Event()

    async def call_and_stop(*arguments, **named):
        result = await call(*arguments, **named)
        if is_in_transaction() and not has_stopped.is_set():
            has_stopped.set()
            await may_go_on.wait()
        return result

    with patch.object(*after, call_and_stop):
        tasks = [asyncio.create_task(first)]
        await asyncio.wait_for(has_stopped.wait(), 20)
        tasks.append(asyncio.create_task(second))
        while not tasks[1].done() and not await rows.query(_WAITS):  # noqa: ASYNC110 (PostgreSQL sends no word)
            await asyncio.sleep(0.005)
        may_go_on.set()
        await asyncio.wait(tasks)
    return [task.result() for task in tasks]


@pytest.fixture
def one_reference(shop):
    """Whatever is saved is the same card, and the sandbox answers with the reference that it gave before."""
    saved = SavedCard(new_card("sandbox:insufficient_funds", f"card_{shop.id}", 2099), None)
    with patch.object(SandboxGateway, "read_card", AsyncMock(return_value=saved)):
        yield


@pytest.fixture
def importer(services, shop):
    return Importer(services, shop)


async def test_a_card_detached_while_a_subscription_is_being_made_with_it_is_taken_off_that_one(shop):
    card_id = await shop.attach(customer_id := await shop.customer())

    subscription, _ = await overlap(
        shop.subscribe(customer=customer_id, card=None, paymentMethodId=card_id),
        shop.mutate("paymentMethodDetach", id=card_id),
    )

    assert await (await subscription.renew()).charges() == []
    assert await subscription.get("paymentMethod { id }") == {"paymentMethod": None}


@pytest.mark.usefixtures("one_reference")
async def test_a_hard_decline_blocks_a_copy_whose_saving_it_had_to_wait_for(shop, services):
    invoice = await shop.renew(card="insufficient_funds")
    other = await shop.subscribe(customer=invoice.subscription.customer_id, card=None)
    page = await visit(shop.client, await other.portal_url())
    claim = await payments._claim(services, shop.id, invoice.id, None, None)

    await overlap(
        page.pay(),
        settle(services, shop.id, [Outcome(claim.charge, Declined("ref", RawDecline("stolen_card")))]),
    )

    assert [card.blocked_code for card in await PaymentMethod.filter(organization_id=shop.id)] == ["stolen_card"] * 2


@pytest.mark.usefixtures("one_reference")
async def test_attaching_a_card_again_does_not_deadlock_with_a_report_that_renames_its_customer(shop):
    biller, customer_id = Biller(shop), await shop.customer(externalId="ana", name="Ana")
    await shop.mutate("paymentMethodDetach", id=(card_id := await shop.attach(customer_id)))

    await overlap(shop.attach(customer_id), biller.fail(card=None), after=(cards, "require_customer"))

    customer = await shop.query("customer", "name paymentMethods { id }", id=customer_id)
    assert customer == {"name": "Ana Souza", "paymentMethods": [{"id": card_id}]}


async def test_editing_a_customer_does_not_deadlock_with_the_matching_of_their_found_payment(shop, services):
    invoice = await shop.renew(card="insufficient_funds")
    await doubted_payment(shop.id, "ref")
    found = FoundPayment.filter(organization_id=shop.id)
    await found.update(state=FoundPaymentState.NEW, doubt=None, told_invoice_id=invoice.id)

    await overlap(
        shop.mutate("customerUpdate", input={"id": invoice.subscription.customer_id, "name": "Bia"}),
        match_batch(services, shop.id),
        after=(customers, "require_customer"),
    )

    assert await invoice.get("status customer { name }") == {"status": "PAID", "customer": {"name": "Bia"}}


@pytest.mark.parametrize("module", [subscriptions, invoices])
async def test_a_report_is_refused_an_external_id_that_the_merchant_is_just_using(shop, module):
    customer_id = await shop.customer(externalId="ana")
    once = {"customerId": customer_id, "total": {"amount": "9.90", "currency": "BRL"}, "externalId": "inv-1"}
    if module is invoices:
        await Biller(shop).fail("inv-0", card=None)
        create = shop.mutate("invoiceCreate", input=once)
    else:
        create = shop.subscribe(customer=customer_id, card=None, externalId="plan-1")
    report = shop.attempt("invoiceFailureReport", input=await Biller(shop).failure(card=None))

    _, reported = await overlap(create, report, after=(module, "require_customer"))

    assert "already belongs to" in reported["errors"][0]["message"]


async def test_an_import_does_not_deadlock_with_a_report_of_the_same_customer_and_subscription(shop, importer):
    imported, reported = await overlap(
        importer.run(table({"external_id": "plan-1", "customer_external_id": "ana"})),
        shop.attempt("invoiceFailureReport", input=await Biller(shop).failure(card=None)),
        after=(writing, "hold_external_ids"),
    )

    assert imported.new_count == 1
    assert "already belongs to" in reported["errors"][0]["message"]


async def test_a_customer_erased_while_an_import_gives_them_a_subscription_is_never_charged(shop, importer):
    customer_id = await shop.customer(email="ana1@example.com")

    report, _ = await overlap(
        importer.run(table({})),
        shop.mutate("customerErase", id=customer_id, confirmCancel=True),
        after=(Directory, "load"),
    )
    await importer.activate(report)
    await shop.days_pass(15)

    assert await shop.all("charges", "id") == []
    assert await shop.all("subscriptions", "status") == [{"status": "CANCELED"}]


async def test_discarding_an_import_keeps_a_card_that_is_just_being_put_to_other_use(shop, importer):
    [record] = (await importer.run(table({}))).imports
    imported = await importer.subscription("s1")

    await overlap(
        shop.subscribe(customer=imported.customer_id, card=None, paymentMethodId=imported.card_id),
        shop.mutate("importDiscard", id=record.id),
    )

    assert await shop.all("subscriptions", "paymentMethod { id }") == [{"paymentMethod": {"id": imported.card_id}}]


async def test_two_senders_do_not_deadlock_over_the_mail_of_a_customer_erased_meanwhile(shop, services):
    customer, now = await Customer.get(id=await shop.customer()), services.real_now()
    await rows.insert([mail.new_notification(customer, NotificationKind.NEW_LINK, now, now) for _ in range(2)])
    organization = await load_organization(shop.id)
    batches = [await mail._lease(organization, now, 1, only_requested=False) for _ in range(2)]
    await shop.mutate("customerErase", id=customer.id, confirmCancel=True)

    await overlap(*(mail._Delivery(services, organization, []).send(batch) for batch in batches))

    assert await shop.notifications("state recipient") == [{"state": "DROPPED", "recipient": ""}] * 2
