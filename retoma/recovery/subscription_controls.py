"""What a merchant may do to a subscription by hand. None of it charges anything by itself."""

from datetime import datetime
from typing import TypedDict, Unpack

from retoma.accounts.links import Link, new_link
from retoma.billing.cards import card_on_file
from retoma.billing.subscriptions import future_instant, require_activated
from retoma.billing.uniqueness import free_external_id
from retoma.outbox.events import EventType, publish
from retoma.recovery.book import Batch, Book, begin_batch, load_books, subscription_book
from retoma.recovery.claims import refuse_in_shadow
from retoma.recovery.closing import commit
from retoma.recovery.due_work import invoice_period
from retoma.recovery.external.reactivation import exclude_waiting_invoices
from retoma.recovery.transitions import activate, cancel, set_default_card, set_live_status, stop_recoveries, suspend
from retoma.rules.lifecycle import may_update_card
from retoma.rules.money import Money
from retoma.rules.refusal import invalid
from retoma.rules.states import Reason, SubscriptionStatus
from retoma.rules.text import parse_metadata, parse_optional_line
from retoma.services import Services
from retoma.store import rows
from retoma.store.lookup import lock_customers, lock_organization, require
from retoma.store.models import Organization, PaymentMethod, Subscription
from retoma.store.transactions import atomic


class SubscriptionChanges(TypedDict, total=False):
    status: SubscriptionStatus
    price: Money  # for periods that have not begun
    payment_method_id: str | None
    next_billing_at: datetime  # also the new anchor
    ends_at: datetime | None
    external_id: str | None
    description: str | None
    metadata: object


_BILLING_TERMS = frozenset({"price", "next_billing_at", "ends_at"})


@atomic
async def update_subscription(
    services: Services, organization_id: str, subscription_id: str, **changes: Unpack[SubscriptionChanges]
) -> Subscription:
    batch = await begin_batch(services, organization_id)
    book, subscription = await subscription_book(batch, subscription_id)
    if subscription.status.is_final and (term := min(_BILLING_TERMS & changes.keys(), default=None)):
        raise invalid(term, f"The subscription is {subscription.status.lower()}, so it is billed no more.")
    if subscription.billed_by and (term := min((_BILLING_TERMS | {"external_id"}) & changes.keys(), default=None)):
        raise invalid(term, "Another system bills this subscription. Change it there.")
    if "status" in changes:
        is_rescheduled = changes.get("next_billing_at", subscription.next_billing_at) != subscription.next_billing_at
        _set_status(book, subscription, changes["status"], is_rescheduled=is_rescheduled)
        if subscription.status is SubscriptionStatus.ACTIVE:
            await exclude_waiting_invoices(subscription)
    if "payment_method_id" in changes:
        card_id, customer_id = changes["payment_method_id"], subscription.customer_id
        set_default_card(book, None if card_id is None else await card_on_file(organization_id, customer_id, card_id))
    _set_terms(subscription, changes, batch.now)
    if "external_id" in changes:
        external_id = changes["external_id"]
        subscription.external_id = await free_external_id(Subscription, organization_id, external_id, subscription.id)
    await commit(batch)
    return subscription


async def cancel_subscription(services: Services, organization_id: str, subscription_id: str) -> Subscription:
    return await update_subscription(services, organization_id, subscription_id, status=SubscriptionStatus.CANCELED)


async def reactivate_subscription(services: Services, organization_id: str, subscription_id: str) -> Subscription:
    return await update_subscription(services, organization_id, subscription_id, status=SubscriptionStatus.ACTIVE)


@atomic
async def detach_card(services: Services, organization_id: str, card_id: str) -> PaymentMethod:
    """It is never charged again, and the subscriptions that used it are left with no card."""
    # So that no new subscription is missed, the customer is locked first. That order needs the exclusive lock.
    batch = Batch.of(services, await lock_organization(organization_id))
    customer_id = (await require(PaymentMethod, organization_id, card_id)).customer_id
    await lock_customers([customer_id])
    books = await load_books(batch, await rows.select(Subscription, "customer_id = ? ORDER BY id", customer_id))
    if books:
        card = books[0].cards[card_id]
    else:
        [card] = batch.changes.watch([await require(PaymentMethod, organization_id, card_id)])
    card.was_detached = True
    if card.is_on_file:
        card.is_on_file = False
        publish(batch.changes, EventType.PAYMENT_METHOD_DETACHED, card, batch.now)
    for book in books:
        if book.default_card is card:
            set_default_card(book, None)
    await commit(batch)
    return card


async def create_portal_link(services: Services, organization: Organization, subscription_id: str) -> Link:
    book, subscription = await subscription_book(Batch.of(services, organization), subscription_id, "subscription_id")
    require_activated(subscription)
    refuse_in_shadow(book)
    if not may_update_card(subscription.link_status):
        message = f"The subscription is {subscription.status.lower()}, so its card cannot be updated."
        raise invalid("subscription_id", f"{message} Send the hosted page of an open invoice instead.")
    return new_link(services, organization, subscription.id, book.active_recovery)


def _set_status(book: Book, subscription: Subscription, status: SubscriptionStatus, *, is_rescheduled: bool) -> None:
    # A renewal declined during a gateway incident is queued again, and leaves the subscription ACTIVE.
    replaces_declined_renewal = is_rescheduled and any(invoice.attempt_count for invoice in book.queue)
    if status is subscription.status and not replaces_declined_renewal:
        if status is SubscriptionStatus.ACTIVE:  # reminders outlive SKIP_CYCLE; queued renewals are still charged
            stop_recoveries(book, Reason.MERCHANT_DECISION)
        return
    if status is SubscriptionStatus.CANCELED:
        cancel(book)
    elif subscription.status.is_final:
        raise invalid("status", f"The subscription is {subscription.status.lower()}, which is final.")
    elif status is SubscriptionStatus.EXPIRED:
        raise invalid("status", "A subscription expires at its end date. Set that instead.")
    elif status is SubscriptionStatus.UNPAID:
        suspend(book)
    elif status is SubscriptionStatus.ACTIVE:
        # Periods that the recovery held back would otherwise be charged as soon as it stops.
        while book.holds_renewals and (start := subscription.next_renewal_at) and start <= book.batch.now:
            subscription.next_period_at = invoice_period(book, subscription, start).period_end
        activate(book)
    else:
        set_live_status(book, status)


def _set_terms(subscription: Subscription, changes: SubscriptionChanges, now: datetime) -> None:
    if "price" in changes:
        subscription.set_price(changes["price"], now)
    if "next_billing_at" in changes:
        if not subscription.status.is_live:
            raise invalid("next_billing_at", f"The subscription is {subscription.status.lower()}, so it is not billed.")
        billing_at = future_instant(changes["next_billing_at"], now, "next_billing_at")
        subscription.anchor_at, subscription.next_period_at, subscription.held_at = billing_at, billing_at, None
        if subscription.trial_ends_at is not None and subscription.trial_ends_at > now:
            subscription.trial_ends_at = billing_at
    if "ends_at" in changes:
        subscription.ends_at = changes["ends_at"] and future_instant(changes["ends_at"], now, "ends_at")
    if "description" in changes:
        subscription.description = parse_optional_line(changes["description"], "description")
    if "metadata" in changes:
        subscription.metadata = parse_metadata(changes["metadata"])
