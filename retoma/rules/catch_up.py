"""The limit on how many elapsed periods of one subscription are charged together."""

from collections.abc import Mapping
from datetime import datetime, timedelta

MAX_PERIODS = 3
WINDOW = timedelta(hours=24)


def compute_period_allowed_at(charged_at: Mapping[str, datetime], invoice_id: str, now: datetime) -> datetime:
    """Return when `invoice_id` may be charged. `charged_at` is the latest charge of each period, by invoice id."""
    others = sorted((at for key, at in charged_at.items() if key != invoice_id), reverse=True)
    return max(now, others[MAX_PERIODS - 1] + WINDOW) if len(others) >= MAX_PERIODS else now


def is_period_confirmed(period_start: datetime, confirmed_at: datetime | None, now: datetime) -> bool:
    """A confirmed total covers the periods that had begun by `confirmed_at`, for one WINDOW."""
    return confirmed_at is not None and period_start <= confirmed_at and now < confirmed_at + WINDOW
