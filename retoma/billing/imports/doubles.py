"""Rows with a new id that may be a subscription which the person has already, and would bill them twice."""

from collections import defaultdict
from collections.abc import Sequence

from retoma.billing.imports.entries import Entry
from retoma.billing.imports.people import Directory
from retoma.billing.imports.words import plain
from retoma.rules.text import email_key
from retoma.store import rows
from retoma.store.models import Subscription


async def subscriptions_held(directory: Directory, entries: Sequence[Entry]) -> list[list[Subscription]]:
    """For each row, those of the person whom it names."""
    people = [directory.lookalike_ids(entry.customer) for entry in entries]
    by_customer = defaultdict(list)
    for subscription in await rows.select(Subscription, "customer_id IN ?", set[str]().union(*people)):
        by_customer[subscription.customer_id].append(subscription)
    return [[held for customer_id in sorted(ids) for held in by_customer[customer_id]] for ids in people]


def with_same_number(entry: Entry, held: Sequence[Subscription]) -> Subscription | None:
    """A spreadsheet that saves a file again turns 00123 into 123."""
    if not entry.external_id.isdecimal():
        return None
    number = entry.external_id.lstrip("0")
    return next((each for each in held if each.external_id and each.external_id.lstrip("0") == number), None)


def with_same_terms(entry: Entry, held: Sequence[Subscription]) -> Subscription | None:
    new = entry.subscription
    if not _is_billable(new):
        return None
    return next((each for each in held if _is_billable(each) and _terms(each) == _terms(new)), None)


class DuplicateIndex:
    """Finds rows of one file that bill one person the same price at the same interval, whatever their cards."""

    def __init__(self) -> None:
        self._line_by_hash: dict[int, int] = {}

    def find_line(self, entry: Entry) -> int | None:
        return next(filter(None, map(self._line_by_hash.get, _compute_hashes(entry))), None)

    def add_entry(self, entry: Entry) -> None:
        for key in _compute_hashes(entry):
            self._line_by_hash.setdefault(key, entry.line)


def _compute_hashes(entry: Entry) -> list[int]:
    if not _is_billable(entry.subscription):
        return []
    customer, terms = entry.customer, _terms(entry.subscription)
    identities = ((email_key(customer.email), plain(customer.name)), customer.external_id, customer.gateway_customer_id)
    return [hash((index, identity, terms)) for index, identity in enumerate(identities) if identity]


def _is_billable(subscription: Subscription) -> bool:
    has_renewal = subscription.billed_by is not None or subscription.next_billing_at is not None
    return subscription.status.is_live and has_renewal


def _terms(subscription: Subscription) -> tuple[object, ...]:
    return subscription.amount_minor, subscription.currency, subscription.interval, subscription.interval_count
