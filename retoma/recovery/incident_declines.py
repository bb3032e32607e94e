"""A technical or generic decline while its gateway's circuit is open: it says nothing about the card."""

from retoma.recovery.book import Book
from retoma.recovery.transitions import note, require_merchant_decision
from retoma.rules.circuit_breaker import is_incident_decline
from retoma.rules.declines import RawDecline
from retoma.rules.states import Reason, TimelineKind
from retoma.store.models import Charge, PaymentMethod


def is_during_incident(book: Book, card: PaymentMethod, raw: RawDecline) -> bool:
    return card.gateway in book.batch.organization.open_circuits and is_incident_decline(raw, card.brand)


def discount_incident_decline(book: Book, charge: Charge) -> None:
    """A renewal stays queued. A step is dropped uncounted, as in any pause, and no final action follows it."""
    invoice, charge.is_discounted = book.invoice(charge.invoice_id), True
    if (recovery := book.active_recovery_of(invoice)) is None:
        return
    if charge.step is not None:
        invoice.attempt_count -= 1
        note(book, recovery, TimelineKind.DROPPED, Reason.CHARGING_PAUSED, step=charge.step)
    if recovery.next_step_at is None and recovery.ending_since is None and not recovery.awaits_merchant:
        require_merchant_decision(book, recovery, Reason.CHARGING_PAUSED)
