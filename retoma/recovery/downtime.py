"""Final actions after downtime: cancellations and mass suspensions wait for the merchant."""

from collections.abc import Sequence
from datetime import datetime

from retoma.accounts.policies import policy_of, policy_versions
from retoma.recovery.book import Batch, Book
from retoma.recovery.transitions import require_merchant_decision
from retoma.rules.policy import FinalAction, Policy
from retoma.rules.states import Reason
from retoma.rules.steps import compute_step_deadline
from retoma.store import rows
from retoma.store.models import Recovery

MAX_DOWNTIME_SUSPENSIONS = 10

_ALREADY_MISSED = "SELECT id FROM recovery WHERE organization_id = ? AND missed_last_step_at >= ? LIMIT ?"
_OVERDUE = """
    SELECT r.id, r.policy_version, r.ends_at FROM recovery r JOIN subscription s ON s.id = r.subscription_id
    WHERE r.organization_id = ? AND r.status IN ('RETRYING', 'WAITING_FOR_CARD') AND r.ends_at < ?
    AND NOT r.awaits_merchant AND r.ending_since IS NULL
    AND s.status IN ('ACTIVE', 'PAST_DUE') AND NOT s.in_shadow AND (s.ends_at IS NULL OR s.ends_at > ?)"""


async def is_mass_suspension(batch: Batch, books: Sequence[Book], queued_since: datetime) -> bool:
    """True if the downtime that `books` were overdue in suspends more than MAX_DOWNTIME_SUSPENSIONS subscriptions.

    The count covers the organization: recoveries that earlier batches processed, and those still overdue.
    """

    def is_missed_suspension(policy: Policy, ends_at: datetime) -> bool:
        is_overdue = ends_at < queued_since and compute_step_deadline(policy, ends_at, batch.zone) < queued_since
        return is_overdue and policy.final_action is FinalAction.MARK_UNPAID

    window_ends = [
        recovery.ends_at
        for book in books
        if (recovery := book.active_recovery)
        and is_missed_suspension(book.policy_of(recovery), recovery.ends_at)
        and recovery.next_step_at
    ]
    if not window_ends:
        return False
    organization_id, limit = batch.organization.id, MAX_DOWNTIME_SUSPENSIONS + 1

    async def list_already_missed() -> set[str]:
        return {row[0] for row in await rows.query(_ALREADY_MISSED, organization_id, min(window_ends), limit)}

    if len(await list_already_missed()) == limit:
        return True
    overdue = await rows.query(_OVERDUE, organization_id, queued_since, batch.now)
    versions = await policy_versions(organization_id, {version for _, version, _ in overdue})
    policies = {number: policy_of(version) for number, version in versions.items()}
    ids = {id_ for id_, version, ends_at in overdue if is_missed_suspension(policies[version], rows.instant(ends_at))}
    # Read again: another worker may have committed its batch between the two queries.
    return len(ids | await list_already_missed()) >= limit


def handle_missed_last_step(book: Book, recovery: Recovery, *, is_mass_suspension: bool) -> None:
    if book.subscription is None or not book.subscription.status.is_live:
        return
    action = book.policy_of(recovery).final_action
    if action is FinalAction.MARK_UNPAID:
        recovery.missed_last_step_at = book.batch.now
    if action is FinalAction.CANCEL or (action is FinalAction.MARK_UNPAID and is_mass_suspension):
        require_merchant_decision(book, recovery, Reason.TOO_LATE)


async def handle_interrupted_last_steps(batch: Batch, books: Sequence[Book]) -> None:
    """A last step that was claimed before a crash, and has no outcome after its deadline, counts as missed."""
    interrupted = [
        (book, recovery)
        for book in books
        if book.pending
        and book.is_in_flight
        and (recovery := book.active_recovery)
        and book.pending.step == len(recovery.steps)
        and compute_step_deadline(book.policy, book.pending.created_at, batch.zone) < batch.now
    ]
    is_mass = await is_mass_suspension(batch, [book for book, _ in interrupted], batch.now)
    for book, recovery in interrupted:
        handle_missed_last_step(book, recovery, is_mass_suspension=is_mass)
