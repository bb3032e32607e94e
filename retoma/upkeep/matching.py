"""Recording each found payment on the invoice that it was for. What is not certain is left to the merchant."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from retoma.billing.billed_again import name_those_billed_again
from retoma.recovery.book import Batch, Book, load_books
from retoma.recovery.closing import commit
from retoma.recovery.due_work import invoice_period
from retoma.recovery.external.closures import is_only_marked_paid
from retoma.recovery.external.records import subject
from retoma.recovery.external.takeover import Links, load_links
from retoma.recovery.pix_offers import LIFETIME
from retoma.recovery.transitions import period_after, take_payment
from retoma.rules.lifecycle import ending_of
from retoma.rules.states import Doubt, FoundPaymentState, PaymentPath, SubscriptionStatus
from retoma.services import Services
from retoma.store import rows
from retoma.store.lookup import lock_organization
from retoma.store.models import EarlyClosure, ExternalInvoice, FoundPayment, Invoice, PixCode, Subscription
from retoma.store.models.base import by_id
from retoma.store.transactions import atomic
from retoma.upkeep.holds import update_holds

BATCH_SIZE = 200

_NEW = f"organization_id = ? AND state = 'NEW' ORDER BY subscription_id, period_start, id LIMIT {BATCH_SIZE}"


def is_pix(payment: FoundPayment) -> bool:
    return payment.attempt_id.startswith(f"{PixCode.prefix}_")


@atomic
async def match_batch(services: Services, organization_id: str) -> bool:
    """False if no payment was left to match."""
    batch = Batch.of(services, await lock_organization(organization_id))
    if not (payments := batch.changes.watch(await rows.select(FoundPayment, _NEW, organization_id))):
        return False
    invoices = await _invoices_of(organization_id, payments)
    named = {item.subscription_id for item in payments} | {item.subscription_id for item in invoices.values()}
    ids = set(filter(None, named))
    subscriptions = await rows.select(Subscription, "organization_id = ? AND id IN ?", organization_id, ids, lock=True)
    books = await load_books(batch, subscriptions, by_id(invoices.values()).keys())
    book_of = {book.subscription.id if book.subscription else book.invoices[0].id: book for book in books}
    links = await load_links(batch.changes, [subscription.id for subscription in subscriptions])
    only_marked = await _only_marked_paid(organization_id, books, links)
    for payment in payments:
        if known := invoices.get(payment.id):
            book = book_of[known.subscription_id or known.id]
            if payment.is_paid and known.id in only_marked:
                only_marked.remove(known.id)
                _match_to_a_mark(payment, book, known.id)
            else:
                _match(payment, book, book.invoice(known.id), links)
        elif payment.period_start and (its := book_of.get(payment.subscription_id or "")) and not _is_external(its):
            _match(payment, its, None, links)
        else:
            _match(payment, None, None, links)
    await _expect_reports(batch, payments)
    await name_those_billed_again(organization_id, [payment for payment in payments if not payment.customer_id])
    await commit(batch)
    await update_holds(batch, payments)
    return True


async def _invoices_of(organization_id: str, payments: Sequence[FoundPayment]) -> dict[str, Invoice]:
    """By payment, those that the database has: under the same id, or made again for the same debt."""
    renewals = {(item.subscription_id, item.period_start) for item in payments if item.period_start}
    told, external = {item.told_invoice_id for item in payments}, {item.external_id or "" for item in payments}
    invoices = await rows.select(Invoice, "id IN ?", told)
    invoices += await rows.select(Invoice, "organization_id = ? AND external_id IN ?", organization_id, external)
    if renewals:
        subscription_ids, earliest = {key or "" for key, _ in renewals}, min(start for _, start in renewals)
        invoices += await rows.select(Invoice, "subscription_id IN ? AND period_start >= ?", subscription_ids, earliest)
    own = by_id(invoice for invoice in invoices if invoice.organization_id == organization_id)
    by_external_id = {item.external_id: item for item in own.values() if item.external_id}
    by_period = {(item.subscription_id, item.period_start): item for item in own.values() if item.period_start}

    def invoice_of(payment: FoundPayment) -> Invoice | None:
        if named := own.get(payment.told_invoice_id) or by_external_id.get(payment.external_id or ""):
            return named
        invoice = by_period.get((payment.subscription_id, payment.period_start)) if payment.period_start else None
        return None if invoice and invoice.external_id and payment.external_id else invoice  # a period may have two

    return {payment.id: invoice for payment in payments if (invoice := invoice_of(payment))}


async def _only_marked_paid(organization_id: str, books: Sequence[Book], links: Links) -> set[str]:
    """Invoices that the merchant has marked paid, and on which no found payment has been recorded."""
    invoices = (invoice for book in books for invoice in book.invoices if invoice.id not in links)
    if not (ids := {invoice.id for invoice in invoices if invoice.paid_via is PaymentPath.ELSEWHERE}):
        return ids
    recorded = "SELECT invoice_id FROM found_payment WHERE organization_id = ? AND invoice_id IN ?"
    return ids - {invoice_id for (invoice_id,) in await rows.query(recorded, organization_id, ids)}


def _match_to_a_mark(payment: FoundPayment, book: Book, invoice_id: str) -> None:
    """No overpayment: the merchant may have seen this one at the gateway, and would then refund the only payment."""
    payment.customer_id, payment.other_payer_ids, payment.invoice_id = book.customer.id, None, invoice_id
    payment.forget_payer()
    payment.state, payment.doubt = FoundPaymentState.IN_DOUBT, Doubt.MARKED_PAID


def _is_external(book: Book) -> bool:
    return book.subscription is not None and book.subscription.billed_by is not None


def _match(payment: FoundPayment, book: Book | None, invoice: Invoice | None, links: Links) -> None:
    payment.customer_id, payment.other_payer_ids = book.customer.id if book else None, None
    if not payment.is_paid:
        payment.state, payment.ask_at = FoundPaymentState.UNDER_WAY, payment.created_at
        return
    if book is None:
        payment.doubt = Doubt.UNKNOWN_INVOICE
    elif invoice := invoice or _renewal_again(book, payment.period_start):
        payment.invoice_id, payment.doubt = invoice.id, _doubt(payment, book, invoice)
        payment.forget_payer()
        paid_at = _paid_at(payment, book.batch.now)
        stopped_as = _stopped_as(payment, book, paid_at)
        _take(payment, book, invoice, links.get(invoice.id), paid_at)
        if stopped_as and _bills_too_much(book, stopped_as, paid_at):
            payment.doubt = Doubt.BILLING_HAD_STOPPED  # before any other: unseen, it leads to a charge
    else:
        payment.doubt = Doubt.UNKNOWN_PERIOD
    payment.state = FoundPaymentState.IN_DOUBT if payment.doubt else FoundPaymentState.RECORDED


def _take(payment: FoundPayment, book: Book, invoice: Invoice, link: ExternalInvoice | None, paid_at: datetime) -> None:
    """The system that bills the invoice may report the same payment, before or after. It counts once."""
    book.batch.collected.add(invoice.id)
    if link is not None:
        names = {payment.attempt_id, payment.reference}
        is_counted = not names.isdisjoint(link.payment_ids) or is_only_marked_paid(invoice, link)
        link.payment_ids = sorted(names.union(link.payment_ids))
        if is_counted:
            return
    path = PaymentPath.PIX if is_pix(payment) else PaymentPath.ELSEWHERE
    take_payment(book, invoice, path, payment.amount_minor, paid_at)


def _paid_at(payment: FoundPayment, now: datetime) -> datetime:
    """At the latest: the gateway lists a Pix by when its code was made."""
    begun_at = payment.paid_from or now
    return max(begun_at, min(begun_at + LIFETIME, now)) if is_pix(payment) else begun_at


def _stopped_as(payment: FoundPayment, book: Book, paid_at: datetime) -> SubscriptionStatus | None:
    """What the subscription had become. A Pix code's tags cannot tell of a window that ended after it was made."""
    recovery, subscription = book.active_recovery, book.subscription
    if payment.stopped_as or not is_pix(payment) or recovery is None or subscription is None:
        return payment.stopped_as
    ending = ending_of(book.policy.final_action, subscription.status)
    return ending.subscription if ending.stops_billing and recovery.ends_at < paid_at else None


def _bills_too_much(book: Book, stopped_as: SubscriptionStatus, paid_at: datetime) -> bool:
    """A suspended subscriber is charged again only for periods that begin after paying, and a cancelled one never."""
    starts = [invoice.period_start or invoice.created_at for invoice in _to_collect(book)]
    if book.subscription and (renewal_at := book.subscription.next_renewal_at):
        starts.append(renewal_at)
    return any(stopped_as.is_final or start <= paid_at for start in starts)


def _to_collect(book: Book) -> list[Invoice]:
    return [invoice for invoice in book.invoices if invoice.is_queued or book.active_recovery_of(invoice)]


def _renewal_again(book: Book, start: datetime | None) -> Invoice | None:
    """The period was invoiced once, so it is invoiced now, even if a recovery would hold it back."""
    subscription = book.subscription
    if subscription is None or start is None or subscription.pending_import_id:
        return None
    # A hold may have kept periods uninvoiced past the end date. They are still going to be billed.
    is_still_billed = subscription.next_renewal_at and subscription.ends_at and start < subscription.ends_at
    if subscription.status.is_final and not is_still_billed:
        return None
    if made := next((invoice for invoice in book.invoices if invoice.period_start == start), None):
        return made
    is_billing_date = period_after(subscription, start - timedelta.resolution, book) == start
    if not is_billing_date and start != subscription.next_period_at:
        return None
    while (earlier := subscription.next_period_at) and earlier < start:
        subscription.next_period_at = invoice_period(book, subscription, earlier).period_end
    invoice = invoice_period(book, subscription, start)
    if subscription.next_period_at == start:
        subscription.next_period_at = invoice.period_end
    return invoice


def _doubt(payment: FoundPayment, book: Book, invoice: Invoice) -> Doubt | None:
    if payment.money != invoice.money:
        return Doubt.OTHER_AMOUNT
    start = invoice.period_start
    if start and any(other.period_start and other.period_start < start for other in _to_collect(book)):
        return Doubt.EARLIER_UNPAID
    return None


async def _expect_reports(batch: Batch, payments: Sequence[FoundPayment]) -> None:
    """Another system may report the failure of such an invoice again. It is then known to be paid."""
    organization_id = batch.organization.id
    unplaced = [
        (subject(Invoice, payment.external_id), payment)
        for payment in payments
        if payment.external_id and payment.doubt is Doubt.UNKNOWN_INVOICE
    ]
    subjects = {name for name, _ in unplaced}
    closures = await rows.select(EarlyClosure, "organization_id = ? AND subject IN ?", organization_id, subjects)
    told = {(closure.subject, closure.payment_id) for closure in closures}
    for name, payment in unplaced:
        if told.isdisjoint({(name, payment.attempt_id), (name, payment.reference)}):
            values = {"subject": name, "payment_id": payment.attempt_id, "created_at": batch.real_now}
            batch.changes.add(EarlyClosure.new(organization_id=organization_id, **values))
