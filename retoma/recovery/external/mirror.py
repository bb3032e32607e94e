"""The one transition by which a report, a webhook, a poll or the look before a charge updates Retoma's copy.

It is safe to repeat, and a report never undoes a newer one.
"""

from dataclasses import asdict, dataclass
from datetime import datetime, timedelta
from functools import partial

from retoma.gateways.protocol import Declined
from retoma.gateways.registry import STRIPE
from retoma.gateways.reports import InvoiceReport, ReportedAttempt
from retoma.outbox.events import EventType
from retoma.recovery.book import Batch, Book, begin_batch, load_books
from retoma.recovery.choosing import route_of
from retoma.recovery.claims import new_charge
from retoma.recovery.closing import commit
from retoma.recovery.external import closures, records, standing, unblocking
from retoma.recovery.external.customer_details import sync_customer
from retoma.recovery.external.reactivation import is_billed_again
from retoma.recovery.external.reasons import ReportReason, explain_no_recovery
from retoma.recovery.external.sources import ensure_source, find_source
from retoma.recovery.external.takeover import Links, drop_what_has_passed, load_links, take_over
from retoma.recovery.incident_declines import is_during_incident
from retoma.recovery.settling import Outcome, block_card, write_decline
from retoma.recovery.transitions import mark_paid, stop_recovery
from retoma.rules.declines import CONNECTION_ERROR, Block, Decline, RawDecline, read_decline
from retoma.rules.refusal import invalid
from retoma.rules.reports import Renewal, is_due_before_stop
from retoma.rules.states import (
    BillingSystem,
    ChargeOrigin,
    ChargeStatus,
    InvoiceStatus,
    PaymentPath,
    Reason,
    SubscriptionStatus,
)
from retoma.services import Services
from retoma.store import rows
from retoma.store.lookup import require_customer
from retoma.store.models import Charge, ExternalInvoice, Invoice, PaymentMethod, Recovery, Subscription
from retoma.store.transactions import atomic

MAX_ATTEMPTS = 200  # kept for one invoice
LISTED_FOR = timedelta(days=90)  # a poll lists, and so picks up, the Stripe invoices issued within this
CLOCKS_MAY_DIFFER_BY = timedelta(minutes=10)
_UNTIL_LIFTED = timedelta(days=3660)


@dataclass(frozen=True, slots=True)
class Mirrored:
    subscription: Subscription
    invoice: Invoice
    link: ExternalInvoice
    has_new_attempts: bool
    has_new_card: bool
    outcome: Outcome | None  # what the report says of Retoma's own pending charge
    reason: ReportReason | None  # why the report opened no recovery


@atomic
async def mirror(
    services: Services, organization_id: str, report: InvoiceReport, *, unsent: Charge | None = None
) -> Mirrored:
    """`unsent` is a claimed charge that has not left yet, and so is none of the report's attempts."""
    batch = await begin_batch(services, organization_id)
    return await (await _Mirror.of(batch, report)).run(unsent)


def attempt_of(charge: Charge, card_token: str, report: InvoiceReport, known: list[Charge]) -> ReportedAttempt | None:
    """Which of a Stripe invoice's attempts is this pending charge, given the invoice's other charges."""
    references = {other.reference for other in known if other.id != charge.id}
    return report.attempt_with(card_token, charge.send_by - CLOCKS_MAY_DIFFER_BY, references)


class _Mirror:
    def __init__(self, book: Book, subscription: Subscription, invoice: Invoice, links: Links, report: InvoiceReport):
        self.book, self.batch, self.subscription, self.invoice = book, book.batch, subscription, invoice
        self.links, self.report = links, report
        self.is_stripe = report.system is BillingSystem.STRIPE_BILLING
        self.newest = standing.newest_of(links)
        self.is_new = invoice.id not in links
        if self.is_new:
            links[invoice.id] = self.batch.changes.add(self._new_link())
        self.link = links[invoice.id]

    @classmethod
    async def of(cls, batch: Batch, report: InvoiceReport) -> _Mirror:
        organization_id = batch.organization.id
        if report.system is BillingSystem.OTHER:  # connected by its first report
            await ensure_source(batch, report.system)
        source = await find_source(organization_id, report.system)
        await records.lock_subjects(organization_id, records.subjects_of(report))
        known = await records.by_external_id(Subscription, organization_id, report.subscription.external_id, lock=True)
        if known is not None:
            await _refuse_contradiction(known, report)
        subscription = known or await _new_subscription(batch, report, source is not None and source.is_live)
        invoice = await records.by_external_id(Invoice, organization_id, report.external_id)
        if invoice is None:
            invoice = await records.create_invoice(subscription, report, _local(batch, report, report.issued_at))
            await records.hold_if_being_paid(invoice, batch.now)
        elif invoice.subscription_id != subscription.id:
            raise invalid("external_id", f"The invoice {report.external_id!r} belongs to another subscription.")
        [book] = await load_books(batch, [subscription], [invoice.id])
        links = await load_links(batch.changes, [subscription.id])
        if known is None:
            book.events.append((EventType.SUBSCRIPTION_CREATED, subscription))
        if invoice.id not in links:
            book.events.append((EventType.INVOICE_CREATED, book.invoice(invoice.id)))
        return cls(book, subscription, book.invoice(invoice.id), links, report)

    async def run(self, unsent: Charge | None) -> Mirrored:
        book, report, link = self.book, self.report, self.link
        pending = book.pending if book.pending and book.pending.invoice_id == self.invoice.id else None
        sent = None if pending is None or (unsent and unsent.id == pending.id) else pending
        charges = await rows.select(Charge, "invoice_id = ?", self.invoice.id)
        had_recovery = self.invoice.id in book.recoveries
        has_new_attempts, own, card_id = False, None, self.subscription.payment_method_id
        if sent and self.is_stripe and sent.gateway == STRIPE:
            # Until it is settled, an attempt that Retoma has not seen before may be this very charge.
            own = attempt_of(sent, book.cards[sent.payment_method_id].token, report, charges)
        elif book.customer.erased_at is None:
            has_new_attempts = await self._count_attempts(charges)
        await unblocking.follow_approvals(book, link, report, partial(_local, self.batch, report))
        if report.as_of >= link.as_of:
            await self._follow_subscription()
            self._follow_amount(is_being_charged=sent is not None)
            self._follow_hold()
            link.as_of = report.as_of
        await self._follow_closures(own.outcome.reference if own else None)
        if not self.is_stripe:  # after the closures, which may include an earlier cancellation or a void
            await self._sync_status()
        take_over(book, self.subscription, self.links)
        await commit(self.batch)
        has_new_card = self.subscription.payment_method_id != card_id
        outcome = Outcome(sent, own.outcome) if sent and own else None
        reason = None
        if had_recovery or self.invoice.id not in book.recoveries:
            reason = explain_no_recovery(book, self.subscription, self.invoice, is_waiting=link.is_waiting)
        return Mirrored(self.subscription, self.invoice, link, has_new_attempts, has_new_card, outcome, reason)

    def _new_link(self) -> ExternalInvoice:
        report = self.report
        return ExternalInvoice.new(
            organization_id=self.invoice.organization_id,
            invoice_id=self.invoice.id,
            subscription_id=self.subscription.id,
            system=report.system,
            as_of=report.as_of,
            is_waiting=report.is_recoverable and self.book.customer.erased_at is None,
            failed_at=_local(self.batch, report, report.failed_at),
            decline=report.decline and asdict(report.decline),
            created_at=self.batch.now,
        )

    async def _count_attempts(self, known: list[Charge]) -> bool:
        """Stripe's have ids. Others are told apart by their time."""
        by_time = {charge.created_at: charge for charge in known if charge.origin is ChargeOrigin.ELSEWHERE}
        seen = {charge.reference for charge in known} if self.is_stripe else set(by_time)
        told = [(each, each.outcome) for each in self.report.attempts if isinstance(each.outcome, Declined)]
        new = [(attempt, declined) for attempt, declined in told if (declined.reference or attempt.at) not in seen]
        if new and not self.is_stripe and len(seen) + len(new) > MAX_ATTEMPTS:
            raise invalid("earlier_attempts", f"At most {MAX_ATTEMPTS} attempts can be reported for one invoice.")
        for attempt, declined in told:
            if (attempt, declined) in new:
                await self._count_attempt(attempt, declined, None)
            elif not self.is_stripe and declined.raw != RawDecline():
                await self._count_attempt(attempt, declined, by_time[attempt.at])
        return bool(new)

    async def _count_attempt(self, attempt: ReportedAttempt, declined: Declined, counted: Charge | None) -> None:
        """One that is counted already may now be given its reason, or a graver one."""
        book, invoice, link = self.book, self.invoice, self.link
        card, at = await records.card_in(book, attempt.card), _local(self.batch, self.report, attempt.at)
        recovery = book.active_recovery_of(invoice)
        decline = read_decline(declined.raw, card.brand, book.policy_of(recovery).decline_overrides)
        if recovery is None and link.is_waiting:  # classed by the policy that its recovery is about to get
            policy = self.batch.policies[route_of(book, invoice, decline.code, card, at).policy_version]
            decline = read_decline(declined.raw, card.brand, policy.decline_overrides)
        if counted is None:
            times = {"send_by": self.batch.real_now, "settled_at": at, "created_at": at}
            made = {"reference": declined.reference, "is_in_flight": False, **times}
            charge = self.batch.changes.add(
                new_charge(invoice, card, ChargeOrigin.ELSEWHERE, ChargeStatus.FAILED, **made)
            )
        elif _adds_to(counted, decline):
            [charge] = self.batch.changes.watch([counted])
        else:
            return
        if counted is None or counted.raw_decline != declined.raw:  # a repeat may come after the circuit has closed
            charge.is_discounted = is_during_incident(book, card, declined.raw)
        write_decline(charge, decline, declined.raw)
        if decline.code != CONNECTION_ERROR and not charge.is_discounted:
            block_card(book, card, decline, recovery, at)
        if at >= link.failed_at:
            link.failed_at, link.decline, link.declined_card_id = at, asdict(declined.raw), card.id
        if counted is None:
            self._note_last_attempt(recovery, at)

    def _note_last_attempt(self, recovery: Recovery | None, at: datetime) -> None:
        if recovery is not None:
            recovery.last_charged_at = max(recovery.last_charged_at or at, at)
        if at >= (self.subscription.last_charge_at or at):
            self.subscription.last_charge_at, self.subscription.last_charge_status = at, ChargeStatus.FAILED

    async def _follow_subscription(self) -> None:
        book, report, link, newest = self.book, self.report, self.link, self.newest
        if book.customer.erased_at is not None or (newest is not None and report.as_of < newest.as_of):
            return
        is_unchanged = report.digest == link.digest if self.is_stripe else report.as_of == link.as_of
        is_repeat = is_unchanged and not self.is_new
        sync_customer(book, report, is_repeat=is_repeat)
        card = await records.card_in(book, report.card) if report.card else None
        await self._sync_card(card, is_repeat=is_repeat)
        if self.is_new and link.decline is not None:
            link.declined_card_id = link.declined_card_id or (card and card.id)
        if self.is_stripe:
            await self._sync_status()

    async def _sync_card(self, card: PaymentMethod | None, *, is_repeat: bool) -> None:
        """A card set in Retoma stays, unless the other system's has itself changed, and later."""
        subscription, report, link, newest = self.subscription, self.report, self.link, self.newest
        is_stale = standing.predates_card_change(subscription, report)
        # With the same failure time, only a card that was never on file can be a correction.
        is_replay = is_repeat and not self.is_stripe and (card is None or card.is_on_file or card.was_detached)
        # A subscription with no card takes a stale report's from the next report that names it.
        is_deferred = is_stale and subscription.payment_method_id is None
        if newest is not None and (is_replay or is_deferred or standing.predates_card_write(self.links, report)):
            if not is_replay:
                link.card_token, link.card_id = newest.card_token, newest.card_id
            return
        if not is_stale and (newest is None or newest.card_id != (card and card.id)):
            await standing.follow_new_card(self.book, subscription, card)
        link.card_token, link.card_id = report.card.token if report.card else None, card and card.id

    async def _sync_status(self) -> None:
        subscription, report, invoice = self.subscription, self.report, self.invoice
        if self.book.customer.erased_at is not None:
            return
        period = () if self.is_stripe else (report.period_start, report.period_end)  # Stripe issues at the boundary
        renewal = Renewal(_local(self.batch, report, report.issued_at), *period)
        is_new_renewal = self.is_new and report.is_recoverable and invoice.status is not InvoiceStatus.VOID
        stopped_at = subscription.billing_stopped_at
        if is_new_renewal and not self.is_stripe and stopped_at and is_due_before_stop(renewal, stopped_at):
            self.link.is_waiting = False
            return
        is_later = is_new_renewal and is_billed_again(subscription, renewal)
        await standing.follow_resumption(subscription, self.links, report, invoice.id, is_billed_again=is_later)

    def _follow_amount(self, *, is_being_charged: bool) -> None:
        """A credit note or a part payment lowers what Stripe would charge."""
        invoice, total = self.invoice, self.report.total
        if total != invoice.money and not self.is_stripe:
            was = f"{invoice.money.amount} {invoice.currency}"
            raise invalid("total", f"That invoice was reported for {was}. Report it voided, and then a new invoice.")
        if self.report.status.is_payable and invoice.status.is_payable and not is_being_charged:
            invoice.amount_minor = total.minor
            if recovery := self.book.recoveries.get(invoice.id):
                recovery.amount_minor = total.minor

    def _follow_hold(self) -> None:
        """While an invoice that the engine has is held, its subscription rests. A later reading lifts that."""
        report, link, real_now = self.report, self.link, self.batch.real_now
        was_resting = link.hold is not None and not link.is_waiting
        link.hold, link.retry_at, link.digest = report.hold, report.retry_at, report.digest
        if self.is_stripe:
            is_listed = report.status is InvoiceStatus.OPEN and report.issued_at > real_now - LISTED_FOR
            wait = timedelta() if is_listed else standing.UNLISTED_CHECK_EVERY
            may_resume = link.suspended_at is not None and self.subscription.status is SubscriptionStatus.UNPAID
            link.check_after = real_now + wait if report.status.is_payable or may_resume else None
        unpaid = (self.links[invoice.id] for invoice in self.book.invoices if invoice.status is InvoiceStatus.OPEN)
        if any(other.hold and not other.is_waiting for other in unpaid):
            self.subscription.rests_until = self.batch.now + _UNTIL_LIFTED
        elif was_resting:
            self.subscription.rests_until = None
            if report.status is InvoiceStatus.OPEN:
                drop_what_has_passed(self.book)

    async def _follow_closures(self, own_reference: str | None) -> None:
        """A payment that is Retoma's own pending charge is left for that charge to settle."""
        book, report, invoice, link = self.book, self.report, self.invoice, self.link
        if self.is_new:
            await closures.follow_early_closures(book, self.subscription, invoice, link)
        if report.status is InvoiceStatus.PAID:
            for payment_id in report.payment_ids:
                if payment_id != own_reference:
                    await closures.follow_payment(book, invoice, link, payment_id)
            if invoice.status.is_payable and own_reference not in report.payment_ids:
                self.batch.reported.add(invoice.id)
                mark_paid(book, invoice, PaymentPath.ELSEWHERE)
        elif report.status is InvoiceStatus.VOID:
            closures.follow_void(book, invoice, link)
        elif report.status is InvoiceStatus.UNCOLLECTIBLE and invoice.status is InvoiceStatus.OPEN:
            self._write_off()
        if report.subscription.is_canceled:
            closures.follow_cancellation(book, self.subscription)

    def _write_off(self) -> None:
        book, invoice = self.book, self.invoice
        self.batch.reported.add(invoice.id)
        invoice.status, invoice.is_queued, invoice.owed_charge = InvoiceStatus.UNCOLLECTIBLE, False, None
        book.events.append((EventType.INVOICE_MARKED_UNCOLLECTIBLE, invoice))
        if recovery := book.recoveries.get(invoice.id):
            stop_recovery(book, recovery, Reason.MERCHANT_DECISION)


def _adds_to(counted: Charge, decline: Decline) -> bool:
    return counted.raw_decline == RawDecline() or decline.block is Block.FOR_GOOD


async def _refuse_contradiction(subscription: Subscription, report: InvoiceReport) -> None:
    records.refuse_another_biller(subscription, report.system, "subscription.external_id")
    if report.system is BillingSystem.OTHER:
        customer = await records.find_customer(subscription.organization_id, report.system, report.customer)
        if customer is None or customer.id != subscription.customer_id:
            # An erased customer has no external id any more, and the refusal should say that instead.
            await require_customer(subscription.organization_id, subscription.customer_id, "customer.external_id")
            raise invalid("customer.external_id", "That subscription belongs to another customer.")


async def _new_subscription(batch: Batch, report: InvoiceReport, is_live: bool) -> Subscription:
    customer = await records.find_customer(batch.organization.id, report.system, report.customer)
    customer = customer or await records.create_customer(batch, report)
    return await records.create_subscription(batch, customer, report, in_shadow=not is_live)


def _local(batch: Batch, report: InvoiceReport, at: datetime) -> datetime:
    """Stripe's times are real ones, which a sandbox's clock may be far from."""
    if report.system is not BillingSystem.STRIPE_BILLING:
        return at
    return min(batch.now, at if batch.organization.clock_at is None else batch.now - (batch.real_now - at))
