"""After a restore, an organization stays paused until its gateways have said what was paid since the backup.

In a reading, every payment is first written down, a page at a time, and then they are matched, oldest period first.
A gateway may complete a charge hours after it was sent, so a second reading follows once its margin has passed.
Each step can be repeated, so a crash or a second worker does no harm.
"""

import asyncio
import logging
from collections.abc import Sequence
from datetime import datetime, timedelta

from retoma.gateways.history import Payment, PaymentPage
from retoma.gateways.protocol import Approved
from retoma.recovery.book import Batch
from retoma.recovery.pausing import lift_pause
from retoma.recovery.pix_payments import read_code
from retoma.recovery.settling import Outcome, settle
from retoma.rules.refusal import ErrorCode, Refusal
from retoma.rules.states import ChargeStatus, FoundPaymentState
from retoma.services import Services
from retoma.store import rows
from retoma.store.lookup import lock_organization
from retoma.store.models import Charge, FoundPayment, Organization, PixCode
from retoma.store.transactions import atomic
from retoma.upkeep.found_payments import ask_again
from retoma.upkeep.holds import hold_those_billed_again
from retoma.upkeep.late_payments import cancel_late_looks, plan_late_looks, times_to_show
from retoma.upkeep.listing import list_page, write_down
from retoma.upkeep.matching import match_batch
from retoma.upkeep.restore_marks import RESET_ON_NOTICE, gateways_of, gateways_to_read, lock_restored

LEASE = timedelta(minutes=1)
TRY_AGAIN_AFTER = timedelta(seconds=30)

_COLUMNS = ("restored_from", "restore_paused_at", "restore_check_at", "restore_cursors", "restore_problem")
_PROGRESS = ("restored_from", "restore_cursors", "restore_waits_since", "gateway", "gateway_secrets")
_COME_BACK = """
    UPDATE organization SET restore_check_at = ?, restore_problem = ? WHERE id = ? AND restore_check_at IS NOT NULL"""
_WAITING = """
    SELECT id FROM organization WHERE restored_from IS NOT NULL AND (restore_check_at IS NULL OR restore_check_at <= ?)
    UNION SELECT organization_id FROM found_payment WHERE ask_at <= ?"""

logger = logging.getLogger(__name__)


async def organizations_to_check(services: Services) -> list[str]:
    return [row[0] for row in await rows.query(_WAITING, *[services.real_now()] * 2)]


async def check_restore(services: Services, organization_id: str, until: datetime | None = None) -> bool:
    """Start no step after `until` (real time). True if there may be more."""
    try:
        while organization := await _lease(services, organization_id):
            await _step(services, organization)
            await _come_back(organization_id, services.real_now(), None)
            if services.is_stopping or (until is not None and services.real_now() >= until):
                return True
    except Refusal as refusal:
        logger.warning("Organization %s stays paused after the restore. %s", organization_id, refusal.message)
        await _come_back(organization_id, services.real_now() + TRY_AGAIN_AFTER, refusal.message)
    return await ask_again(services, organization_id)


async def _step(services: Services, organization: Organization) -> None:
    assert organization.restored_from is not None
    if not gateways_of(organization):
        raise Refusal(ErrorCode.GATEWAY_UNAVAILABLE, "No gateway is connected. Connect the one that was in use.")
    cursors = organization.restore_cursors or {}
    if name := next((name for name in gateways_to_read(organization) if cursors.get(name, "") is not None), None):
        page = await list_page(services, organization, name, organization.restored_from, cursors.get(name))
        await _settle_known(services, organization, page.payments)
        await _turn_page(organization, name, page)
    elif not await match_batch(services, organization.id):
        await _end_reading(services, organization)


@atomic
async def _lease(services: Services, organization_id: str) -> Organization | None:
    organization, now = await lock_restored(services, organization_id), services.real_now()
    if organization is None or (organization.restore_check_at or now) > now:
        return None
    since = organization.restore_waits_since
    wait_ends_at = since + _wait(services, organization) if since else now
    if wait_ends_at > now:
        await _come_back(organization_id, wait_ends_at, None)
        return None
    await _come_back(organization_id, now + LEASE, organization.restore_problem)
    return organization


def _wait(services: Services, organization: Organization) -> timedelta:
    """Between the readings."""
    if organization.restore_wait_skipped_at is not None:
        return timedelta()
    return max(times_to_show(services, organization).values(), default=timedelta())


async def _come_back(organization_id: str, at: datetime, problem: str | None) -> None:
    await atomic(rows.execute)(_COME_BACK, at, problem, organization_id)


async def _settle_known(services: Services, organization: Organization, payments: Sequence[Payment]) -> None:
    """Those begun before the backup are settled in the usual way."""
    ids = [payment.attempt_id for payment in payments]
    charges, codes = await rows.select_by_id(Charge, ids), await rows.select_by_id(PixCode, ids)
    paid = {payment.attempt_id: payment.reference for payment in payments if payment.is_paid}
    if approved := [
        Outcome(charge, Approved(paid[charge.id]))
        for charge in charges.values()
        if charge.id in paid
        and charge.status is not ChargeStatus.SUCCEEDED
        and charge.organization_id == organization.id
    ]:
        await settle(services, organization.id, approved)
    unread = [code for code in codes.values() if code.id in paid and code.paid_at is None]
    replies = await asyncio.gather(*(read_code(services, organization, code) for code in unread))
    if not all(isinstance(reply, Approved) for reply in replies):
        raise Refusal(ErrorCode.GATEWAY_UNAVAILABLE, "A Pix code that the gateway lists as paid could not be read.")


@atomic
async def _turn_page(asked: Organization, gateway: str, page: PaymentPage) -> None:
    organization = await lock_organization(asked.id)
    if not _is_at_same_step(organization, asked):
        return
    await write_down(asked.id, gateway, page.payments)
    organization.restore_cursors = (organization.restore_cursors or {}) | {gateway: page.cursor}
    await rows.update([organization], ("restore_cursors",))


@atomic
async def _end_reading(services: Services, checked: Organization) -> None:
    organization = await lock_organization(checked.id)
    # Another worker may just have learnt that a payment under way was made, and left it to this check.
    has_unmatched = await FoundPayment.exists(organization_id=checked.id, state=FoundPaymentState.NEW)
    if has_unmatched or not _is_at_same_step(organization, checked):
        return
    must_wait = organization.restore_waits_since is None and bool(_wait(services, organization))
    await cancel_late_looks(organization)
    if must_wait or organization.restore_wait_skipped_at is not None:
        await plan_late_looks(services, organization)
    if must_wait:
        organization.restore_waits_since, organization.restore_cursors = services.real_now(), None
        await rows.update([organization], ("restore_waits_since", "restore_cursors"))
        logger.info("Organization %s has been checked, and waits for payments that show late.", checked.id)
        return
    await hold_those_billed_again(Batch.of(services, organization))
    await lift_pause(services, checked.id, (*_COLUMNS, *RESET_ON_NOTICE))
    logger.info("Organization %s has been checked, and the restore's pause is over.", checked.id)


def _is_at_same_step(current: Organization, earlier: Organization) -> bool:
    """False if another worker has moved on, the check has been started again, or a gateway has been connected."""
    is_noticed = current.restore_check_at is not None
    return is_noticed and all(vars(current)[name] == vars(earlier)[name] for name in _PROGRESS)
