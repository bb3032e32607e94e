"""How another billing system's report is ordered against the changes made in Retoma."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from retoma.rules.states import SubscriptionStatus

CUSTOMER_FIELDS = ("name", "email", "locale", "tax_id", "gateway_customer_id")
MAX_CLOCK_SKEW = timedelta(minutes=5)
MAX_BILLING_DELAY = timedelta(days=1)  # between a period's boundary and its invoice's first attempt
MAX_VALUES_PER_FIELD = 10


class ReportedField(NamedTuple):
    """What the newest reports said of one field."""

    as_of: datetime
    values: list[str]  # oldest first; more than one if reports with the same `as_of` disagreed


class Renewal(NamedTuple):
    first_attempt_at: datetime
    period_start: datetime | None = None
    period_end: datetime | None = None


def merge_reported_value(
    previous: ReportedField | None, value: str, as_of: datetime, edited_at: datetime | None
) -> tuple[ReportedField, bool]:
    """Return the field's new state, and whether `value` replaces Retoma's.

    It does if the other system has changed it, unless it was edited in Retoma at an `edited_at` after `as_of`.
    """
    is_edited_later = edited_at is not None and edited_at > as_of
    if previous is None or as_of > previous.as_of:
        is_changed = previous is None or value != previous.values[-1]
        return ReportedField(as_of, [value]), is_changed and not is_edited_later
    if as_of < previous.as_of or value in previous.values:
        return previous, False
    return ReportedField(as_of, [*previous.values, value][-MAX_VALUES_PER_FIELD:]), not is_edited_later


def list_changed_fields(before: Mapping[str, object], after: Mapping[str, object]) -> list[str]:
    return [name for name in CUSTOMER_FIELDS if before[name] != after[name]]


def is_billed_after_stop(renewal: Renewal, status: SubscriptionStatus, stopped_at: datetime) -> bool:
    """Whether `renewal` shows that billing went on after the suspension or cancellation at `stopped_at`.

    The test is stricter for a cancellation: a last invoice in arrears, or clock skew, must not undo one.
    """
    attempt_at, start, end = renewal
    if status is SubscriptionStatus.CANCELED:
        return attempt_at > stopped_at + MAX_CLOCK_SKEW and (start is None or start > stopped_at)
    is_in_arrears = end is not None and abs(attempt_at - end) <= MAX_BILLING_DELAY
    due_at = end if is_in_arrears else start
    return attempt_at > stopped_at and (due_at is None or due_at > stopped_at - MAX_BILLING_DELAY)


def is_due_before_stop(renewal: Renewal, stopped_at: datetime) -> bool:
    """For a subscription that is billed again: whether its suspension or cancellation would have covered `renewal`."""
    attempt_at, _, end = renewal
    return attempt_at < stopped_at or (end is not None and end <= stopped_at - MAX_BILLING_DELAY)
