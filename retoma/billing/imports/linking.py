"""Links each row's subscription to a customer and a card, creating those that do not exist."""

from datetime import datetime

from retoma.billing.cards import new_card
from retoma.billing.imports.entries import Entry
from retoma.billing.imports.people import Directory
from retoma.store import rows
from retoma.store.changes import Changes
from retoma.store.models import Customer, Organization, PaymentMethod


async def link_customers_and_cards(
    organization: Organization, entries: list[Entry], changes: Changes, now: datetime
) -> list[Customer]:
    """Return each entry's customer. A card that Retoma knows keeps its block, and a removed one stays removed."""
    directory, customers = await Directory.load(organization.id, [entry.customer for entry in entries]), []
    for entry in entries:
        if (customer := directory.match(entry.customer)) is None:
            directory.add(customer := changes.add(entry.customer))
        customers.append(customer)
    known_ids = {c.id for c, entry in zip(customers, entries, strict=True) if c is not entry.customer}
    known_cards = await rows.select(PaymentMethod, "customer_id IN ? ORDER BY is_on_file, id", known_ids)
    cards = {(card.customer_id, card.gateway, card.token): card for card in known_cards}
    for entry, customer in zip(entries, customers, strict=True):
        entry.subscription.customer_id = customer.id
        if entry.card is None or (gateway := organization.gateway) is None:
            continue
        key = (customer.id, gateway, entry.card.details.token)
        if key not in cards:
            cards[key] = changes.add(new_card(customer, gateway, entry.card, now))
            cards[key].is_provisional = True
        entry.subscription.payment_method_id = cards[key].id if cards[key].is_on_file else None
    return customers
