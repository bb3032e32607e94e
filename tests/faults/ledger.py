"""The gateway's own record of what it was asked and what it took. Like the worst real one, it never deduplicates."""

from dataclasses import dataclass, field
from datetime import datetime

from retoma.gateways.history import Debt
from retoma.rules.money import Money

APPROVED = "approved"
HARD_DECLINE = "stolen_card"


@dataclass(slots=True)
class Attempt:
    """Its times are Unix times."""

    id: str  # Retoma's, of the charge or the Pix code
    invoice_id: str
    debt: Debt
    amount: Money
    made_at: float
    visible_at: float  # until then, a look-up finds nothing
    paid_at: float | None  # when the gateway first says so, which may still be ahead


@dataclass(slots=True)
class Entry(Attempt):
    card_token: str  # brand/fingerprint/serial number
    claimed_at: datetime
    outcome: str  # APPROVED, or a decline code
    known_at: float  # until then, it is processing


@dataclass
class Ledger:
    entries: list[Entry] = field(default_factory=list)
    pix_codes: dict[str, Attempt] = field(default_factory=dict)
    _first: dict[str, Entry] = field(default_factory=dict)

    def record(self, entry: Entry) -> None:
        self.entries.append(entry)
        self._first.setdefault(entry.id, entry)

    def find(self, charge_id: str, now: float) -> Entry | None:
        entry = self._first.get(charge_id)
        return entry if entry and entry.visible_at <= now else None

    @property
    def attempts(self) -> list[Attempt]:
        return [*self.entries, *self.pix_codes.values()]

    @property
    def captures(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.paid_at]

    @property
    def paid_pix(self) -> list[Attempt]:
        return [code for code in self.pix_codes.values() if code.paid_at]
