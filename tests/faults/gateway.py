"""What the simulation's gateway and the chaos run's have in common."""

from datetime import timedelta

from retoma.gateways.protocol import Approved, ChargeOrder, Declined, NotFound, SavedCard, Unknown
from retoma.gateways.registry import Line
from retoma.rules.cards import CardDetails
from retoma.rules.declines import RawDecline
from tests.faults.ledger import APPROVED, Entry


class BareGateway:
    name = "ledger"
    timeout: timedelta
    not_found_margin: timedelta | None
    charges_per_second: float | None = None

    async def check(self):
        return None

    async def read_card(self, token, customer_id, customer_reference):
        return saved_card(token)

    async def close(self):
        pass

    def line(self, organization, name=None):
        """It stands in for the registry of gateways too."""
        return Line(self, None)


def saved_card(token: str) -> SavedCard:
    brand, fingerprint, _ = token.split("/")
    return SavedCard(CardDetails(token, brand, "4242", 12, 2099, fingerprint), None)


def entry_for(order: ChargeOrder, outcome: str, made_at: float, visible_at: float, known_at: float) -> Entry:
    asked = order.charge_id, order.invoice_id, order.debt, order.amount
    times = made_at, visible_at, known_at if outcome == APPROVED else None
    return Entry(*asked, *times, order.card_token, order.business_now, outcome, known_at)


def reference_of(attempt_id: str) -> str:
    return f"ref_{attempt_id}"


def reply_for(entry: Entry | None, now: float) -> Approved | Declined | Unknown | NotFound:
    if entry is None:
        return NotFound()
    reference = reference_of(entry.id)
    if now < entry.known_at:
        return Unknown("Still processing.", reference)
    return Approved(reference) if entry.outcome == APPROVED else Declined(reference, RawDecline(entry.outcome))
