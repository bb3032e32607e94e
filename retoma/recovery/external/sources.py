"""An organization's connections to other billing systems. Each starts in shadow mode."""

from datetime import datetime
from typing import TYPE_CHECKING, cast

from retoma.gateways.protocol import Fault
from retoma.gateways.registry import STRIPE, Pace
from retoma.gateways.reports import SourceTrouble
from retoma.recovery.book import Batch, begin_batch, load_books
from retoma.recovery.closing import commit
from retoma.recovery.external.takeover import leave_shadow, load_links
from retoma.rules.refusal import ErrorCode, Refusal, invalid, not_found
from retoma.rules.states import BillingSystem, FaultKind
from retoma.services import Services
from retoma.store import rows
from retoma.store.lookup import lock_organization
from retoma.store.models import BillingSource, Organization, Subscription
from retoma.store.transactions import atomic, uninterrupted

if TYPE_CHECKING:
    from retoma.gateways.stripe import StripeGateway
    from retoma.gateways.stripe.billing import StripeBilling

BATCH_SIZE = 200
IN_SHADOW = f"organization_id = ? AND billed_by = ? AND in_shadow ORDER BY id LIMIT {BATCH_SIZE}"
_BACK_TO_SHADOW = (
    "UPDATE subscription SET in_shadow = ?, due_at = NULL, is_parked = ? WHERE organization_id = ? AND billed_by = ?"
)


async def sources_of(organization_id: str) -> list[BillingSource]:
    return await rows.select(BillingSource, "organization_id = ? ORDER BY id", organization_id)


async def find_source(organization_id: str, system: BillingSystem) -> BillingSource | None:
    return next((source for source in await sources_of(organization_id) if source.system is system), None)


async def require_source(organization_id: str, system: BillingSystem) -> BillingSource:
    if source := await find_source(organization_id, system):
        return source
    raise not_found("billing source", "system")


async def ensure_source(batch: Batch, system: BillingSystem) -> BillingSource:
    organization_id = batch.organization.id
    if source := await find_source(organization_id, system):
        return source
    await rows.lock_names([f"{organization_id}:source"])
    if (source := await find_source(organization_id, system)) is None:
        source = BillingSource.new(organization_id=organization_id, system=system, created_at=batch.real_now)
        await rows.insert([source])
    return source


def billing_line(services: Services, organization: Organization) -> tuple[StripeBilling, Pace | None]:
    try:
        line = services.gateways.line(organization, STRIPE)
    except Refusal as refusal:
        raise SourceTrouble(Fault(FaultKind.NOT_CONNECTED, refusal.message)) from None
    return cast("StripeGateway", line.gateway).billing, line.pace


async def stripe_billing(services: Services, organization: Organization, *, urgent: bool = False) -> StripeBilling:
    """Once it is this caller's turn at Stripe."""
    billing, pace = billing_line(services, organization)
    if pace is not None:
        await pace.wait_turn(urgent=urgent)
    return billing


@uninterrupted
async def go_live(
    services: Services, organization_id: str, system: BillingSystem, *, own_retries_are_off: bool, confirmed_by: str
) -> BillingSource:
    if not own_retries_are_off:
        message = (
            "Switch off the other system's own retries and failure e-mails, and confirm it. Otherwise both would try."
        )
        raise Refusal(ErrorCode.CONFIRMATION_REQUIRED, message, field="confirm_own_retries_off")
    await _mark_live(services, organization_id, system, confirmed_by)
    await wake_subscriptions(services, organization_id)
    return await require_source(organization_id, system)


@atomic
async def return_to_shadow(organization_id: str, system: BillingSystem) -> BillingSource:
    """Recoveries keep their place. A charge that has already left is still settled."""
    await lock_organization(organization_id)
    source = await require_source(organization_id, system)
    source.live_since, source.confirmed_by, source.is_waking = None, None, False
    await rows.update([source], ("live_since", "confirmed_by", "is_waking"))
    await rows.execute(_BACK_TO_SHADOW, True, False, organization_id, system.value)
    return source


async def organizations_waking(services: Services) -> list[str]:
    return [row[0] for row in await rows.query("SELECT DISTINCT organization_id FROM billing_source WHERE is_waking")]


async def wake_subscriptions(services: Services, organization_id: str, until: datetime | None = None) -> None:
    """Also a job, which finishes what a crash has interrupted."""
    while await _wake_batch(services, organization_id):
        services.wake(organization_id)
        if services.is_stopping or (until is not None and services.real_now() >= until):
            return


@atomic
async def _mark_live(services: Services, organization_id: str, system: BillingSystem, confirmed_by: str) -> None:
    batch = Batch.of(services, await lock_organization(organization_id))
    if system is BillingSystem.OTHER:
        source = await ensure_source(batch, system)
    elif (source := await require_source(organization_id, system)).polled_at is None:
        raise invalid("system", "Retoma has not finished reading Stripe's invoices. Look at what it would do first.")
    if not source.is_live:
        source.live_since, source.confirmed_by, source.is_waking = batch.real_now, confirmed_by, True
        await rows.update([source], ("live_since", "confirmed_by", "is_waking"))


@atomic
async def _wake_batch(services: Services, organization_id: str) -> bool:
    batch = await begin_batch(services, organization_id)
    source = next((source for source in await sources_of(organization_id) if source.is_waking), None)
    if source is None:
        return False
    subscriptions = await rows.select(Subscription, IN_SHADOW, organization_id, source.system.value, lock=True)
    if not subscriptions:
        source.is_waking = False
        await rows.update([source], ("is_waking",))
        return True
    links = await load_links(batch.changes, [subscription.id for subscription in subscriptions])
    for book, subscription in zip(await load_books(batch, subscriptions), subscriptions, strict=True):
        leave_shadow(book, subscription, links)
    await commit(batch)
    return True
