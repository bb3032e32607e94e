"""What a subscriber's link shows. Reading it changes nothing."""

from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto

from retoma.accounts.links import Link, read_link
from retoma.gateways.protocol import Gateway
from retoma.recovery.book import Batch, Book, invoice_book, subscription_book
from retoma.recovery.card_replacement import is_chargeable, load_replaceable_books
from retoma.recovery.decline_notices import will_email_decline
from retoma.recovery.pausing import why_nobody_may_pay
from retoma.recovery.quotes import Line, Quote, build_quote, invoice_to_pay, list_invoices_to_charge, list_unpaid_lines
from retoma.recovery.transitions import period_after
from retoma.rules.language import spoken_locale
from retoma.rules.lifecycle import may_update_card
from retoma.rules.states import LinkKind, RecoveryStatus, SubscriptionStatus
from retoma.services import Services
from retoma.store import rows
from retoma.store.lookup import load_organization
from retoma.store.models import Charge, Customer, Invoice, Organization, PaymentMethod, Subscription


class LinkState(Enum):
    OPEN = auto()  # it takes a card
    EXPIRED = auto()
    PAID = auto()
    VOID = auto()
    SUSPENDED = auto()
    CANCELED = auto()


@dataclass(frozen=True, slots=True)
class OtherSubscription:
    """Another subscription of the customer that uses the card being replaced."""

    subscription: Subscription
    unpaid_lines: list[Line]


@dataclass(frozen=True, slots=True)
class Statement:
    link: Link
    state: LinkState
    organization: Organization
    customer: Customer
    locale: str
    subscription: Subscription | None
    card: PaymentMethod | None  # the subscription's
    is_card_chargeable: bool
    invoice: Invoice | None  # the first that a card given here pays; on a hosted page, that page's
    quote: Quote
    unpaid_lines: list[Line]  # all that the subscription owes
    renewals_after: dict[str, list[Line]]  # by invoice id: charged to `card` once that invoice alone is paid
    other_subscriptions: list[OtherSubscription]
    decline_code: str | None  # why the last charge failed, if one was made
    next_attempt_at: datetime | None  # None while there is no card to try
    is_processing: bool  # a charge is pending on the link's subscription or invoice
    is_paused: bool
    emails_decline: bool  # a decline of the pending or scheduled charge is emailed
    will_renew: bool  # now, or once a payment reactivates the subscription
    card_gateway_name: str | None

    def card_gateway(self, services: Services) -> Gateway:
        return services.gateways.line(self.organization, self.card_gateway_name).gateway

    @property
    def may_keep_card(self) -> bool:
        """For renewals, on a hosted page."""
        return self.link.kind is LinkKind.HOSTED_INVOICE and self.will_renew

    @property
    def left_open(self) -> list[Line]:
        """Also owed, but not charged by a card given here."""
        charged_ids = {line.invoice_id for line in self.quote.lines}
        return [line for line in self.unpaid_lines if line.invoice_id not in charged_ids]


async def read_statement(services: Services, token: str) -> Statement | None:
    """None if the link is not one that Retoma signed, or its subscription is to be left alone."""
    if (link := read_link(services, token)) is None or (organization_id := await _owner(link)) is None:
        return None
    book = await link_book(Batch.of(services, await load_organization(organization_id)), link.target_id)
    if book.in_shadow or book.customer.erased_at is not None:
        return None
    invoice, state, pending = invoice_to_pay(book, link.target_id), link_state(book, link), book.pending
    recovery, gateway_name = invoice and book.active_recovery_of(invoice), book.gateway_for_new_card(invoice)
    will_renew = _will_renew(book)
    takes_default_card = state is LinkState.OPEN and (link.kind is LinkKind.PORTAL or will_renew)
    other_books = await load_replaceable_books(book, gateway_name) if takes_default_card else []
    # Any usable card may be a backup, and a block that is tied to a recovery ends when its invoice is paid.
    may_charge_card = any(card.is_usable or card.blocked_for_recovery_id for card in book.cards.values())
    return Statement(
        link=link,
        state=state,
        organization=book.batch.organization,
        customer=book.customer,
        locale=spoken_locale(book.customer.locale, book.batch.organization.locale),
        subscription=book.subscription,
        card=book.default_card,
        is_card_chargeable=is_chargeable(book, book.default_card),
        invoice=invoice,
        quote=build_quote(book, list_invoices_to_charge(book, link.target_id)),
        unpaid_lines=list_unpaid_lines(book),
        renewals_after={
            other.id: build_quote(book, [other]).renewal_lines
            for other in book.invoices
            if may_charge_card and (other is invoice or other.has_pix_codes)
        },
        other_subscriptions=[
            OtherSubscription(other.subscription, list_unpaid_lines(other))
            for other in other_books
            if other.subscription
        ],
        decline_code=invoice and await _last_decline(invoice),
        next_attempt_at=recovery.next_step_at if recovery and recovery.status is RecoveryStatus.RETRYING else None,
        is_processing=pending is not None and link.target_id in (pending.subscription_id, pending.invoice_id),
        is_paused=why_nobody_may_pay(book.batch.organization, book.customer) is not None,
        emails_decline=invoice is not None and will_email_decline(book, invoice),
        will_renew=will_renew,
        card_gateway_name=gateway_name,
    )


async def link_book(batch: Batch, target_id: str) -> Book:
    if Link.kind_of(target_id) is LinkKind.PORTAL:
        return (await subscription_book(batch, target_id))[0]
    return (await invoice_book(batch, target_id))[0]


def link_state(book: Book, link: Link) -> LinkState:
    return LinkState.EXPIRED if book.batch.now > link.expires_at else target_state(book, link.target_id)


def target_state(book: Book, target_id: str) -> LinkState:
    if book.customer.erased_at is not None:
        return LinkState.CANCELED
    if book.subscription is None or Link.kind_of(target_id) is LinkKind.HOSTED_INVOICE:
        status = book.invoice(target_id).status
        return LinkState.OPEN if status.is_payable else LinkState[status]
    if may_update_card(link_status := book.subscription.link_status):
        is_card_needed = not link_status.is_final or invoice_to_pay(book, target_id) is not None
        return LinkState.OPEN if is_card_needed else LinkState.CANCELED
    return LinkState.SUSPENDED if link_status is SubscriptionStatus.UNPAID else LinkState.CANCELED


def _will_renew(book: Book) -> bool:
    if (subscription := book.subscription) is None or subscription.status.is_final:
        return False
    if subscription.billed_by is not None or subscription.ends_at is None:
        return True
    if subscription.status is SubscriptionStatus.UNPAID:
        return period_after(subscription, book.batch.now, book) < subscription.ends_at
    return subscription.next_renewal_at is not None


async def _owner(link: Link) -> str | None:
    table = "subscription" if link.kind is LinkKind.PORTAL else "invoice"
    found = await rows.query(f"SELECT organization_id FROM {table} WHERE id = ?", link.target_id)
    return found[0][0] if found else None


async def _last_decline(invoice: Invoice) -> str | None:
    declined = "invoice_id = ? AND status = 'FAILED' AND decline_code <> 'connection_error' ORDER BY id DESC LIMIT 1"
    return next((charge.decline_code for charge in await rows.select(Charge, declined, invoice.id)), None)
