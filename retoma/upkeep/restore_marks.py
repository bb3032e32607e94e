"""What the operator says about a restore: that there was one, and what its check may do without."""

from datetime import datetime, timedelta

from retoma.rules.refusal import invalid
from retoma.services import Services
from retoma.store import rows
from retoma.store.ids import made_at, new_id
from retoma.store.lookup import lock_organization
from retoma.store.models import Organization
from retoma.store.transactions import atomic

TIME_TO_ARRIVE = timedelta(seconds=45)  # for a charge that the replaced server sent in its last moment

# Plain SQL, because a backup file of any schema is marked with it too. An unfinished check starts again, from the
# earlier time.
MARK_RESTORED = """
    UPDATE organization SET restore_check_at = NULL, restore_cursors = NULL, restore_problem = NULL,
    restored_from = CASE WHEN restored_from < ? THEN restored_from ELSE ? END,
    restore_paused_at = coalesce(restore_paused_at, clock_at, ?) RETURNING id"""
_MARK_ORGANIZATION = MARK_RESTORED.replace("RETURNING", "WHERE id = ? RETURNING")
NEWEST_ID = "SELECT coalesce((SELECT max(id) FROM event), (SELECT max(id) FROM organization))"
RESET_ON_NOTICE = ("restore_waits_since", "restore_wait_skipped_at", "restore_skipped_gateways")


@atomic
async def mark_restored(taken_at: datetime, real_now: datetime) -> int:
    """For a database that other tools have restored. Gives the number of organizations paused."""
    if taken_at > real_now:
        raise invalid("taken_at", "The backup's time is in the future.")
    await rows.lock_names([row[0] for row in await rows.query("SELECT id FROM organization")])
    [(newest,)] = await rows.query(NEWEST_ID)
    since = min(taken_at, made_at(newest)) if newest else taken_at  # a time given too late would miss payments
    return len(await rows.execute(MARK_RESTORED, since, since, since))


async def mark_organization_restored(organization_id: str, since: datetime, paused_at: datetime) -> None:
    """Under the organization's exclusive lock."""
    await rows.execute(_MARK_ORGANIZATION, since, since, paused_at, organization_id)


def read_id_clock() -> datetime:
    """The real time, later than that of every id that this process has made."""
    return made_at(new_id("clock"))


async def lock_restored(services: Services, organization_id: str) -> Organization | None:
    """Whoever first notices the mark starts the check. What the backup says of an earlier one does not count."""
    organization = await lock_organization(organization_id)
    if organization.restored_from is None:
        return None
    if organization.restore_check_at is None:
        organization.__dict__.update(dict.fromkeys(RESET_ON_NOTICE))
        delay = TIME_TO_ARRIVE if organization.gateway_secrets else timedelta()
        organization.restore_check_at = services.real_now() + delay
        # The reconciliation accounts for every earlier attempt.
        organization.restore_noticed_at = organization.checkpoint_at = read_id_clock()
        organization.checkpoint_gateways = sorted(organization.gateway_secrets)
        checkpoint = ("restore_noticed_at", "checkpoint_at", "checkpoint_gateways")
        await rows.update([organization], (*RESET_ON_NOTICE, "restore_check_at", *checkpoint))
    return organization


async def restored_organizations() -> list[str]:
    return [row[0] for row in await rows.query("SELECT id FROM organization WHERE restored_from IS NOT NULL")]


def gateways_of(organization: Organization) -> list[str]:
    return sorted({*organization.gateway_secrets, *filter(None, [organization.gateway])})


def gateways_to_read(organization: Organization) -> list[str]:
    return [name for name in gateways_of(organization) if name not in (organization.restore_skipped_gateways or ())]


@atomic
async def skip_gateway(services: Services, organization_id: str, gateway: str) -> None:
    """For an account that can never be asked again. What was paid there stays unknown.

    It applies to the check of a restore that is under way, and to restore detection until `gateway` answers again.
    """
    organization = await lock_restored(services, organization_id) or await lock_organization(organization_id)
    if gateway not in (names := gateways_of(organization)):
        raise invalid("gateway", f"The organization's gateways are: {', '.join(names) or 'none'}.")
    organization.optional_gateways = sorted({gateway, *(organization.optional_gateways or ())})
    await rows.update([organization], ("optional_gateways",))
    if organization.restored_from is not None:
        organization.restore_skipped_gateways = sorted({gateway, *(organization.restore_skipped_gateways or ())})
        await _save_skip(services, organization, "restore_skipped_gateways")


@atomic
async def skip_wait(services: Services, organization_id: str) -> None:
    """The next whole reading ends the pause. A charge that shows only later may have been made again by then."""
    organization = await _require_restored(services, organization_id)
    organization.restore_wait_skipped_at = services.real_now()
    await _save_skip(services, organization, "restore_wait_skipped_at")


async def _require_restored(services: Services, organization_id: str) -> Organization:
    if organization := await lock_restored(services, organization_id):
        return organization
    raise invalid(None, "That organization is not waiting for the check after a restore.")


async def _save_skip(services: Services, organization: Organization, column: str) -> None:
    if organization.restore_waits_since is not None:
        organization.restore_check_at = services.real_now()  # the check works out what is left of the wait
    await rows.update([organization], (column, "restore_check_at"))
