"""Searching a gateway for a charge or Pix code that the database has lost, which is evidence of a restore."""

from collections.abc import Collection
from datetime import datetime, timedelta

from retoma.gateways.attempts import AttemptPage, GatewayAttempt
from retoma.gateways.protocol import Fault
from retoma.gateways.registry import Line
from retoma.rules.states import FaultKind
from retoma.services import Services
from retoma.store import rows
from retoma.store.ids import made_at
from retoma.store.lookup import load_organization
from retoma.store.models import LateLook, Organization
from retoma.upkeep.listing import CLOCK_MARGIN

MAX_CLOCK_SKEW = timedelta(minutes=5)  # the tolerance of Stripe's webhook signatures too

_KNOWN_IDS = "SELECT id FROM charge WHERE id IN ? UNION ALL SELECT id FROM pix_code WHERE id IN ?"
_FOUND_IDS = "SELECT attempt_id FROM found_payment WHERE organization_id = ? AND attempt_id IN ?"
# A pending charge does not count: it may have reached the gateway after the backup, and after a lost one.
_HAS_COMPLETED_ATTEMPT = """
    SELECT 1 FROM charge WHERE id IN ? AND organization_id = ? AND status <> 'PENDING' AND reference IS NOT NULL
    UNION ALL SELECT 1 FROM pix_code WHERE id IN ? AND organization_id = ? AND text IS NOT NULL"""


async def search_gateway(
    services: Services, organization: Organization, gateway: str, since: datetime
) -> GatewayAttempt | Fault | None:
    """The first lost attempt that `gateway` lists since `since`. Raises a `Refusal` if its keys cannot be read."""
    line, since, cursor = services.gateways.line(organization, gateway), since - MAX_CLOCK_SKEW, None
    while True:
        await _wait_for_turn(line)
        page = await line.gateway.list_attempts(since, cursor)
        if isinstance(page, Fault):
            return page
        candidates = {item.id: item for item in page.attempts if item.organization_id in (organization.id, None)}
        for attempt_id in await select_unknown_ids(organization.id, candidates.keys()):
            attempt = candidates[attempt_id]
            if attempt.organization_id is None:
                if result := await fetch_if_lost(services, organization, gateway, attempt.id, attempt.reference):
                    return result
            elif await _is_lost(organization.id, gateway, attempt):
                return attempt
        if (cursor := page.cursor) is None or await _is_last_relevant_page(organization.id, page, since):
            return None
        if services.is_stopping:
            return Fault(FaultKind.UNREACHABLE, "The server stopped before the list had been read.")


async def fetch_if_lost(
    services: Services, organization: Organization, gateway: str, attempt_id: str, reference: str | None
) -> GatewayAttempt | Fault | None:
    """`attempt_id` is not in the database. The gateway says which organization it belongs to."""
    line = services.gateways.line(organization, gateway)
    await _wait_for_turn(line)
    attempt = await line.gateway.find_attempt(attempt_id, reference)
    if not isinstance(attempt, GatewayAttempt):
        return attempt
    is_own = (attempt.id, attempt.organization_id) == (attempt_id, organization.id)
    return attempt if is_own and await _is_lost(organization.id, gateway, attempt) else None


async def select_unknown_ids(organization_id: str, attempt_ids: Collection[str]) -> list[str]:
    """A charge is committed before it is sent, so one that is in flight in another process is known."""
    unknown_ids = set(attempt_ids)
    if unknown_ids:
        unknown_ids -= {row[0] for row in await rows.query(_KNOWN_IDS, unknown_ids, unknown_ids)}
    if unknown_ids:
        unknown_ids -= {row[0] for row in await rows.query(_FOUND_IDS, organization_id, unknown_ids)}
    return sorted(unknown_ids)


def is_before_last_restore(organization: Organization, attempt_id: str) -> bool:
    return _is_created_by(attempt_id, organization.restore_noticed_at)


async def _is_lost(organization_id: str, gateway: str, attempt: GatewayAttempt) -> bool:
    """False if an earlier restore or a withdrawal explains why `attempt` has no row.

    The organization is loaded after the row was found missing, because `charge_withdrawn_at` precedes the deletion.
    """
    organization = await load_organization(organization_id)
    is_reconciled = is_before_last_restore(organization, attempt.id)
    if attempt.has_failed:
        return not is_reconciled and not _is_created_by(attempt.id, organization.charge_withdrawn_at)
    if not is_reconciled:
        return True
    covering = "organization_id = ? AND gateway = ? AND since <= ?"  # such a reading is going to record the payment
    if await rows.select(LateLook, covering, organization_id, gateway, made_at(attempt.id) + CLOCK_MARGIN):
        return False
    return bool(await select_unknown_ids(organization_id, [attempt.id]))  # the last one may just have recorded it


def _is_created_by(attempt_id: str, limit: datetime | None) -> bool:
    return limit is not None and made_at(attempt_id) <= limit


async def _is_last_relevant_page(organization_id: str, page: AttemptPage, since: datetime) -> bool:
    """A lost attempt is newer than every attempt that was completed before the backup."""
    if page.oldest_at is None:
        return False
    if page.oldest_at < since:
        return True
    ids = [attempt.id for attempt in page.attempts]
    return bool(ids and await rows.query(_HAS_COMPLETED_ATTEMPT, ids, organization_id, ids, organization_id))


async def _wait_for_turn(line: Line) -> None:
    if line.pace is not None:
        await line.pace.wait_turn(urgent=True)
