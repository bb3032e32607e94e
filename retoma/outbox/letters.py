"""Turns queued notifications into letters, from how things stand at the moment of sending."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from retoma.accounts.links import Link, link_url, new_link
from retoma.accounts.policies import current_version, policy_of
from retoma.accounts.wordings import Wordings, wordings_of
from retoma.outbox.personal_data import ERASED
from retoma.rules.language import Language, language_of, parse_locale, spoken_locale
from retoma.rules.letter import Letter, RenderedLetter
from retoma.rules.lifecycle import EXPIRING_CARD_LINK_LIFETIME, LINK_LIFETIME, link_for_invoice, may_update_card
from retoma.rules.money import Money
from retoma.rules.states import BillingSystem, LinkKind, NotificationKind, RecoveryStatus, SubscriptionStatus
from retoma.rules.wording import Wording, checked_wording
from retoma.services import Services
from retoma.store import rows
from retoma.store.models import (
    Customer,
    Invoice,
    Notification,
    Organization,
    PaymentMethod,
    PixCode,
    Recovery,
    Subscription,
)
from retoma.store.models.pix import PIX_READ_TIMEOUT

Kind = NotificationKind

_STRIPE_READINGS = """
    SELECT invoice_id, as_of FROM external_invoice AS link
    JOIN billing_source AS source ON source.organization_id = link.organization_id AND source.system = link.system
    WHERE link.system = 'STRIPE_BILLING' AND invoice_id IN ?"""

_UNRESOLVED_PIX_CODES = "customer_id IN ? AND poll_at IS NOT NULL AND text IS NOT NULL AND NOT has_lapsed"
MAX_PIX_READ_AGE = timedelta(seconds=10)  # twice the interval at which a held email is checked


@dataclass(slots=True)
class Matter:
    """A notification, and the records that it is about."""

    notification: Notification
    customer: Customer
    subscription: Subscription | None
    invoice: Invoice | None
    recovery: Recovery | None
    card: PaymentMethod | None
    is_being_charged: bool
    stripe_read_at: datetime | None  # if Stripe bills the invoice: when it was last read there
    pix_codes: list[PixCode]  # unresolved ones whose payment would make the email wrong


async def load_matters(notifications: Sequence[Notification]) -> list[Matter]:
    customers = await rows.select_by_id(Customer, (item.customer_id for item in notifications))
    subscriptions = await rows.select_by_id(Subscription, (item.subscription_id for item in notifications))
    cards = await rows.select_by_id(PaymentMethod, (item.payment_method_id for item in notifications))
    invoice_ids = {item.invoice_id for item in notifications if item.invoice_id}
    # Read before the invoices: a charge approved in between is then seen as pending, or its invoice as paid.
    pending = await rows.query(
        "SELECT invoice_id FROM charge WHERE status = 'PENDING' AND invoice_id IN ?", invoice_ids
    )
    pix_codes = await _load_pix_codes(customers.keys())
    suspended_ids = {item.id for item in subscriptions.values() if item.status is SubscriptionStatus.UNPAID}
    has_stripes = any(item.billed_by is BillingSystem.STRIPE_BILLING for item in subscriptions.values())
    readings = await rows.query(_STRIPE_READINGS, invoice_ids) if has_stripes else ()
    read_at = {invoice_id: rows.instant(as_of) for invoice_id, as_of in readings}
    invoices = await rows.select_by_id(Invoice, invoice_ids)
    being_charged = {row[0] for row in pending} | {invoice.id for invoice in invoices.values() if invoice.owed_charge}
    recoveries = {item.invoice_id: item for item in await rows.select(Recovery, "invoice_id IN ?", invoice_ids)}
    return [
        Matter(
            item,
            customers[item.customer_id],
            subscriptions.get(item.subscription_id or ""),
            invoices.get(item.invoice_id or ""),
            recoveries.get(item.invoice_id or ""),
            cards.get(item.payment_method_id or ""),
            item.invoice_id in being_charged,
            read_at.get(item.invoice_id or ""),
            # Paying any of its invoices reactivates a suspended subscription.
            pix_codes[item.subscription_id if item.subscription_id in suspended_ids else item.invoice_id],
        )
        for item in notifications
    ]


async def _load_pix_codes(customer_ids: Collection[str]) -> dict[str | None, list[PixCode]]:
    """The unresolved codes of payable invoices, by invoice id and by subscription id."""
    codes = await rows.select(PixCode, _UNRESOLVED_PIX_CODES, customer_ids)
    invoices = await rows.select_by_id(Invoice, (code.invoice_id for code in codes)) if codes else {}
    codes_by_id: dict[str | None, list[PixCode]] = defaultdict(list)
    for code in codes:
        if (invoice := invoices[code.invoice_id]).status.is_payable:
            for record_id in filter(None, (invoice.id, invoice.subscription_id)):
                codes_by_id[record_id].append(code)
    return codes_by_id


def has_unread_pix(matter: Matter, real_now: datetime) -> bool:
    return any(
        real_now < code.live_until + PIX_READ_TIMEOUT
        and (code.unpaid_at is None or real_now - code.unpaid_at > MAX_PIX_READ_AGE)
        for code in matter.pix_codes
    )


def reason_to_drop(matter: Matter) -> str | None:
    kind, invoice, recovery = matter.notification.kind, matter.invoice, matter.recovery
    if matter.subscription and matter.subscription.in_shadow:
        return "Retoma is leaving the subscription alone."
    if not matter.customer.email:
        return "The customer has no e-mail address."
    if matter.customer.erased_at is not None:
        return ERASED
    if invoice and not invoice.status.is_payable:
        return "The invoice has been paid or voided."
    if kind is Kind.CANCELED and matter.subscription and matter.subscription.status is not SubscriptionStatus.CANCELED:
        return "The subscription is no longer canceled."
    if (subscription := matter.subscription) is None or kind is Kind.CANCELED or (kind is Kind.NEW_LINK and invoice):
        return None
    if subscription.status is SubscriptionStatus.CANCELED:
        return "The subscription has been cancelled."
    if recovery and recovery.status is RecoveryStatus.STOPPED and matter.notification.charge_id is None:
        return "The recovery has been stopped."
    if kind is Kind.SUSPENDED and subscription.status is not SubscriptionStatus.UNPAID:
        return "The subscription is no longer suspended."
    if kind is Kind.CARD_NEEDED and recovery and recovery.status is RecoveryStatus.RETRYING:
        # A decline code marks a request about a card that is usable, but has reached its network's limit.
        request = matter.notification
        if request.decline_code is None or request.payment_method_id != subscription.payment_method_id:
            return "There is a usable card now."
    if invoice is None and not may_update_card(subscription.link_status):
        return "The subscription has been suspended."
    if kind is Kind.CARD_EXPIRING and subscription.payment_method_id != matter.notification.payment_method_id:
        return "The card has been replaced."
    if kind is Kind.CARD_EXPIRING and not subscription.status.is_live:
        return "The subscription has ended."
    return None


def compose(services: Services, organization: Organization, wordings: Wordings, matter: Matter) -> Letter:
    notification, invoice, card = matter.notification, matter.invoice, matter.card
    locale = spoken_locale(matter.customer.locale, organization.locale)
    link = _link(services, organization, matter)
    priced, status = invoice or matter.subscription, matter.subscription and matter.subscription.status
    will_retry = matter.recovery is not None and matter.recovery.status is RecoveryStatus.RETRYING
    return Letter(
        kind=notification.kind,
        locale=locale,
        zone=organization.zone,
        branding=organization.branding,
        wording=wordings.get((notification.kind, language_of(locale))),
        customer_name=matter.customer.name,
        description=priced and priced.description,
        amount=invoice and invoice.money,
        decline_code=notification.decline_code,
        next_attempt_at=invoice.next_payment_attempt if invoice and will_retry else None,
        card_brand=card and card.brand,
        card_last4=card and card.last4,
        card_exp_month=card and card.exp_month,
        card_exp_year=card and card.exp_year,
        suspended=status is SubscriptionStatus.UNPAID,
        expired=status is not None and status.is_final,
        has_subscription=matter.subscription is not None,
        link_url=link and link_url(services, link),
        link_kind=link and link.kind,
        link_expires_at=link and link.expires_at,
    )


def _link(services: Services, organization: Organization, matter: Matter) -> Link | None:
    notification, subscription, invoice = matter.notification, matter.subscription, matter.invoice
    kind = notification.link_kind
    if kind and invoice and subscription:
        kind = link_for_invoice(kind, subscription.link_status, invoice.status)
    target = subscription if kind is LinkKind.PORTAL else invoice
    if kind is None or target is None:
        return None
    if notification.kind is Kind.CARD_EXPIRING:
        return Link(target.id, services.now(organization) + EXPIRING_CARD_LINK_LIFETIME)
    return new_link(services, organization, target.id, matter.recovery)


async def preview_email(
    services: Services,
    organization: Organization,
    kind: NotificationKind,
    locale: str | None = None,
    wording: Wording | None = None,
) -> RenderedLetter:
    """The e-mail with sample data: in the wording given, else in the one that is saved."""
    locale = spoken_locale(locale and parse_locale(locale), organization.locale)
    language, now = language_of(locale), services.now(organization)
    saved = (await wordings_of(organization.id)).get((kind, language))
    wording = checked_wording(kind, wording) if wording else saved
    letter = Letter(kind, locale, organization.zone, organization.branding, wording, "Ana Souza")
    if kind is not Kind.CARD_NEEDED:
        letter = replace(letter, card_brand="visa", card_last4="4242", card_exp_month=now.month, card_exp_year=now.year)
    if kind is not Kind.CARD_EXPIRING:
        letter = replace(letter, amount=Money(4990, "BRL" if language is Language.PORTUGUESE else "USD"))
    if kind in (Kind.PAYMENT_FAILED, Kind.SUSPENDED, Kind.CANCELED):
        letter = replace(letter, decline_code="insufficient_funds", suspended=kind is Kind.SUSPENDED)
    if kind in (Kind.PAYMENT_FAILED, Kind.REMINDER):
        letter = replace(letter, next_attempt_at=now + timedelta(days=2))
    if kind is not Kind.CANCELED:
        link_kind = policy_of(await current_version(organization)).link_destination
        link_kind = {Kind.SUSPENDED: LinkKind.HOSTED_INVOICE, Kind.CARD_EXPIRING: LinkKind.PORTAL}.get(kind, link_kind)
        letter = replace(letter, link_url=services.base_url, link_kind=link_kind, link_expires_at=now + LINK_LIFETIME)
    return services.render(letter)
