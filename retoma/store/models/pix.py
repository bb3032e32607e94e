"""Pix codes offered to subscribers."""

from datetime import datetime, timedelta

from tortoise import fields

from retoma.rules.states import PixStatus
from retoma.store.models.base import belongs_to, optional_text
from retoma.store.models.billing import Priced

PIX_READ_TIMEOUT = timedelta(days=1)  # after its expiry, for a code that the gateway does not report on


class PixCode(Priced):
    """An offer, not a charge: it blocks nothing and counts toward no card's cap."""

    prefix = "pix"
    invoice = belongs_to("Invoice")
    invoice_id: str
    gateway = fields.TextField()
    reference = optional_text()
    text = optional_text()  # null until the gateway has made the code
    failure = optional_text()  # why it made none

    # A sandbox's clock can expire a code early, but a real gateway keeps it payable for its real lifetime.
    expires_at = fields.DatetimeField()
    live_until = fields.DatetimeField()  # real time
    read_at = fields.DatetimeField()  # real time
    poll_at = fields.DatetimeField(null=True)  # real time; null once it is paid, or can no longer be
    unpaid_at = fields.DatetimeField(null=True)  # real time; the last read that found it live and unpaid
    has_lapsed = fields.BooleanField(default=False)  # it was read after its expiry, and was unpaid

    paid_at = fields.DatetimeField(null=True)
    is_overpayment = fields.BooleanField(default=False)

    class Meta:
        table = "pix_code"

    def status_at(self, now: datetime, real_now: datetime) -> PixStatus:
        if self.paid_at is not None:
            return PixStatus.PAID
        if self.failure is not None:
            return PixStatus.FAILED
        if now >= self.expires_at or real_now >= self.live_until:
            return PixStatus.EXPIRED
        return PixStatus.PREPARING if self.text is None else PixStatus.WAITING
