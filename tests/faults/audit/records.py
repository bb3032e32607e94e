"""Every change has its event, every e-mail that counts as sent has arrived, and nothing is left hanging."""

from collections import defaultdict

from tests.faults.audit.evidence import Evidence
from tests.faults.audit.findings import LOST_EMAIL, LOST_EVENT, LOST_WEBHOOK, UNSETTLED, Findings

_TABLES = {"invoice": "invoices", "charge": "charges", "subscription": "subscriptions", "recovery": "recoveries"}
_ONCE_IF = {
    ("invoice", "PAID"): "invoice.paid",
    ("invoice", "VOID"): "invoice.voided",
    ("charge", "SUCCEEDED"): "charge.succeeded",
    ("charge", "FAILED"): "charge.failed",
    ("recovery", "RECOVERED"): "recovery.recovered",
}
_UNFINISHED = {
    "charges": ("status", {"PENDING"}),
    "notifications": ("state", {"QUEUED"}),
    "found_payments": ("state", {"NEW", "UNDER_WAY"}),
}


def events(evidence: Evidence) -> Findings:
    positions = defaultdict(list)
    for event in evidence.tables["events"].values():
        positions[event["organization_id"]].append(event["position"])
    for organization_id, found in positions.items():
        if sorted(found) != list(range(1, len(found) + 1)):
            yield LOST_EVENT, f"the log of {organization_id} has a gap"
    for kind, table in _TABLES.items():
        first = {"charge": None, "recovery": "recovery.started"}.get(kind, f"{kind}.created")
        for record_id, record in evidence.tables[table].items():
            told = evidence.last_told.get(record_id)
            if kind == "charge" and told is None and (record["status"] == "PENDING" or record["origin"] == "ELSEWHERE"):
                continue  # a claim is told of once it is answered, and another system's attempt is no news to it
            if told != record["status"]:
                yield LOST_EVENT, f"{record_id} is {record['status']}, and its last event says {told}"
            for event_type in filter(None, (first, _ONCE_IF.get((kind, record["status"])))):
                if (times := evidence.told[record_id, event_type]) != 1:
                    yield LOST_EVENT, f"{record_id} has {times} {event_type} events"


def mail(evidence: Evidence) -> Findings:
    received = {notification_id for notification_id, _ in evidence.mail}
    for notification_id, notification in evidence.tables["notifications"].items():
        if notification["state"] == "SENT" and notification_id not in received:
            yield LOST_EMAIL, f"{notification_id} is marked as sent"


def webhooks(evidence: Evidence) -> Findings:
    if evidence.webhooks is None:
        return
    events, deliveries = evidence.tables["events"], evidence.tables["deliveries"].values()
    given_up = {item["event_id"] for item in deliveries if item["status"] == "FAILED" and item["failures"] >= 10}
    for event_id in sorted(events.keys() - given_up - set(evidence.webhooks)):
        yield LOST_WEBHOOK, f"{event_id} never reached the endpoint"
    for event_id in evidence.webhooks:
        if event_id not in events and not evidence.forgotten_by(event_id):
            yield LOST_EVENT, f"{event_id} reached the endpoint, and is not in the log"


def settled(evidence: Evidence) -> Findings:
    tables = evidence.tables
    for table, (column, states) in _UNFINISHED.items():
        for record_id, record in tables[table].items():
            if record[column] in states:
                yield UNSETTLED, f"{record_id} is still {record[column]}"
    if any(organization["restored_from"] for organization in tables["organizations"].values()):
        yield UNSETTLED, "the pause after the restore has not ended"
    active = [item for item in tables["recoveries"].values() if item["status"] in ("RETRYING", "WAITING_FOR_CARD")]
    waits = {recovery["subscription_id"]: recovery["awaits_merchant"] for recovery in active}
    for subscription_id, subscription in tables["subscriptions"].items():
        renews = subscription["status"] in ("ACTIVE", "PAST_DUE") and subscription["billed_by"] is None
        if not waits.get(subscription_id, not renews) and subscription["due_at"] is None:
            yield UNSETTLED, f"nothing will ever be due on {subscription_id}"
