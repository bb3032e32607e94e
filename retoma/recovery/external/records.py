"""Finding, by its external id, the record that a report speaks of, and making it if there is none."""

from collections.abc import Iterable
from datetime import datetime

from retoma.billing.billed_again import hold_payers
from retoma.billing.cards import new_card
from retoma.billing.subscriptions import new_subscription
from retoma.billing.uniqueness import free_external_id
from retoma.gateways.reports import InvoiceReport, ReportedCard, ReportedCustomer
from retoma.outbox.events import EventType, publish
from retoma.recovery.book import Batch, Book
from retoma.recovery.external.customer_details import apply_details
from retoma.recovery.external.erasures import refuse_erased_customer
from retoma.rules.refusal import Refusal, invalid
from retoma.rules.states import BillingSystem, InvoiceStatus
from retoma.store import rows
from retoma.store.lookup import lock_customers
from retoma.store.models import Customer, FoundPayment, Invoice, PaymentMethod, Subscription
from retoma.store.models.base import Owned

_NAMED_CARD = """
    id IN (SELECT card_id FROM external_invoice WHERE card_token = ?
    AND subscription_id IN (SELECT id FROM subscription WHERE customer_id = ?))"""

_BEING_PAID = "organization_id = ? AND state = 'UNDER_WAY' AND external_id = ?"


def subject(model: type[Owned], external_id: str) -> str:
    return f"{model.prefix}:{external_id}"


def subjects_of(report: InvoiceReport) -> list[str]:
    return [
        subject(Customer, report.customer.external_id),
        subject(Subscription, report.subscription.external_id),
        subject(Invoice, report.external_id),
    ]


async def lock_subjects(organization_id: str, subjects: Iterable[str]) -> None:
    """Before any row's lock. Reports about one thing take turns, even while it has no row."""
    await rows.lock_names([f"{organization_id}:report:{name}" for name in subjects])


async def by_external_id[R: Owned](
    model: type[R], organization_id: str, external_id: str, *, lock: bool = False
) -> R | None:
    found = await rows.select(model, "organization_id = ? AND external_id = ?", organization_id, external_id, lock=lock)
    return found[0] if found else None


def refuse_another_biller(subscription: Subscription, system: BillingSystem, field: str) -> None:
    if subscription.billed_by is not system:
        biller = {None: "Retoma", BillingSystem.STRIPE_BILLING: "Stripe"}.get(subscription.billed_by, "another system")
        raise invalid(field, f"The subscription {subscription.external_id!r} is billed by {biller}.")


async def find_customer(organization_id: str, report_system: BillingSystem, told: ReportedCustomer) -> Customer | None:
    if report_system is BillingSystem.STRIPE_BILLING:  # the merchant may have made it, under an id of their own
        theirs = "organization_id = ? AND gateway_customer_id = ? ORDER BY id LIMIT 1"
        for customer in await rows.select(Customer, theirs, organization_id, told.external_id):
            return customer
    return await by_external_id(Customer, organization_id, told.external_id)


async def create_customer(batch: Batch, report: InvoiceReport) -> Customer:
    await refuse_erased_customer(batch, report)
    organization_id = batch.organization.id
    external_id = await free_external_id(Customer, organization_id, report.customer.external_id)
    customer = Customer.new(
        organization_id=organization_id, external_id=external_id, name="", email="", created_at=batch.now
    )
    apply_details(customer, report)
    await rows.insert([customer])
    publish(batch.changes, EventType.CUSTOMER_CREATED, customer, batch.now)
    return customer


async def create_subscription(batch: Batch, customer: Customer, report: InvoiceReport, in_shadow: bool) -> Subscription:
    told, now = report.subscription, batch.now
    await lock_customers([customer.id])  # before the external id, as the merchant's own calls take them
    try:
        subscription = new_subscription(customer, report.total, told.interval, told.interval_count, now, now)
    except Refusal as refusal:
        raise invalid(f"subscription.{refusal.field}", refusal.message) from None
    subscription.next_period_at, subscription.description = None, told.description
    subscription.billed_by, subscription.in_shadow = report.system, in_shadow
    subscription.external_id = await free_external_id(Subscription, customer.organization_id, told.external_id)
    await rows.insert([subscription])
    return subscription


async def create_invoice(subscription: Subscription, report: InvoiceReport, issued_at: datetime) -> Invoice:
    # An invoice that was voided and issued again has the period of the first, and a period has only one.
    is_reissued = await Invoice.exists(subscription_id=subscription.id, period_start=report.period_start)
    [customer] = (await lock_customers([subscription.customer_id])).values()  # before the external id
    invoice = Invoice.new(
        organization_id=subscription.organization_id,
        customer_id=subscription.customer_id,
        subscription_id=subscription.id,
        external_id=await free_external_id(Invoice, subscription.organization_id, report.external_id),
        amount_minor=report.total.minor,
        currency=report.total.currency,
        description=None if customer.erased_at else report.subscription.description,
        kind=report.kind,
        collection_method=report.collection_method,
        status=InvoiceStatus.OPEN,
        period_start=None if is_reissued else report.period_start,
        period_end=None if is_reissued else report.period_end,
        attempt_count=1,
        created_at=issued_at,
    )
    await rows.insert([invoice])
    return invoice


async def hold_if_being_paid(invoice: Invoice, now: datetime) -> None:
    """A restore may have lost this invoice while a payment of it was under way. Only now is its customer known."""
    for payment in await rows.select(
        FoundPayment, _BEING_PAID, invoice.organization_id, invoice.external_id, lock=True
    ):
        payment.add_payers([invoice.customer_id])
        await hold_payers([payment], [invoice.customer_id], now)


async def find_card(customer_id: str, token: str) -> PaymentMethod | None:
    """A gateway may have answered the token with another, as the sandbox does with a script."""
    condition = f"customer_id = ? AND (token = ? OR {_NAMED_CARD}) ORDER BY id LIMIT 1"
    return next(iter(await rows.select(PaymentMethod, condition, customer_id, token, token, customer_id)), None)


async def card_in(book: Book, told: ReportedCard) -> PaymentMethod:
    """A new one is not on file, and so is no backup card, until it is the subscription's."""
    token = told.saved.details.token if told.saved else told.token
    if known := next((card for card in book.cards.values() if card.token == token), None):
        return known
    if known := await find_card(book.customer.id, told.token):
        return book.cards[known.id]
    if told.saved is None:
        raise invalid("card_token", "The card has just been removed. Send the report again.")
    card = book.batch.changes.add(new_card(book.customer, told.gateway, told.saved, book.batch.now))
    card.is_on_file, book.cards[card.id] = False, card
    return card
