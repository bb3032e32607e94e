"""The final action never overtakes a Pix: once it is due, the subscription's codes are read, and then it applies.

It first waits for a restore's pause to end, and for the merchant's. Like a charge, the reading is claimed in one
transaction, made outside any, and concluded in another.
"""

import asyncio
import logging
from datetime import datetime
from typing import NamedTuple

from retoma.gateways.protocol import Unknown
from retoma.recovery.book import Book, begin_batch, subscription_book
from retoma.recovery.closing import commit
from retoma.recovery.pix_payments import READ_AGAIN_AFTER, WAITED_FOR, is_waited_for, read_code
from retoma.recovery.transitions import finish_final_action
from retoma.services import Services
from retoma.store import rows
from retoma.store.models import Organization, PixCode
from retoma.store.transactions import atomic

logger = logging.getLogger(__name__)


class Reading(NamedTuple):
    subscription_id: str
    recovery_id: str
    ending_since: datetime
    invoice_ids: list[str]


def claim_reading(book: Book) -> Reading | None:
    """The next try is booked now, so it comes whether the gateway stays silent or this process dies."""
    recovery, now = book.ending_recovery, book.batch.now
    if recovery is None or recovery.ending_since is None or (recovery.deferred_until or now) > now:
        return None
    organization = book.batch.organization
    # An unverified database is no reason to park: `read_and_conclude` verifies it.
    if organization.restored_from or organization.paused_at or book.customer.held_since:
        book.step_is_parked = True
        return None
    recovery.deferred_until = now + READ_AGAIN_AFTER
    invoice_ids = [invoice.id for invoice in book.invoices_with_pix_codes]
    return Reading(recovery.subscription_id, recovery.id, recovery.ending_since, invoice_ids)


async def read_and_conclude(services: Services, organization: Organization, reading: Reading) -> None:
    """Never raises. A code made after the final action fell due is read too, but never waited for."""
    try:
        if await services.restore_guard.verify(services, organization):
            return
        polled = "invoice_id IN ? AND text IS NOT NULL AND poll_at IS NOT NULL"
        codes = await rows.select(PixCode, polled, reading.invoice_ids)
        replies = await asyncio.gather(*(read_code(services, organization, code) for code in codes))
        is_in_doubt = any(
            isinstance(reply, Unknown) and code.created_at <= reading.ending_since and is_waited_for(services, code)
            for code, reply in zip(codes, replies, strict=True)
        )
        # The limit is in business time too, because no real time passes while a test clock advances.
        if not is_in_doubt or services.now(organization) >= reading.ending_since + WAITED_FOR:
            await _conclude(services, organization.id, reading)
    except Exception:
        logger.exception("Could not apply the final action of recovery %s", reading.recovery_id)


@atomic
async def _conclude(services: Services, organization_id: str, reading: Reading) -> None:
    batch = await begin_batch(services, organization_id)
    book, _ = await subscription_book(batch, reading.subscription_id)
    recovery = book.ending_recovery
    if book.may_lack_a_payment:
        return
    if recovery and (recovery.id, recovery.ending_since) == (reading.recovery_id, reading.ending_since):
        finish_final_action(book, recovery)
        await commit(batch)
