"""Nobody is charged or e-mailed who should be left alone. What a restore lost was audited before that restore."""

from collections import defaultdict
from datetime import timedelta
from math import inf

from tests.faults.audit.evidence import Evidence, debt_in, made_at
from tests.faults.audit.findings import CAP_PASSED, FORBIDDEN_CHARGE, WRONG_EMAIL, Findings
from tests.faults.ledger import APPROVED, HARD_DECLINE, Entry

# Less an hour, since the clocks that stamp the claims may disagree.
CAPS = {"mastercard": (7, timedelta(hours=23)), "visa": (20, timedelta(days=29, hours=23))}
_BY_HAND = ("MERCHANT", "HOSTED_INVOICE")  # a cancelled subscription's invoices stay payable so


def charges(evidence: Evidence) -> Findings:
    entries, blocked_at = _remembered(evidence), defaultdict(list)
    for entry in entries:
        if entry.outcome == HARD_DECLINE:
            blocked_at[entry.card_token].append(evidence.since(entry.id, "FAILED"))
    for entry in entries:
        begun_at, charge = made_at(entry.id), evidence.tables["charges"].get(entry.id)
        if charge is None:
            yield FORBIDDEN_CHARGE, f"{entry.id} reached the gateway, and is not on record"
            continue
        there, name = evidence.reports, entry.debt.external_id
        failed_at = there.failed_at.get(name)
        if failed_at is not None and charge["origin"] == "PORTAL":  # a card saved after a reactivation pays older ones
            failed_at = _get_latest_failure(evidence, begun_at)
        canceled_at = min(
            evidence.get_canceled_at(charge["subscription_id"], failed_at), there.canceled_at.get(name, inf)
        )
        if charge["origin"] not in _BY_HAND and begun_at > canceled_at:
            yield FORBIDDEN_CHARGE, f"{entry.id} was begun after a cancellation"
        # A subscriber may save the same card again after its decline.
        if any(made_at(charge["payment_method_id"]) < at < begun_at for at in blocked_at[entry.card_token]):
            yield FORBIDDEN_CHARGE, f"{entry.id} was begun on a blocked card"
        if begun_at > min(evidence.since(entry.invoice_id, "PAID", "VOID"), there.closed_at.get(name, inf)):
            yield FORBIDDEN_CHARGE, f"{entry.id} was begun on a closed invoice"


def cards(evidence: Evidence) -> Findings:
    for subscription_id, subscription in evidence.tables["subscriptions"].items():
        if (card_id := subscription["payment_method_id"]) and not evidence.tables["cards"][card_id]["is_on_file"]:
            yield FORBIDDEN_CHARGE, f"{subscription_id} would be charged on {card_id}, which was detached"


def caps(evidence: Evidence) -> Findings:
    declines = defaultdict(list)
    for entry in sorted(_remembered(evidence), key=lambda entry: entry.id):
        brand, fingerprint, _ = entry.card_token.split("/")
        (cap, window), earlier = CAPS[brand], declines[fingerprint]
        if sum(entry.claimed_at - at < window for at in earlier) >= cap:
            yield CAP_PASSED, f"{entry.id} followed {cap} declines of one {brand}"
        if entry.outcome != APPROVED:
            earlier.append(entry.claimed_at)
        elif brand == "visa":
            earlier.clear()


def emails(evidence: Evidence) -> Findings:
    for notification_id, at in evidence.mail:
        if evidence.forgotten_by(notification_id):
            continue
        notification = evidence.tables["notifications"][notification_id]
        invoice_id = notification["invoice_id"]
        closed_at = evidence.visible_since(invoice_id, "PAID", "VOID")
        silent_from = min(closed_at, _paid_since_a_backup(evidence, invoice_id))
        if notification["kind"] != "CANCELED":
            invoice = evidence.tables["invoices"].get(invoice_id)
            failed_at = invoice and evidence.reports.failed_at.get(invoice["external_id"])
            if failed_at is not None and notification["charge_id"]:  # the subscriber's own payment of an older invoice
                failed_at = _get_latest_failure(evidence, at)
            canceled_at = evidence.get_canceled_at(notification["subscription_id"], failed_at, visible=True)
            silent_from = min(silent_from, canceled_at)
        if at > silent_from + evidence.mail_slack:
            cause = "its invoice was closed" if silent_from == closed_at else "a cancellation or a lost payment"
            yield WRONG_EMAIL, f"{dict(notification)} was sent {at - silent_from:.0f} s after {cause}"


def _get_latest_failure(evidence: Evidence, before: float) -> float | None:
    """The last reported renewal failure, which reactivates a canceled subscription."""
    return max((at for at in evidence.reports.failed_at.values() if at <= before), default=None)


def _paid_since_a_backup(evidence: Evidence, invoice_id: str | None) -> float:
    invoice = evidence.tables["invoices"].get(invoice_id)
    payments = evidence.payments.get(debt_in(invoice), ()) if invoice else ()
    at_stripe = evidence.reports.collected.values()  # for those, e-mail goes by the last reading, which may have failed
    known = (
        restore.restored_at
        for restore in evidence.restores
        for payment in payments
        if restore.backup_at < payment.paid_at < restore.restored_at and not restore.may_miss(payment)
        if payment not in at_stripe
        # Without a pause, a Pix code that the backup has is known to be paid at its next poll, as after downtime.
        if restore.is_announced or payment.id not in evidence.tables["pix_codes"]
    )
    return min(known, default=inf)


def _remembered(evidence: Evidence) -> list[Entry]:
    return [entry for entry in evidence.ledger.entries if not evidence.forgotten_by(entry.id)]
