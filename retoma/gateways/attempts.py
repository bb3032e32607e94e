"""The charges and Pix codes that a gateway has received from Retoma, whatever their outcome."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise

_ATTEMPT_ID = re.compile(r"(ch|pix)_[0-9a-f]{24}")


@dataclass(frozen=True, slots=True)
class GatewayAttempt:
    id: str  # Retoma's id of the charge or the Pix code
    reference: str  # the gateway's id, for `find_attempt`
    organization_id: str | None  # None if the response omitted the metadata
    has_failed: bool


@dataclass(frozen=True, slots=True)
class AttemptPage:
    attempts: list[GatewayAttempt]  # of any organization that uses the account
    cursor: str | None  # None after the last page
    # If the list is sorted newest first, the creation time of this page's last item: later pages are no newer.
    oldest_at: datetime | None = None


def is_attempt_id(text: str | None) -> bool:
    return _ATTEMPT_ID.fullmatch(text or "") is not None


def get_oldest_if_descending(times: Sequence[datetime]) -> datetime | None:
    """None unless `times` proves a newest-first order. Equal values prove nothing."""
    is_descending = len(set(times)) > 1 and all(left >= right for left, right in pairwise(times))
    return times[-1] if is_descending else None
