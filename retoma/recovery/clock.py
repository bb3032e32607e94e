"""A sandbox's test clock. Advancing it runs the production code at each moment when something falls due."""

import asyncio
from datetime import datetime, timedelta

from retoma.gateways.sandbox import next_sandbox_answer_at
from retoma.outbox.mail import is_sending_mail, send_mail
from retoma.recovery import reconciler
from retoma.recovery.pausing import probe_gateway
from retoma.recovery.pipeline import Sweep
from retoma.rules.calendar import parse_instant
from retoma.rules.circuit_breaker import MAX_HOLD
from retoma.rules.refusal import ErrorCode, Refusal, invalid
from retoma.services import Services
from retoma.store import rows
from retoma.store.lookup import load_organization, lock_organization
from retoma.store.models import Charge, Organization
from retoma.store.transactions import atomic, uninterrupted

LONGEST_ADVANCE = timedelta(days=3660)
LEASE = timedelta(seconds=10)
LONGEST_WAIT_FOR_LEASE = timedelta(seconds=60)
POLL_SECONDS = 0.05

_HELD_DECLINES = "status = 'PENDING' AND organization_id = ? AND decline_held_at IS NOT NULL"


@uninterrupted
async def advance_clock(services: Services, organization_id: str, to: datetime, *, outage: bool = False) -> datetime:
    """With `outage` the clock jumps first, as after downtime. A sandbox on real time stops following it."""
    to = parse_instant(to, "to")
    give_up_at = services.real_now() + LONGEST_WAIT_FOR_LEASE
    while not await _take_clock(services, organization_id, to):
        if services.real_now() > give_up_at:
            raise Refusal(ErrorCode.RATE_LIMITED, "Another request is still advancing this clock.")
        await asyncio.sleep(POLL_SECONDS)
    heartbeat = asyncio.create_task(_keep_clock(services, organization_id))
    try:
        await _advance(services, organization_id, to, outage)
    finally:
        heartbeat.cancel()
        await _set(organization_id, clock_leased_until=None)
    return to


async def _advance(services: Services, organization_id: str, to: datetime, outage: bool) -> None:
    organization = await load_organization(organization_id)
    if outage:
        await _settle_pending(services, organization)
        organization = await _set(organization_id, clock_at=to)
    while True:
        if services.is_stopping:
            raise Refusal(ErrorCode.RATE_LIMITED, "The server is stopping, so the clock stopped part of the way.")
        await _settle_pending(services, organization)
        if organization.fault_kind is not None:
            organization = await probe_gateway(services, organization)
        await Sweep(services, organization, holds_clock=True).run()
        now = services.now(organization)
        if now < to:
            await _settle_pending(services, organization)
        if held := await rows.select(Charge, _HELD_DECLINES, organization_id):
            await reconciler.look_up(services, organization, held)
        await _send_all_mail(services, organization_id)
        due_at = await _next_due_at(organization_id, now)
        if due_at is not None and due_at <= now:
            organization = await load_organization(organization_id)
        elif now < to:
            answer_at = await next_sandbox_answer_at(organization_id, now)
            organization = await _set(organization_id, clock_at=min(due_at or to, answer_at or to, to))
        else:
            return


async def _settle_pending(services: Services, organization: Organization) -> None:
    """Ask about every pending charge, after letting the calls that others have under way come back."""
    while pending := await rows.select(Charge, "status = 'PENDING' AND organization_id = ?", organization.id):
        real_now = services.real_now()
        if not any(charge.is_in_flight and (charge.reconcile_at or real_now) > real_now for charge in pending):
            await reconciler.look_up(services, organization, pending)
            return
        await asyncio.sleep(POLL_SECONDS)


async def _send_all_mail(services: Services, organization_id: str) -> None:
    """The background job may have taken some first, and time must not move on before that has left too."""
    await send_mail(services, organization_id, recheck_held=True)
    while await is_sending_mail(services, organization_id):  # noqa: ASYNC110 (it may be another process)
        await asyncio.sleep(POLL_SECONDS)


async def _next_due_at(organization_id: str, now: datetime) -> datetime | None:
    earliest = """
        SELECT circuit_probe_at, (SELECT min(due_at) FROM subscription WHERE organization_id = ? AND due_at IS NOT NULL)
        FROM organization WHERE id = ?"""
    [times] = await rows.query(earliest, organization_id, organization_id)
    held = f"SELECT min(decline_held_at) FROM charge WHERE {_HELD_DECLINES} AND decline_held_at > ?"
    [(held_at,)] = await rows.query(held, organization_id, now - MAX_HOLD)
    return min(map(rows.instant, filter(None, (*times, held_at and rows.instant(held_at) + MAX_HOLD))), default=None)


@atomic
async def _take_clock(services: Services, organization_id: str, to: datetime) -> bool:
    organization, real_now = await lock_organization(organization_id), services.real_now()
    if not organization.is_sandbox:
        raise invalid(None, "Only a sandbox has a test clock.")
    if organization.clock_leased_until is not None and organization.clock_leased_until >= real_now:
        return False
    now = services.now(organization)
    if to < now:
        raise invalid("to", f"The clock only moves forward, and it is now {now.isoformat()}.")
    if to - now > LONGEST_ADVANCE:
        raise invalid("to", f"The clock moves at most {LONGEST_ADVANCE.days} days at a time.")
    await _set(organization_id, clock_at=now, clock_leased_until=real_now + LEASE)
    return True


async def _keep_clock(services: Services, organization_id: str) -> None:
    renew = "UPDATE organization SET clock_leased_until = ? WHERE id = ? AND clock_leased_until IS NOT NULL"
    while True:
        await asyncio.sleep(LEASE.total_seconds() / 4)
        await atomic(rows.execute)(renew, services.real_now() + LEASE, organization_id)


@atomic
async def _set(organization_id: str, **columns: datetime | None) -> Organization:
    organization = await lock_organization(organization_id)
    organization.__dict__.update(columns)
    await rows.update([organization], tuple(columns))
    return organization
