"""The payments that a gateway has taken, and the tags by which a restored database tells what each was for."""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from pydantic import AwareDatetime, BaseModel

from retoma.rules.money import Money
from retoma.rules.states import SubscriptionStatus
from retoma.store.models import Invoice, Subscription

_STOPPED = (SubscriptionStatus.UNPAID, SubscriptionStatus.CANCELED)


class Debt(NamedTuple):
    """What an invoice is for. Made again after a restore, the invoice has another id but the same debt."""

    subscription_id: str | None = None
    period_start: datetime | None = None
    external_id: str | None = None
    # How things stood when the payment was begun.
    stopped_as: SubscriptionStatus | None = None  # only if it was suspended, even if expired since, or cancelled
    clock_at: datetime | None = None  # only on a test clock, which the gateway's own times do not follow
    customer_id: str | None = None

    def metadata(self) -> dict[str, str]:
        tags = {
            "retoma_subscription_id": self.subscription_id,
            "retoma_period_start": self.period_start and self.period_start.isoformat(),
            "retoma_external_id": self.external_id,
            "retoma_stopped_as": self.stopped_as and self.stopped_as.value,
            "retoma_clock_at": self.clock_at and self.clock_at.isoformat(),
            "retoma_customer_id": self.customer_id,
        }
        return {name: value for name, value in tags.items() if value}


NO_DEBT = Debt()


def debt_of(invoice: Invoice, subscription: Subscription | None = None, clock_at: datetime | None = None) -> Debt:
    stopped_as = subscription.status if subscription and subscription.link_status in _STOPPED else None
    return Debt(
        invoice.subscription_id, invoice.period_start, invoice.external_id, stopped_as, clock_at, invoice.customer_id
    )


class DebtTags(BaseModel):
    """The metadata of a payment, read back. Someone else's payment has none of it."""

    retoma_organization_id: str | None = None
    retoma_invoice_id: str | None = None
    retoma_subscription_id: str | None = None
    retoma_period_start: AwareDatetime | None = None
    retoma_external_id: str | None = None
    retoma_stopped_as: SubscriptionStatus | None = None
    retoma_clock_at: AwareDatetime | None = None
    retoma_customer_id: str | None = None

    @property
    def debt(self) -> Debt:
        return Debt(
            self.retoma_subscription_id,
            self.retoma_period_start,
            self.retoma_external_id,
            self.retoma_stopped_as,
            self.retoma_clock_at,
            self.retoma_customer_id,
        )


@dataclass(frozen=True, slots=True)
class Payment:
    """By card or by Pix. One that failed is never listed."""

    reference: str
    attempt_id: str  # Retoma's id of the charge or the Pix code
    invoice_id: str
    debt: Debt
    amount: Money
    made_at: datetime
    is_paid: bool  # otherwise it still may be
    customer_reference: str | None = None  # the gateway's id of the payer
    payer_email: str | None = None  # from a gateway whose customer Retoma finds by address


@dataclass(frozen=True, slots=True)
class PaymentPage:
    payments: list[Payment]
    cursor: str | None  # None after the last page
