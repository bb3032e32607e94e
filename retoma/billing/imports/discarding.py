"""Taking back an import that has not been activated."""

from collections.abc import Collection
from functools import cache, partial

from retoma.billing.imports.records import drain, lock_imports, lock_waiting_chunk, move_import
from retoma.billing.imports.report import Progress, Stage, unwatched
from retoma.rules.states import ImportStatus
from retoma.store import models, rows
from retoma.store.lookup import lock_customers
from retoma.store.models import Import, Subscription
from retoma.store.transactions import atomic

_DELETE_CARDS = """
    DELETE FROM payment_method WHERE customer_id IN ? AND is_provisional
    AND NOT EXISTS (SELECT 1 FROM subscription WHERE payment_method_id = payment_method.id)
    AND NOT EXISTS (SELECT 1 FROM charge WHERE customer_id = payment_method.customer_id
    AND payment_method_id = payment_method.id)"""


async def discard_import(organization_id: str, import_id: str, progress: Progress = unwatched) -> Import:
    """Its subscriptions go, and so do the customers and cards that it made, unless they have been put to other use."""
    unused = (ImportStatus.WRITING, ImportStatus.READY, ImportStatus.DISCARDED)
    record = await move_import(organization_id, import_id, unused, ImportStatus.DISCARDING)
    await drain(record, partial(_discard_chunk, record), Stage.DISCARDING, progress)
    return await move_import(organization_id, import_id, (ImportStatus.DISCARDING,), ImportStatus.DISCARDED)


@atomic
async def _discard_chunk(record: Import) -> int:
    await lock_imports(record.organization_id)
    subscriptions = await lock_waiting_chunk(record)
    await delete_waiting_subscriptions(subscriptions)
    return len(subscriptions)


async def delete_waiting_subscriptions(subscriptions: list[Subscription]) -> None:
    customers = await lock_customers(subscription.customer_id for subscription in subscriptions)
    # An erased customer's stay, cancelled: their external ids keep the same file from bringing the person back.
    kept = {subscription.id for subscription in subscriptions if customers[subscription.customer_id].erased_at}
    await rows.execute("UPDATE subscription SET pending_import_id = NULL, import_checksums = NULL WHERE id IN ?", kept)
    await rows.execute("DELETE FROM subscription WHERE id IN ?", {each.id for each in subscriptions} - kept)
    await delete_unused_records(customers.keys())


async def delete_unused_records(customer_ids: Collection[str]) -> None:
    """Delete the provisional cards and customers that nothing references. The caller holds the customers' locks."""
    await rows.execute(_DELETE_CARDS, customer_ids)
    deleted = {row["id"] for row in await rows.execute(_delete_customers(), customer_ids)}
    await rows.execute("UPDATE found_payment SET customer_id = NULL WHERE customer_id IN ?", deleted)


@cache
def _delete_customers() -> str:
    tables = (getattr(models, name)._meta for name in models.__all__)
    referrers = [table.db_table for table in tables if "customer" in table.fk_fields]
    unused = (f"NOT EXISTS (SELECT 1 FROM {table} WHERE customer_id = customer.id)" for table in referrers)
    return f"DELETE FROM customer WHERE id IN ? AND is_provisional AND {' AND '.join(unused)} RETURNING id"
