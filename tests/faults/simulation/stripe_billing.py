"""Stripe Billing with one subscription, as Retoma's adapter shows it. It collects an invoice once, whoever asks."""

import asyncio
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import count
from zlib import crc32

from retoma.gateways.history import Debt
from retoma.gateways.protocol import Approved, ChargeOrder, Declined, Fault, Hint, Unknown
from retoma.gateways.registry import STRIPE
from retoma.gateways.reports import (
    InvoiceList,
    InvoiceReport,
    ListedInvoice,
    ReportedAttempt,
    ReportedCard,
    ReportedCustomer,
    ReportedSubscription,
    SourceTrouble,
)
from retoma.rules.declines import RawDecline
from retoma.rules.money import Money
from retoma.rules.states import BillingSystem, FaultKind, Hold, InvoiceStatus
from tests.faults.audit.evidence import Reports
from tests.faults.gateway import entry_for, saved_card
from tests.faults.ledger import APPROVED, Attempt
from tests.faults.simulation.gateways import TIMED_OUT, Gateway
from tests.faults.simulation.machine import current_process
from tests.faults.simulation.outside import unix_time

CUSTOMER = ReportedCustomer("cus_1", "Davi Lima", "davi@example.com", gateway_customer_id="cus_1")
SUBSCRIPTION_ID = "sub_1"
PAGE_SIZE = 2
_NOT_PAYABLE = Fault(FaultKind.REJECTED, "The invoice is closed, or is being paid.")


@dataclass
class Invoice:
    id: str
    total: Money
    issued_at: datetime
    status: InvoiceStatus = InvoiceStatus.OPEN
    retry_at: datetime | None = None  # Stripe's own
    attempts: list[ReportedAttempt] = field(default_factory=list)

    @property
    def may_be_collected(self) -> bool:
        return self.status.is_payable and all(isinstance(attempt.outcome, Declined) for attempt in self.attempts)


class StripeBilling:
    def __init__(self, gateway: Gateway, spawn, card_token: str) -> None:
        self.gateway, self.gateways, self.faults, self.spawn = gateway, gateway.gateways, gateway.faults, spawn
        self.card_token, self.is_paused, self.has_ended = card_token, False, False
        self.invoices: dict[str, Invoice] = {}
        self.told, self._numbers = Reports(), count(1)

    def renew_and_fail(self, total: Money) -> Invoice:
        invoice = Invoice(f"stripe_in_{len(self.invoices)}", total, _now())
        self.invoices[invoice.id] = invoice
        self.told.collectable.add(invoice.id)
        self.collect(invoice, self.card_token, "insufficient_funds")
        return invoice

    def collect(self, invoice: Invoice, token: str, answer: str, order: ChargeOrder | None = None, sent_at: float = 0):
        """With an order, it is Retoma that asks."""
        if not invoice.may_be_collected:
            return _NOT_PAYABLE
        reference, at = f"stripe_ch_{next(self._numbers)}", unix_time()
        known_at = at + (self.gateways.processing_time() if order else 0)
        self.faults.note(f"Stripe tries {invoice.id} for {order.charge_id if order else 'someone else'}: {answer}")
        if order:
            self.gateways.ledger.record(attempt := entry_for(order, answer, sent_at, at, known_at))
        else:
            attempt = Attempt(reference, invoice.id, Debt(external_id=invoice.id), invoice.total, at, at, at)
        if answer == APPROVED:
            self.told.collected[reference] = attempt
        processing = ReportedAttempt(_now(), _card(token), Unknown("Still processing.", reference))
        outcome = Approved(reference) if answer == APPROVED else Declined(reference, RawDecline(answer))

        def end() -> None:
            invoice.attempts[-1] = ReportedAttempt(processing.at, processing.card, outcome)
            if answer == APPROVED:
                invoice.status, invoice.retry_at = InvoiceStatus.PAID, None
                self.told.collectable.remove(invoice.id)
            self.tell(Hint(invoice_id=invoice.id, invoice_failed=answer != APPROVED))

        invoice.attempts.append(processing)
        self.after(known_at - at, end)
        return invoice.attempts[-1].outcome

    def close(self, invoice: Invoice, status: InvoiceStatus) -> bool:
        if may_close := invoice.may_be_collected:
            self.faults.note(f"Stripe has {invoice.id} as {status}")
            invoice.status, invoice.retry_at = status, None
            if status.is_payable:
                self.told.written_off.add(invoice.id)
            else:
                self.told.collectable.remove(invoice.id)
                self.told.closed_at[invoice.id] = unix_time()
            if status is InvoiceStatus.VOID:
                self.told.voids.add(invoice.id)
            self.tell(Hint(invoice_id=invoice.id))
        return may_close

    def change_subscription(self, **changes) -> None:
        if not self.has_ended:
            self.faults.note(f"Stripe's subscription has {changes}")
            vars(self).update(changes)
            if self.has_ended:
                self.told.canceled_at = dict.fromkeys(self.invoices, unix_time())
            self.tell(Hint(subscription_id=SUBSCRIPTION_ID))

    def tell(self, hint: Hint) -> None:
        self.gateways.send_webhook(STRIPE, hint, 0)

    def after(self, seconds: float, happen) -> None:
        async def later() -> None:
            await asyncio.sleep(seconds)
            happen()

        self.spawn(later()) if seconds else happen()

    # What Retoma calls

    async def pay(self, invoice_id: str, order: ChargeOrder):
        def take(order):
            if refusal := self.gateway.turn_away():
                return refusal
            asked = self.invoices[invoice_id], order.card_token, self.gateways.banks_answer(), order, unix_time()
            if lateness := self.gateways.lateness(self.gateway.latest_arrival):
                self.after(lateness, lambda: self.collect(*asked))
                return TIMED_OUT
            reply = self.collect(*asked)
            if self.faults.strikes("lost reply"):
                return TIMED_OUT
            return Unknown(reply.detail) if isinstance(reply, Unknown) else reply

        return await self.gateway.send(order, take)

    async def open_invoices(self, created_since: datetime, after: str | None) -> InvoiceList:
        def page() -> InvoiceList:
            newest_first = list(reversed(self.invoices))
            rest = map(self.invoices.get, newest_first[newest_first.index(after) + 1 :] if after else newest_first)
            listed = [self._listed(invoice) for invoice in rest if invoice.status is InvoiceStatus.OPEN]
            return InvoiceList(listed[:PAGE_SIZE], len(listed) > PAGE_SIZE)

        return await self._request(page)

    async def read(self, invoice_id: str, as_of: datetime) -> InvoiceReport:
        return await self._request(lambda: self._report(self.invoices[invoice_id], as_of))

    async def last_approval(self, customer_id: str, token: str) -> datetime | None:
        attempts = (attempt for invoice in self.invoices.values() for attempt in invoice.attempts)
        times = (each.at for each in attempts if each.card.token == token and isinstance(each.outcome, Approved))
        return await self._request(lambda: max(times, default=None))

    async def mark_paid(self, invoice_id: str) -> None:
        await self._close(invoice_id, InvoiceStatus.PAID)

    async def void(self, invoice_id: str) -> None:
        await self._close(invoice_id, InvoiceStatus.VOID)

    async def mark_uncollectible(self, invoice_id: str) -> None:
        await self._close(invoice_id, InvoiceStatus.UNCOLLECTIBLE)

    async def set_card(self, subscription_id: str, token: str) -> None:
        assert self.gateway.holds(token), f"Stripe does not have {token}"
        await self._request(lambda: self.change_subscription(card_token=token))

    async def pause(self, subscription_id: str) -> None:
        await self._request(lambda: self.change_subscription(is_paused=True))

    async def resume(self, subscription_id: str) -> None:
        await self._request(lambda: self.change_subscription(is_paused=False))

    async def cancel(self, subscription_id: str) -> None:
        await self._request(lambda: self.change_subscription(has_ended=True))

    async def _close(self, invoice_id: str, status: InvoiceStatus) -> None:
        if not await self._request(lambda: self.close(self.invoices[invoice_id], status)):
            raise SourceTrouble(_NOT_PAYABLE)

    async def _request(self, carry_out):
        """Its answer may be lost once it has been carried out."""
        if current_process.get() is None:
            return carry_out()
        await self.faults.cross("before a look-up")
        if (answer := await self.gateway.answer(carry_out())) is TIMED_OUT:
            raise SourceTrouble(Fault(FaultKind.UNREACHABLE, TIMED_OUT.detail))
        return answer

    def _listed(self, invoice: Invoice) -> ListedInvoice:
        """Stripe's count of attempts leaves out those that were asked for, so they are not among the facts."""
        facts = invoice.status, invoice.retry_at, self.has_ended, self.is_paused, self.card_token
        return ListedInvoice(invoice.id, str(crc32(repr(facts).encode())), not self.has_ended)

    def _report(self, invoice: Invoice, as_of: datetime) -> InvoiceReport:
        outcomes = [attempt.outcome for attempt in invoice.attempts]
        hold = Hold.OWN_RETRY if invoice.retry_at else None
        if invoice.status.is_payable and not invoice.may_be_collected:
            hold = Hold.PAYMENT_UNDER_WAY
        is_billing = not (self.has_ended or self.is_paused)
        return InvoiceReport(
            system=BillingSystem.STRIPE_BILLING,
            as_of=as_of,
            external_id=invoice.id,
            customer=CUSTOMER,
            subscription=ReportedSubscription(SUBSCRIPTION_ID, is_canceled=self.has_ended, is_billing=is_billing),
            total=invoice.total,
            card=_card(self.card_token),
            failed_at=invoice.issued_at,
            decline=outcomes[-1].raw if isinstance(outcomes[-1], Declined) else None,
            attempts=tuple(invoice.attempts),
            issued_at=invoice.issued_at,
            status=invoice.status,
            has_failed=not self.has_ended,
            payment_ids=tuple(outcome.reference for outcome in outcomes if isinstance(outcome, Approved)),
            hold=hold,
            retry_at=invoice.retry_at,
            digest=self._listed(invoice).digest,
        )


def _card(token: str) -> ReportedCard:
    return ReportedCard(STRIPE, token, saved_card(token))


def _now() -> datetime:
    return datetime.fromtimestamp(unix_time(), UTC)
