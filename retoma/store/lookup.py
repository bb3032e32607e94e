"""Finding one organization's record. Another organization's is as good as missing."""

import re
from collections.abc import Iterable

from retoma.rules.refusal import invalid, not_found
from retoma.store import rows
from retoma.store.models import Customer, Organization
from retoma.store.models.base import Owned, by_id
from retoma.store.transactions import is_in_transaction

_ID = re.compile(r"\w{1,40}", re.ASCII)


def is_id(text: str) -> bool:
    return _ID.fullmatch(text) is not None


async def find[R: Owned](model: type[R], organization_id: str, record_id: str, *, lock: bool = False) -> R | None:
    found = await rows.select(model, "id = ?", record_id, lock=lock) if is_id(record_id) else []
    return found[0] if found and found[0].organization_id == organization_id else None


async def require[R: Owned](
    model: type[R], organization_id: str, record_id: str, field: str = "id", *, lock: bool = False
) -> R:
    if record := await find(model, organization_id, record_id, lock=lock):
        return record
    raise not_found(model._meta.db_table.replace("_", " "), field)


async def require_customer(organization_id: str, customer_id: str, field: str = "customer_id") -> Customer:
    """One that may be given something new. In a transaction, nobody can erase them until it ends."""
    customer = await require(Customer, organization_id, customer_id, field, lock=is_in_transaction())
    if customer.erased_at is not None:
        raise invalid(field, "That customer's personal data has been erased. Create a new customer instead.")
    return customer


async def lock_customers(ids: Iterable[str]) -> dict[str, Customer]:
    """In a transaction. A customer's lock guards their cards too, even those that are still to be saved."""
    return by_id(await rows.select(Customer, "id IN ? ORDER BY id", set(ids), lock=is_in_transaction()))


async def load_organization(organization_id: str) -> Organization:
    if is_id(organization_id) and (found := await rows.select(Organization, "id = ?", organization_id)):
        return found[0]
    raise not_found("organization")


async def lock_organization(organization_id: str, *, shared: bool = False) -> Organization:
    """The first lock of any transition, shared. Pausing, the clock and the policy change under the exclusive one."""
    await rows.lock_names([organization_id], shared=shared)
    return await load_organization(organization_id)
