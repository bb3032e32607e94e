"""The sweep: claim an organization's due work in batches, call the gateway concurrently, settle what arrives."""

import asyncio
import logging
from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import islice
from typing import NamedTuple

from retoma.recovery.book import begin_batch, load_books
from retoma.recovery.calling import call_gateway, settle_calls
from retoma.recovery.circuit_probes import claim_probes
from retoma.recovery.claims import Claim
from retoma.recovery.closing import commit
from retoma.recovery.due_work import DueWork
from retoma.recovery.due_work_context import load_due_work_context
from retoma.recovery.last_reading import Reading, claim_reading, read_and_conclude
from retoma.recovery.pausing import probe_gateway
from retoma.recovery.settling import Outcome
from retoma.rules.refusal import Refusal
from retoma.rules.states import FaultKind
from retoma.services import Services
from retoma.store import rows
from retoma.store.database import is_postgres
from retoma.store.lookup import load_organization
from retoma.store.models import Organization, Subscription
from retoma.store.transactions import atomic, uninterrupted

BATCH_SIZE = 200
MAX_IN_FLIGHT = 600
CLAIM_AHEAD_SECONDS = 3  # of the gateway's rate: a cancellation is seen by every claim after these
GATHER_SECONDS = 0.05  # how long the first outcomes wait for company
LOOK_AGAIN = timedelta(seconds=1)
BACKLOG_BREAK = timedelta(minutes=10)  # a longer silence was downtime, not queueing
FAULTY_ITEM_REST = timedelta(minutes=10)

_DUE = "organization_id = ? AND due_at <= ? ORDER BY due_at, id LIMIT ?"
_WITH_WORK = """
    SELECT id FROM organization WHERE (clock_leased_until IS NULL OR clock_leased_until < ?) AND (fault_probe_at <= ?
    OR circuit_probe_at <= coalesce(clock_at, ?)
    OR EXISTS (SELECT 1 FROM subscription WHERE organization_id = organization.id
    AND due_at <= coalesce(clock_at, ?)))"""
_UNANSWERED = """
    SELECT count(*) FROM charge WHERE status = 'PENDING' AND organization_id = ? AND is_in_flight AND send_by > ?"""

logger = logging.getLogger(__name__)


class _Claimed(NamedTuple):
    claims: list[Claim]
    made_progress: bool
    readings: Sequence[Reading] = ()


async def organizations_with_work(services: Services) -> list[str]:
    return [row[0] for row in await rows.query(_WITH_WORK, *[services.real_now()] * 4)]


@uninterrupted
async def sweep(services: Services, organization_id: str, *, until: datetime | None = None) -> None:
    """Run what is due, claiming nothing after `until` (real time). If work is left then, wake another sweep."""
    organization, lane = await load_organization(organization_id), services.lanes[organization_id]
    if lane.is_claiming:
        return
    lane.is_claiming, run = True, Sweep(services, organization)
    try:
        if organization.fault_probe_at is not None and organization.fault_probe_at <= services.real_now():
            await probe_gateway(services, organization)
        has_more = await run.claim_until(until)
        await _remember_backlog(services, run.organization, run.queued_since, has_more)
        if has_more:
            services.wake(organization_id)
    finally:
        lane.is_claiming = False  # slow replies must not keep the next sweep from claiming
        await run.finish()


async def follow_up(services: Services, organization_id: str, subscription_id: str | None) -> None:
    """Do at once what a person's action has made due on one subscription, such as charging the next in the queue."""
    organization = await load_organization(organization_id)
    is_due = "SELECT 1 FROM subscription WHERE id = ? AND due_at <= ?"
    if subscription_id is not None and await rows.query(is_due, subscription_id, services.now(organization)):
        await Sweep(services, organization, only=subscription_id).run()
    services.wake(organization_id)


class Sweep:
    def __init__(
        self, services: Services, organization: Organization, *, only: str | None = None, holds_clock: bool = False
    ) -> None:
        self.services = services
        self.organization = organization
        self.only = only
        self.holds_clock = holds_clock
        self.lane = services.lanes[organization.id]
        self.calls: dict[asyncio.Task[Outcome], None] = {}  # in the order of their claims
        self.readings: list[asyncio.Task[None]] = []
        self.settling: asyncio.Task[None] | None = None
        now, since, seen_at = services.now(organization), organization.backlog_since, organization.backlog_seen_at
        self.queued_since = since if since and seen_at and now - seen_at <= BACKLOG_BREAK else now

    async def run(self) -> None:
        try:
            await self.claim_until(None)
        finally:
            await self.finish()

    async def claim_until(self, until: datetime | None) -> bool:
        """True if time ran out with work perhaps left. Calls may still be under way: `finish` settles them."""
        await self.services.restore_guard.verify(self.services, self.organization)  # on failure it pauses charging
        capacity, may_have_more, looked_at = self._capacity(), True, self.services.real_now()
        while (may_have_more or self._is_busy) and not self.services.is_stopping:
            now = self.services.real_now()
            if until is not None and now >= until:
                return may_have_more
            size = min(self.services.batch_size(BATCH_SIZE), capacity)
            room = min(size, capacity - self.lane.in_flight)
            has_room = self.only is not None or room > size // 4
            is_claiming = has_room and (may_have_more or now - looked_at >= LOOK_AGAIN)
            if is_claiming:
                may_have_more, looked_at = await self._claim(room), now
            may_have_more |= await self._settle_arrivals(wait=not is_claiming)
        return False

    async def finish(self) -> None:
        while self._is_busy:
            await self._settle_arrivals(wait=True)

    @property
    def _is_busy(self) -> bool:
        return bool(self.calls or self.settling or self.readings)

    def _capacity(self) -> int:
        try:
            rate = self.services.gateways.line(self.organization).gateway.charges_per_second
        except Refusal:
            rate = None
        return min(MAX_IN_FLIGHT, max(1, int(rate * CLAIM_AHEAD_SECONDS))) if rate else MAX_IN_FLIGHT

    async def _claim(self, limit: int) -> bool:
        if self.only is not None:
            return await self._claim_alone(self.only)
        try:
            return self._call(await self._claim_together(None, limit)) or await self._claim_probes()
        except Exception:
            now = self.services.now(await load_organization(self.organization.id))
            due = await rows.query(f"SELECT id FROM subscription WHERE {_DUE}", self.organization.id, now, limit)
            for (subscription_id,) in due:
                await self._claim_alone(subscription_id)
            return bool(due)

    async def _claim_probes(self) -> bool:
        probe_at = self.organization.circuit_probe_at
        if probe_at is None or probe_at > self.services.now(self.organization) or self._is_clock_leased():
            return False
        self._call(_Claimed(await claim_probes(self.services, self.organization.id), False))
        return True  # a circuit that has closed makes work due

    def _is_clock_leased(self) -> bool:
        """True while another request advances the test clock."""
        leased_until = self.organization.clock_leased_until
        return not self.holds_clock and leased_until is not None and leased_until >= self.services.real_now()

    async def _claim_alone(self, subscription_id: str) -> bool:
        """A faulty item is set aside for a while, so that it holds back no others."""
        try:
            return self._call(await self._claim_together(subscription_id, 1))
        except Exception:
            logger.exception("Could not run the due work of subscription %s", subscription_id)
            later = self.services.now(self.organization) + FAULTY_ITEM_REST
            scheduled = Subscription.filter(id=subscription_id, due_at__isnull=False)  # else it is to be left alone
            await scheduled.update(due_at=later, is_parked=True, rests_until=later)
            return False

    @atomic
    async def _claim_together(self, only: str | None, limit: int) -> _Claimed:
        batch = await begin_batch(self.services, self.organization.id)
        self.organization = organization = batch.organization
        if self._is_clock_leased():
            return _Claimed([], False)
        if only is None:
            limit = min(limit, await self._room_across_workers(batch.real_now))
            subscriptions = await rows.select_unlocked(Subscription, _DUE, organization.id, batch.now, limit)
        else:
            subscriptions = await rows.select(Subscription, "id = ? AND due_at <= ?", only, batch.now, lock=True)
        if not subscriptions:
            return _Claimed([], False)
        books = await load_books(batch, subscriptions)
        context = await load_due_work_context(batch, books, self.queued_since)
        for book, subscription in zip(books, subscriptions, strict=True):
            DueWork(book, subscription, context).run()
        readings = list(filter(None, map(claim_reading, books)))
        await commit(batch)
        made_progress = any(item.due_at is None or item.due_at > batch.now for item in subscriptions)
        return _Claimed(context.claimer.claims, made_progress, readings)

    async def _room_across_workers(self, real_now: datetime) -> int:
        """Workers share the gateway's rate, so they share what may be claimed ahead of it too."""
        if self.holds_clock or (capacity := self._capacity()) == MAX_IN_FLIGHT:
            return MAX_IN_FLIGHT
        await rows.lock_names([f"claims of {self.organization.id}"])
        [(unanswered,)] = await rows.query(_UNANSWERED, self.organization.id, real_now)
        return max(0, capacity - int(unanswered))

    def _call(self, claimed: _Claimed) -> bool:
        self.lane.in_flight += len(claimed.claims) + len(claimed.readings)
        for reading in claimed.readings:
            self.readings.append(asyncio.create_task(read_and_conclude(self.services, self.organization, reading)))
        for claim in claimed.claims:
            self.calls[asyncio.create_task(call_gateway(self.services, self.organization, claim))] = None
        return claimed.made_progress

    def _arrived(self, most: int) -> list[asyncio.Task[Outcome]]:
        return list(islice(filter(asyncio.Task.done, self.calls), most))

    async def _settle_arrivals(self, *, wait: bool) -> bool:
        """True if any were settled, which may have made more work due."""
        size, has_settled = self.services.batch_size(BATCH_SIZE), await self._end_settling()
        has_read = self._end_readings()
        if wait and not has_read and not has_settled and len(self._arrived(size)) < size:
            await (asyncio.wait(self.calls, timeout=GATHER_SECONDS) if self.calls else asyncio.sleep(GATHER_SECONDS))
        arrived = self._arrived(size)
        for call in arrived:
            del self.calls[call]
        self.lane.in_flight -= len(arrived)
        if arrived:
            outcomes = [call.result() for call in arrived]
            self.settling = asyncio.create_task(settle_calls(self.services, self.organization, outcomes))
        # PostgreSQL works on one transaction while Python works on the next. On SQLite they would only queue.
        return (has_settled if is_postgres() else await self._end_settling()) or has_read

    def _end_readings(self) -> bool:
        ended = list(filter(asyncio.Task.done, self.readings))
        for reading in ended:
            self.readings.remove(reading)
        self.lane.in_flight -= len(ended)
        return bool(ended)

    async def _end_settling(self) -> bool:
        settling, self.settling = self.settling, None
        if settling is not None:
            await settling
        return settling is not None


async def _remember_backlog(services: Services, organization: Organization, since: datetime, has_more: bool) -> None:
    """Time spent queued behind the gateway's rate is not lateness, so the next sweep needs to know of it."""
    if has_more or organization.fault_kind is FaultKind.RATE_LIMITED:
        organization.backlog_since, organization.backlog_seen_at = since, services.now(organization)
        await rows.update([organization], ("backlog_since", "backlog_seen_at"))
