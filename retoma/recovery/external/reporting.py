"""What any billing system tells Retoma through the API. Each report is safe to repeat, and to send out of order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from retoma.billing.cards import parse_token
from retoma.gateways.protocol import Declined
from retoma.gateways.registry import look_at_card
from retoma.gateways.reports import InvoiceReport, ReportedAttempt, ReportedCard, ReportedCustomer, ReportedSubscription
from retoma.recovery.book import Batch, begin_batch, load_books
from retoma.recovery.closing import commit
from retoma.recovery.external import closures, records
from retoma.recovery.external.mirror import mirror
from retoma.recovery.external.reactivation import has_renewal_after
from retoma.recovery.external.reasons import ReportReason
from retoma.recovery.external.takeover import load_links, take_over
from retoma.rules.calendar import parse_instant
from retoma.rules.declines import RawDecline
from retoma.rules.language import parse_locale
from retoma.rules.money import Money
from retoma.rules.refusal import Refusal, invalid
from retoma.rules.reports import MAX_CLOCK_SKEW
from retoma.rules.states import BillingSystem, CollectionMethod, InvoiceKind, SubscriptionStatus
from retoma.rules.tax_ids import parse_tax_id
from retoma.rules.text import parse_email, parse_line, parse_optional_line
from retoma.services import Services
from retoma.store import rows
from retoma.store.lookup import require
from retoma.store.models import Customer, EarlyClosure, Invoice, Organization, Subscription
from retoma.store.models.base import Owned
from retoma.store.transactions import atomic

MAX_EARLIER_ATTEMPTS = 100
MAX_CODE_LENGTH = 64
SYSTEM = BillingSystem.OTHER


@dataclass(frozen=True, slots=True)
class Failure:
    external_id: str
    customer: ReportedCustomer
    subscription: ReportedSubscription
    total: Money
    failed_at: datetime
    card_token: str | None = None
    decline: RawDecline | None = None
    earlier_attempts: Sequence[datetime] = ()  # on the same card
    kind: InvoiceKind = InvoiceKind.RENEWAL
    collection_method: CollectionMethod = CollectionMethod.AUTOMATIC
    period_start: datetime | None = None
    period_end: datetime | None = None


@dataclass(frozen=True, slots=True)
class ReportResult[R]:
    record: R | None
    reason: ReportReason | None = None


async def report_failure(services: Services, organization: Organization, failure: Failure) -> ReportResult[Invoice]:
    report = _checked_report(failure, services.now(organization))
    earlier = _checked_earlier_attempts(failure, report.failed_at)
    if failure.card_token is not None:
        card = await _read_card(services, organization, report.customer, parse_token(failure.card_token, "card_token"))
        declines = dict.fromkeys(earlier, RawDecline()) | {report.failed_at: report.decline or RawDecline()}
        attempts = tuple(ReportedAttempt(at, card, Declined(None, raw)) for at, raw in declines.items())
        owner = report.customer.gateway_customer_id or (card.saved.customer_reference if card.saved else None)
        report = replace(
            report, card=card, attempts=attempts, customer=replace(report.customer, gateway_customer_id=owner)
        )
    mirrored = await mirror(services, organization.id, replace(report, issued_at=min([report.failed_at, *earlier])))
    services.wake(organization.id)
    return ReportResult(mirrored.invoice, mirrored.reason)


async def report_payment(
    services: Services, organization_id: str, external_id: str, payment_id: str
) -> ReportResult[Invoice]:
    """No record if its failure has not been reported. Should that come later, the invoice is paid from the start."""
    return await _close(services, organization_id, external_id, parse_line(payment_id, "payment_id"))


async def report_void(services: Services, organization_id: str, external_id: str) -> ReportResult[Invoice]:
    return await _close(services, organization_id, external_id, None)


@atomic
async def report_cancellation(
    services: Services, organization_id: str, external_id: str, canceled_at: datetime | None = None
) -> ReportResult[Subscription]:
    """With no `canceled_at`, a repeat cannot be told from a new cancellation, and counts as one."""
    batch, external_id = await begin_batch(services, organization_id), parse_line(external_id, "external_id")
    canceled_at = canceled_at and _parse_past_instant(canceled_at, "canceled_at", batch.now)
    await records.lock_subjects(organization_id, [records.subject(Subscription, external_id)])
    subscription = await records.by_external_id(Subscription, organization_id, external_id, lock=True)
    if subscription is None:
        await _remember(batch, Subscription, external_id, None, canceled_at or batch.now)
        return ReportResult(None, ReportReason.UNKNOWN_SUBSCRIPTION)
    records.refuse_another_biller(subscription, SYSTEM, "external_id")
    is_canceled = subscription.status is SubscriptionStatus.CANCELED
    if canceled_at is not None and not is_canceled and await has_renewal_after(subscription, canceled_at):
        return ReportResult(subscription, ReportReason.BILLED_AFTER_CANCELLATION)
    [book] = await load_books(batch, [subscription])
    closures.follow_cancellation(book, subscription, canceled_at or batch.now)
    take_over(book, subscription, await load_links(batch.changes, [subscription.id]))
    await commit(batch)
    return ReportResult(subscription)


@atomic
async def _close(
    services: Services, organization_id: str, external_id: str, payment_id: str | None
) -> ReportResult[Invoice]:
    batch, external_id = await begin_batch(services, organization_id), parse_line(external_id, "external_id")
    await records.lock_subjects(organization_id, [records.subject(Invoice, external_id)])
    found = await records.by_external_id(Invoice, organization_id, external_id)
    if found is None:
        await _remember(batch, Invoice, external_id, payment_id)
        return ReportResult(None, ReportReason.UNKNOWN_INVOICE)
    if found.subscription_id is None:
        raise invalid("external_id", f"The invoice {external_id!r} is billed by Retoma.")
    subscription = await require(Subscription, organization_id, found.subscription_id, lock=True)
    records.refuse_another_biller(subscription, SYSTEM, "external_id")
    [book] = await load_books(batch, [subscription], [found.id])
    invoice, links = book.invoice(found.id), await load_links(batch.changes, [subscription.id])
    if payment_id is None:
        closures.follow_void(book, invoice, links[invoice.id])
    else:
        await closures.follow_payment(book, invoice, links[invoice.id], payment_id)
    take_over(book, subscription, links)
    await commit(batch)
    return ReportResult(invoice)


async def _remember(
    batch: Batch, model: type[Owned], external_id: str, payment_id: str | None, occurred_at: datetime | None = None
) -> None:
    """For a record that Retoma has not heard of: the report of its failure may still be on its way."""
    organization_id, subject = batch.organization.id, records.subject(model, external_id)
    earlier = await rows.select(EarlyClosure, "organization_id = ? AND subject = ?", organization_id, subject)
    if payment_id not in (told := [closure.payment_id for closure in earlier]):
        if payment_id is not None:
            closures.refuse_one_payment_more(list(filter(None, told)))
        values = {
            "subject": subject,
            "payment_id": payment_id,
            "occurred_at": occurred_at,
            "created_at": batch.real_now,
        }
        await rows.insert([EarlyClosure.new(organization_id=organization_id, **values)])
    elif occurred_at is not None and occurred_at > earlier[0].closed_at:
        earlier[0].occurred_at = occurred_at
        await rows.update(earlier, ("occurred_at",))


async def _read_card(
    services: Services, organization: Organization, told: ReportedCustomer, token: str
) -> ReportedCard:
    customer = await records.find_customer(organization.id, SYSTEM, told)
    if customer and (known := await records.find_card(customer.id, token)):
        return ReportedCard(known.gateway, token, None)
    gateway = services.gateways.line(organization).gateway
    owner = (customer.gateway_customer_id if customer else None) or told.gateway_customer_id
    try:
        saved = await look_at_card(gateway, token, customer.id if customer else "", owner)
    except Refusal as refusal:
        refusal.field = refusal.field and "card_token"
        raise
    if owner is None and saved.customer_reference is not None:
        owners = await Customer.filter(organization_id=organization.id, gateway_customer_id=saved.customer_reference)
        if any(other.external_id != told.external_id for other in owners):
            raise invalid("card_token", "That card belongs to another customer.")
    return ReportedCard(gateway.name, token, saved)


def _parse_past_instant(value: datetime, field: str, now: datetime) -> datetime:
    if (instant := parse_instant(value, field)) > now + MAX_CLOCK_SKEW:
        raise invalid(field, f"The time must not be in the future. It is now {now.isoformat(timespec='seconds')}.")
    return instant


def _checked_report(failure: Failure, now: datetime) -> InvoiceReport:
    failed_at = _parse_past_instant(failure.failed_at, "failed_at", now)
    start = failure.period_start and parse_instant(failure.period_start, "period_start")
    end = failure.period_end and parse_instant(failure.period_end, "period_end")
    if (start is None) != (end is None) or (start and end and end <= start):
        raise invalid("period_end", "Give both the start of the period and a later end, or neither.")
    subscription = replace(
        failure.subscription,
        external_id=parse_line(failure.subscription.external_id, "subscription.external_id"),
        description=parse_optional_line(failure.subscription.description, "subscription.description"),
    )
    return InvoiceReport(
        system=SYSTEM,
        as_of=failed_at,
        external_id=parse_line(failure.external_id, "external_id"),
        customer=_checked_customer(failure.customer),
        subscription=subscription,
        total=failure.total,
        card=None,
        failed_at=failed_at,
        decline=failure.decline and _checked_decline(failure.decline),
        attempts=(),
        issued_at=failed_at,
        period_start=start,
        period_end=end,
        kind=failure.kind,
        collection_method=failure.collection_method,
    )


def _checked_customer(told: ReportedCustomer) -> ReportedCustomer:
    return ReportedCustomer(
        parse_line(told.external_id, "customer.external_id"),
        parse_line(told.name, "customer.name"),
        parse_email(told.email, "customer.email"),
        parse_locale(told.locale, "customer.locale") if told.locale else None,
        parse_tax_id(told.tax_id, "customer.tax_id") if told.tax_id else None,
        parse_optional_line(told.gateway_customer_id, "customer.gateway_customer_id"),
    )


def _checked_decline(raw: RawDecline) -> RawDecline:
    names = ("code", "network_code", "network_advice", "gateway_advice")
    return RawDecline(*(parse_optional_line(getattr(raw, n), f"decline.{n}", MAX_CODE_LENGTH) for n in names))


def _checked_earlier_attempts(failure: Failure, failed_at: datetime) -> list[datetime]:
    field = "earlier_attempts"
    if len(failure.earlier_attempts) > MAX_EARLIER_ATTEMPTS:
        raise invalid(field, f"Give at most {MAX_EARLIER_ATTEMPTS} earlier attempts.")
    earlier = sorted({parse_instant(at, field) for at in failure.earlier_attempts})
    if earlier and earlier[-1] > failed_at:
        raise invalid(field, "No earlier attempt can come after the failure that is reported.")
    return earlier
