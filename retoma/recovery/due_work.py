"""What time does to a subscription: renewals, expiry, steps, takeovers and reminders. At most one charge results."""

from datetime import datetime, timedelta

from retoma.billing.invoices import new_renewal
from retoma.outbox.events import EventType
from retoma.recovery.book import Book, Notice
from retoma.recovery.closing import conclude_if_spent, next_card_notice_at, queue_email
from retoma.recovery.downtime import handle_missed_last_step
from retoma.recovery.due_work_context import DueWorkContext
from retoma.recovery.transitions import (
    apply_final_action,
    expire,
    note,
    open_recovery,
    pass_step,
    period_after,
    require_merchant_decision,
    set_live_status,
)
from retoma.rules.calendar import card_expires_at
from retoma.rules.card_limits import decide_capped_renewal
from retoma.rules.catch_up import compute_period_allowed_at, is_period_confirmed
from retoma.rules.circuit_breaker import CircuitBreaker, may_probe_card
from retoma.rules.declines import NO_PAYMENT_METHOD
from retoma.rules.policy import OnHardDecline
from retoma.rules.schedule import plan_reminders
from retoma.rules.states import (
    ChargeOrigin,
    ChargeStatus,
    FaultKind,
    LinkKind,
    NotificationKind,
    Reason,
    SubscriptionStatus,
    TimelineKind,
)
from retoma.rules.steps import MAX_LATENESS, Action, Decision, StepFacts, decide_step
from retoma.store.models import Invoice, PaymentMethod, Recovery, Subscription

_PASSED = {Action.SKIP: TimelineKind.SKIPPED, Action.MISS: TimelineKind.MISSED, Action.DROP: TimelineKind.DROPPED}


def invoice_period(book: Book, subscription: Subscription, start: datetime) -> Invoice:
    end = period_after(subscription, start, book)
    invoice = book.batch.changes.add(new_renewal(subscription, start, end, book.batch.now))
    book.invoices.append(invoice)
    book.events.append((EventType.INVOICE_CREATED, invoice))
    return invoice


class DueWork:
    def __init__(self, book: Book, subscription: Subscription, context: DueWorkContext) -> None:
        self.book = book
        self.subscription = subscription
        self.context = context
        self.claimer = context.claimer
        self.now = book.batch.now
        self.pause = book.pause
        self.is_waiting = book.is_in_flight  # for a reply: the rest is taken up afterwards

    def run(self) -> None:
        if self.book.in_shadow or self.subscription.pending_import_id is not None:
            return  # never scheduled, so this is only a second guard
        for work in (self._catch_up, self._charge_owed, self._take_steps, self._collect_queue, self._send_reminders):
            if not self.is_waiting and self.book.ending_recovery is None:
                work()

    def claim_probe(self, breaker: CircuitBreaker) -> None:
        """Charge the oldest queued renewal although `breaker` is open, if nothing else stands in its way."""
        book, card, queue = self.book, self.book.usable_card, self.book.queue
        is_blocked = book.pending or book.active_recovery or book.owing or book.in_shadow
        if is_blocked or book.get_pause(is_probe=True) or card is None or not queue:
            return
        is_allowed = may_probe_card(breaker, card.brand, self.claimer.list_attempts(card), self.now, book.batch.zone)
        if is_allowed and not self._defer_past_period_limit(queue[0]):
            self._charge(queue[0], card, ChargeOrigin.RENEWAL)

    def _catch_up(self) -> None:
        """After downtime, a window that closed before a billing date gets its final action first."""
        recovery, subscription = self.book.active_recovery, self.subscription
        self._renew(min(self.now, recovery.ends_at - timedelta.resolution) if recovery else self.now)
        if subscription.ends_at is not None and subscription.ends_at <= self.now and not subscription.status.is_final:
            expire(self.book)

    def _renew(self, through: datetime) -> None:
        book, subscription = self.book, self.subscription
        while (start := subscription.next_renewal_at) and start <= through and not book.holds_renewals:
            subscription.next_period_at = invoice_period(book, subscription, start).period_end

    def _charge_owed(self) -> None:
        book = self.book
        while (
            book.pending is None and self.pause is None and (invoice := book.owing) and (origin := invoice.owed_charge)
        ):
            card, recovery = book.usable_card, book.active_recovery_of(invoice)
            is_late = origin.is_automatic and (recovery is None or self.now > recovery.ends_at + MAX_LATENESS)
            if card is not None and not is_late and self.claimer.allowed_at(card) <= self.now:
                self._charge(invoice, card, origin, was_owed=True)
                return
            invoice.owed_charge = None

    def _take_steps(self) -> None:
        book = self.book
        while (recovery := book.active_recovery) and (due_at := recovery.next_step_at) and due_at <= self.now:
            card = book.usable_card
            decision = decide_step(self._facts(recovery, due_at, card))
            if decision.action is Action.PARK:
                book.step_is_parked, book.step_parked_until = True, decision.until
                return
            if decision.action is Action.CHARGE and card is not None:
                self._charge(book.invoice(recovery.invoice_id), card, ChargeOrigin.RETRY, step=recovery.steps_done + 1)
                return
            self._forgo_step(recovery, due_at, decision)
        conclude_if_spent(book)

    def _facts(self, recovery: Recovery, due_at: datetime, card: PaymentMethod | None) -> StepFacts:
        book = self.book
        is_queueing = self.pause is None or book.batch.organization.fault_kind is FaultKind.RATE_LIMITED
        return StepFacts(
            policy=book.policy_of(recovery),
            zone=book.batch.zone,
            now=self.now,
            planned_at=recovery.step_at(recovery.steps_done) or due_at,
            due_at=due_at,
            following_at=recovery.step_at(recovery.steps_done + 1),
            last_charged_at=recovery.last_charged_at,
            card_allowed_at=card and self.claimer.allowed_at(card),
            charge_pending=book.pending is not None,
            pause=self.pause,
            queued_since=self.context.queued_since if is_queueing else None,
            was_parked=self.subscription.is_parked,
        )

    def _forgo_step(self, recovery: Recovery, due_at: datetime, decision: Decision) -> None:
        book, step = self.book, recovery.steps_done + 1
        # Now, and not when the card was taken away: a merchant who swaps cards may detach the old one first.
        if decision.is_for_want_of_a_card and recovery.invoice_id in self.context.invoices_needing_card_request:
            self._ask_for_card(recovery)
        if decision.action is Action.DEFER:
            recovery.deferred_until = decision.until
            note(book, recovery, TimelineKind.DEFERRED, decision.reason, step=step, at=due_at, until=decision.until)
        elif decision.action is Action.END:
            apply_final_action(book, recovery, Reason.HARD_DECLINE)
        else:
            pass_step(book, recovery, counted=decision.action is not Action.DROP)
            note(book, recovery, _PASSED[decision.action], decision.reason, step=step, at=due_at)
            if decision.action is Action.DROP and recovery.next_step_at is None:
                require_merchant_decision(book, recovery, Reason.CHARGING_PAUSED)
            elif decision.action is Action.MISS and recovery.next_step_at is None:
                handle_missed_last_step(book, recovery, is_mass_suspension=self.context.is_mass_suspension)

    def _collect_queue(self) -> None:
        book = self.book
        while True:
            self._renew(self.now)
            if book.active_recovery or book.pending or self.pause or not (queue := book.queue):
                return
            if (card := book.usable_card) is None:
                self._open_without_card(queue[0])
            elif self._defer_past_period_limit(queue[0]):
                return
            elif self.claimer.allowed_at(card) <= self.now:
                self.is_waiting = True
                if (limit := self.context.renewal_limit) is None or self.claimer.sampled_count < limit:
                    self._charge(queue[0], card, ChargeOrigin.RENEWAL)
                return
            elif not self._open_on_capped_card(queue[0], card):
                return

    def _defer_past_period_limit(self, invoice: Invoice) -> bool:
        """True if `invoice` has to wait because too many of the subscription's periods were charged recently."""
        subscription = self.subscription
        charged_at = self.context.period_charges.get(subscription.id, {})
        allowed_at = compute_period_allowed_at(charged_at, invoice.id, self.now)
        start = invoice.period_start or invoice.created_at
        if allowed_at == self.now or is_period_confirmed(start, subscription.total_confirmed_at, self.now):
            return False
        invoice.capped_until = allowed_at
        is_paid_up = subscription.last_charge_status is ChargeStatus.SUCCEEDED or not self.book.has_failed_invoice
        if is_paid_up and subscription.status is SubscriptionStatus.PAST_DUE:
            set_live_status(self.book, SubscriptionStatus.ACTIVE)
        return True

    def _open_on_capped_card(self, invoice: Invoice, card: PaymentMethod) -> bool:
        """Open a recovery with no charge and return True, or return False if `invoice` waits for the card."""
        book = self.book
        if self.claimer.has_attempt_in_flight(card):
            self.is_waiting = True  # its approval may lift the limit
            return False
        has_waited = invoice.capped_until is not None and invoice.capped_until <= self.now
        attempts = self.claimer.list_attempts(card)
        decision = decide_capped_renewal(card.brand, attempts, self.now, book.batch.zone, has_waited=has_waited)
        if isinstance(decision, datetime):
            invoice.capped_until = decision
            return False
        recovery = open_recovery(book, invoice, decision, card, None)
        note(book, recovery, TimelineKind.SKIPPED, Reason.CARD_LIMIT)
        self._ask_for_card(recovery, decline_code=decision)
        conclude_if_spent(book)
        return True

    def _open_without_card(self, invoice: Invoice) -> None:
        book, card = self.book, self.book.default_card
        recovery = open_recovery(book, invoice, (card and card.blocked_code) or NO_PAYMENT_METHOD, card, None)
        self._ask_for_card(recovery)
        # The policy just chosen may allow a backup card, where the organization's own did not.
        if book.usable_card is None and book.policy.on_hard_decline is OnHardDecline.END:
            apply_final_action(book, recovery, Reason.HARD_DECLINE)
        conclude_if_spent(book)

    def _ask_for_card(self, recovery: Recovery, decline_code: str | None = None) -> None:
        """One request covers all the periods that this transaction finds without a chargeable card."""
        book, card, kind = self.book, self.book.default_card, NotificationKind.CARD_NEEDED
        if book.policy.email_on_failure:
            book.notices = {
                invoice_id: notice for invoice_id, notice in book.notices.items() if notice.kind is not kind
            }
            book.notices[recovery.invoice_id] = Notice(kind, decline_code, card.id if card else None)

    def _charge(
        self,
        invoice: Invoice,
        card: PaymentMethod,
        origin: ChargeOrigin,
        step: int | None = None,
        was_owed: bool = False,
    ) -> None:
        self.is_waiting = True
        if not self.claimer.is_busy(self.book, card):
            self.claimer.claim(self.book, invoice, card, origin, step=step, was_owed=was_owed)
            invoice.capped_until = invoice.owed_charge = None

    def _send_reminders(self) -> None:
        for recovery in self.book.recoveries.values():
            if recovery.next_reminder_at is not None and recovery.next_reminder_at <= self.now:
                self._remind(recovery)
        notice_at = next_card_notice_at(self.book, self.subscription)
        if notice_at is not None and notice_at <= self.now and (card := self.book.default_card):
            self._warn_of_expiry(card)

    def _remind(self, recovery: Recovery) -> None:
        """Send only the latest overdue reminder, and record each one that is not sent."""
        book, due_at = self.book, recovery.next_reminder_at or self.now
        if book.is_being_charged(recovery.invoice_id):
            return
        plan = plan_reminders(book.policy_of(recovery), recovery.created_at, book.batch.zone)
        recovery.next_reminder_at = next((at for at in plan if at > self.now), None)
        is_paused = self.pause is not None and self.pause.by_merchant
        overdue = [at for at in plan if due_at <= at <= self.now]
        if not is_paused and recovery.invoice_id not in book.notices:
            book.notices[recovery.invoice_id] = Notice(NotificationKind.REMINDER)
            overdue = overdue[:-1]
        for at in overdue:
            late = Reason.TOO_LATE if at + MAX_LATENESS < self.now else None  # None: another email replaces it
            note(book, recovery, TimelineKind.REMINDER_SKIPPED, Reason.CHARGING_PAUSED if is_paused else late, at=at)

    def _warn_of_expiry(self, card: PaymentMethod) -> None:
        book, ends_at = self.book, self.subscription.ends_at
        self.subscription.expiry_noticed_card_id = card.id
        expires_at = card_expires_at(card.exp_year, card.exp_month, book.batch.zone)
        matters = card.is_usable and self.now < expires_at and (ends_at is None or expires_at < ends_at)
        if matters and book.batch.current_policy.email_on_card_expiring:
            queue_email(book, Notice(NotificationKind.CARD_EXPIRING, card_id=card.id), LinkKind.PORTAL)
