"""What a merchant may do to an invoice and its recovery, short of charging it."""

from collections.abc import Callable

from retoma.recovery.book import Book, begin_batch, invoice_book
from retoma.recovery.claims import refuse_unless_payable
from retoma.recovery.closing import commit
from retoma.recovery.pipeline import follow_up
from retoma.recovery.pix_payments import read_invoice_codes
from retoma.recovery.transitions import mark_paid, mark_void, stop_recovery
from retoma.rules.refusal import invalid
from retoma.rules.states import PaymentPath, Reason
from retoma.services import Services
from retoma.store.models import Invoice
from retoma.store.transactions import atomic, uninterrupted


async def void_invoice(services: Services, organization_id: str, invoice_id: str) -> Invoice:
    def void(book: Book, invoice: Invoice) -> None:
        refuse_unless_payable(book, invoice)
        mark_void(book, invoice)

    await read_invoice_codes(services, organization_id, invoice_id)
    return await _change(services, organization_id, invoice_id, void)


async def mark_paid_elsewhere(services: Services, organization_id: str, invoice_id: str) -> Invoice:
    def pay(book: Book, invoice: Invoice) -> None:
        refuse_unless_payable(book, invoice)
        mark_paid(book, invoice, PaymentPath.ELSEWHERE)

    await read_invoice_codes(services, organization_id, invoice_id)
    return await _change(services, organization_id, invoice_id, pay)


async def stop_invoice_recovery(services: Services, organization_id: str, invoice_id: str) -> Invoice:
    """No more retries or e-mails, and no final action. The invoice stays open."""

    def stop(book: Book, invoice: Invoice) -> None:
        recovery = book.recoveries.get(invoice.id)
        if recovery is None or not (recovery.status.is_active or recovery.next_reminder_at):
            raise invalid("id", "That invoice is not in recovery.")
        stop_recovery(book, recovery, Reason.MERCHANT_DECISION)

    return await _change(services, organization_id, invoice_id, stop)


@uninterrupted
async def _change(
    services: Services, organization_id: str, invoice_id: str, change: Callable[[Book, Invoice], None]
) -> Invoice:
    @atomic
    async def apply() -> Invoice:
        batch = await begin_batch(services, organization_id)
        book, invoice = await invoice_book(batch, invoice_id)
        change(book, invoice)
        await commit(batch)
        return invoice

    invoice = await apply()
    await follow_up(services, organization_id, invoice.subscription_id)
    return invoice
