"""What payments, final actions and the passing of time do to a subscription, and what its links may do."""

from datetime import datetime, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from retoma.rules.calendar import card_expires_at
from retoma.rules.policy import FinalAction
from retoma.rules.states import InvoiceStatus, LinkKind, NotificationKind, SubscriptionStatus

CARD_NOTICE_LEAD = timedelta(days=30)
LINK_LIFETIME = timedelta(days=7)
EXPIRING_CARD_LINK_LIFETIME = timedelta(days=45)


class Ending(NamedTuple):
    subscription: SubscriptionStatus
    invoice: InvoiceStatus
    notice: NotificationKind | None
    stops_billing: bool


_ENDINGS = {
    FinalAction.MARK_UNPAID: Ending(SubscriptionStatus.UNPAID, InvoiceStatus.OPEN, NotificationKind.SUSPENDED, True),
    FinalAction.KEEP_PAST_DUE: Ending(SubscriptionStatus.PAST_DUE, InvoiceStatus.OPEN, None, False),
    FinalAction.CANCEL: Ending(SubscriptionStatus.CANCELED, InvoiceStatus.OPEN, NotificationKind.CANCELED, True),
    FinalAction.SKIP_CYCLE: Ending(SubscriptionStatus.ACTIVE, InvoiceStatus.UNCOLLECTIBLE, None, False),
}


def ending_of(action: FinalAction, status: SubscriptionStatus) -> Ending:
    """No final action changes a cancelled or expired subscription."""
    ending = _ENDINGS[action]
    return ending._replace(subscription=status, notice=None) if status.is_final else ending


def status_after_payment(status: SubscriptionStatus, more_to_collect: bool) -> SubscriptionStatus:
    if status is SubscriptionStatus.UNPAID or (status is SubscriptionStatus.PAST_DUE and not more_to_collect):
        return SubscriptionStatus.ACTIVE
    return status


def status_for_links(status: SubscriptionStatus, billing_stopped_at: datetime | None) -> SubscriptionStatus:
    """Reaching its end date opens nothing that a subscription's suspension had closed."""
    was_suspended = status is SubscriptionStatus.EXPIRED and billing_stopped_at is not None
    return SubscriptionStatus.UNPAID if was_suspended else status


def may_update_card(status: SubscriptionStatus) -> bool:
    """Of a subscription's `status_for_links`."""
    return status not in (SubscriptionStatus.CANCELED, SubscriptionStatus.UNPAID)


def link_for_invoice(wanted: LinkKind, status: SubscriptionStatus, invoice: InvoiceStatus) -> LinkKind:
    """The portal is of use only if a card swap there would charge the invoice."""
    return wanted if may_update_card(status) and invoice is InvoiceStatus.OPEN else LinkKind.HOSTED_INVOICE


def link_expiry(now: datetime, window_ends_at: datetime | None) -> datetime:
    return max(now + LINK_LIFETIME, window_ends_at or now)


def card_notice_at(exp_year: int, exp_month: int, zone: ZoneInfo) -> datetime:
    """Around noon, local time."""
    return card_expires_at(exp_year, exp_month, zone) - CARD_NOTICE_LEAD + timedelta(hours=12)
