"""The merchant's decision on recoveries whose window closed during a pause or downtime."""

from collections.abc import Collection, Sequence
from enum import auto
from itertools import batched
from typing import NamedTuple

from retoma.accounts.policies import policy_of, policy_versions
from retoma.recovery.book import begin_batch, books_of_invoices
from retoma.recovery.closing import commit
from retoma.recovery.pipeline import BATCH_SIZE
from retoma.recovery.transitions import stop_recovery
from retoma.rules.policy import FinalAction
from retoma.rules.refusal import ErrorCode, Refusal, invalid, not_found
from retoma.rules.states import ChargeOrigin, Named, Reason
from retoma.services import Services
from retoma.store import rows
from retoma.store.lookup import is_id
from retoma.store.models import Recovery, Subscription
from retoma.store.transactions import atomic, uninterrupted

MAX_RECOVERY_IDS = 10_000

_LAPSED = "organization_id = ? AND awaits_merchant"


class LapsedAction(Named):
    APPLY_FINAL_ACTION = auto()
    CHARGE_ONCE_MORE = auto()
    STOP = auto()


class LapsedRecovery(NamedTuple):
    recovery: Recovery
    final_action: FinalAction
    changes_status: bool  # false once the subscription is canceled or expired

    @property
    def cancels(self) -> bool:
        return self.changes_status and self.final_action is FinalAction.CANCEL


async def list_lapsed_recoveries(organization_id: str, limit: int) -> list[LapsedRecovery]:
    """Oldest first."""
    recoveries = await rows.select(Recovery, f"{_LAPSED} ORDER BY id LIMIT ?", organization_id, limit)
    return await _add_final_actions(organization_id, recoveries)


@uninterrupted
async def resolve_lapsed_recoveries(
    services: Services,
    organization_id: str,
    action: LapsedAction,
    *,
    recovery_ids: Collection[str] | None = None,
    confirm_cancel: bool = False,
) -> int:
    """Apply `action` to those of `recovery_ids` that still wait, or to all that wait now. Return how many they were."""
    if recovery_ids is None:
        recovery_ids = [row[0] for row in await rows.query(f"SELECT id FROM recovery WHERE {_LAPSED}", organization_id)]
    elif not 1 <= len(recovery_ids) <= MAX_RECOVERY_IDS:
        raise invalid("recovery_ids", f"Select from 1 to {MAX_RECOVERY_IDS} recoveries, got {len(recovery_ids)}.")
    else:
        own = "SELECT count(*) FROM recovery WHERE organization_id = ? AND id IN ?"
        [(own_count,)] = await rows.query(own, organization_id, set(filter(is_id, recovery_ids)))
        if own_count < len(set(recovery_ids)):
            raise not_found("recovery", "recovery_ids")
    chunks = list(batched(sorted(set(recovery_ids)), BATCH_SIZE, strict=False))
    if action is not LapsedAction.STOP and not confirm_cancel:
        await _require_no_cancellation(organization_id, action, chunks)
    resolved_count = sum([await _resolve_batch(services, organization_id, action, chunk) for chunk in chunks])
    services.wake(organization_id)
    return resolved_count


async def _require_no_cancellation(organization_id: str, action: LapsedAction, chunks: list[tuple[str, ...]]) -> None:
    count = 0
    for ids in chunks:
        lapsed = await _add_final_actions(organization_id, await _select_lapsed(organization_id, ids))
        count += sum(item.cancels for item in lapsed)
    if count:
        message = f"{action} can cancel {count} of these subscriptions permanently. Set confirmCancel to true."
        raise Refusal(ErrorCode.CONFIRMATION_REQUIRED, message, field="confirm_cancel")


async def _select_lapsed(organization_id: str, ids: Sequence[str]) -> list[Recovery]:
    return await rows.select(Recovery, f"{_LAPSED} AND id IN ?", organization_id, ids)


async def _add_final_actions(organization_id: str, recoveries: Sequence[Recovery]) -> list[LapsedRecovery]:
    subscriptions = await rows.select_by_id(Subscription, (item.subscription_id for item in recoveries))
    versions = await policy_versions(organization_id, {item.policy_version for item in recoveries})
    actions = {number: policy_of(version).final_action for number, version in versions.items()}
    return [
        LapsedRecovery(item, actions[item.policy_version], not subscriptions[item.subscription_id].status.is_final)
        for item in recoveries
    ]


@atomic
async def _resolve_batch(services: Services, organization_id: str, action: LapsedAction, ids: Sequence[str]) -> int:
    batch, resolved_count = await begin_batch(services, organization_id), 0
    lapsed = await _select_lapsed(organization_id, ids)
    for book in await books_of_invoices(batch, {recovery.invoice_id: recovery.subscription_id for recovery in lapsed}):
        if (recovery := book.active_recovery) and recovery.awaits_merchant and recovery.id in ids:
            resolved_count += 1
            recovery.awaits_merchant = False  # the final action follows as soon as no charge is owed or pending
            if action is LapsedAction.STOP:
                stop_recovery(book, recovery, Reason.MERCHANT_DECISION)
            elif action is LapsedAction.CHARGE_ONCE_MORE:
                book.invoice(recovery.invoice_id).owed_charge = ChargeOrigin.MERCHANT
    await commit(batch)
    return resolved_count
