"""Merges a report's customer details, field by field, with the edits made in Retoma."""

from collections.abc import Iterator
from datetime import datetime

from retoma.gateways.reports import InvoiceReport
from retoma.outbox.events import EventType, publish_update
from retoma.recovery.book import Book
from retoma.rules.reports import CUSTOMER_FIELDS, ReportedField, merge_reported_value
from retoma.rules.states import BillingSystem
from retoma.store.models import Customer


def sync_customer(book: Book, report: InvoiceReport, *, is_repeat: bool) -> None:
    [customer] = book.batch.changes.watch([book.customer])
    apply_details(customer, report, is_repeat=is_repeat)
    publish_update(book.batch.changes, EventType.CUSTOMER_UPDATED, customer, book.batch.now)


def apply_details(customer: Customer, report: InvoiceReport, *, is_repeat: bool = False) -> None:
    """With `is_repeat`, a field that has no stored state is only recorded: the original report has set it."""
    stored = dict(customer.reported_details or {})
    for name, value in _list_reported_values(customer, report):
        key = f"{report.system}.{name}"
        previous = ReportedField(datetime.fromisoformat(stored[key][0]), stored[key][1:]) if key in stored else None
        edited_at = _get_edited_at(customer, name, report.system, is_first_report=previous is None)
        state, is_applied = merge_reported_value(previous, value, report.as_of, edited_at)
        stored[key] = [state.as_of.isoformat(), *state.values]
        if is_applied and not (is_repeat and previous is None and getattr(customer, name)):
            setattr(customer, name, value)
    customer.identify(customer.name, customer.email)
    customer.reported_details, customer.is_provisional = stored, False


def _list_reported_values(customer: Customer, report: InvoiceReport) -> Iterator[tuple[str, str]]:
    """A report never clears a field, replaces the gateway's id, or replaces a name with Stripe's placeholder."""
    details = report.customer
    for name in CUSTOMER_FIELDS:
        value, current = getattr(details, name), getattr(customer, name)
        if name == "gateway_customer_id" and current not in (None, value):
            continue
        is_placeholder = report.system is BillingSystem.STRIPE_BILLING and value in (details.email, details.external_id)
        if name == "name" and is_placeholder and current not in ("", customer.email, details.external_id):
            continue
        if value:
            yield name, value


def _get_edited_at(customer: Customer, name: str, system: BillingSystem, *, is_first_report: bool) -> datetime | None:
    """On the clock of the report's `as_of`: real time for Stripe, and otherwise the organization's."""
    is_stripe = system is BillingSystem.STRIPE_BILLING
    if edit := (customer.detail_edits or {}).get(name):
        return datetime.fromisoformat(edit["real_at" if is_stripe else "at"])
    was_set_on_creation = is_first_report and getattr(customer, name)
    return customer.created_at if was_set_on_creation and not is_stripe else None
