"""Activating an import: from here on its subscriptions are billed, and the event log tells of them."""

from functools import partial
from typing import NamedTuple

from retoma.billing.imports.records import drain, lock_imports, lock_waiting_chunk, move_import, save_findings
from retoma.billing.imports.report import Finding, Progress, Stage, unwatched
from retoma.outbox.events import EventType
from retoma.recovery.book import Book, begin_batch, load_books
from retoma.recovery.closing import commit
from retoma.recovery.transitions import period_after
from retoma.rules.calendar import current_period_start, local_day
from retoma.rules.states import FindingKind, ImportStatus
from retoma.services import Services
from retoma.store.lookup import require
from retoma.store.models import Import, Organization, Subscription
from retoma.store.transactions import atomic


class Activation(NamedTuple):
    record: Import
    passed_dates: list[Finding]


async def activate_import(
    services: Services,
    organization: Organization,
    import_id: str,
    *,
    bill_current_period: bool = False,
    progress: Progress = unwatched,
) -> Activation:
    """A date that has passed moves to the next one ahead or, with `bill_current_period`, is billed once, at once."""
    record = await require(Import, organization.id, import_id)
    passed: list[Finding] = []
    if record.status is not ImportStatus.ACTIVE:
        record = await move_import(organization.id, import_id, (ImportStatus.READY,), ImportStatus.ACTIVATING)
        take_chunk = partial(_activate_chunk, services, record, bill_current_period, passed)
        await drain(record, take_chunk, Stage.ACTIVATING, progress)
        activating, now = (ImportStatus.ACTIVATING,), services.now(organization)
        record = await move_import(organization.id, import_id, activating, ImportStatus.ACTIVE, activated_at=now)
        services.wake(organization.id)
    return Activation(record, passed)


@atomic
async def _activate_chunk(services: Services, record: Import, bill_current_period: bool, passed: list[Finding]) -> int:
    batch = await begin_batch(services, record.organization_id)
    await lock_imports(record.organization_id)
    subscriptions, findings = await lock_waiting_chunk(record), []
    books = await load_books(batch, subscriptions)
    batch.changes.watch(book.customer for book in books)
    for book, subscription in zip(books, subscriptions, strict=True):
        subscription.pending_import_id = subscription.import_checksums = None
        _announce(book, subscription)
        if message := _move_past_date(book, subscription, bill_current_period):
            findings.append(Finding(FindingKind.REVIEW, None, subscription.external_id, None, message))
    await save_findings(record, findings, batch.now)
    await commit(batch)
    passed += findings
    return len(subscriptions)


def _announce(book: Book, subscription: Subscription) -> None:
    if book.customer.is_provisional:
        book.customer.is_provisional = False
        book.events.append((EventType.CUSTOMER_CREATED, book.customer))
    if (card := book.default_card) and card.is_provisional:
        card.is_provisional = False
        book.events.append((EventType.PAYMENT_METHOD_ATTACHED, card))
    book.events.append((EventType.SUBSCRIPTION_CREATED, subscription))


def _move_past_date(book: Book, subscription: Subscription, bill_current_period: bool) -> str | None:
    """The other system may have billed any of the periods since, so they are never billed one by one."""
    now, zone, missed_at = book.batch.now, book.batch.zone, subscription.next_renewal_at
    if missed_at is None or missed_at > now:
        return None
    passed = f"{local_day(missed_at, zone)} had passed at activation."
    if bill_current_period and (subscription.ends_at is None or subscription.ends_at > now):
        interval, count = subscription.interval, subscription.interval_count
        subscription.next_period_at = start = current_period_start(now, subscription.anchor_at, interval, count, zone)
        return f"{passed} Only the period that began on {local_day(start, zone)} is billed."
    subscription.next_period_at = period_after(subscription, now, book)
    if (renewal_at := subscription.next_renewal_at) is None:
        return f"{passed} It was not billed, and it ends before its next date."
    return f"{passed} It was not billed, and is next billed on {local_day(renewal_at, zone)}."
