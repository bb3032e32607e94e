"""A subscriber gives a card through a link. Each submission completes once, and pays only what its page showed."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import timedelta

from retoma.accounts.links import Link, link_token
from retoma.billing.cards import new_card
from retoma.gateways.abilities import Payer, TokenizingGateway
from retoma.gateways.protocol import CardPageOrder, SavedCard
from retoma.outbox.events import EventType
from retoma.recovery.book import Batch, Book, begin_batch
from retoma.recovery.card_replacement import lock_books, record_replaced_cards, replace_cards
from retoma.recovery.claims import Claim, Claimer
from retoma.recovery.closing import commit
from retoma.recovery.payments import carry_out
from retoma.recovery.quotes import build_quote, list_invoices_to_charge
from retoma.recovery.statement import LinkState, Statement, link_book, target_state
from retoma.rules.payers import PayerDetails
from retoma.rules.refusal import ErrorCode, Refusal
from retoma.rules.states import ChargeOrigin, LinkKind
from retoma.services import Services
from retoma.store import rows
from retoma.store.lookup import find, require
from retoma.store.models import CardSetup, Customer, Invoice, Organization, PaymentMethod
from retoma.store.transactions import atomic, uninterrupted

# A link must be of no use for testing stolen cards.
ATTEMPTS_PER_LINK = 10
ATTEMPTS_PER_CUSTOMER = 20
ATTEMPT_PERIOD = timedelta(hours=24)

FIRST_POLL = timedelta(minutes=5)  # of the gateway's card page

_DEFERRING_REFUSALS = (ErrorCode.CHARGE_PENDING, ErrorCode.CHARGING_PAUSED)  # the portal charges the card later


@dataclass(frozen=True, slots=True)
class Submission:
    form_id: str  # the same however often one card is submitted through one rendering of the form
    shown_invoice_id: str | None  # the invoice that the page said it would charge
    keeps_card: bool = False  # a hosted page's offer; the portal always keeps the card
    other_subscription_ids: Collection[str] = ()  # selected among the statement's `other_subscriptions`


def setup_id_for(services: Services, link: Link, form_id: str) -> str:
    return f"{CardSetup.prefix}_{services.vault.signature('card setup', f'{link.target_id} {form_id}')}"


async def save_card(services: Services, statement: Statement, submission: Submission, token: str) -> CardSetup:
    """For a card form on Retoma's own page: `token` is the gateway's reference to the card."""
    organization, customer = statement.organization, statement.customer
    gateway = statement.card_gateway(services)
    setup = await _begin(services, statement, submission, gateway.name)
    if not setup.is_complete:
        saved = await gateway.read_card(token, customer.id, customer.gateway_customer_id)
        await _complete(services, organization, setup.id, saved)
    return setup


async def save_tokenized_card(
    services: Services, statement: Statement, submission: Submission, token: str, details: PayerDetails
) -> CardSetup:
    """For a card that the browser sent straight to the gateway. Its token lasts seconds, so it is exchanged now."""
    organization, customer = statement.organization, statement.customer
    gateway = statement.card_gateway(services)
    if not isinstance(gateway, TokenizingGateway):
        raise _gateway_has_changed()
    setup = await _begin(services, statement, submission, gateway.name)
    if not setup.is_complete:
        saved = await gateway.exchange_token(token, payer_of(customer, details))
        await _link_to_gateway(customer, saved.customer_reference)
        await _complete(services, organization, setup.id, saved)
    return setup


def payer_of(customer: Customer, details: PayerDetails) -> Payer:
    details = replace(details, tax_id=details.tax_id or customer.tax_id)
    return Payer(customer.id, customer.gateway_customer_id, customer.name, customer.email, details)


async def open_card_page(
    services: Services, statement: Statement, submission: Submission, return_url: str, cancel_url: str
) -> str:
    """For a gateway with a card page of its own: gives the address to send the browser to."""
    customer = statement.customer
    gateway = statement.card_gateway(services)
    setup = await _begin(services, statement, submission, gateway.name)
    if setup.is_complete:
        return return_url
    page = await gateway.open_card_page(
        CardPageOrder(
            setup.id,
            customer.id,
            customer.gateway_customer_id,
            customer.name,
            customer.email,
            statement.locale,
            return_url,
            cancel_url,
        )
    )
    await CardSetup.filter(id=setup.id).update(reference=page.reference, poll_at=services.real_now() + FIRST_POLL)
    await _link_to_gateway(customer, page.customer_reference)
    return page.url


async def _link_to_gateway(customer: Customer, reference: str | None) -> None:
    """They may have been linked, or erased, while the gateway was answering."""
    unlinked = Customer.filter(id=customer.id, gateway_customer_id=None, erased_at=None)
    await unlinked.update(gateway_customer_id=reference)


async def collect_card_from_page(
    services: Services, organization: Organization, setup_id: str, *, is_attended: bool = True
) -> None:
    """`is_attended` is false if a webhook or a poll asks, and not the returning browser. See `card_pages`."""
    setup = await find(CardSetup, organization.id, setup_id)
    if setup is None or setup.is_complete or setup.reference is None:
        return
    if saved := await services.gateways.line(organization, setup.gateway).gateway.card_from_page(setup.reference):
        await _complete(services, organization, setup.id, saved, is_attended=is_attended)


async def find_last_setup(services: Services, statement: Statement) -> CardSetup | None:
    """The latest recent submission through this link for the invoice that it still shows."""
    link_key, invoice_id = _compute_link_key(services, statement.link), statement.invoice and statement.invoice.id
    recent = await _list_recent_setups(services, statement.customer)
    return next((item for item in recent if (item.link_key, item.shown_invoice_id) == (link_key, invoice_id)), None)


async def _list_recent_setups(services: Services, customer: Customer) -> list[CardSetup]:
    since = services.real_now() - ATTEMPT_PERIOD
    return await rows.select(
        CardSetup, "customer_id = ? AND created_at > ? ORDER BY created_at DESC", customer.id, since
    )


def _compute_link_key(services: Services, link: Link) -> str:
    return services.vault.signature("link key", link_token(services, link))


@atomic
async def _begin(services: Services, statement: Statement, submission: Submission, gateway: str) -> CardSetup:
    link, customer, real_now = statement.link, statement.customer, services.real_now()
    setup_id = setup_id_for(services, link, submission.form_id)
    await rows.lock_names([f"card attempts:{customer.id}"])
    offered_ids = (other.subscription.id for other in statement.other_subscriptions)
    selected_ids = [item for item in offered_ids if item in submission.other_subscription_ids]
    if setup := await find(CardSetup, customer.organization_id, setup_id, lock=True):
        if not setup.is_complete:
            if setup.gateway != gateway:  # its card would be filed under the first gateway
                raise _gateway_has_changed()
            # A form restored by the Back button may be submitted again with other checkboxes.
            setup.keeps_card, setup.other_subscription_ids = submission.keeps_card, selected_ids
            await rows.update([setup], ("keeps_card", "other_subscription_ids"))
        return setup
    if statement.state is not LinkState.OPEN:
        raise Refusal(ErrorCode.INVOICE_NOT_OPEN, "This link takes no card any more.")
    link_key, recent = _compute_link_key(services, link), await _list_recent_setups(services, customer)
    if len(recent) >= ATTEMPTS_PER_CUSTOMER or sum(item.link_key == link_key for item in recent) >= ATTEMPTS_PER_LINK:
        raise Refusal(ErrorCode.RATE_LIMITED, "Too many cards have been tried. Try again tomorrow.")
    shown = await find(Invoice, customer.organization_id, submission.shown_invoice_id or "")
    setup = CardSetup.new(
        id=setup_id,
        organization_id=customer.organization_id,
        customer_id=customer.id,
        link_key=link_key,
        target_id=link.target_id,
        shown_invoice_id=shown.id if shown and shown.customer_id == customer.id else None,
        shown_quote=statement.quote.key,
        keeps_card=submission.keeps_card,
        other_subscription_ids=selected_ids,
        gateway=gateway,
        created_at=real_now,
    )
    await rows.insert([setup])
    return setup


def _gateway_has_changed() -> Refusal:
    return Refusal(ErrorCode.GATEWAY_UNAVAILABLE, "The gateway that takes new cards has changed.")


@uninterrupted
async def _complete(
    services: Services, organization: Organization, setup_id: str, saved: SavedCard, *, is_attended: bool = True
) -> None:
    if claim := await _save_and_claim(services, organization.id, setup_id, saved, is_attended):
        await carry_out(services, organization, claim)


@atomic
async def _save_and_claim(
    services: Services, organization_id: str, setup_id: str, saved: SavedCard, is_attended: bool
) -> Claim | None:
    batch = await begin_batch(services, organization_id)
    book = await _lock_setup_books(batch, await require(CardSetup, organization_id, setup_id))
    [setup] = batch.changes.watch([await require(CardSetup, organization_id, setup_id)])  # again, under the lock
    if setup.is_complete:
        return None
    setup.is_complete, setup.poll_at, claim = True, None, None
    if target_state(book, setup.target_id) is LinkState.OPEN:
        card = _keep(book, setup, saved)
        invoices = list_invoices_to_charge(book, setup.target_id)
        if invoices and invoices[0].id == setup.shown_invoice_id:
            if (quote := build_quote(book, invoices)).key == setup.shown_quote:
                claim = _claim(await Claimer.of(batch), book, invoices, card, setup)
                is_deferred = Link.kind_of(setup.target_id) is LinkKind.PORTAL and setup.refusal in _DEFERRING_REFUSALS
                if (claim or is_deferred) and quote.renewal_lines and book.subscription:
                    book.subscription.total_confirmed_at = book.batch.now
            else:
                setup.refusal = ErrorCode.CONFIRMATION_REQUIRED
    if claim:
        claim.charge.is_attended = is_attended
    await commit(batch)
    return claim


async def _lock_setup_books(batch: Batch, setup: CardSetup) -> Book:
    """Load the link's book and those of the other selected subscriptions into `batch`. Return the link's."""
    if not setup.other_subscription_ids:
        return await link_book(batch, setup.target_id)
    subscription_id, invoice_ids = setup.target_id, []
    if Link.kind_of(setup.target_id) is LinkKind.HOSTED_INVOICE:
        invoice = await require(Invoice, setup.organization_id, setup.target_id)
        subscription_id, invoice_ids = invoice.subscription_id or "", [invoice.id]
    books = await lock_books(batch, {subscription_id, *setup.other_subscription_ids}, invoice_ids)
    return next(book for book in books if book.subscription and book.subscription.id == subscription_id)


def _keep(book: Book, setup: CardSetup, saved: SavedCard) -> PaymentMethod:
    card = book.batch.changes.add(new_card(book.customer, setup.gateway, saved, book.batch.now))
    book.cards[card.id], setup.payment_method_id = card, card.id
    if Link.kind_of(setup.target_id) is LinkKind.PORTAL:
        book.events.append((EventType.PAYMENT_METHOD_ATTACHED, card))
        record_replaced_cards(book, card)
        replace_cards(book, card)
    else:
        card.is_on_file = False  # unless it pays, and the subscriber asked to keep it
        if setup.keeps_card:
            record_replaced_cards(book, card)
    return card


def _claim(
    claimer: Claimer, book: Book, invoices: list[Invoice], card: PaymentMethod, setup: CardSetup
) -> Claim | None:
    """Claim the first of `invoices`. The due work charges the others in order, until one is declined."""
    is_portal, first, claim = Link.kind_of(setup.target_id) is LinkKind.PORTAL, invoices[0], None
    try:
        if not is_portal:
            return claimer.claim_by_hand(book, first, card, ChargeOrigin.HOSTED_INVOICE, keeps_card=setup.keeps_card)
        claim = claimer.claim_by_hand(book, first, card, ChargeOrigin.PORTAL, was_owed=True)
    except Refusal as refusal:
        setup.refusal, setup.allowed_at = refusal.code, refusal.allowed_at
        if not is_portal or refusal.code not in _DEFERRING_REFUSALS:
            return None
        if refusal.code is ErrorCode.CHARGING_PAUSED and (allowed_at := claimer.allowed_at(card)) > book.batch.now:
            # The due work would drop the deferred charge, so the page must not promise it.
            setup.refusal, setup.allowed_at = ErrorCode.CARD_LIMIT, allowed_at
            return None
    for invoice in invoices:
        invoice.owed_charge = None if claim and invoice is first else ChargeOrigin.PORTAL
    return claim
