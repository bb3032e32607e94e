"""No debt is collected twice, and the books show what the gateway took."""

from tests.faults.audit.evidence import Evidence, debt_in, debt_of, made_at
from tests.faults.audit.findings import DOUBLE_CHARGE, FALSE_PAYMENT, LOST_PAYMENT, UNSETTLED, Findings
from tests.faults.ledger import Attempt, Entry


def paid_once(evidence: Evidence) -> Findings:
    for entry in evidence.ledger.entries:
        for payment in evidence.payments.get(debt_of(entry), ()):
            if payment is not entry and _rules_out(evidence, payment, entry):
                yield DOUBLE_CHARGE, f"{entry.id} was sent for {debt_of(entry)}, which {payment.id} paid"


def _rules_out(evidence: Evidence, payment: Attempt, entry: Entry) -> bool:
    if not isinstance(payment, Entry):
        return made_at(entry.id) > payment.paid_at
    restore = evidence.forgotten_by(payment.id)
    if restore and restore.may_miss(payment) and entry.made_at > restore.restored_at:
        return False
    return payment.made_at <= entry.made_at


def all_recorded(evidence: Evidence) -> Findings:
    """A payment through a Stripe invoice does not say who asked for it, so only that invoice's books are checked."""
    tables, collected = evidence.tables, evidence.reports.collected
    succeeded = (charge for charge in tables["charges"].values() if charge["status"] == "SUCCEEDED")
    recorded = [
        *(charge["id"] for charge in succeeded if charge["reference"] not in collected),
        *(pix_id for pix_id, code in tables["pix_codes"].items() if code["paid_at"]),
        *(attempt_id for attempt_id, found in tables["found_payments"].items() if found["is_paid"]),
    ]
    taken = {payment.id for payments in evidence.payments.values() for payment in payments}
    taken -= {payment.id for payment in collected.values()}
    for payment_id in sorted(taken.symmetric_difference(recorded)):
        yield LOST_PAYMENT if payment_id in taken else FALSE_PAYMENT, f"the ledger disagrees about {payment_id}"
    if len(recorded) > len(set(recorded)):
        yield FALSE_PAYMENT, "a payment is recorded twice"


def stripe_agrees(evidence: Evidence) -> Findings:
    there, known = evidence.reports, {invoice["external_id"] for invoice in evidence.tables["invoices"].values()}
    for name in sorted(there.collectable):
        if evidence.payments.get(name):
            yield LOST_PAYMENT, f"{name} was paid at another gateway, and Stripe could collect it again"
        elif name not in known and name not in there.canceled_at and name not in there.written_off:
            yield UNSETTLED, f"{name} failed at Stripe, and was never picked up"


def all_booked(evidence: Evidence) -> Findings:
    for invoice_id, invoice in evidence.tables["invoices"].items():
        debt, price = debt_in(invoice), invoice["amount_minor"]
        amounts = [payment.amount.minor for payment in evidence.payments.get(debt, ())]
        amounts += [price] * len(evidence.reports.payments.get(debt, ()))
        kept = sum(amounts) - invoice["overpaid_minor"]
        if kept not in (allowed := _may_keep(evidence, invoice)):
            kind = LOST_PAYMENT if kept > max(allowed, default=0) else FALSE_PAYMENT
            shown = f"{invoice['status']} and overpaid by {invoice['overpaid_minor']}"
            yield kind, f"{invoice_id} of {price} is {shown}, and its payments were {amounts}"
        elif amounts and invoice["status"] not in ("PAID", "VOID"):
            yield LOST_PAYMENT, f"{invoice_id} is {invoice['status']}, and its payments were {amounts}"


def _may_keep(evidence: Evidence, invoice) -> set[int]:
    """One payment pays it, and the others are overpayments. One of another amount has to be put up for review."""
    if invoice["status"] != "PAID":
        return {0}
    debt, found = debt_in(invoice), evidence.tables["found_payments"]
    reviewed = {
        payment.amount.minor
        for payment in evidence.payments.get(debt, ())
        if payment.id in found and found[payment.id]["doubt"] in ("OTHER_AMOUNT", "BILLING_HAD_STOPPED", "MARKED_PAID")
    }
    if invoice["paid_via"] == "ELSEWHERE":
        return {0, invoice["amount_minor"], *reviewed}  # it may only have been marked as paid
    return {0} if debt in evidence.reports.voids else {invoice["amount_minor"], *reviewed}
