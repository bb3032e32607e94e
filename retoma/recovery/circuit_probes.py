"""Probing an open circuit with one queued renewal at a time."""

from retoma.recovery.book import Batch, load_books
from retoma.recovery.circuit_breaker import save_circuit_breaker
from retoma.recovery.claims import Claim
from retoma.recovery.closing import commit
from retoma.recovery.due_work import DueWork
from retoma.recovery.due_work_context import load_due_work_context
from retoma.rules.circuit_breaker import CircuitBreaker, start_probe
from retoma.services import Services
from retoma.store import rows
from retoma.store.lookup import lock_organization
from retoma.store.models import Subscription
from retoma.store.transactions import atomic

MAX_CANDIDATES = 100

# The preferred kind first, and round-robin within each kind.
_CANDIDATES = f"""
    SELECT s.id FROM subscription s JOIN invoice i ON i.subscription_id = s.id
    WHERE s.organization_id = ? AND s.is_parked AND i.is_queued AND (s.rests_until IS NULL OR s.rests_until <= ?)
    AND NOT EXISTS (
        SELECT 1 FROM invoice other JOIN recovery ON recovery.invoice_id = other.id
        WHERE other.subscription_id = s.id AND recovery.status IN ('RETRYING', 'WAITING_FOR_CARD'))
    GROUP BY s.id ORDER BY (max(i.attempt_count) = 0) = ? DESC, s.id > ? DESC, s.id LIMIT {MAX_CANDIDATES}"""
_PENDING_RENEWAL = """
    SELECT 1 FROM charge WHERE organization_id = ? AND status = 'PENDING'
    AND gateway = ? AND origin = 'RENEWAL' LIMIT 1"""


@atomic
async def claim_probes(services: Services, organization_id: str) -> list[Claim]:
    """Claim at most one charge for each open circuit whose probe is due."""
    organization, claims = await lock_organization(organization_id), []
    for gateway, breaker in organization.open_circuits.items():
        batch = Batch.of(services, organization)
        if breaker.probe_at is not None and breaker.probe_at <= batch.now:
            claimed, breaker = await _claim_probe(batch, gateway, breaker)
            claims += claimed
            await save_circuit_breaker(services, organization, gateway, breaker)
    return claims


async def _claim_probe(batch: Batch, gateway: str, breaker: CircuitBreaker) -> tuple[list[Claim], CircuitBreaker]:
    """With no renewal left to protect or to probe with, the circuit closes."""
    organization_id, cursor = batch.organization.id, breaker.probe_cursor
    ids = [
        row[0] for row in await rows.query(_CANDIDATES, organization_id, batch.now, breaker.prefers_unattempted, cursor)
    ]
    subscriptions = await rows.select(Subscription, "id IN ? ORDER BY id", ids, lock=True)
    subscriptions.sort(key=lambda subscription: ids.index(subscription.id))
    books = await load_books(batch, subscriptions)
    context, has_candidate = await load_due_work_context(batch, books, batch.now), len(ids) == MAX_CANDIDATES
    for book, subscription in zip(books, subscriptions, strict=True):
        if context.claimer.claims:
            break
        cursor = subscription.id
        if (card := book.usable_card) and card.gateway == gateway:
            has_candidate = True
            DueWork(book, subscription, context).claim_probe(breaker)
    await commit(batch)
    if has_candidate or await rows.query(_PENDING_RENEWAL, organization_id, gateway):
        return context.claimer.claims, start_probe(breaker, cursor, batch.now)
    return [], CircuitBreaker(closed_at=batch.now)
