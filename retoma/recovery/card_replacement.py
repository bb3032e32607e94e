"""Replaces a card on one or more subscriptions, and rolls the replacement back if the new card is declined.

Until its first approval, a card given through a link records the card that it replaces on each subscription.
"""

from collections.abc import Collection, Iterator

from retoma.recovery.book import Batch, Book, load_books
from retoma.recovery.transitions import set_default_card
from retoma.rules.calendar import card_expires_at
from retoma.rules.declines import REVOKED
from retoma.rules.states import ChargeOrigin, SubscriptionStatus
from retoma.store import rows
from retoma.store.models import Charge, PaymentMethod, Subscription

MAX_OTHER_SUBSCRIPTIONS = 50  # each is a form field

_OTHER_SUBSCRIPTIONS = """
    customer_id = ? AND id <> ? AND status IN ('ACTIVE', 'PAST_DUE') AND payment_method_id IN ? ORDER BY id"""


def is_chargeable(book: Book, card: PaymentMethod | None) -> bool:
    """Whether `card` is on file, not blocked and not past its expiry month."""
    if card is None or not card.is_usable:
        return False
    return book.batch.now < card_expires_at(card.exp_year, card.exp_month, book.batch.zone)


async def load_replaceable_books(book: Book, gateway_name: str | None) -> list[Book]:
    """The customer's other subscriptions that could take a card of `gateway_name` too. Takes no locks."""
    if book.subscription is None or not (card_ids := _find_replaced_card_ids(book)):
        return []
    others = await rows.select(Subscription, _OTHER_SUBSCRIPTIONS, book.customer.id, book.subscription.id, card_ids)
    books = await load_books(book.batch, others) if others else []
    return [other for other in books if _accepts_card(other, gateway_name)][:MAX_OTHER_SUBSCRIPTIONS]


async def lock_books(batch: Batch, subscription_ids: Collection[str], invoice_ids: Collection[str]) -> list[Book]:
    """One statement locks all of `subscription_ids`, which keeps the lock order."""
    subscriptions = await rows.select(Subscription, "id IN ? ORDER BY id", subscription_ids, lock=True)
    return await load_books(batch, subscriptions, invoice_ids)


async def find_affected_subscription_ids(card_ids: Collection[str]) -> set[str]:
    """The subscriptions whose default card may change when a charge on one of `card_ids` settles."""
    cards = await rows.select(PaymentMethod, "id IN ? AND replaced_card_ids IS NOT NULL", card_ids) if card_ids else []
    return {subscription_id for card in cards for subscription_id in card.replaced_card_ids or ()}


def record_replaced_cards(book: Book, card: PaymentMethod) -> None:
    """For `book`, and for each other book of its batch that still qualifies."""
    card_ids = _find_replaced_card_ids(book)
    card.replaced_card_ids = {
        other.subscription.id: other.default_card.id
        for other in book.batch.books
        if other.subscription and other.default_card
        if other is book or (other.default_card.id in card_ids and _accepts_card(other, card.gateway))
    } or None


def replace_cards(book: Book, card: PaymentMethod) -> None:
    """Make `card` the default of `book`, and of each recorded subscription that still has the replaced card."""
    set_default_card(book, card)
    for other in book.batch.books:
        replaced = _get_replaced_card(other, card)
        if replaced and replaced is other.default_card and _accepts_card(other, card.gateway):
            set_default_card(other, card)


def restore_replaced_cards(book: Book, charge: Charge) -> None:
    """A hard decline restores every subscription's card. A soft decline of the save restores the other ones'."""
    card, is_save = book.cards[charge.payment_method_id], charge.origin is ChargeOrigin.PORTAL
    if not card.replaced_card_ids or (card.blocked_code == REVOKED and not is_save):
        return
    for other in book.batch.books:
        subscription = other.subscription
        if subscription is None or other.default_card is not card or subscription.status is SubscriptionStatus.CANCELED:
            continue
        # Another billing system may have had the card approved without Retoma's knowledge.
        is_unproven = is_save or subscription.billed_by is None
        previous = next((old for old in _iterate_replaced_cards(other) if is_chargeable(other, old)), None)
        if previous and is_unproven and (not card.is_usable or (is_save and other is not book)):
            set_default_card(other, previous)
            if not card.is_usable:
                _revoke_authorization(other, subscription)


def _revoke_authorization(book: Book, subscription: Subscription) -> None:
    """A save's deferred charges and confirmed total apply to the submitted card, not to the restored one."""
    subscription.total_confirmed_at = None
    for invoice in book.invoices:
        if invoice.owed_charge is ChargeOrigin.PORTAL:
            invoice.owed_charge = None


def _get_replaced_card(book: Book, card: PaymentMethod) -> PaymentMethod | None:
    return book.cards.get((card.replaced_card_ids or {}).get(book.subscription.id, "")) if book.subscription else None


def _iterate_replaced_cards(book: Book) -> Iterator[PaymentMethod]:
    """The cards that preceded the default card, newest first, back to the last approved one."""
    card = book.default_card
    while card and (card := _get_replaced_card(book, card)):
        yield card


def _find_replaced_card_ids(book: Book) -> set[str]:
    """Every saved copy of the default card, and of those that it replaced without an approval since."""
    card_keys = {card.card_key for card in (book.default_card, *_iterate_replaced_cards(book)) if card}
    return {card.id for card in book.cards.values() if card.card_key in card_keys}


def _accepts_card(book: Book, gateway_name: str | None) -> bool:
    subscription = book.subscription
    if subscription is None or not subscription.status.is_live or book.in_shadow or subscription.pending_import_id:
        return False
    payable = [invoice for invoice in book.invoices if invoice.status.is_payable]
    return all(book.gateway_for_new_card(invoice) == gateway_name for invoice in (None, *payable))
