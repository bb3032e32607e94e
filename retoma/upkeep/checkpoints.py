"""An organization's checkpoint: a time up to which its database is known to have every charge and Pix code.

Only a process that has compared the database with the gateways advances it, so in any copy it precedes the backup.
"""

from collections.abc import Collection
from datetime import datetime, timedelta

from retoma.services import Services
from retoma.store import rows
from retoma.store.ids import made_at
from retoma.store.models import Organization
from retoma.store.transactions import atomic
from retoma.upkeep.restore_marks import NEWEST_ID, read_id_clock

CHECKPOINT_INTERVAL = timedelta(minutes=5)
NEW_GATEWAY_LOOKBACK = timedelta(days=7)

_HAS_GATEWAY = "CAST(gateway_secrets AS TEXT) <> '{}'"
_DUE = f"""
    SELECT id FROM organization WHERE restored_from IS NULL AND {_HAS_GATEWAY}
    AND (checkpoint_at IS NULL OR checkpoint_at <= ?)"""


async def list_organizations_to_verify(services: Services) -> list[str]:
    return [row[0] for row in await rows.query(_DUE, services.real_now() - CHECKPOINT_INTERVAL)]


def get_checkpoint(organization: Organization, gateway: str) -> datetime | None:
    """None if `gateway` was connected since the checkpoint, or could not be read then."""
    return organization.checkpoint_at if gateway in (organization.checkpoint_gateways or ()) else None


def get_search_start(organization: Organization, gateway: str) -> datetime:
    """The limit keeps the first search of a busy account short."""
    earliest = max(made_at(organization.id), read_id_clock() - NEW_GATEWAY_LOOKBACK)
    return get_checkpoint(organization, gateway) or earliest


async def save_checkpoint(organization: Organization, checkpoint_at: datetime, gateways: Collection[str]) -> None:
    """Under the organization's exclusive lock."""
    organization.checkpoint_at, organization.checkpoint_gateways = checkpoint_at, sorted(gateways)
    await rows.update([organization], ("checkpoint_at", "checkpoint_gateways"))


async def initialize_checkpoints() -> None:
    """For data that has none. Call it at start, before any write: the newest record then precedes the backup."""
    if organizations := await rows.select(Organization, f"checkpoint_at IS NULL AND {_HAS_GATEWAY}"):
        await _save_initial_checkpoints([organization.id for organization in organizations])


@atomic
async def _save_initial_checkpoints(organization_ids: Collection[str]) -> None:
    await rows.lock_names(organization_ids)
    [(newest_id,)] = await rows.query(NEWEST_ID)
    for organization in await rows.select(Organization, "id IN ? AND checkpoint_at IS NULL", organization_ids):
        organization.charge_withdrawn_at = read_id_clock()  # earlier withdrawals left no record, not even an event
        await rows.update([organization], ("charge_withdrawn_at",))
        await save_checkpoint(organization, made_at(newest_id), organization.gateway_secrets)
