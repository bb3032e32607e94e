"""Detecting a restore that nobody announced, before anything is charged, suspended or e-mailed.

A process compares an organization's gateways with the database once, and again whenever the database's identity
changes. A lost attempt marks the organization as restored, and `restore_check` then reconciles it.
"""

import asyncio
import logging
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from retoma.gateways.attempts import GatewayAttempt, is_attempt_id
from retoma.gateways.protocol import Fault
from retoma.recovery.pausing import PROBE_AFTER, pause_for_fault
from retoma.rules.refusal import ErrorCode, Refusal
from retoma.rules.states import FaultKind
from retoma.services import Services
from retoma.store import rows
from retoma.store.database import get_identity_expression
from retoma.store.ids import made_at
from retoma.store.lookup import load_organization, lock_organization
from retoma.store.models import Organization
from retoma.store.transactions import atomic, uninterrupted
from retoma.upkeep.checkpoints import get_checkpoint, get_search_start, save_checkpoint
from retoma.upkeep.late_payments import plan_final_look, times_to_show
from retoma.upkeep.lost_attempts import fetch_if_lost, is_before_last_restore, search_gateway, select_unknown_ids
from retoma.upkeep.restore_marks import mark_organization_restored, read_id_clock

CONNECTION_TIMEOUT_SECONDS = 5

_HAS_CHARGE = "EXISTS (SELECT 1 FROM charge WHERE id = ?)"
_STATUS = (
    f"restored_from IS NOT NULL, fault_kind IS NOT NULL, {_HAS_CHARGE}, {_HAS_CHARGE} FROM organization WHERE id = ?"
)
_RECORD_WITHDRAWAL = """
    UPDATE organization SET charge_withdrawn_at = ?
    WHERE id = ? AND (charge_withdrawn_at IS NULL OR charge_withdrawn_at < ?)"""

logger = logging.getLogger(__name__)


class _Status(NamedTuple):
    identity: str
    is_restored: bool
    has_fault: bool
    missing_charge_id: str | None  # sent by this process, and no longer in the database
    has_claim: bool


class _Failure(NamedTuple):
    fault: Fault
    failed_at: datetime


@dataclass(slots=True)
class _State:
    """What this process knows about one organization."""

    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    identity: str | None = None  # of the database that was compared
    compared_gateways: frozenset[str] = frozenset()
    last_charge_id: str = ""  # the newest that may have reached a card
    failure: _Failure | None = None

    def is_verified_for(self, organization: Organization, identity: str | None) -> bool:
        return identity == self.identity and organization.gateway_secrets.keys() <= self.compared_gateways


class RestoreDetector:
    """Implements `RestoreGuard`. An organization with only the sandbox costs no query."""

    def __init__(self) -> None:
        self._states: dict[str, _State] = defaultdict(_State)

    def is_verified(self, organization: Organization) -> bool:
        state = self._states[organization.id]
        return state.is_verified_for(organization, state.identity)

    async def verify(
        self, services: Services, organization: Organization, *, charge_id: str | None = None
    ) -> Refusal | None:
        if not organization.gateway_secrets:
            return None
        state = self._states[organization.id]
        status = await _read_status(organization.id, state, charge_id)
        if not status.is_restored and (
            status.missing_charge_id or not state.is_verified_for(organization, status.identity)
        ):
            earlier_failure = state.failure
            async with state.lock:
                is_shared = state.failure is not earlier_failure  # the comparison that this call waited for
                is_retry_pending = charge_id is None and _is_retry_pending(services, status, state.failure)
                if not (state.failure and (is_shared or is_retry_pending)):
                    await _compare_gateways(services, organization.id, state)
                if state.failure:
                    return Refusal(ErrorCode.GATEWAY_UNAVAILABLE, state.failure.fault.detail)
            status = await _read_status(organization.id, state, charge_id)
        if status.is_restored:
            message = "A backup has been restored. Charging resumes once the gateway has said what was paid since."
            return Refusal(ErrorCode.CHARGING_PAUSED, message)
        if status.missing_charge_id or not status.has_claim or not state.is_verified_for(organization, status.identity):
            return Refusal(ErrorCode.GATEWAY_UNAVAILABLE, "The database changed during the request. Try again.")
        return None

    async def verify_connection(self, services: Services, organization_id: str) -> None:
        self._states[organization_id].failure = None
        with suppress(TimeoutError):
            async with asyncio.timeout(CONNECTION_TIMEOUT_SECONDS):
                await uninterrupted(self.verify)(services, await load_organization(organization_id))

    async def verify_attempt(
        self, services: Services, organization: Organization, gateway: str, attempt_id: str, reference: str | None
    ) -> None:
        if organization.restored_from is not None or not is_attempt_id(attempt_id):
            return
        if await select_unknown_ids(organization.id, [attempt_id]):
            result = await fetch_if_lost(services, organization, gateway, attempt_id, reference)
            if isinstance(result, Fault):
                raise Refusal(ErrorCode.GATEWAY_UNAVAILABLE, result.detail)
            if result is not None:
                await _start_reconciliation(services, organization.id, gateway, attempt_id)

    def record_sent(self, organization_id: str, charge_id: str) -> None:
        state = self._states[organization_id]
        state.last_charge_id = max(state.last_charge_id, charge_id)

    async def record_withdrawal(self, organization_id: str, charge_id: str) -> None:
        await atomic(rows.execute)(_RECORD_WITHDRAWAL, made_at(charge_id), organization_id, made_at(charge_id))

    async def advance_checkpoint(self, services: Services, organization_id: str) -> None:
        if await self.verify(services, await load_organization(organization_id)) is None:
            await _advance_checkpoint(organization_id, self._states[organization_id])


def _is_retry_pending(services: Services, status: _Status, failure: _Failure | None) -> bool:
    """Background work repeats a failed comparison only once the pause that it caused is due to be probed."""
    return status.has_fault and failure is not None and services.real_now() < failure.failed_at + PROBE_AFTER


async def _read_status(organization_id: str, state: _State, claim_id: str | None = None) -> _Status:
    sent_id, query = state.last_charge_id, f"SELECT {get_identity_expression()}, {_STATUS}"
    found = await rows.query(query, sent_id, claim_id or "", organization_id)
    if not found:  # the copy is older than the organization
        return _Status("", is_restored=True, has_fault=False, missing_charge_id=None, has_claim=False)
    identity, is_restored, has_fault, has_sent_charge, has_claim = found[0]
    missing_charge_id = sent_id if sent_id and not has_sent_charge else None
    return _Status(identity, bool(is_restored), bool(has_fault), missing_charge_id, claim_id is None or bool(has_claim))


async def _compare_gateways(services: Services, organization_id: str, state: _State) -> None:
    """Under `state.lock`. Ends with `state` verified, the organization marked as restored, or `state.failure` set."""
    status = await _read_status(organization_id, state)
    organization, state.failure = await load_organization(organization_id), None
    if status.is_restored:
        return
    if status.missing_charge_id:
        if not is_before_last_restore(organization, status.missing_charge_id):
            state.compared_gateways = frozenset()
            await _start_reconciliation(services, organization_id, None, status.missing_charge_id)
            return
        state.last_charge_id = ""
    if status.identity != state.identity:
        state.compared_gateways = frozenset()
    names = sorted(organization.gateway_secrets.keys() - state.compared_gateways)
    results = {name: await _find_lost_attempt(services, organization, name) for name in names}
    for name, result in results.items():
        if isinstance(result, GatewayAttempt):
            await _start_reconciliation(services, organization_id, name, result.id)
            return
    faults = {name: result for name, result in results.items() if isinstance(result, Fault)}
    if required := sorted(faults.keys() - set(organization.optional_gateways or ())):
        state.failure = await _pause_for_failure(services, organization, required[0], faults[required[0]])
    elif names and await _record_comparison(services, organization_id, status.identity, state, names, set(faults)):
        state.identity, state.compared_gateways = status.identity, state.compared_gateways.union(names)


async def _find_lost_attempt(
    services: Services, organization: Organization, gateway: str
) -> GatewayAttempt | Fault | None:
    try:
        return await search_gateway(services, organization, gateway, get_search_start(organization, gateway))
    except Refusal as refusal:
        return Fault(FaultKind.NOT_CONNECTED, refusal.message)


async def _pause_for_failure(services: Services, organization: Organization, gateway: str, fault: Fault) -> _Failure:
    """A lost payment at one gateway may be for an invoice of any other, so the pause is the default gateway's."""
    if gateway != organization.gateway:
        advice = f"If that account is closed, the operator can run `retoma skip-check {organization.id} {gateway}`."
        fault = Fault(fault.kind, f"The recent payments at {gateway} could not be checked. {fault.detail} {advice}")
    await pause_for_fault(services, organization.id, organization.gateway, fault)
    return _Failure(fault, services.real_now())


@atomic
async def _record_comparison(
    services: Services, organization_id: str, identity: str, state: _State, names: list[str], unreadable: set[str]
) -> bool:
    """False if the database's identity is no longer `identity`."""
    organization, status = await lock_organization(organization_id), await _read_status(organization_id, state)
    if status.identity != identity or status.is_restored or status.missing_charge_id:
        return False
    readable = set(names) - unreadable
    for name in sorted(readable):
        if since := get_checkpoint(organization, name):
            await plan_final_look(services, organization, name, since)
    organization.optional_gateways = sorted(set(organization.optional_gateways or ()) - readable) or None
    await rows.update([organization], ("optional_gateways",))
    gateways = readable.union(organization.checkpoint_gateways or ()) - unreadable
    await save_checkpoint(organization, read_id_clock(), gateways)
    return True


@atomic
async def _advance_checkpoint(organization_id: str, state: _State) -> None:
    organization, status = await lock_organization(organization_id), await _read_status(organization_id, state)
    if state.is_verified_for(organization, status.identity) and not status.is_restored and not status.missing_charge_id:
        await save_checkpoint(organization, read_id_clock(), organization.checkpoint_gateways or ())


@atomic
async def _start_reconciliation(services: Services, organization_id: str, gateway: str | None, attempt_id: str) -> None:
    """`gateway` is None if the evidence is a charge that this process sent."""
    organization = await lock_organization(organization_id)
    if organization.restored_from is not None:
        return
    created_at, attempted_at = made_at(organization.id), made_at(attempt_id)
    checkpoint_at = (get_checkpoint(organization, gateway) if gateway else organization.checkpoint_at) or created_at
    since = paused_at = max(min(checkpoint_at, attempted_at), created_at)
    if attempted_at < checkpoint_at:  # a comparison missed it, and may have missed others that were not listed yet
        since -= max(times_to_show(services, organization).values(), default=timedelta())
    await mark_organization_restored(organization_id, since, paused_at)
    logger.warning(
        "Organization %s is paused: its database lacks the attempt %s, so it has been restored from a backup. "
        "Payments since %s will be reconciled.",
        *(organization_id, attempt_id, since.isoformat(timespec="seconds")),
    )
