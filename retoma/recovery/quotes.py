"""What a subscription owes, and which part of it a payment through a link charges."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from hashlib import sha256

from retoma.accounts.links import Link
from retoma.recovery.book import Book
from retoma.recovery.transitions import period_after
from retoma.rules.money import Money
from retoma.rules.states import ChargeOrigin, CollectionMethod, InvoiceStatus, LinkKind
from retoma.store.models import Invoice


@dataclass(frozen=True, slots=True)
class Line:
    amount: Money
    description: str | None
    period_start: datetime | None
    period_end: datetime | None
    invoice_id: str | None = None  # None for a period that has no invoice yet
    is_pending: bool = False  # the gateway has a charge for it
    is_scheduled: bool = False  # it is charged as soon as possible, with no action by the subscriber


@dataclass(frozen=True, slots=True)
class Quote:
    """All that one card submission charges, in order."""

    invoice_lines: list[Line]  # charged to the submitted card
    renewal_lines: list[Line]  # then charged to the subscription's card

    @property
    def lines(self) -> list[Line]:
        return [*self.invoice_lines, *self.renewal_lines]

    @property
    def key(self) -> str:
        """Changes whenever the charges would, so that a stale page cannot pay what it did not show."""
        if not self.invoice_lines:
            return "nothing"
        first_id, *other_ids = (line.invoice_id or "" for line in self.invoice_lines)
        parts = [first_id, *(f"{total.minor}{total.currency}" for total in sum_lines(self.lines))]
        if other_ids:
            parts.append(sha256(" ".join(other_ids).encode()).hexdigest()[:16])
        return " ".join(parts)


def invoice_to_pay(book: Book, target_id: str) -> Invoice | None:
    if Link.kind_of(target_id) is LinkKind.HOSTED_INVOICE:
        return book.invoice(target_id)
    return next(iter(_open_invoices(book)), None)


def list_invoices_to_charge(book: Book, target_id: str) -> list[Invoice]:
    """A hosted page charges its invoice. The portal charges the oldest open one, then the other failed ones."""
    first = invoice_to_pay(book, target_id)
    if first is None or not first.status.is_payable:
        return []
    if Link.kind_of(target_id) is LinkKind.HOSTED_INVOICE:
        return [first]
    return [invoice for invoice in _open_invoices(book) if invoice is first or _has_failed(book, invoice)]


def build_quote(book: Book, invoices: Sequence[Invoice]) -> Quote:
    """Paying `invoices` also releases the queued and held renewals, unless another invoice stays in recovery."""
    lines = [_build_line(book, invoice) for invoice in invoices]
    invoice_ids, recovery = {invoice.id for invoice in invoices}, book.active_recovery
    if not invoices or (recovery is not None and recovery.invoice_id not in invoice_ids):
        return Quote(lines, [])
    queued = [_build_line(book, invoice) for invoice in book.queue if invoice.id not in invoice_ids]
    return Quote(lines, [*queued, *_held_renewals(book)])


def list_unpaid_lines(book: Book) -> list[Line]:
    """Every payable invoice, however it is collected, and every period that has begun without one."""
    invoices = [_build_line(book, invoice) for invoice in book.invoices if invoice.status.is_payable]
    return [*invoices, *_held_renewals(book)]


def sum_lines(lines: Iterable[Line]) -> list[Money]:
    """One total for each currency: a subscription's price can change currency while an invoice is open."""
    minor: Counter[str] = Counter()
    for line in lines:
        minor[line.amount.currency] += line.amount.minor
    return [Money(total, currency) for currency, total in minor.items()]


def _open_invoices(book: Book) -> list[Invoice]:
    """An invoice that was sent to be paid some other way is not a card swap's to charge."""
    return [
        invoice
        for invoice in book.invoices
        if invoice.status is InvoiceStatus.OPEN and invoice.collection_method is CollectionMethod.AUTOMATIC
    ]


def _has_failed(book: Book, invoice: Invoice) -> bool:
    return not invoice.is_queued and (invoice.id in book.recoveries or invoice.attempt_count > 0)


def _build_line(book: Book, invoice: Invoice) -> Line:
    is_next_in_queue = invoice.is_queued and book.active_recovery is None and book.usable_card is not None
    return Line(
        invoice.money,
        invoice.description,
        invoice.period_start,
        invoice.period_end,
        invoice.id,
        is_pending=book.pending is not None and book.pending.invoice_id == invoice.id,
        is_scheduled=invoice.owed_charge is ChargeOrigin.PORTAL or is_next_in_queue,
    )


def _held_renewals(book: Book) -> list[Line]:
    """Periods that have begun but have no invoice yet."""
    lines: list[Line] = []
    if (subscription := book.subscription) is not None:
        start, ends_at = subscription.next_renewal_at, subscription.ends_at
        while start is not None and start <= book.batch.now and (ends_at is None or start < ends_at):
            end = period_after(subscription, start, book)
            lines.append(Line(subscription.get_period_price(start), subscription.description, start, end))
            start = end
    return lines
