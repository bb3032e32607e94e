"""Repeating in a restored backup what the replaced database had stopped: billing, collection and access."""

import sqlite3
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from retoma.accounts.members import remove_member
from retoma.recovery.book import begin_batch, invoice_book
from retoma.recovery.claims import refuse_unless_payable
from retoma.recovery.closing import commit
from retoma.recovery.privacy import erase_customer
from retoma.recovery.subscription_controls import cancel_subscription, detach_card
from retoma.recovery.transitions import mark_paid, mark_void, stop_recovery
from retoma.rules.refusal import Refusal
from retoma.rules.states import PaymentPath, Reason
from retoma.services import Services
from retoma.store import rows
from retoma.store.models import ApiKey
from retoma.store.transactions import atomic
from retoma.upkeep.sqlite_file import connect

ChangeIds = Mapping[str, list[str]]  # record ids, by the name of the change


class CarryOverReport(NamedTuple):
    applied_count: int
    failures: list[str]  # one sentence each


class _Change(NamedTuple):
    source_query: str  # the ids that have it, in the replaced database
    table: str
    target_condition: str  # the rows that lack it, in the backup
    apply: Callable[[Services, str, str], Awaitable[object]]  # takes the organization's id and the record's


@atomic
async def _void_invoice(services: Services, organization_id: str, invoice_id: str) -> None:
    book, invoice = await invoice_book(await begin_batch(services, organization_id), invoice_id)
    refuse_unless_payable(book, invoice)
    mark_void(book, invoice)
    await commit(book.batch)


@atomic
async def _mark_invoice_paid(services: Services, organization_id: str, invoice_id: str) -> None:
    book, invoice = await invoice_book(await begin_batch(services, organization_id), invoice_id)
    refuse_unless_payable(book, invoice)
    mark_paid(book, invoice, PaymentPath.ELSEWHERE)
    await commit(book.batch)


@atomic
async def _stop_recovery(services: Services, organization_id: str, invoice_id: str) -> None:
    book, invoice = await invoice_book(await begin_batch(services, organization_id), invoice_id)
    stop_recovery(book, book.recoveries[invoice.id], Reason.MERCHANT_DECISION)
    await commit(book.batch)


async def _revoke_key(services: Services, organization_id: str, key_id: str) -> None:
    await ApiKey.filter(id=key_id).update(revoked_at=services.real_now())


# Stripe Billing's records are read from Stripe again.
_NOT_STRIPE_BILLING = "coalesce(billed_by, '') <> 'STRIPE_BILLING'"
_IS_PAYABLE = f"""
    status IN ('OPEN', 'UNCOLLECTIBLE')
    AND (subscription_id IS NULL OR subscription_id IN (SELECT id FROM subscription WHERE {_NOT_STRIPE_BILLING}))"""
# In the order of application. Cancellations precede the changes that would make the next invoice due.
_CHANGES = {
    "cancel": _Change(
        "SELECT id FROM subscription WHERE status = 'CANCELED'",
        "subscription",
        f"status NOT IN ('CANCELED', 'EXPIRED') AND {_NOT_STRIPE_BILLING}",
        cancel_subscription,
    ),
    "void": _Change("SELECT id FROM invoice WHERE status = 'VOID'", "invoice", _IS_PAYABLE, _void_invoice),
    "mark as paid": _Change(
        # The reconciliation finds a payment at a gateway again.
        """SELECT id FROM invoice WHERE paid_via = 'ELSEWHERE'
        EXCEPT SELECT invoice_id FROM found_payment""",
        "invoice",
        _IS_PAYABLE,
        _mark_invoice_paid,
    ),
    "stop the recovery of": _Change(
        "SELECT invoice_id FROM recovery WHERE status = 'STOPPED' AND end_reason = 'MERCHANT_DECISION'",
        "invoice",
        "EXISTS (SELECT 1 FROM recovery WHERE invoice_id = invoice.id AND ended_at IS NULL)",
        _stop_recovery,
    ),
    "detach": _Change(
        "SELECT id FROM payment_method WHERE was_detached AND NOT is_on_file",
        "payment_method",
        "is_on_file",
        detach_card,
    ),
    "erase": _Change(
        "SELECT id FROM customer WHERE erased_at IS NOT NULL",
        "customer",
        "erased_at IS NULL",
        lambda services, organization_id, customer_id: erase_customer(
            services, organization_id, customer_id, confirm_cancel=True
        ),
    ),
    "revoke": _Change(
        "SELECT id FROM api_key WHERE revoked_at IS NOT NULL", "api_key", "revoked_at IS NULL", _revoke_key
    ),
    "remove": _Change(
        "SELECT target_id FROM audit_entry WHERE action = 'memberRemove' EXCEPT SELECT id FROM member",
        "member",
        "TRUE",
        lambda _, organization_id, member_id: remove_member(organization_id, member_id),
    ),
}


def read_changes(database: Path) -> ChangeIds | None:
    """None if `database` is missing or damaged."""
    try:
        with connect(database) as connection:
            return {
                name: [record_id for (record_id,) in connection.execute(change.source_query)]
                for name, change in _CHANGES.items()
            }
    except sqlite3.DatabaseError:
        return None


async def apply_changes(services: Services, change_ids: ChangeIds) -> CarryOverReport:
    """To the open database, which is marked as restored. Records that it does not have are ignored."""
    applied_count, failures = 0, []
    for name, change in _CHANGES.items():
        query = f"SELECT organization_id, id FROM {change.table} WHERE id IN ? AND {change.target_condition}"
        for organization_id, record_id in await rows.query(query, change_ids[name]):
            try:
                await change.apply(services, organization_id, record_id)
                applied_count += 1
            except Refusal as refusal:
                failures.append(f"Could not {name} {record_id}: {refusal.message}")
    return CarryOverReport(applied_count, failures)
