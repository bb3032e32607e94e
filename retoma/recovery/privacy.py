"""A customer's right to a copy of their personal data, and to have it erased."""

from collections.abc import Sequence
from typing import Any

import orjson

from retoma.accounts.idempotency import forget_requests
from retoma.accounts.links import without_link_tokens
from retoma.outbox.events import EventType, envelope, publish
from retoma.outbox.personal_data import events_about, forget_mail, forget_replies, rewrite_events
from retoma.outbox.snapshots import snapshot
from retoma.recovery.book import Batch, Book, load_books
from retoma.recovery.closing import commit
from retoma.recovery.external.erasures import record_erasure
from retoma.recovery.transitions import cancel, set_default_card, stop_recovery
from retoma.rules.refusal import ErrorCode, Refusal
from retoma.rules.states import Reason
from retoma.rules.text import email_key
from retoma.services import Services
from retoma.store import rows
from retoma.store.changes import Changes
from retoma.store.lookup import lock_organization, require
from retoma.store.models import (
    Charge,
    Customer,
    InboxMessage,
    Invoice,
    Notification,
    Organization,
    PaymentMethod,
    PixCode,
    Recovery,
    Subscription,
)
from retoma.store.models.base import Record, by_id
from retoma.store.transactions import atomic

# Each personal column, and what erasure leaves in it. Events name these fields as the tables do.
# The external ids of subscriptions and invoices stay: they keep an import from bringing the same debt back.
BLANKS: dict[type[Record], dict[str, Any]] = {
    Customer: {
        "name": "Erased customer",
        "email": "",
        "search_text": "",
        "external_id": None,
        "locale": None,
        "tax_id": None,
        "gateway_customer_id": None,
        "metadata": None,
        "reported_details": None,
        "detail_edits": None,
    },
    PaymentMethod: {
        "token": "",
        "customer_reference": None,
        "series_reference": None,
        "last4": "0000",
        "exp_month": 1,
        "exp_year": 2000,
    },
    Subscription: {"description": None, "metadata": None},
    Invoice: {"description": None, "metadata": None},
}
_MAIL_FIELDS = ("id", "kind", "recipient", "subject", "state", "created_at", "sent_at")
_OF_THEIR_INVOICES = "invoice_id IN (SELECT id FROM invoice WHERE customer_id = ?)"
_OF_THEIR_SUBSCRIPTIONS = "subscription_id IN (SELECT id FROM subscription WHERE customer_id = ?)"
# Copies of a card's reference, and a gateway's words about the payer.
_LOOSE_ENDS = (
    "UPDATE card_setup SET reference = NULL WHERE customer_id = ?",
    f"UPDATE charge SET card_key = payment_method_id WHERE {_OF_THEIR_INVOICES}",
    f"UPDATE external_invoice SET card_token = NULL, is_waiting = false WHERE {_OF_THEIR_INVOICES}",
    f"DELETE FROM stripe_write WHERE card_token IS NOT NULL AND {_OF_THEIR_SUBSCRIPTIONS}",
    "UPDATE pix_code SET failure = '' WHERE failure IS NOT NULL AND customer_id = ?",
)
# A later customer's payment keeps its clues, even if they are shared: erasures are repeated after a restore.
_FORGET_PAYER = """
    UPDATE found_payment SET customer_reference = NULL, payer_email = NULL
    WHERE organization_id = ? AND (customer_id = ? OR coalesce(told_customer_id, '') <= ? AND (told_customer_id = ?
    OR payer_email = ? OR customer_reference = ?
    OR customer_reference IN (SELECT customer_reference FROM payment_method WHERE customer_id = ?)))"""


async def export_customer(services: Services, organization: Organization, customer_id: str) -> dict[str, Any]:
    """All that Retoma holds about them, as JSON values. Its links do not work, since its reader may lack WRITE."""
    customer = await require(Customer, organization.id, customer_id)

    async def snapshots(model: type[Record], condition: str = "customer_id = ?") -> list[dict[str, Any]]:
        return [snapshot(record) for record in await rows.select(model, f"{condition} ORDER BY id", customer.id)]

    texts = {m.notification_id: m.text for m in await rows.select(InboxMessage, "customer_id = ?", customer.id)}
    export = {
        "exported_at": services.now(organization),
        "organization": {"id": organization.id, "name": organization.name},
        "customer": snapshot(customer),
        "reported_details": customer.reported_details,
        "payment_methods": await snapshots(PaymentMethod),
        "subscriptions": await snapshots(Subscription),
        "invoices": await snapshots(Invoice),
        "charges": await snapshots(Charge, _OF_THEIR_INVOICES),
        "recoveries": await snapshots(Recovery, _OF_THEIR_INVOICES),
        "pix_codes": [
            {"id": code.id, "invoice": code.invoice_id, "created_at": code.created_at, "paid_at": code.paid_at}
            for code in await rows.select(PixCode, "customer_id = ? ORDER BY id", customer.id)
        ],
        "emails": [
            {name: getattr(mail, name) for name in _MAIL_FIELDS} | {"text": texts.get(mail.id)}
            for mail in await rows.select(Notification, "customer_id = ? ORDER BY id", customer.id)
        ],
        "events": [orjson.Fragment(envelope(event)) for event in await events_about(customer)],
    }
    return dict(orjson.loads(without_link_tokens(orjson.dumps(export, option=orjson.OPT_UTC_Z).decode())))


@atomic
async def erase_customer(
    services: Services, organization_id: str, customer_id: str, *, confirm_cancel: bool = False
) -> Customer:
    """Cannot be undone. Amounts, dates and outcomes stay; the person is never charged or e-mailed again."""
    # The exclusive lock: nothing that has read their data can be about to write it somewhere.
    batch = Batch.of(services, await lock_organization(organization_id))
    customer = await require(Customer, organization_id, customer_id, lock=True)
    if customer.erased_at is not None:
        return customer
    if await rows.select(Charge, f"status = 'PENDING' AND {_OF_THEIR_INVOICES}", customer.id):
        raise Refusal(ErrorCode.CHARGE_PENDING, "A charge's outcome is not known yet. Try again once it has settled.")
    books = await load_books(batch, await rows.select(Subscription, "customer_id = ? ORDER BY id", customer.id))
    _end_billing(books, confirm_cancel)
    await commit(batch)

    clues = (*[customer.id] * 3, email_key(customer.email), customer.gateway_customer_id, customer.id)
    await rows.execute(_FORGET_PAYER, organization_id, *clues)
    await record_erasure(batch, customer)
    changes = Changes()
    erased = await _blank_records(changes, customer)
    customer.erased_at = batch.now
    await rewrite_events(customer, by_id(erased), BLANKS)
    await forget_requests([record.id for record in erased])
    await forget_mail([customer.id])
    await forget_replies([customer.id])
    for statement in _LOOSE_ENDS:
        await rows.execute(statement, customer.id)
    await _forget_import_findings(organization_id, books)
    publish(changes, EventType.CUSTOMER_ERASED, customer, batch.now)
    await changes.flush()
    return customer


def _end_billing(books: Sequence[Book], confirm_cancel: bool) -> None:
    for book in books:
        if book.subscription and not book.subscription.status.is_final:
            if not confirm_cancel:
                message = "Erasing this customer cancels their subscriptions. Confirm that it should."
                raise Refusal(ErrorCode.CONFIRMATION_REQUIRED, message, field="confirm_cancel")
            cancel(book)
        # An expired subscription may still be recovering its last invoice.
        for recovery in book.recoveries.values():
            stop_recovery(book, recovery, Reason.MERCHANT_DECISION)
        for invoice in book.invoices:
            invoice.is_queued, invoice.owed_charge = False, None
        set_default_card(book, None)


async def _forget_import_findings(organization_id: str, books: Sequence[Book]) -> None:
    """A finding may quote the row that it is about."""
    imports = "source_id IN (SELECT id FROM subscription_import WHERE organization_id = ?)"
    if ids := {book.subscription.external_id for book in books if book.subscription} - {None}:
        await rows.execute(f"DELETE FROM import_finding WHERE {imports} AND external_id IN ?", organization_id, ids)


async def _blank_records(changes: Changes, customer: Customer) -> list[Record]:
    records: list[Record] = [customer]
    for model in (PaymentMethod, Subscription, Invoice):
        records += await rows.select(model, "customer_id = ?", customer.id)
    for record in changes.watch(records):
        record.__dict__.update(BLANKS[type(record)])
        if isinstance(record, PaymentMethod):
            record.card_key, record.is_on_file = record.id, False
    return records
