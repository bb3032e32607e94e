"""A gateway may show a payment hours after it was sent.

So after the first reading of a restore, the list is read again and again until nothing more can turn up. That goes on
even if the operator has skipped the wait, and charging has resumed.
"""

import logging
from datetime import datetime, timedelta

from retoma.gateways.history import Payment
from retoma.rules.refusal import Refusal
from retoma.services import Services
from retoma.store import rows
from retoma.store.leases import lease_due
from retoma.store.lookup import load_organization, lock_organization
from retoma.store.models import LateLook, Organization
from retoma.store.transactions import atomic
from retoma.upkeep.listing import list_page, write_down
from retoma.upkeep.matching import match_batch
from retoma.upkeep.restore_marks import gateways_to_read

SHORTEST_GAP = timedelta(minutes=15)
LONGEST_GAP = timedelta(hours=1)
GIVE_UP_AFTER = timedelta(days=30)  # on a gateway that will not answer

logger = logging.getLogger(__name__)


def times_to_show(services: Services, organization: Organization) -> dict[str, timedelta]:
    """By gateway, how long a charge may take to show there. One that shows them at once is left out."""
    times = {}
    for name in gateways_to_read(organization):
        gateway = services.gateways.line(organization, name).gateway
        if gateway.not_found_margin:
            times[name] = gateway.timeout + gateway.not_found_margin
    return times


async def plan_late_looks(services: Services, organization: Organization) -> None:
    now, since = services.real_now(), organization.restored_from
    shared = {"organization_id": organization.id, "since": since, "look_at": now + SHORTEST_GAP, "created_at": now}
    times = times_to_show(services, organization)
    await rows.insert([LateLook.new(gateway=name, until=now + time, **shared) for name, time in times.items()])


async def plan_final_look(services: Services, organization: Organization, gateway: str, since: datetime) -> None:
    """One reading after the gateway's margin, for a lost payment that restore detection could not see yet.

    It is planned `LONGEST_GAP` later than needed, so that the processes that start within that time share it.
    """
    adapter, now = services.gateways.line(organization, gateway).gateway, services.real_now()
    if not adapter.not_found_margin:
        return
    visible_at = now + adapter.timeout + adapter.not_found_margin
    covering = "organization_id = ? AND gateway = ? AND since <= ? AND until >= ?"
    if not await rows.select(LateLook, covering, organization.id, gateway, since, visible_at):
        until = visible_at + LONGEST_GAP
        times = {"since": since, "until": until, "look_at": until, "created_at": now}
        await rows.insert([LateLook.new(organization_id=organization.id, gateway=gateway, **times)])


async def cancel_late_looks(organization: Organization) -> None:
    """A whole reading has just seen what they would have. Those of an earlier restore reach further back."""
    covered = "DELETE FROM late_look WHERE organization_id = ? AND since >= ?"
    await rows.execute(covered, organization.id, organization.restored_from)


async def organizations_to_look_at(services: Services) -> list[str]:
    due = "SELECT DISTINCT organization_id FROM late_look WHERE look_at <= ?"
    return [row[0] for row in await rows.query(due, services.real_now())]


async def look_again(services: Services, organization_id: str) -> None:
    now = services.real_now()

    def next_look(look: LateLook) -> datetime:
        return now + min(max(SHORTEST_GAP, (now - look.created_at) / 2), LONGEST_GAP)

    for look in await lease_due(LateLook, organization_id, "look_at", now, 1, next_look):
        try:
            is_last = await _read_whole_list(services, look) and now > look.until
        except Refusal as refusal:
            logger.warning("Could not look for late payments of organization %s. %s", organization_id, refusal.message)
            is_last = now > look.until + GIVE_UP_AFTER
        if is_last:
            await atomic(rows.execute)("DELETE FROM late_look WHERE id = ?", look.id)


async def _read_whole_list(services: Services, look: LateLook) -> bool:
    organization, cursor = await load_organization(look.organization_id), None
    while not services.is_stopping:
        page = await list_page(services, organization, look.gateway, look.since, cursor)
        await _record(services, look, page.payments)
        if (cursor := page.cursor) is None:
            return True
    return False


@atomic
async def _record(services: Services, look: LateLook, payments: list[Payment]) -> None:
    organization = await lock_organization(look.organization_id)
    await write_down(organization.id, look.gateway, payments)
    if not organization.awaits_first_reading:  # otherwise another restore's check matches them, in their turn
        await match_batch(services, organization.id)
