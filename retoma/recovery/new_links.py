"""Emails a replacement for an expired link."""

from datetime import timedelta
from enum import StrEnum, auto

from retoma.accounts.links import Link
from retoma.recovery.book import Notice, begin_batch
from retoma.recovery.closing import queue_email
from retoma.recovery.statement import LinkState, Statement, link_book, target_state
from retoma.rules.states import LinkKind, NotificationKind
from retoma.services import Services
from retoma.store.models import Notification
from retoma.store.transactions import atomic

NEW_LINKS_A_DAY = 3


class NewLinkResult(StrEnum):
    SENT = auto()
    LIMIT_REACHED = auto()
    NO_ADDRESS = auto()
    NOT_NEEDED = auto()


async def send_new_link(services: Services, statement: Statement) -> NewLinkResult:
    """Link the same page if it still takes a card, else the subscription's oldest payable invoice."""
    result = await _queue_new_link(services, statement.organization.id, statement.link)
    services.wake(statement.organization.id)
    return result


@atomic
async def _queue_new_link(services: Services, organization_id: str, link: Link) -> NewLinkResult:
    batch = await begin_batch(services, organization_id)
    book = await link_book(batch, link.target_id)
    payable_ids = (invoice.id for invoice in book.invoices if invoice.status.is_payable)
    is_open = target_state(book, link.target_id) is LinkState.OPEN
    if (target_id := link.target_id if is_open else next(payable_ids, None)) is None:
        return NewLinkResult.NOT_NEEDED
    if not book.customer.email:
        return NewLinkResult.NO_ADDRESS
    recent = Notification.filter(
        customer_id=book.customer.id, kind=NotificationKind.NEW_LINK, created_at__gt=batch.now - timedelta(days=1)
    )
    if await recent.count() >= NEW_LINKS_A_DAY:
        return NewLinkResult.LIMIT_REACHED
    kind = Link.kind_of(target_id)
    queue_email(book, Notice(NotificationKind.NEW_LINK), kind, target_id if kind is LinkKind.HOSTED_INVOICE else None)
    await batch.changes.flush()
    return NewLinkResult.SENT
