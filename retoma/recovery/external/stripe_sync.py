"""Keeping up with Stripe Billing. A webhook says which invoice to read, and a poll finds what no webhook told."""

import logging
from dataclasses import replace
from datetime import datetime, timedelta

from retoma.gateways.protocol import Approved, Fault, Hint
from retoma.gateways.registry import STRIPE
from retoma.gateways.reports import InvoiceReport, ListedInvoice, SourceTrouble
from retoma.recovery.book import begin_batch
from retoma.recovery.external.mirror import LISTED_FOR, mirror
from retoma.recovery.external.outages import wait_out
from retoma.recovery.external.records import by_external_id
from retoma.recovery.external.sources import (
    ensure_source,
    find_source,
    require_source,
    return_to_shadow,
    stripe_billing,
)
from retoma.recovery.external.unblocking import may_be_unblocked
from retoma.recovery.settling import settle
from retoma.rules.refusal import ErrorCode, Refusal, invalid
from retoma.rules.states import BillingSystem, FaultKind, Hold, InvoiceStatus
from retoma.services import Services
from retoma.store import rows
from retoma.store.lookup import load_organization
from retoma.store.models import BillingSource, Invoice, Organization
from retoma.store.transactions import atomic

SYSTEM = BillingSystem.STRIPE_BILLING
POLL_EVERY = timedelta(minutes=5)
POLL_AFTER_TROUBLE = timedelta(minutes=1)
LEASE = timedelta(minutes=2)
BATCH_SIZE = 20
_LIST_IS_DONE = ""

_LINKS = "FROM external_invoice AS link JOIN invoice ON invoice.id = link.invoice_id"
_LISTED = f"SELECT external_id, link.id, digest, hold {_LINKS} WHERE invoice.organization_id = ? AND external_id IN ?"
_UNLISTED = f"""
    SELECT external_id, link.id {_LINKS} WHERE link.organization_id = ? AND check_after < ?
    ORDER BY check_after LIMIT {BATCH_SIZE}"""
_OF_SUBSCRIPTIONS = f"SELECT external_id {_LINKS} WHERE check_after IS NOT NULL AND link.subscription_id IN"
_OF_SUBSCRIPTION = f"{_OF_SUBSCRIPTIONS} (SELECT id FROM subscription WHERE organization_id = ? AND external_id = ?)"
_OF_CUSTOMER = f"""{_OF_SUBSCRIPTIONS} (SELECT id FROM subscription WHERE customer_id IN
    (SELECT id FROM customer WHERE organization_id = ? AND gateway_customer_id = ?))"""
_CHECK_LATER = "UPDATE external_invoice SET check_after = ? WHERE check_after IS NOT NULL AND id IN ?"

logger = logging.getLogger(__name__)


async def connect_stripe_billing(services: Services, organization_id: str) -> BillingSource:
    """With the keys of the Stripe gateway. Connecting again changes nothing but to start a poll."""
    organization = await load_organization(organization_id)
    if STRIPE not in organization.gateway_secrets:
        raise invalid(None, "Connect Stripe as a gateway first: its key is the one that Retoma uses.")
    try:
        await (await stripe_billing(services, organization)).open_invoices(services.real_now() - LISTED_FOR, None)
    except SourceTrouble as trouble:
        raise Refusal(ErrorCode.GATEWAY_UNAVAILABLE, f"Stripe's invoices cannot be read. {trouble}") from None
    await _connect(services, organization.id)
    services.wake(organization.id)
    return await require_source(organization.id, SYSTEM)


@atomic
async def disconnect_stripe_billing(organization_id: str) -> None:
    """Stripe is read no more. What was picked up stays in shadow mode, and is followed again after a reconnection."""
    await (await return_to_shadow(organization_id, SYSTEM)).delete()


async def refresh(services: Services, organization: Organization, invoice_id: str) -> InvoiceReport | None:
    """Read one invoice, and follow it if it is known or has failed."""
    report = await (await stripe_billing(services, organization)).read(invoice_id, services.real_now())
    if report is None:
        return None
    is_new_failure = report.has_failed and report.status is InvoiceStatus.OPEN
    if is_new_failure:
        report = await _with_last_approval(services, organization, report)
    if is_new_failure or await by_external_id(Invoice, organization.id, invoice_id):
        outcome = (await mirror(services, organization.id, report)).outcome
        # A decline might be someone else's, so while the charge is in flight its own answer is waited for.
        if outcome and (isinstance(outcome.reply, Approved) or not outcome.charge.is_in_flight):
            await settle(services, organization.id, [outcome])
        services.wake(organization.id)
    return report


async def try_refresh(
    services: Services, organization: Organization, invoice_id: str
) -> InvoiceReport | Exception | None:
    """Like `refresh`, but an exception is stored as the source's `problem`, and returned."""
    try:
        return await refresh(services, organization, invoice_id)
    except (SourceTrouble, Refusal) as trouble:
        await _note_problem(services, organization.id, f"Invoice {invoice_id}: {trouble}")
        return trouble
    except Exception as error:
        logger.exception("Could not follow Stripe's invoice %s", invoice_id)
        await _note_problem(services, organization.id, f"Invoice {invoice_id}: see the operator's log.")
        return error


async def follow_hint(services: Services, organization: Organization, hint: Hint) -> None:
    """Most of an account's events are about invoices that never failed, and cost no request."""
    if await find_source(organization.id, SYSTEM) is None:
        return
    try:
        for invoice_id in await _hinted_invoices(organization.id, hint):
            await refresh(services, organization, invoice_id)
    except SourceTrouble as trouble:
        raise Refusal(ErrorCode.GATEWAY_UNAVAILABLE, str(trouble)) from None
    except Refusal as refusal:  # sending it again would not help
        await _note_problem(services, organization.id, refusal.message)


async def organizations_to_poll(services: Services) -> list[str]:
    due = "SELECT organization_id FROM billing_source WHERE poll_at <= ?"
    return [row[0] for row in await rows.query(due, services.real_now())]


async def poll(services: Services, organization_id: str, until: datetime | None = None) -> bool:
    """Go on with the poll that is due: list the open invoices, then read those that have left the list."""
    if (source := await _lease(services, organization_id)) is None:
        return False
    run = _Poll(services, await load_organization(organization_id), source, until)
    try:
        is_done = await run.list_open() and await run.read_unlisted()
    except SourceTrouble as trouble:
        await _note_problem(services, organization_id, f"Stripe's invoices cannot be listed. {trouble}")
        await wait_out(services, run.organization, trouble.fault)
        await run.release(services.real_now() + POLL_AFTER_TROUBLE)
        return False
    if run.denial is not None:
        await wait_out(services, run.organization, run.denial)
    await (run.finish() if is_done else run.release(services.real_now()))
    return not is_done


class _Poll:
    def __init__(self, services: Services, organization: Organization, source: BillingSource, until: datetime | None):
        self.services, self.organization, self.source, self.until = services, organization, source, until
        self.started_at = source.poll_started_at or services.real_now()
        self.denial: Fault | None = None  # of a key that may list invoices, but not read them in full

    @property
    def is_out_of_time(self) -> bool:
        return self.services.is_stopping or (self.until is not None and self.services.real_now() >= self.until)

    async def list_open(self) -> bool:
        source = self.source
        while source.poll_cursor != _LIST_IS_DONE:
            billing = await stripe_billing(self.services, self.organization)
            page = await billing.open_invoices(self.started_at - LISTED_FOR, source.poll_cursor)
            changed = await self._changed(page.invoices)
            for invoice in page.invoices:
                source.poll_cursor = invoice.id
                if invoice.id in changed:
                    await self._read(invoice.id)
                    if self.is_out_of_time:
                        return False
            if not (page.has_more and page.invoices):
                source.poll_cursor = _LIST_IS_DONE
            elif self.is_out_of_time:
                return False
        return True

    async def read_unlisted(self) -> bool:
        while found := await rows.query(_UNLISTED, self.organization.id, self.started_at):
            for invoice_id, link_id in found:
                await self._check_later([link_id])  # so that one that cannot be read holds back no others
                await self._read(invoice_id)
                if self.is_out_of_time:
                    return False
        return True

    async def release(self, poll_at: datetime) -> None:
        self.source.poll_at = poll_at
        await atomic(rows.update)([self.source], ("poll_at", "poll_started_at", "poll_cursor", "polled_at"))

    async def finish(self) -> None:
        source, now = self.source, self.services.real_now()
        source.polled_at, source.poll_started_at, source.poll_cursor = now, None, None
        await self.release(now + POLL_EVERY)
        await BillingSource.filter(id=source.id, problem_at__lt=self.started_at).update(problem=None, problem_at=None)

    async def _changed(self, listed: list[ListedInvoice]) -> set[str]:
        found = await rows.query(_LISTED, self.organization.id, [invoice.id for invoice in listed])
        await self._check_later([link_id for _, link_id, _, _ in found])
        # A listing does not show how a payment under way has ended.
        digests = {name: None if hold == Hold.PAYMENT_UNDER_WAY else digest for name, _, digest, hold in found}
        return {i.id for i in listed if (digests[i.id] != i.digest if i.id in digests else i.may_have_failed)}

    async def _check_later(self, link_ids: list[str]) -> None:
        await atomic(rows.execute)(_CHECK_LATER, max(self.services.real_now(), self.started_at), link_ids)

    async def _read(self, invoice_id: str) -> None:
        result = await try_refresh(self.services, self.organization, invoice_id)
        if isinstance(result, SourceTrouble) and result.fault.kind is FaultKind.UNAUTHORIZED:
            self.denial = result.fault


async def _with_last_approval(services: Services, organization: Organization, report: InvoiceReport) -> InvoiceReport:
    """A blocked card may since have paid renewals that never failed, and so were never read."""
    card, customer_id = report.card, report.customer.external_id
    if card is None or not await may_be_unblocked(organization.id, card.token, customer_id):
        return report
    billing = await stripe_billing(services, organization)
    return replace(report, card_approved_at=await billing.last_approval(customer_id, card.token))


async def _hinted_invoices(organization_id: str, hint: Hint) -> list[str]:
    if hint.invoice_id:
        is_of_interest = hint.invoice_failed or await by_external_id(Invoice, organization_id, hint.invoice_id)
        return [hint.invoice_id] if is_of_interest else []
    sql, name = (_OF_SUBSCRIPTION, hint.subscription_id) if hint.subscription_id else (_OF_CUSTOMER, hint.customer_id)
    return [row[0] for row in await rows.query(sql, organization_id, name)]


async def _note_problem(services: Services, organization_id: str, problem: str) -> None:
    source = BillingSource.filter(organization_id=organization_id, system=SYSTEM)
    await source.update(problem=problem, problem_at=services.real_now())


@atomic
async def _connect(services: Services, organization_id: str) -> None:
    source = await ensure_source(await begin_batch(services, organization_id), SYSTEM)
    if source.poll_started_at is None:
        source.poll_at = services.real_now()
        await rows.update([source], ("poll_at",))


@atomic
async def _lease(services: Services, organization_id: str) -> BillingSource | None:
    now = services.real_now()
    for source in await rows.select_unlocked(
        BillingSource, "organization_id = ? AND poll_at <= ?", organization_id, now
    ):
        source.poll_at, source.poll_started_at = now + LEASE, source.poll_started_at or now
        await rows.update([source], ("poll_at", "poll_started_at"))
        return source
    return None
