"""What must hold after any run, judged from the gateway's ledger and the mail server's, against plain rows.

Nothing here calls the rules that it checks.
"""

from tests.faults.audit import left_alone, money, records
from tests.faults.audit.evidence import Evidence
from tests.faults.audit.findings import Violation

AT_ANY_MOMENT = (money.paid_once, left_alone.charges, left_alone.caps, left_alone.emails, records.events, records.mail)
ONCE_CALM = (
    *AT_ANY_MOMENT,
    money.all_recorded,
    money.all_booked,
    money.stripe_agrees,
    left_alone.cards,
    records.webhooks,
    records.settled,
)


def audit(evidence: Evidence, checks=ONCE_CALM) -> list[Violation]:
    return [Violation(*found) for check in checks for found in check(evidence)]
