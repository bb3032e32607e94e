"""A customer is left alone while a found payment that may be theirs is under way or in doubt."""

from collections.abc import Sequence

from retoma.billing.billed_again import IS_OPEN, UNPLACED, name_those_billed_again, payers_of
from retoma.recovery.book import Batch
from retoma.recovery.pausing import unpark
from retoma.store import rows
from retoma.store.models import FoundPayment

_HOLD = f"""
    UPDATE customer SET held_since = CASE
        WHEN id IN ? OR EXISTS (SELECT 1 FROM found_payment WHERE customer_id = customer.id AND {IS_OPEN})
    THEN coalesce(held_since, ?) END WHERE id IN ?"""


async def hold_those_billed_again(batch: Batch) -> None:
    """Just before charging resumes, for customers who were given a card or an address only after their new debt."""
    payments = await rows.select(FoundPayment, UNPLACED, batch.organization.id)
    await name_those_billed_again(batch.organization.id, payments)
    await rows.update(payments, ("customer_id", "other_payer_ids"))
    await update_holds(batch, payments)


async def update_holds(batch: Batch, changed: Sequence[FoundPayment]) -> None:
    """Under the organization's exclusive lock, so that no claim has read a customer before the change."""
    organization, customer_ids = batch.organization, payers_of(changed)
    ambiguous = f"organization_id = ? AND {IS_OPEN} AND other_payer_ids IS NOT NULL"
    also_held = customer_ids & payers_of(await rows.select(FoundPayment, ambiguous, organization.id))
    await rows.execute(_HOLD, also_held, organization.restore_paused_at or batch.now, customer_ids)
    await unpark(batch.now, "customer_id IN ?", customer_ids)
