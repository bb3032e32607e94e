"""Handing a reported invoice to the engine. Its window runs from the other system's last failure.

Steps that passed before the takeover are dropped. If none is left, the merchant decides what follows.
"""

from collections.abc import Collection
from datetime import timedelta

from retoma.recovery.book import Book, Notice
from retoma.recovery.incident_declines import is_during_incident
from retoma.recovery.pausing import why_nobody_may_pay
from retoma.recovery.settling import block_card
from retoma.recovery.transitions import (
    apply_final_action,
    forget_final_action,
    note,
    open_recovery,
    pass_step,
    stop_recovery,
)
from retoma.rules.declines import CONNECTION_ERROR, NO_PAYMENT_METHOD, read_decline
from retoma.rules.policy import OnHardDecline
from retoma.rules.schedule import plan_reminders
from retoma.rules.states import InvoiceStatus, NotificationKind, Reason, SubscriptionStatus, TimelineKind
from retoma.store import rows
from retoma.store.changes import Changes
from retoma.store.models import ExternalInvoice, Invoice, Recovery, Subscription

# A failure reported later than this is old news: nobody is e-mailed about it, and it ends nothing by itself.
NEWS_FOR = timedelta(hours=24)

Links = dict[str, ExternalInvoice]  # by invoice


async def load_links(changes: Changes, subscription_ids: Collection[str]) -> Links:
    """Their subscriptions' locks guard them."""
    links = changes.watch(await rows.select(ExternalInvoice, "subscription_id IN ?", subscription_ids))
    return {link.invoice_id: link for link in links}


def take_over(book: Book, subscription: Subscription, links: Links, *, is_backlog: bool = False) -> None:
    """Oldest first. In shadow mode the invoices go on waiting."""
    for invoice in book.invoices:
        link = links[invoice.id]
        if not link.is_waiting:
            continue
        if invoice.status is not InvoiceStatus.OPEN or not subscription.status.is_live:
            link.is_waiting = False
            continue
        subscription.status = SubscriptionStatus.PAST_DUE
        if not subscription.in_shadow and link.hold is None:
            link.is_waiting = False
            _admit(book, invoice, link, is_news=not is_backlog and book.batch.now - link.failed_at <= NEWS_FOR)


def leave_shadow(book: Book, subscription: Subscription, links: Links) -> None:
    """Nothing is charged and nothing ends because of this: only what is still ahead will happen."""
    subscription.in_shadow = False
    for invoice in book.invoices:  # what an earlier spell of live mode left undone
        links[invoice.id].is_waiting |= invoice.is_queued
        invoice.is_queued, invoice.capped_until, invoice.owed_charge = False, None, None
    drop_what_has_passed(book)
    take_over(book, subscription, links, is_backlog=True)


def drop_what_has_passed(book: Book) -> None:
    now = book.batch.now
    for recovery in book.recoveries.values():
        if recovery.next_reminder_at is not None:
            reminders = plan_reminders(book.policy_of(recovery), recovery.created_at, book.batch.zone)
            recovery.next_reminder_at = next((at for at in reminders if at > now), None)
    # A step whose charge is on its way has not passed: its answer counts it.
    if (active := book.active_recovery) and not book.is_in_flight:
        while (due_at := active.next_step_at) and due_at <= now:
            _drop_step(book, active)
        if active.next_step_at is None:
            _leave_to_merchant(book, active)


def _admit(book: Book, invoice: Invoice, link: ExternalInvoice, *, is_news: bool) -> None:
    if (older := book.active_recovery) and older.awaits_merchant:
        stop_recovery(book, older, Reason.WINDOW_ENDED)  # a spent window blocks nothing
    if book.active_recovery or book.queue:
        invoice.is_queued = True
        return
    declined_card, raw = book.cards.get(link.declined_card_id or ""), link.raw_decline
    is_incident = declined_card is not None and raw is not None and is_during_incident(book, declined_card, raw)
    recovery = _open(book, invoice, link, may_block_card=not is_incident)
    has_card = book.usable_card is not None
    must_end = not has_card and book.policy.on_hard_decline is OnHardDecline.END
    is_paused = is_incident or why_nobody_may_pay(book.batch.organization, book.customer) is not None
    ends_now = must_end or not recovery.steps
    if (must_end and not is_news) or (ends_now and is_paused):  # a pause suspends and cancels nobody
        _leave_to_merchant(book, recovery)
    elif not is_news or (recovery.steps and not must_end):
        drop_what_has_passed(book)
    if book.policy.email_on_failure and not recovery.awaits_merchant:
        if is_news and not is_incident and recovery.decline_code not in (NO_PAYMENT_METHOD, CONNECTION_ERROR):
            notice = Notice(NotificationKind.PAYMENT_FAILED, recovery.decline_code, link.declined_card_id)
            book.notices[invoice.id] = notice
        elif not has_card:
            card = book.default_card
            book.notices[invoice.id] = Notice(NotificationKind.CARD_NEEDED, card_id=card.id if card else None)
    if must_end and not recovery.awaits_merchant:
        apply_final_action(book, recovery, Reason.HARD_DECLINE)


def _open(book: Book, invoice: Invoice, link: ExternalInvoice, *, may_block_card: bool) -> Recovery:
    card, raw = book.cards.get(link.declined_card_id or ""), link.raw_decline
    if raw is None:
        return open_recovery(book, invoice, NO_PAYMENT_METHOD, None, None, failed_at=link.failed_at)
    code = read_decline(raw, card.brand if card else "", book.policy.decline_overrides).code
    recovery = open_recovery(book, invoice, code, card, link.failed_at, failed_at=link.failed_at)
    if card and may_block_card and code != CONNECTION_ERROR:  # the policy that the code chose classes it
        block_card(book, card, read_decline(raw, card.brand, book.policy.decline_overrides), recovery, link.failed_at)
    return recovery


def _drop_step(book: Book, recovery: Recovery) -> None:
    at = min(recovery.next_step_at or book.batch.now, book.batch.now)
    note(book, recovery, TimelineKind.DROPPED, Reason.OTHER_SYSTEM, step=recovery.steps_done + 1, at=at)
    pass_step(book, recovery, counted=False)


def _leave_to_merchant(book: Book, recovery: Recovery) -> None:
    forget_final_action(recovery)
    while recovery.next_step_at is not None:
        _drop_step(book, recovery)
    if not recovery.awaits_merchant:
        recovery.awaits_merchant, recovery.next_reminder_at = True, None
        note(book, recovery, TimelineKind.AWAITING_MERCHANT, Reason.OTHER_SYSTEM)
