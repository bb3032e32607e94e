from collections.abc import Iterator
from typing import NamedTuple

DOUBLE_CHARGE = "double charge"
LOST_PAYMENT = "lost payment"
FALSE_PAYMENT = "false payment"
FORBIDDEN_CHARGE = "forbidden charge"
CAP_PASSED = "cap passed"
LOST_EVENT = "lost event"
WRONG_EMAIL = "wrong e-mail"
LOST_EMAIL = "lost e-mail"
LOST_WEBHOOK = "lost webhook"
UNSETTLED = "unsettled"
UNEXPECTED_ERROR = "unexpected error"

Findings = Iterator[tuple[str, str]]


class Violation(NamedTuple):
    kind: str
    detail: str
