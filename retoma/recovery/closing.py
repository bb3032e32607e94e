"""The end of every transition: draw its consequences, tell of it, and work out when the book is next due."""

from collections.abc import Iterator
from datetime import datetime

from retoma.outbox.events import EventType, publish, publish_update
from retoma.outbox.mail import new_notification
from retoma.recovery.book import Batch, Book, Notice
from retoma.recovery.external.telling import queue_stripe_writes, source_details
from retoma.recovery.transitions import apply_final_action, stop_if_expired
from retoma.rules.lifecycle import card_notice_at
from retoma.rules.states import LinkKind, NotificationKind, Reason, RecoveryStatus
from retoma.store.models import Recovery, Subscription


async def commit(batch: Batch) -> None:
    for book in batch.books:
        _close(book)
    await batch.changes.flush()
    batch.books.clear()  # they point back at it, and the cycle would keep every record until a collection


def conclude_if_spent(book: Book) -> None:
    """The final action follows the last step, but never overtakes a charge that could still pay the invoice."""
    if book.active_recovery:
        stop_if_expired(book)  # it may have opened after the end date
    recovery = book.active_recovery
    if recovery is None or recovery.next_step_at is not None or recovery.awaits_merchant:
        return
    if book.pending is None and book.owing is None and not book.in_shadow:
        apply_final_action(book, recovery, Reason.WINDOW_ENDED if recovery.steps else Reason.RETRIES_OFF)


def queue_email(book: Book, notice: Notice, link_kind: LinkKind | None, invoice_id: str | None = None) -> None:
    batch = book.batch
    batch.changes.add(
        new_notification(
            book.customer,
            notice.kind,
            batch.now,
            batch.real_now,
            subscription_id=book.subscription and book.subscription.id,
            invoice_id=invoice_id,
            payment_method_id=notice.card_id,
            decline_code=notice.decline_code,
            link_kind=link_kind,
        )
    )


def next_card_notice_at(book: Book, subscription: Subscription) -> datetime | None:
    card = book.default_card
    if card is None or card.id == subscription.expiry_noticed_card_id or not subscription.status.is_live:
        return None
    if subscription.billed_by is not None:  # only that system knows whether it still uses the card
        return None
    return card_notice_at(card.exp_year, card.exp_month, book.batch.zone)


def _close(book: Book) -> None:
    batch, subscription = book.batch, book.subscription
    conclude_if_spent(book)
    if recovery := book.active_recovery:
        _show_next_step(book, recovery)
    external = subscription if subscription and subscription.billed_by else None
    for event_type, record in book.events:
        publish(batch.changes, event_type, record, batch.now, external and source_details(book, external, record))
    for invoice_id, notice in book.notices.items():
        destination = book.policy_of(book.recoveries[invoice_id]).link_destination
        queue_email(book, notice, None if notice.kind is NotificationKind.CANCELED else destination, invoice_id)
    if subscription is not None:
        source = external and source_details(book, external, external)
        publish_update(batch.changes, EventType.SUBSCRIPTION_UPDATED, subscription, batch.now, source)
        _schedule(book, subscription)
    if external is not None:
        queue_stripe_writes(book, external)


def _show_next_step(book: Book, recovery: Recovery) -> None:
    invoice, status = book.invoice(recovery.invoice_id), recovery.status
    recovery.status = RecoveryStatus.RETRYING if book.usable_card else RecoveryStatus.WAITING_FOR_CARD
    shown, invoice.next_payment_attempt = invoice.next_payment_attempt, recovery.next_step_at
    if invoice.next_payment_attempt not in (shown, None):
        book.events.append((EventType.RECOVERY_RETRY_SCHEDULED, recovery))
    elif invoice.next_payment_attempt != shown or recovery.status is not status:
        book.events.append((EventType.RECOVERY_UPDATED, recovery))


def _schedule(book: Book, subscription: Subscription) -> None:
    if subscription.pending_import_id is not None:
        return
    if book.is_in_flight or subscription.in_shadow:
        subscription.due_at = None  # the reply, the reconciler or going live schedules it again
        return
    charge_at, is_paused = _next_unscheduled_charge_at(book), book.pause is not None
    subscription.is_parked = book.step_is_parked or (is_paused and charge_at is not None)
    due_at = min(filter(None, (*_appointments(book, subscription), None if is_paused else charge_at)), default=None)
    if subscription.rests_until is not None and subscription.rests_until > book.batch.now:
        due_at, subscription.is_parked = subscription.rests_until, True
    subscription.due_at = due_at


def _next_unscheduled_charge_at(book: Book) -> datetime | None:
    if book.pending is not None:
        return None
    if book.owing is not None:
        return book.batch.now
    if book.active_recovery is None and (queue := book.queue):
        return queue[0].capped_until or book.batch.now
    return None


def _appointments(book: Book, subscription: Subscription) -> Iterator[datetime | None]:
    if ending := book.ending_recovery:
        yield None if book.step_is_parked else ending.deferred_until or book.batch.now
        return
    if not subscription.status.is_final:
        yield subscription.ends_at
    if not book.holds_renewals:
        yield subscription.next_renewal_at
    for recovery in book.recoveries.values():
        if not book.is_being_charged(recovery.invoice_id):  # recording the charge's outcome schedules it again
            yield recovery.next_reminder_at
        if not book.step_is_parked:
            yield recovery.next_step_at
    yield book.step_parked_until
    yield next_card_notice_at(book, subscription)
