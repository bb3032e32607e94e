"""A card given on the gateway's page, when the browser does not come back: a webhook or a poll finds it."""

import asyncio
import logging
from datetime import datetime, timedelta

from retoma.recovery.card_swap import FIRST_POLL, collect_card_from_page
from retoma.rules.refusal import Refusal
from retoma.services import Services
from retoma.store import rows
from retoma.store.leases import lease_due
from retoma.store.lookup import find, load_organization
from retoma.store.models import CardSetup, Organization

BATCH_SIZE = 20
PAGE_LIFETIME = timedelta(hours=24)

logger = logging.getLogger(__name__)


async def collect_unattended(services: Services, organization: Organization, setup_id: str) -> None:
    """Late word of a page that the subscriber has since started over must not replace their newer card."""
    if setup := await find(CardSetup, organization.id, setup_id):
        later = "customer_id = ? AND created_at > ? AND is_complete AND (target_id = ? OR shown_invoice_id = ?)"
        about = (setup.customer_id, setup.created_at, setup.target_id, setup.shown_invoice_id)
        if not await rows.select(CardSetup, later, *about):
            await collect_card_from_page(services, organization, setup.id, is_attended=False)


async def poll_card_pages(services: Services, organization_id: str) -> bool:
    """Read one batch of the pages whose turn has come. True if there may be more."""
    if setups := await _lease(services, organization_id):
        organization = await load_organization(organization_id)
        await asyncio.gather(*(_poll(services, organization, setup) for setup in setups))
    return len(setups) == BATCH_SIZE


async def _poll(services: Services, organization: Organization, setup: CardSetup) -> None:
    try:
        await collect_unattended(services, organization, setup.id)
    except Refusal as refusal:
        logger.warning("Could not read the card page of %s. %s", setup.customer_id, refusal.message)
    except Exception:
        logger.exception("Could not collect the card of %s", setup.customer_id)


async def _lease(services: Services, organization_id: str) -> list[CardSetup]:
    now = services.real_now()

    def next_poll(setup: CardSetup) -> datetime | None:
        age = now - setup.created_at
        return now + max(FIRST_POLL, age / 2) if age <= PAGE_LIFETIME else None

    return await lease_due(CardSetup, organization_id, "poll_at", now, BATCH_SIZE, next_poll)
