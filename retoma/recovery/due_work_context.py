"""What `DueWork` needs beyond one subscription's own records, loaded once for a batch."""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from retoma.recovery.book import Batch, Book
from retoma.recovery.card_requests import invoices_to_ask_about
from retoma.recovery.claims import Claimer
from retoma.recovery.decline_samples import get_renewal_limit
from retoma.recovery.downtime import is_mass_suspension
from retoma.rules import catch_up
from retoma.store import rows
from retoma.store.models import Subscription

_PERIOD_CHARGES = """
    SELECT i.subscription_id, i.id, max(c.created_at) FROM invoice i JOIN charge c ON c.invoice_id = i.id
    WHERE i.subscription_id IN ? AND i.kind = 'RENEWAL' AND c.created_at > ? AND c.origin <> 'ELSEWHERE'
    GROUP BY i.subscription_id, i.id"""


@dataclass(frozen=True, slots=True)
class DueWorkContext:
    claimer: Claimer
    queued_since: datetime
    invoices_needing_card_request: Container[str]
    period_charges: Mapping[str, Mapping[str, datetime]]  # by subscription id, then invoice id
    is_mass_suspension: bool
    renewal_limit: int | None  # how many the batch may charge


async def load_due_work_context(batch: Batch, books: Sequence[Book], queued_since: datetime) -> DueWorkContext:
    renewing = [subscription for book in books if (subscription := _get_renewing_subscription(book))]
    return DueWorkContext(
        await Claimer.of(batch),
        queued_since,
        await invoices_to_ask_about(books),
        await _load_period_charges(renewing, batch.now),
        await is_mass_suspension(batch, books, queued_since),
        await get_renewal_limit(batch.organization.id, batch.now) if renewing else None,
    )


def _get_renewing_subscription(book: Book) -> Subscription | None:
    """Return the subscription if it has a period to charge."""
    start = book.subscription and book.subscription.next_renewal_at
    return book.subscription if book.queue or (start and start <= book.batch.now) else None


async def _load_period_charges(subscriptions: Sequence[Subscription], now: datetime) -> dict[str, dict[str, datetime]]:
    since = now - catch_up.WINDOW
    subscription_ids = [item.id for item in subscriptions if (item.last_charge_at or since) > since]
    charges: dict[str, dict[str, datetime]] = defaultdict(dict)
    if subscription_ids:
        for subscription_id, invoice_id, at in await rows.query(_PERIOD_CHARGES, subscription_ids, since):
            charges[subscription_id][invoice_id] = rows.instant(at)
    return charges
