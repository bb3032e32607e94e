"""Making at Stripe the changes that transitions have queued. Each is tried until Stripe has taken it."""

import logging
from datetime import datetime, timedelta

from retoma.billing.listing import Listing
from retoma.gateways.protocol import Fault
from retoma.gateways.reports import SourceTrouble
from retoma.recovery.book import begin_batch, subscription_book
from retoma.recovery.closing import commit
from retoma.recovery.external.charging import HOLDS
from retoma.recovery.external.records import find_card
from retoma.recovery.external.sources import stripe_billing
from retoma.recovery.external.standing import note_write
from retoma.recovery.external.stripe_sync import refresh
from retoma.recovery.external.takeover import load_links
from retoma.rules.refusal import Refusal
from retoma.rules.states import FaultKind, Hold, InvoiceStatus, StripeWriteKind, SubscriptionStatus
from retoma.services import Services
from retoma.store import rows
from retoma.store.lookup import find, load_organization, require
from retoma.store.models import Organization, PaymentMethod, StripeWrite, Subscription
from retoma.store.models.accounts import AWAITS_FIRST_READING
from retoma.store.transactions import atomic, uninterrupted

Kind = StripeWriteKind

_FINAL_ACTIONS = {Kind.CANCEL: SubscriptionStatus.CANCELED, Kind.PAUSE: SubscriptionStatus.UNPAID}

LEASE = timedelta(minutes=3)
FIRST_BACKOFF = timedelta(seconds=5)
LONGEST_BACKOFF = timedelta(hours=1)

# Word of a payment goes out in shadow mode too, or Stripe's own retries would collect the invoice again.
_IS_DUE = f"""
    due_at <= ? AND NOT EXISTS (SELECT 1 FROM stripe_write AS earlier
        WHERE earlier.subscription_id = stripe_write.subscription_id
        AND earlier.topic = stripe_write.topic AND earlier.id < stripe_write.id)
    AND organization_id NOT IN (SELECT id FROM organization WHERE {AWAITS_FIRST_READING})
    AND (kind = 'MARK_PAID'
        OR NOT (SELECT in_shadow FROM subscription WHERE subscription.id = stripe_write.subscription_id))"""

logger = logging.getLogger(__name__)


async def organizations_with_writes(services: Services) -> list[str]:
    due = f"SELECT DISTINCT organization_id FROM stripe_write WHERE {_IS_DUE}"
    return [row[0] for row in await rows.query(due, services.real_now())]


def waiting_writes(organization_id: str) -> Listing[StripeWrite]:
    return Listing(StripeWrite, organization_id)


async def write_to_stripe(services: Services, organization_id: str, until: datetime | None = None) -> bool:
    """True if there may be more."""
    organization = await load_organization(organization_id)
    while not services.is_stopping and (write := await _lease(services, organization_id)):
        await _attempt(services, organization, write)
        if until is not None and services.real_now() >= until:
            return True
    return False


@atomic
async def _lease(services: Services, organization_id: str) -> StripeWrite | None:
    now, due = services.real_now(), f"organization_id = ? AND {_IS_DUE} ORDER BY due_at, id LIMIT 1"
    for write in await rows.select_unlocked(StripeWrite, due, organization_id, now):
        write.due_at = now + LEASE
        await rows.update([write], ("due_at",))
        return write
    return None


@uninterrupted
async def _attempt(services: Services, organization: Organization, write: StripeWrite) -> None:
    try:
        if await _is_still_wanted(services, organization, write):
            await _make(services, organization, write)
            await _note_made(services, write)
    except (SourceTrouble, Refusal) as trouble:
        await _postpone(services, write, str(trouble))
    except Exception:
        logger.exception("Could not make change %s at Stripe", write.id)
        await _postpone(services, write, "It failed in an unforeseen way. The operator's log says why.")
    else:
        await StripeWrite.filter(id=write.id).delete()


async def _is_still_wanted(services: Services, organization: Organization, write: StripeWrite) -> bool:
    """Nobody is suspended or cancelled over an invoice that they have paid meanwhile, or may be about to."""
    if write.stripe_invoice_id and (report := await refresh(services, organization, write.stripe_invoice_id)):
        if not report.status.is_payable:
            if write.kind in _FINAL_ACTIONS and not report.subscription.is_canceled:
                await _take_back(services, write)
            return False
        if write.kind is Kind.MARK_UNCOLLECTIBLE and report.status is InvoiceStatus.UNCOLLECTIBLE:
            return False
        closes_invoice = write.kind in (Kind.MARK_PAID, Kind.VOID)  # which is what stops Stripe's own retry
        if report.hold is Hold.PAYMENT_UNDER_WAY or (report.hold is Hold.OWN_RETRY and not closes_invoice):
            raise SourceTrouble(Fault(FaultKind.REJECTED, HOLDS[report.hold]))
    subscription = await require(Subscription, organization.id, write.subscription_id)
    if write.kind is Kind.SET_CARD:
        card = await find(PaymentMethod, organization.id, subscription.payment_method_id or "")
        return card is not None and card.token == write.card_token
    if write.kind is Kind.RESUME:
        return subscription.status.is_live
    return write.kind is not Kind.PAUSE or subscription.status is SubscriptionStatus.UNPAID


async def _make(services: Services, organization: Organization, write: StripeWrite) -> None:
    stripe = await stripe_billing(services, organization)
    subscription_id, invoice_id = write.stripe_subscription_id, write.stripe_invoice_id or ""
    match write.kind:
        case Kind.SET_CARD:
            await stripe.set_card(subscription_id, write.card_token or "")
        case Kind.MARK_PAID:
            await stripe.mark_paid(invoice_id)
        case Kind.VOID:
            await stripe.void(invoice_id)
        case Kind.MARK_UNCOLLECTIBLE:
            await stripe.mark_uncollectible(invoice_id)
        case Kind.PAUSE:
            await stripe.pause(subscription_id)
        case Kind.RESUME:
            await stripe.resume(subscription_id)
        case Kind.CANCEL:
            await stripe.cancel(subscription_id)


@atomic
async def _note_made(services: Services, write: StripeWrite) -> None:
    """Before the write leaves the queue, so that no reading takes it for a change made at Stripe."""
    batch = await begin_batch(services, write.organization_id)
    subscription = await require(Subscription, write.organization_id, write.subscription_id, lock=True)
    card = await find_card(subscription.customer_id, write.card_token) if write.card_token else None
    note_write(batch, await load_links(batch.changes, [subscription.id]), write, card)
    await batch.changes.flush()


@atomic
async def _take_back(services: Services, write: StripeWrite) -> None:
    """A final action that Stripe will never hear of, unless something else has set the status since."""
    batch = await begin_batch(services, write.organization_id)
    book, subscription = await subscription_book(batch, write.subscription_id)
    is_overtaken = await StripeWrite.exists(subscription_id=subscription.id, topic=write.topic, id__gt=write.id)
    if subscription.status is _FINAL_ACTIONS[write.kind] and not is_overtaken and book.customer.erased_at is None:
        subscription.status, subscription.canceled_at = SubscriptionStatus.ACTIVE, None
        await commit(batch)


async def _postpone(services: Services, write: StripeWrite, problem: str) -> None:
    backoff = min(FIRST_BACKOFF * 2 ** min(write.attempts, 10), LONGEST_BACKOFF)
    write.attempts, write.problem, write.due_at = write.attempts + 1, problem, services.real_now() + backoff
    await atomic(rows.update)([write], ("attempts", "problem", "due_at"))
