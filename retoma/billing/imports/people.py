"""Which rows are about the same person, and whether Retoma knows that person already."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Self

from retoma.billing.imports.words import plain
from retoma.rules.refusal import Refusal, invalid
from retoma.rules.text import email_key
from retoma.store import rows
from retoma.store.models import Customer
from retoma.store.models.base import by_id
from retoma.store.models.billing import EMAIL_KEY_SQL

_IDS = ("external_id", "gateway_customer_id")


class Directory:
    """The customers that a chunk of rows might be about."""

    def __init__(self) -> None:
        self._by_key: dict[tuple[str, str], list[Customer]] = defaultdict(list)
        self._ids_by_person: dict[tuple[str, str], set[str]] = defaultdict(set)

    @classmethod
    async def load(cls, organization_id: str, wanted: list[Customer]) -> Self:
        sought = {column: {customer.__dict__[column] for customer in wanted} - {None} for column in _IDS}
        sought[EMAIL_KEY_SQL] = {email_key(customer.email) for customer in wanted}
        directory, found = cls(), dict[str, Customer]()
        for column, values in sought.items():
            if values:
                found |= by_id(
                    await rows.select(Customer, f"organization_id = ? AND {column} IN ?", organization_id, values)
                )
        for customer_id in sorted(found):
            directory.add(known := found[customer_id])
            directory._ids_by_person[_get_person_key(known)].add(known.id)
        return directory

    def add(self, customer: Customer) -> None:
        for key in _keys(customer):
            self._by_key[key].append(customer)

    def match(self, customer: Customer) -> Customer | None:
        """By the merchant's id, else the gateway's, else e-mail and name together: an address may be shared."""
        for key in _keys(customer):
            for known in self._by_key.get(key, ()):
                if key[0] == "external_id" or not any(_differ(known, customer, column) for column in _IDS):
                    return known
        return None

    def lookalike_ids(self, customer: Customer) -> set[str]:
        """Its match, and those that only an id or an accent keeps from matching: a spreadsheet may change either."""
        ids = {known.id for key in _id_keys(customer) for known in self._by_key.get(key, ())}
        return ids.union(self._ids_by_person.get(_get_person_key(customer), ())) if self._ids_by_person else ids


class Identities:
    """Catches an id or a card that was copied into someone else's row, which would charge the wrong person."""

    def __init__(self) -> None:
        self._first: dict[tuple[str, str], tuple[int, str, str | None]] = {}

    def objection(self, line: int, customer: Customer, known: Customer | None, *, names_owner: bool) -> Refusal | None:
        """`names_owner` if the row itself gave the gateway's customer, whose address may then have changed."""
        email, reference = email_key(customer.email), customer.gateway_customer_id
        owner_field = "gateway_customer_id" if names_owner else "card_token"
        if known is not None and _differ(known, customer, "gateway_customer_id"):
            return invalid(owner_field, f"Customer {known.id} has this id, but another customer at the gateway.")
        is_named = names_owner or (known is not None and known.external_id == (customer.external_id or ""))
        if known is not None and not is_named and email_key(known.email) != email:
            return invalid(owner_field, f"The card belongs to another customer, {known.id}.")
        for key in _id_keys(customer):
            first, first_email, first_reference = self._first.setdefault(key, (line, email, reference))
            if first_email != email or (reference and first_reference and reference != first_reference):
                field = "customer_external_id" if key[0] == "external_id" else owner_field
                return invalid(field, f"Line {first} gives this customer another e-mail address, or another's card.")
        return None


def _id_keys(customer: Customer) -> Iterator[tuple[str, str]]:
    return ((column, value) for column in _IDS if (value := customer.__dict__[column]))


def _keys(customer: Customer) -> Iterable[tuple[str, str]]:
    return (*_id_keys(customer), (email_key(customer.email), customer.name.casefold()))


def _get_person_key(customer: Customer) -> tuple[str, str]:
    return email_key(customer.email), plain(customer.name)


def _differ(one: Customer, other: Customer, column: str) -> bool:
    mine, theirs = one.__dict__[column], other.__dict__[column]
    return mine is not None and theirs is not None and mine != theirs
