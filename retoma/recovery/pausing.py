"""Pausing an organization's charging: by the merchant, or by itself while the gateway is at fault."""

import logging
from datetime import datetime, timedelta

from retoma.gateways.abilities import PermissionChecker
from retoma.gateways.protocol import Fault
from retoma.gateways.registry import STRIPE
from retoma.rules.refusal import ErrorCode, Refusal
from retoma.rules.states import FaultKind
from retoma.services import Services
from retoma.store import rows
from retoma.store.lookup import lock_organization
from retoma.store.models import Customer, Organization
from retoma.store.transactions import atomic

PROBE_AFTER = timedelta(seconds=30)
PROBE_AFTER_RATE_LIMIT = timedelta(seconds=2)
_FAULT_COLUMNS = ("fault_gateway", "fault_kind", "fault_detail", "fault_since", "fault_probe_at")
_UNPARK = "UPDATE subscription SET due_at = ? WHERE is_parked AND (rests_until IS NULL OR rests_until <= ?)"
_TO_BE_CHARGED = """
    SELECT 1 FROM subscription JOIN payment_method ON payment_method.id = subscription.payment_method_id
    WHERE subscription.organization_id = ? AND gateway = ? AND status <> 'CANCELED'
    AND NOT in_shadow AND pending_import_id IS NULL"""
_STRIPES_WAYS = {False: "coalesce(billed_by, '') <> 'STRIPE_BILLING'", True: "billed_by = 'STRIPE_BILLING'"}

logger = logging.getLogger(__name__)


def why_nobody_may_pay(organization: Organization, customer: Customer) -> Refusal | None:
    """The pauses that stop a person's own charge too. A gateway's fault does not: it may just have ended."""
    if organization.paused_at is not None:
        message = "All charging is paused. Resume it first."
    elif organization.restored_from is not None:
        message = "A backup has been restored. Charging resumes once the gateway has said what was paid since."
    elif customer.held_since is not None:
        message = "A payment of this customer's, found after a restore, is under way or has to be reviewed first."
    else:
        return None
    return Refusal(ErrorCode.CHARGING_PAUSED, message)


@atomic
async def pause_charging(services: Services, organization_id: str) -> Organization:
    organization = await lock_organization(organization_id)
    organization.paused_at = organization.paused_at or services.now(organization)
    await rows.update([organization], ("paused_at",))
    return organization


async def resume_charging(services: Services, organization_id: str) -> Organization:
    organization = await lift_pause(services, organization_id, ("paused_at",))
    services.wake(organization_id)
    return organization


@atomic
async def pause_for_fault(services: Services, organization_id: str, gateway: str | None, fault: Fault) -> Organization:
    organization = await lock_organization(organization_id)
    if organization.fault_gateway != gateway:
        if organization.fault_kind is not None and organization.fault_gateway == organization.gateway:
            return organization  # that pause holds everyone, and this fault will show again once it has ended
        organization.fault_gateway, organization.fault_since = gateway, None
    if organization.fault_kind is not fault.kind:
        logger.warning("Organization %s stops charging at %s: %s.", organization_id, gateway, fault.kind)
    organization.fault_kind, organization.fault_detail = fault.kind, fault.detail
    organization.fault_since = organization.fault_since or services.now(organization)
    wait = PROBE_AFTER_RATE_LIMIT if fault.kind is FaultKind.RATE_LIMITED else PROBE_AFTER
    organization.fault_probe_at = services.real_now() + wait
    await rows.update([organization], _FAULT_COLUMNS)
    return organization


async def gateway_fault(services: Services, organization: Organization, gateway: str | None) -> Fault | None:
    try:
        return await services.gateways.line(organization, gateway).gateway.check()
    except Refusal as refusal:
        return Fault(FaultKind.NOT_CONNECTED, refusal.message)


async def probe_gateway(services: Services, organization: Organization) -> Organization:
    """End a fault's pause if the gateway answers again, and lets the key charge."""
    name = organization.fault_gateway
    if fault := await gateway_fault(services, organization, name) or await _charging_fault(services, organization):
        return await pause_for_fault(services, organization.id, name, fault)
    return await lift_pause(services, organization.id, _FAULT_COLUMNS)


async def _charging_fault(services: Services, organization: Organization) -> Fault | None:
    """Only the permissions that some subscription needs count: in shadow mode a key is meant only to read."""
    gateway = services.gateways.line(organization, organization.fault_gateway).gateway
    if organization.fault_kind is FaultKind.RATE_LIMITED or not isinstance(gateway, PermissionChecker):
        return None
    ways = _STRIPES_WAYS if gateway.name == STRIPE else {False: "TRUE"}
    for through_invoice, billed_so in ways.items():
        is_needed = await rows.query(f"{_TO_BE_CHARGED} AND {billed_so} LIMIT 1", organization.id, gateway.name)
        if is_needed and (fault := await gateway.check_charging(through_invoice=through_invoice)):
            is_denied = fault.kind is FaultKind.UNAUTHORIZED
            return Fault(fault.kind, f"The key can read, but not charge. {fault.detail}") if is_denied else fault
    return None


@atomic
async def lift_pause(services: Services, organization_id: str, columns: tuple[str, ...]) -> Organization:
    organization = await lock_organization(organization_id)
    organization.__dict__.update(dict.fromkeys(columns))
    await rows.update([organization], columns)
    if organization.pause_at(None) is None:
        await unpark(services.now(organization), "organization_id = ?", organization_id)
    return organization


async def unpark(now: datetime, condition: str, value: object) -> None:
    """Make due what a pause held back. A subscription that rests for a reason of its own goes on resting."""
    await rows.execute(f"{_UNPARK} AND {condition}", now, now, value)
