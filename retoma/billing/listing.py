"""An organization's records, filtered, and paged by key so that a page costs the same however deep it is."""

import re
from contextlib import nullcontext
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Self

from retoma.outbox.personal_data import customer_events_condition
from retoma.rules.calendar import parse_instant
from retoma.rules.refusal import invalid
from retoma.rules.states import (
    ChargeOrigin,
    ChargeStatus,
    DeliveryState,
    FoundPaymentState,
    InvoiceKind,
    InvoiceStatus,
    Named,
    NotificationKind,
    RecoveryStatus,
    SubscriptionStatus,
)
from retoma.rules.text import folded, parse_optional_line, sought_email_key
from retoma.store import rows
from retoma.store.database import scanning
from retoma.store.lookup import is_id
from retoma.store.models import Charge, Customer, Event, FoundPayment, Invoice, Notification, Recovery, Subscription
from retoma.store.models.base import Owned
from retoma.store.models.billing import EMAIL_KEY_SQL

MAX_PAGE_SIZE = 250

_COUNTER_DIGITS = {"position": 18, "version": 9}  # as many as the column always holds


@dataclass(frozen=True, slots=True)
class Page[R: Owned]:
    records: list[R]
    has_more: bool


@dataclass(frozen=True, slots=True)
class Listing[R: Owned]:
    """Each filter gives a narrower listing, and does nothing when its value is None."""

    model: type[R]
    organization_id: str
    key: str = "id"
    conditions: tuple[str, ...] = ()
    values: tuple[Any, ...] = ()
    is_narrow: bool = False  # some condition has an index of its own that finds only a few rows
    is_search: bool = False

    def where(self, condition: str, *values: Any, narrow: bool = False) -> Self:
        if None in values:
            return self
        conditions, is_narrow = (*self.conditions, condition), self.is_narrow or narrow
        return replace(self, conditions=conditions, values=(*self.values, *values), is_narrow=is_narrow)

    def where_id(self, condition: str, record_id: str | None) -> Self:
        """Text that cannot be an id matches nothing."""
        return self.where(condition, record_id if record_id is None or is_id(record_id) else "", narrow=True)

    def where_state(self, column: str, state: Named | None) -> Self:
        """Spelled out, because SQLite uses a partial index only when it sees the literal."""
        return self if state is None else self.where(f"{column} = '{state.name}'")

    def with_external_id(self, external_id: str | None) -> Self:
        if external_id is None:
            return self
        return self.where("external_id = ?", parse_optional_line(external_id, "external_id") or "")

    def created(self, start: datetime | None, end: datetime | None) -> Self:
        since = self.where("created_at >= ?", start and parse_instant(start, "created_from"))
        return since.where("created_at < ?", end and parse_instant(end, "created_before"))

    def search(self, text: str | None) -> Self:
        """By part of the customer's name or e-mail address, or by their whole id or external id."""
        if (text := parse_optional_line(text, "search")) is None:
            return self
        pattern = "%" + re.sub(r"[%_\\]", r"\\\g<0>", folded(text)) + "%"
        matches = r"(search_text LIKE ? ESCAPE '\' OR external_id = ? OR id = ?)"
        searching = replace(self, is_search=True)
        if self.model is Customer:
            return searching.where(matches, pattern, text, text)
        of_matches = f"customer_id IN (SELECT id FROM customer WHERE organization_id = ? AND {matches})"
        return searching.where(of_matches, self.organization_id, pattern, text, text)

    def cursor(self, record: R) -> str:
        return str(record.__dict__[self.key])

    async def page(self, first: int, after: str | None = None, *, newest_first: bool = False) -> Page[R]:
        if not 0 <= first <= MAX_PAGE_SIZE:
            raise invalid("first", f"The page size must be from 0 to {MAX_PAGE_SIZE}.")
        rest = self if after is None else self.where(f"{self.key} {'<' if newest_first else '>'} ?", self._key(after))
        ordered = f"{rest._condition()} ORDER BY {self.key}{' DESC' if newest_first else ''} LIMIT ?"
        with scanning() if self.is_search and not self.is_narrow else nullcontext():
            records = await rows.select(self.model, ordered, self.organization_id, *rest.values, first + 1)
        return Page(records[:first], len(records) > first)

    async def first(self) -> R | None:
        return next(iter((await self.page(1)).records), None)

    async def count(self) -> int:
        sql = f'SELECT count(*) FROM "{self.model._meta.db_table}" WHERE {self._condition()}'
        [(total,)] = await rows.scan(sql, self.organization_id, *self.values)
        return int(total)

    def _condition(self) -> str:
        # SQLite would rather walk the whole organization in order than sort a few rows. The || hides that index.
        owner = "organization_id || '' = ?" if self.is_narrow else "organization_id = ?"
        return " AND ".join((owner, *self.conditions))

    def _key(self, cursor: str) -> str | int:
        if digits := _COUNTER_DIGITS.get(self.key):
            if re.fullmatch(f"[0-9]{{1,{digits}}}", cursor):
                return int(cursor)
        elif is_id(cursor) and cursor.startswith(f"{self.model.prefix}_"):
            return cursor
        raise invalid("after", "That is not a cursor of this list.")


def customers(
    organization_id: str, *, external_id: str | None = None, email: str | None = None, search: str | None = None
) -> Listing[Customer]:
    address = None if email is None else sought_email_key(parse_optional_line(email, "email") or "")
    return (
        Listing(Customer, organization_id)
        .with_external_id(external_id)
        .where(f"{EMAIL_KEY_SQL} = ?", address)
        .search(search)
    )


def subscriptions(
    organization_id: str,
    *,
    customer_id: str | None = None,
    external_id: str | None = None,
    status: SubscriptionStatus | None = None,
    search: str | None = None,
) -> Listing[Subscription]:
    listing = Listing(Subscription, organization_id).where_id("customer_id = ?", customer_id)
    return listing.with_external_id(external_id).where_state("status", status).search(search)


def invoices(
    organization_id: str,
    *,
    customer_id: str | None = None,
    subscription_id: str | None = None,
    external_id: str | None = None,
    status: InvoiceStatus | None = None,
    kind: InvoiceKind | None = None,
    overpaid: bool | None = None,
    search: str | None = None,
) -> Listing[Invoice]:
    listing = Listing(Invoice, organization_id).where_id("customer_id = ?", customer_id)
    listing = listing.where_id("subscription_id = ?", subscription_id).with_external_id(external_id)
    if overpaid is not None:
        listing = listing.where("overpaid_minor > 0" if overpaid else "overpaid_minor = 0")
    return listing.where_state("status", status).where_state("kind", kind).search(search)


def recoveries(
    organization_id: str,
    *,
    customer_id: str | None = None,
    subscription_id: str | None = None,
    invoice_id: str | None = None,
    status: RecoveryStatus | None = None,
    active: bool | None = None,
    awaits_merchant: bool | None = None,
    decline_code: str | None = None,
    search: str | None = None,
) -> Listing[Recovery]:
    listing = _of_invoices(Listing(Recovery, organization_id), customer_id, subscription_id, invoice_id)
    if active is not None:
        listing = listing.where(f"status {'IN' if active else 'NOT IN'} ('RETRYING', 'WAITING_FOR_CARD')")
    if awaits_merchant is not None:
        listing = listing.where("awaits_merchant" if awaits_merchant else "NOT awaits_merchant")
    listing = listing.where("decline_code = ?", parse_optional_line(decline_code, "decline_code"))
    return listing.where_state("status", status).search(search)


def charges(
    organization_id: str,
    *,
    customer_id: str | None = None,
    subscription_id: str | None = None,
    invoice_id: str | None = None,
    status: ChargeStatus | None = None,
    origin: ChargeOrigin | None = None,
    decline_code: str | None = None,
    search: str | None = None,
) -> Listing[Charge]:
    listing = _of_invoices(Listing(Charge, organization_id), customer_id, subscription_id, invoice_id)
    listing = listing.where("decline_code = ?", parse_optional_line(decline_code, "decline_code"))
    return listing.where_state("status", status).where_state("origin", origin).search(search)


def events(organization_id: str, *, types: list[str] | None = None) -> Listing[Event]:
    # The sum keeps this bound out of the index, where a cursor's has to be.
    is_kept = "position + 0 > (SELECT events_removed_through FROM organization WHERE id = ?)"
    kept = Listing(Event, organization_id, "position").where(is_kept, organization_id)
    return kept.where("type IN ?", types)


async def about_customer(listing: Listing[Event], customer_id: str) -> Listing[Event]:
    theirs, values = await customer_events_condition(listing.organization_id, customer_id)
    return listing.where(f"id IN (SELECT id FROM event WHERE {theirs})", *values, narrow=True)


def notifications(
    organization_id: str,
    *,
    customer_id: str | None = None,
    invoice_id: str | None = None,
    kind: NotificationKind | None = None,
    state: DeliveryState | None = None,
    search: str | None = None,
) -> Listing[Notification]:
    listing = Listing(Notification, organization_id).where_id("customer_id = ?", customer_id)
    # Notifications are indexed by customer, not by invoice.
    listing = listing.where_id("customer_id = (SELECT customer_id FROM invoice WHERE id = ?)", invoice_id)
    listing = listing.where_id("invoice_id = ?", invoice_id)
    return listing.where_state("kind", kind).where_state("state", state).search(search)


def _of_invoices[R: Owned](
    listing: Listing[R], customer_id: str | None, subscription_id: str | None, invoice_id: str | None
) -> Listing[R]:
    """Through the invoices' indexes, so that writing a charge has fewer of its own to keep."""
    listing = listing.where_id("invoice_id IN (SELECT id FROM invoice WHERE customer_id = ?)", customer_id)
    listing = listing.where_id("invoice_id IN (SELECT id FROM invoice WHERE subscription_id = ?)", subscription_id)
    return listing.where_id("invoice_id = ?", invoice_id)


def found_payments(organization_id: str, state: FoundPaymentState | None = None) -> Listing[FoundPayment]:
    return Listing(FoundPayment, organization_id).where_state("state", state)
