"""All that an audit reads. An id tells when its record was made, which orders claims, cards and events.

That holds where transactions overlap too: those that matter to each other make their ids under one lock. Mail is
checked under none, so it is judged by when an event was committed.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from math import inf
from typing import NamedTuple

import orjson

from tests.faults.ledger import Attempt, Entry, Ledger

FIRST_READING_AFTER = 45

QUERIES = {
    "organizations": "SELECT id, restored_from FROM organization",
    "invoices": """
        SELECT id, status, paid_via, amount_minor, overpaid_minor, subscription_id, period_start, external_id
        FROM invoice""",
    "charges": "SELECT id, status, origin, subscription_id, payment_method_id, reference FROM charge",
    "pix_codes": "SELECT id, paid_at FROM pix_code",
    "found_payments": "SELECT attempt_id AS id, state, is_paid, doubt FROM found_payment",
    "subscriptions": "SELECT id, status, due_at, billed_by, payment_method_id FROM subscription",
    "cards": "SELECT id, is_on_file FROM payment_method",
    "recoveries": "SELECT id, status, subscription_id, awaits_merchant FROM recovery",
    "notifications": "SELECT id, state, kind, invoice_id, subscription_id, charge_id FROM notification",
    "deliveries": "SELECT id, event_id, status, failures FROM webhook_delivery",
    "events": "SELECT id, organization_id, position, type, data FROM event",
}


def made_at(record_id: str) -> float:
    return int(record_id.partition("_")[2][:14], 16) / 1e6


class Restore(NamedTuple):
    backup_at: float
    restored_at: float
    skips_the_wait: bool
    is_announced: bool = True
    is_detectable: bool = True  # announced, or a gateway lists a lost attempt when Retoma starts

    def may_miss(self, payment: Attempt) -> bool:
        """Charging resumes before a payment shows only if the operator will not wait, or nothing shows the restore."""
        if not self.is_detectable:
            return True
        return self.skips_the_wait and payment.visible_at > self.restored_at + FIRST_READING_AFTER


@dataclass
class Reports:
    """What another billing system has told Retoma, by its own ids of the invoices."""

    payments: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    voids: set[str] = field(default_factory=set)
    failed_at: dict[str, float] = field(default_factory=dict)
    # Only Stripe Billing, which Retoma reads, has these. So it is held to when they happened.
    collected: dict[str, Attempt] = field(default_factory=dict)  # through its invoices, by reference, whoever asked
    closed_at: dict[str, float] = field(default_factory=dict)
    canceled_at: dict[str, float] = field(default_factory=dict)
    written_off: set[str] = field(default_factory=set)
    collectable: set[str] = field(default_factory=set)  # the invoices that it could still be asked to collect


@dataclass
class Evidence:
    tables: dict  # the rows of QUERIES
    ledger: Ledger
    mail: list[tuple[str, float]]  # when each notification reached the mail server
    mail_slack: float
    restores: Sequence[Restore] = ()
    reports: Reports = field(default_factory=Reports)
    committed_at: Mapping[str, float] = field(default_factory=dict)  # by event, if later than its id says
    webhooks: Sequence[str] | None = None  # the events that reached the merchant's endpoint, if there is one

    def __post_init__(self) -> None:
        self.told = Counter()  # by record and type
        self.last_told = {}  # each record's status
        self._first_told = {}  # the event in which a record first had a status
        self._cancellations = defaultdict(list)  # the events in which a subscription became CANCELED
        at_stripe = {row["id"] for row in self.tables["subscriptions"] if row["billed_by"] == "STRIPE_BILLING"}
        for event in sorted(self.tables["events"], key=lambda event: event["position"]):
            record = orjson.loads(event["data"])["object"]
            self.told[record["id"], event["type"]] += 1
            status = record.get("status", "").upper()
            if status == "CANCELED" and self.last_told.get(record["id"]) != status:
                self._cancellations[record["id"]].append(event["id"])
            self.last_told[record["id"]] = status
            self._first_told.setdefault((record["id"], status), event["id"])
            if record["id"] in at_stripe and status != "CANCELED":  # a final action over a paid invoice is taken back
                self._first_told.pop((record["id"], "CANCELED"), None)
        self.tables = {name: {row["id"]: row for row in rows} for name, rows in self.tables.items()}
        self.payments: dict[object, list[Attempt]] = defaultdict(list)  # by debt
        others = (payment for payment in self.reports.collected.values() if not isinstance(payment, Entry))
        for payment in (*self.ledger.captures, *self.ledger.paid_pix, *others):
            self.payments[debt_of(payment)].append(payment)

    def since(self, record_id: str | None, *statuses: str) -> float:
        return min(map(made_at, self._events_of(record_id, statuses)), default=inf)

    def visible_since(self, record_id: str | None, *statuses: str) -> float:
        """To a reader that takes no lock."""
        event_ids = self._events_of(record_id, statuses)
        return min((self.committed_at.get(event_id, made_at(event_id)) for event_id in event_ids), default=inf)

    def get_canceled_at(self, subscription_id: str | None, failed_at: float | None, *, visible: bool = False) -> float:
        """The first cancellation that covers an invoice. One that another system first tried at `failed_at` is not
        covered by those before then."""
        event_ids = self._events_of(subscription_id, ["CANCELED"])
        if failed_at is not None:
            event_ids = [
                event_id for event_id in self._cancellations[subscription_id] if made_at(event_id) >= failed_at
            ]
        committed_at = self.committed_at if visible else {}
        return min((committed_at.get(event_id, made_at(event_id)) for event_id in event_ids), default=inf)

    def _events_of(self, record_id: str | None, statuses: Sequence[str]) -> list[str]:
        return [event_id for status in statuses if (event_id := self._first_told.get((record_id, status)))]

    def forgotten_by(self, record_id: str) -> Restore | None:
        return next((span for span in self.restores if span.backup_at < made_at(record_id) < span.restored_at), None)


def debt_of(attempt: Attempt) -> object:
    """An invoice that is made again after a restore has another id, but is for the same debt."""
    debt = attempt.debt
    return _debt(attempt.invoice_id, debt.subscription_id, debt.period_start, debt.external_id)


def debt_in(invoice) -> object:
    start = invoice["period_start"] and datetime.fromisoformat(str(invoice["period_start"]))
    return _debt(invoice["id"], invoice["subscription_id"], start, invoice["external_id"])


def _debt(invoice_id: str, subscription_id: str | None, start: datetime | None, external_id: str | None) -> object:
    return external_id or (f"{subscription_id} from {start.isoformat()}" if start else invoice_id)
