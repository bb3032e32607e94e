"""Every change to a recovery, an invoice's status or a subscription's. They touch only the book in hand."""

from datetime import datetime

from retoma.outbox.events import EventType
from retoma.recovery.book import Book, Notice
from retoma.recovery.choosing import clues_of, route_of
from retoma.rules.calendar import billing_date_after
from retoma.rules.lifecycle import ending_of, status_after_payment
from retoma.rules.policy import OnExpiry, OnRenewal
from retoma.rules.schedule import plan_reminders, plan_steps, step_reasons
from retoma.rules.states import (
    InvoiceStatus,
    NotificationKind,
    PaymentPath,
    Reason,
    RecoveryStatus,
    SubscriptionStatus,
    TimelineKind,
)
from retoma.store.models import Invoice, PaymentMethod, Recovery, Subscription, TimelineNote

_END_EVENTS = {
    RecoveryStatus.RECOVERED: EventType.RECOVERY_RECOVERED,
    RecoveryStatus.EXHAUSTED: EventType.RECOVERY_EXHAUSTED,
    RecoveryStatus.STOPPED: EventType.RECOVERY_STOPPED,
}


def open_recovery(
    book: Book,
    invoice: Invoice,
    decline_code: str,
    card: PaymentMethod | None,
    charged_at: datetime | None,
    failed_at: datetime | None = None,  # in the past, if another system reported it
) -> Recovery:
    batch, subscription = book.batch, _subscription(book)
    now = failed_at or batch.now
    route, clues = route_of(book, invoice, decline_code, card, now), clues_of(book, decline_code)
    policy = batch.policies[route.policy_version]
    steps = plan_steps(policy, now, batch.zone, window_from=charged_at, clues=clues)
    recovery = Recovery.new(
        organization_id=invoice.organization_id,
        customer_id=invoice.customer_id,
        subscription_id=subscription.id,
        invoice_id=invoice.id,
        amount_minor=invoice.amount_minor,
        currency=invoice.currency,
        status=RecoveryStatus.RETRYING,
        policy_version=route.policy_version,
        segment_name=route.segment_name,
        experiment_id=route.experiment_id,
        arm_name=route.arm_name,
        decline_code=decline_code,
        card_brand=card and card.brand,
        steps=[step.isoformat() for step in steps],
        step_reasons=list(step_reasons(policy, now, batch.zone, clues)) or None,
        ends_at=max(steps, default=now),
        last_charged_at=charged_at,
        next_reminder_at=min(plan_reminders(policy, now, batch.zone), default=None),
        created_at=now,
    )
    book.recoveries[invoice.id] = batch.changes.add(recovery)
    book.events.append((EventType.RECOVERY_STARTED, recovery))
    invoice.is_queued, invoice.capped_until, invoice.attempt_count = False, None, 1
    if subscription.status is SubscriptionStatus.ACTIVE:
        subscription.status = SubscriptionStatus.PAST_DUE
    if policy.on_renewal is OnRenewal.HOLD and subscription.billed_by is None:
        subscription.held_at = invoice.period_start
    return recovery


def pass_step(book: Book, recovery: Recovery, *, counted: bool) -> None:
    recovery.steps_done += 1
    recovery.deferred_until = None
    book.invoice(recovery.invoice_id).attempt_count += counted


def note(
    book: Book,
    recovery: Recovery,
    kind: TimelineKind,
    reason: Reason | None = None,
    *,
    step: int | None = None,
    at: datetime | None = None,
    until: datetime | None = None,
) -> None:
    book.batch.changes.add(
        TimelineNote.new(
            organization_id=recovery.organization_id,
            recovery_id=recovery.id,
            kind=kind,
            reason=reason,
            step=step,
            until=until,
            created_at=at or book.batch.now,
        )
    )


def require_merchant_decision(book: Book, recovery: Recovery, reason: Reason) -> None:
    """Hold the final action of a recovery with no steps left until the merchant resolves it."""
    recovery.awaits_merchant = True
    note(book, recovery, TimelineKind.AWAITING_MERCHANT, reason)


def apply_final_action(book: Book, recovery: Recovery, reason: Reason) -> None:
    """If a payment may have gone unnoticed, it only falls due: `last_reading` applies it once that is ruled out."""
    if recovery.ending_since is not None:
        return
    if not book.invoices_with_pix_codes and not book.may_lack_a_payment:
        _exhaust(book, recovery, reason)
        return
    notice = book.notices.pop(recovery.invoice_id, None)
    recovery.ending_since, recovery.ending_reason, recovery.deferred_until = book.batch.now, reason, None
    recovery.ending_notice = notice._asdict() if notice else None


def finish_final_action(book: Book, recovery: Recovery) -> None:
    if told := recovery.ending_notice:
        kind = NotificationKind(str(told["kind"]))
        book.notices[recovery.invoice_id] = Notice(kind, told["decline_code"], told["card_id"])
    _exhaust(book, recovery, recovery.ending_reason)


def forget_final_action(recovery: Recovery) -> None:
    recovery.ending_since = recovery.ending_reason = recovery.ending_notice = recovery.deferred_until = None


def _exhaust(book: Book, recovery: Recovery, reason: Reason | None) -> None:
    subscription, invoice, policy = _subscription(book), book.invoice(recovery.invoice_id), book.policy_of(recovery)
    ending = ending_of(policy.final_action, subscription.status)
    _end_recovery(book, recovery, RecoveryStatus.EXHAUSTED, reason)
    subscription.consecutive_denied_charges += 1
    if ending.invoice is not invoice.status:
        invoice.status = ending.invoice
        book.events.append((EventType.INVOICE_MARKED_UNCOLLECTIBLE, invoice))
    if ending.subscription is SubscriptionStatus.CANCELED:
        cancel(book)
    elif ending.stops_billing:
        _stop_billing(book)
    subscription.status = ending.subscription
    if ending.notice and policy.email_on_failure:
        # If a decline has just ended the recovery, its e-mail becomes the notice: one message, not two.
        failure = book.notices.get(invoice.id, Notice(NotificationKind.PAYMENT_FAILED))
        book.notices[invoice.id] = failure._replace(kind=ending.notice)


def stop_recovery(book: Book, recovery: Recovery, reason: Reason) -> None:
    """Silence it, with no final action."""
    recovery.next_reminder_at = None
    if recovery.status.is_active:
        _end_recovery(book, recovery, RecoveryStatus.STOPPED, reason)


def stop_recoveries(book: Book, reason: Reason) -> None:
    for recovery in book.recoveries.values():
        stop_recovery(book, recovery, reason)


def mark_paid(book: Book, invoice: Invoice, path: PaymentPath, made_at: datetime | None = None) -> None:
    """`made_at` is for a payment that a restore had lost: a suspension ended then, and not now."""
    now = book.batch.now
    _close_invoice(invoice, InvoiceStatus.PAID)
    invoice.paid_at, invoice.paid_via = now, path
    book.events.append((EventType.INVOICE_PAID, invoice))
    if recovery := book.recoveries.get(invoice.id):
        recovery.recovered_at, recovery.recovered_via = now, path
        recovery.recovered_on_attempt, recovery.next_reminder_at = invoice.attempt_count, None
        reason = Reason.PAID_ELSEWHERE if path is PaymentPath.ELSEWHERE else None
        _end_recovery(book, recovery, RecoveryStatus.RECOVERED, reason)
    if subscription := book.subscription:
        subscription.consecutive_denied_charges = 0
        set_live_status(book, status_after_payment(subscription.status, _has_more_to_collect(book)), made_at)


def take_payment(
    book: Book, invoice: Invoice, path: PaymentPath, amount_minor: int, made_at: datetime | None = None
) -> bool:
    """Money has moved. False if the invoice was paid or voided already, which makes it an overpayment."""
    if is_payable := invoice.status.is_payable:
        mark_paid(book, invoice, path, made_at)
    else:
        invoice.overpaid_minor, invoice.overpaid_at = invoice.overpaid_minor + amount_minor, book.batch.now
        book.events.append((EventType.INVOICE_OVERPAID, invoice))
    return is_payable


def mark_void(book: Book, invoice: Invoice) -> None:
    _close_invoice(invoice, InvoiceStatus.VOID)
    book.events.append((EventType.INVOICE_VOIDED, invoice))
    if recovery := book.recoveries.get(invoice.id):
        stop_recovery(book, recovery, Reason.INVOICE_VOIDED)
    is_past_due = book.subscription is not None and book.subscription.status is SubscriptionStatus.PAST_DUE
    if is_past_due and not book.has_failed_invoice and not _has_more_to_collect(book):
        set_live_status(book, SubscriptionStatus.ACTIVE)


def set_live_status(book: Book, status: SubscriptionStatus, since: datetime | None = None) -> None:
    """Out of suspension, billing resumes at the next anchor date: the periods in between are never billed."""
    subscription = _subscription(book)
    if subscription.status is SubscriptionStatus.UNPAID and subscription.billed_by is None:
        # Never a period that has its invoice already, even if the gateway's clock is behind.
        invoiced = (subscription.billing_stopped_at, *(invoice.period_start for invoice in book.invoices))
        resumed_at = max([since or book.batch.now, *filter(None, invoiced)])
        subscription.next_period_at = period_after(subscription, resumed_at, book)
    subscription.status = status


def activate(book: Book) -> None:
    """Set ACTIVE at the merchant's request: retries and emails stop, and open invoices stay payable manually."""
    stop_recoveries(book, Reason.MERCHANT_DECISION)
    for invoice in book.invoices:
        _leave_for_manual_collection(invoice)
    set_live_status(book, SubscriptionStatus.ACTIVE)


def suspend(book: Book) -> None:
    _leave_alone(book, Reason.MERCHANT_DECISION)
    _subscription(book).status = SubscriptionStatus.UNPAID


def cancel(book: Book) -> None:
    subscription = _subscription(book)
    _leave_alone(book, Reason.SUBSCRIPTION_CANCELED)
    subscription.status = SubscriptionStatus.CANCELED
    subscription.canceled_at = subscription.canceled_at or book.batch.now


def expire(book: Book) -> None:
    subscription = _subscription(book)
    stopped_at = subscription.billing_stopped_at or book.batch.now  # one that was imported suspended has none
    subscription.billing_stopped_at = stopped_at if subscription.status is SubscriptionStatus.UNPAID else None
    subscription.status = SubscriptionStatus.EXPIRED
    stop_if_expired(book)


def stop_if_expired(book: Book) -> None:
    """Only recovering stops. A period that downtime or a pause left uncharged still gets its first charge."""
    has_expired = book.subscription is not None and book.subscription.status is SubscriptionStatus.EXPIRED
    if has_expired and book.policy.on_expiry is OnExpiry.STOP:
        if book.active_recovery:
            _stop_billing(book)
        stop_recoveries(book, Reason.SUBSCRIPTION_EXPIRED)


def set_default_card(book: Book, card: PaymentMethod | None) -> None:
    _subscription(book).payment_method_id = card.id if card else None
    _subscription(book).card_changed_at = book.batch.now
    for invoice in book.invoices:
        invoice.capped_until = None


def period_after(subscription: Subscription, moment: datetime, book: Book) -> datetime:
    interval, count = subscription.interval, subscription.interval_count
    return billing_date_after(moment, subscription.anchor_at, interval, count, book.batch.zone)


def _end_recovery(book: Book, recovery: Recovery, status: RecoveryStatus, reason: Reason | None) -> None:
    if recovery.status.is_active:
        recovery.ended_at, recovery.end_reason = book.batch.now, reason
        recovery.awaits_merchant = False
        forget_final_action(recovery)
        invoice = book.invoice(recovery.invoice_id)
        invoice.next_payment_attempt = invoice.owed_charge = _subscription(book).held_at = None
        for card in book.cards.values():
            if card.blocked_for_recovery_id == recovery.id:
                card.blocked_code = card.blocked_for_recovery_id = None
                book.events.append((EventType.PAYMENT_METHOD_UPDATED, card))
    recovery.status = status
    note(book, recovery, TimelineKind(status), reason)
    book.events.append((_END_EVENTS[status], recovery))


def _close_invoice(invoice: Invoice, status: InvoiceStatus) -> None:
    invoice.status = status
    _leave_for_manual_collection(invoice)


def _leave_for_manual_collection(invoice: Invoice) -> None:
    invoice.is_queued, invoice.capped_until, invoice.owed_charge = False, None, None


def _stop_billing(book: Book) -> None:
    subscription = _subscription(book)
    subscription.next_period_at = None
    if subscription.status is not SubscriptionStatus.EXPIRED:
        subscription.billing_stopped_at = book.batch.now
    for invoice in book.invoices:
        _leave_for_manual_collection(invoice)


def _leave_alone(book: Book, reason: Reason) -> None:
    stop_recoveries(book, reason)
    _stop_billing(book)


def _has_more_to_collect(book: Book) -> bool:
    renewal_at = _subscription(book).next_renewal_at
    return bool(book.active_recovery or book.queue) or (renewal_at is not None and renewal_at <= book.batch.now)


def _subscription(book: Book) -> Subscription:
    assert book.subscription is not None, "a lone invoice is never in recovery"
    return book.subscription
