"""Taking on a subscription. What happens to it afterwards is in `retoma.recovery`."""

from datetime import datetime

from retoma.billing.billed_again import hold_if_billed_again
from retoma.billing.cards import card_on_file
from retoma.billing.uniqueness import free_external_id
from retoma.outbox.events import EventType, publish
from retoma.rules.calendar import billing_date_after, parse_instant
from retoma.rules.lifecycle import card_notice_at
from retoma.rules.money import Money
from retoma.rules.refusal import invalid
from retoma.rules.states import BillingInterval, SubscriptionStatus
from retoma.rules.text import parse_metadata, parse_optional_line
from retoma.services import Services
from retoma.store import rows
from retoma.store.changes import Changes
from retoma.store.lookup import require_customer
from retoma.store.models import Customer, Organization, Subscription
from retoma.store.transactions import atomic

MAX_INTERVAL_COUNT = {
    BillingInterval.DAY: 365,
    BillingInterval.WEEK: 52,
    BillingInterval.MONTH: 36,
    BillingInterval.YEAR: 5,
}


@atomic
async def create_subscription(
    services: Services,
    organization: Organization,
    *,
    customer_id: str,
    price: Money,
    interval: BillingInterval,
    interval_count: int = 1,
    next_billing_at: datetime | None = None,
    trial_ends_at: datetime | None = None,
    ends_at: datetime | None = None,
    payment_method_id: str | None = None,
    external_id: str | None = None,
    description: str | None = None,
    metadata: object = None,
) -> Subscription:
    now, zone = services.now(organization), organization.zone
    await rows.lock_names([organization.id], shared=True)  # no found payment is being matched
    customer = await require_customer(organization.id, customer_id)
    card = None if payment_method_id is None else await card_on_file(organization.id, customer.id, payment_method_id)
    trial_ends_at = trial_ends_at and parse_instant(trial_ends_at, "trial_ends_at")
    first_at = _first_billing_at(next_billing_at, trial_ends_at)
    subscription = new_subscription(customer, price, interval, interval_count, first_at, now)
    if billing_date_after(first_at, first_at, interval, interval_count, zone) <= now:
        raise invalid("next_billing_at", "That date is a whole period or more ago, which would bill several at once.")
    subscription.payment_method_id, subscription.trial_ends_at = payment_method_id, trial_ends_at
    subscription.ends_at = ends_at and future_instant(ends_at, now, "ends_at")
    subscription.description = parse_optional_line(description, "description")
    subscription.metadata = parse_metadata(metadata)
    subscription.external_id = await free_external_id(Subscription, organization.id, external_id)
    notice_at = card and card_notice_at(card.exp_year, card.exp_month, zone)
    subscription.due_at = min(filter(None, (first_at, subscription.ends_at, notice_at)))
    changes = Changes()
    publish(changes, EventType.SUBSCRIPTION_CREATED, changes.add(subscription), now)
    await changes.flush()
    await hold_if_billed_again(organization.id, [customer.id], now)
    return subscription


def new_subscription(
    customer: Customer, price: Money, interval: BillingInterval, interval_count: int, first_at: datetime, now: datetime
) -> Subscription:
    """With no card, and nothing due."""
    if not 1 <= interval_count <= MAX_INTERVAL_COUNT[interval]:
        raise invalid("interval_count", f"The interval count must be from 1 to {MAX_INTERVAL_COUNT[interval]}.")
    return Subscription.new(
        organization_id=customer.organization_id,
        customer_id=customer.id,
        amount_minor=price.minor,
        currency=price.currency,
        status=SubscriptionStatus.ACTIVE,
        interval=interval,
        interval_count=interval_count,
        anchor_at=first_at,
        next_period_at=first_at,
        created_at=now,
    )


def require_activated(subscription: Subscription) -> None:
    if subscription.pending_import_id is not None:
        raise invalid(
            "subscription_id",
            f"The subscription waits in import {subscription.pending_import_id}. Activate that first.",
        )


def future_instant(moment: datetime, now: datetime, field: str) -> datetime:
    if (moment := parse_instant(moment, field)) <= now:
        raise invalid(field, f"The time must be in the future. It is now {now.isoformat(timespec='seconds')}.")
    return moment


def _first_billing_at(next_billing_at: datetime | None, trial_ends_at: datetime | None) -> datetime:
    if (first_at := next_billing_at or trial_ends_at) is None:
        raise invalid("next_billing_at", "Give the next billing date, or the end of a trial.")
    first_at = parse_instant(first_at, "next_billing_at")
    if trial_ends_at is not None and first_at < trial_ends_at:
        raise invalid("next_billing_at", "Nothing can be billed before the trial ends.")
    return first_at
