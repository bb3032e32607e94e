"""Who has yet to be asked for a card, after theirs was taken away in mid-recovery."""

from collections.abc import Sequence

from retoma.recovery.book import Book
from retoma.store import rows

# A failure that another system reported with no card was already such a request.
_ASKED = """
    SELECT invoice_id FROM notification WHERE customer_id IN ? AND state <> 'DROPPED'
    AND (kind = 'CARD_NEEDED' OR (kind = 'PAYMENT_FAILED' AND payment_method_id IS NULL))"""


async def invoices_to_ask_about(books: Sequence[Book]) -> set[str]:
    """Those in recovery whose subscription has no card, and about which no e-mail has asked for one."""
    cardless = [recovery for book in books if book.default_card is None and (recovery := book.active_recovery)]
    if not cardless:
        return set()
    asked = await rows.query(_ASKED, {recovery.customer_id for recovery in cardless})
    return {recovery.invoice_id for recovery in cardless}.difference(invoice_id for (invoice_id,) in asked)
