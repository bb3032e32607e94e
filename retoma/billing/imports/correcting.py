"""Writes a later file's corrections to earlier imports, which cannot be activated until all are written."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Collection
from datetime import datetime
from itertools import batched

from retoma.billing.billed_again import hold_if_billed_again
from retoma.billing.imports.corrections import CUSTOMER_COLUMNS, apply_changed_fields
from retoma.billing.imports.discarding import delete_unused_records, delete_waiting_subscriptions
from retoma.billing.imports.entries import Entry
from retoma.billing.imports.linking import link_customers_and_cards
from retoma.billing.imports.records import REST_SECONDS, lock_correctable_import, lock_imports, save_findings
from retoma.billing.imports.report import Finding
from retoma.billing.imports.spool import CHUNK_ROWS
from retoma.billing.uniqueness import hold_external_ids
from retoma.rules.refusal import invalid
from retoma.rules.states import ImportStatus
from retoma.store import rows
from retoma.store.changes import Changes
from retoma.store.lookup import lock_customers
from retoma.store.models import Customer, Import, Organization, Subscription
from retoma.store.models.base import by_id
from retoma.store.transactions import atomic


@atomic
async def begin_correction(organization_id: str, import_ids: Collection[str], now: datetime) -> None:
    for import_id in sorted(import_ids):
        record = await lock_correctable_import(organization_id, import_id)
        record.correction_started_at = now
        await rows.update([record], ("correction_started_at",))


@atomic
async def finish_correction(organization_id: str, import_ids: Collection[str]) -> list[Import]:
    """Discard the imports whose subscriptions were all removed, and return them."""
    condition = "organization_id = ? AND id IN ? AND correction_started_at IS NOT NULL ORDER BY id"
    records = await rows.select(Import, condition, organization_id, import_ids, lock=True)
    for record in records:
        record.correction_started_at = None
        if record.subscription_count == 0:
            record.status = ImportStatus.DISCARDED
    await rows.update(records, ("correction_started_at", "status"))
    return [record for record in records if record.subscription_count == 0]


async def remove_subscriptions(organization_id: str, subscription_ids: Collection[str]) -> None:
    for chunk in batched(subscription_ids, CHUNK_ROWS, strict=False):
        await _remove_chunk(organization_id, set(chunk))
        await asyncio.sleep(REST_SECONDS)


@atomic
async def _remove_chunk(organization_id: str, subscription_ids: set[str]) -> None:
    await lock_imports(organization_id)
    subscriptions = await _lock_waiting(subscription_ids)
    await delete_waiting_subscriptions(subscriptions)
    for import_id, count in Counter(each.pending_import_id for each in subscriptions).items():
        sql = "UPDATE subscription_import SET subscription_count = subscription_count - ? WHERE id = ?"
        await rows.execute(sql, count, import_id)


@atomic
async def correct_subscriptions(organization: Organization, entries: list[Entry], now: datetime) -> None:
    await lock_imports(organization.id)
    await hold_external_ids(Customer, organization.id, filter(None, (e.customer.external_id for e in entries)))
    entry_by_id = {entry.stored.id: entry for entry in entries if entry.stored}
    stored_by_id = by_id(await _lock_waiting(entry_by_id.keys()))
    if len(stored_by_id) < len(entry_by_id):
        raise invalid("file", "An earlier import was activated or discarded meanwhile. Import the file again.")
    # One that was cancelled since the check, as erasing its customer does, stays as it is.
    pairs = [(stored, entry_by_id[stored.id]) for stored in stored_by_id.values() if not stored.status.is_final]
    previous_customers = await lock_customers(stored.customer_id for stored, _ in pairs)
    changes = Changes()
    changes.watch(stored for stored, _ in pairs)
    relinked = [(stored, entry) for stored, entry in pairs if {"email", "card_token"} & {*entry.changed_fields}]
    await _relink_subscriptions(organization, relinked, changes, now)
    findings_by_import = defaultdict[str, list[Finding]](list)
    for stored, entry in pairs:
        apply_changed_fields(stored, entry.subscription, entry.changed_fields)
        findings_by_import[stored.pending_import_id or ""] += entry.remarks
    await changes.flush()
    if relinked:
        await delete_unused_records(previous_customers.keys())
        await hold_if_billed_again(organization.id, {stored.customer_id for stored, _ in relinked}, now)
    for import_id, findings in sorted(findings_by_import.items()):
        await save_findings(await lock_correctable_import(organization.id, import_id), findings, now)


async def _relink_subscriptions(
    organization: Organization, pairs: list[tuple[Subscription, Entry]], changes: Changes, now: datetime
) -> None:
    customers = await link_customers_and_cards(organization, [entry for _, entry in pairs], changes, now)
    updated = {}
    for (stored, entry), customer in zip(pairs, customers, strict=True):
        if "email" in entry.changed_fields and entry.may_update_customer(customer):
            details = {column: vars(entry.customer)[column] for column in CUSTOMER_COLUMNS}
            vars(customer).update({column: value for column, value in details.items() if value is not None})
            updated[customer.id] = customer
        if "card_token" in entry.changed_fields or customer.id != stored.customer_id:
            stored.customer_id, stored.payment_method_id = customer.id, entry.subscription.payment_method_id
    await rows.update(list(updated.values()), CUSTOMER_COLUMNS)


async def _lock_waiting(subscription_ids: Collection[str]) -> list[Subscription]:
    condition = "id IN ? AND pending_import_id IS NOT NULL ORDER BY id"
    return await rows.select(Subscription, condition, subscription_ids, lock=True)
