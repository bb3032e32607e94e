"""A subscription or a one-off invoice that a restore has lost may be made again, under another id.

Nothing ties the lost one's payment to it but the payer, who is therefore held until that payment has been reviewed.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import NamedTuple

from retoma.store import rows
from retoma.store.ids import age_key
from retoma.store.lookup import lock_customers
from retoma.store.models import FoundPayment
from retoma.store.models.base import by_id
from retoma.store.models.billing import EMAIL_KEY_SQL

IS_OPEN = "state IN ('UNDER_WAY', 'IN_DOUBT')"
UNPLACED = f"organization_id = ? AND {IS_OPEN} AND invoice_id IS NULL"


class _Clue(NamedTuple):
    """A way to tell the payer: the payment's `column` equals the `expression` in a row of the `table`."""

    column: str
    table: str
    expression: str
    is_sure: bool = False  # it fits one customer at most, so no later clue is needed

    @property
    def payer(self) -> str:
        return "id" if self.table == "customer" else "customer_id"


_CLUES = (
    _Clue("external_id", "invoice", "external_id", is_sure=True),
    _Clue("told_customer_id", "customer", "id", is_sure=True),
    _Clue("customer_reference", "customer", "gateway_customer_id"),
    _Clue("customer_reference", "payment_method", "customer_reference"),
    _Clue("payer_email", "customer", EMAIL_KEY_SQL),
)
_MAY_BE_THEIRS = " OR ".join(
    f"{c.column} IN (SELECT {c.expression} FROM {c.table} WHERE {c.payer} IN ?)" for c in _CLUES
)
_HOLD = """
    UPDATE customer SET held_since = coalesce(
        held_since, (SELECT restore_paused_at FROM organization WHERE id = customer.organization_id), ?)
    WHERE id IN ?"""
# What another system bills is left out: it is recognized by its external id when it is reported again.
_NEWEST_DEBTS = """
    SELECT clue, payer,
        (SELECT max(id) FROM subscription WHERE customer_id = payer AND billed_by IS NULL),
        (SELECT max(id) FROM invoice WHERE customer_id = payer AND period_start IS NULL
            AND NOT EXISTS (SELECT 1 FROM external_invoice WHERE invoice_id = invoice.id))
    FROM (SELECT {clue} AS clue, {payer} AS payer FROM {table} WHERE organization_id = ? AND {clue} IN ?) AS payers"""


async def hold_if_billed_again(organization_id: str, customer_ids: Collection[str], now: datetime) -> None:
    """In the transaction that gave them a new debt, under the organization's shared lock."""
    if not await rows.query(f"SELECT 1 FROM found_payment WHERE {UNPLACED} LIMIT 1", organization_id):
        return
    await lock_customers(customer_ids)  # before the payments, as everywhere
    theirs = f"{UNPLACED} AND ({_MAY_BE_THEIRS}) ORDER BY id"
    payments = await rows.select(FoundPayment, theirs, organization_id, *[customer_ids] * len(_CLUES), lock=True)
    await name_those_billed_again(organization_id, payments, among=customer_ids)
    await hold_payers(payments, customer_ids, now)


async def hold_payers(payments: Sequence[FoundPayment], among: Collection[str], now: datetime) -> None:
    await rows.update(payments, ("customer_id", "other_payer_ids"))
    await rows.execute(_HOLD, now, payers_of(payments).intersection(among))


def payers_of(payments: Sequence[FoundPayment]) -> set[str]:
    return {payer for payment in payments for payer in payment.payer_ids}


async def name_those_billed_again(
    organization_id: str, payments: Sequence[FoundPayment], *, among: Collection[str] | None = None
) -> None:
    """Each payment names the customers who fit its clues and have a debt that is newer than it."""
    unsure = by_id(payments)
    for clue in _CLUES:
        clued = [(value, payment) for payment in unsure.values() if (value := vars(payment)[clue.column])]
        debts = await _newest_debts(organization_id, clue, {value for value, _ in clued})
        for value, payment in clued:
            payers = [payer for age, payer in debts[value] if age > age_key(payment.attempt_id)]
            if payers and clue.is_sure:
                del unsure[payment.id]
            if named := [payer for payer in payers if among is None or payer in among]:
                payment.add_payers(named)


async def _newest_debts(organization_id: str, clue: _Clue, values: set[str]) -> dict[str, list[tuple[str, str]]]:
    """By value of the clue: each debt's age, and whose it is."""
    debts: dict[str, list[tuple[str, str]]] = defaultdict(list)
    sql = _NEWEST_DEBTS.format(table=clue.table, clue=clue.expression, payer=clue.payer)
    for value, payer, *ids in await rows.query(sql, organization_id, values) if values else ():
        debts[value] += [(age_key(debt), payer) for debt in ids if debt]
    return debts
