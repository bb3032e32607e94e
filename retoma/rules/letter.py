"""What an e-mail says, apart from how it looks. The server supplies the renderer."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo

from retoma.rules.money import Money
from retoma.rules.states import LinkKind, NotificationKind
from retoma.rules.wording import Branding, Wording


@dataclass(frozen=True, slots=True)
class Letter:
    kind: NotificationKind
    locale: str  # one whose language Retoma speaks: pt-BR, es-MX, en
    zone: ZoneInfo
    branding: Branding
    wording: Wording | None  # the merchant's own text for this kind and language
    customer_name: str
    description: str | None = None  # what the subscription or invoice is for
    amount: Money | None = None
    decline_code: str | None = None  # set only if a charge was really made and declined
    next_attempt_at: datetime | None = None
    card_brand: str | None = None
    card_last4: str | None = None
    card_exp_month: int | None = None
    card_exp_year: int | None = None
    suspended: bool = False  # the subscription is UNPAID as the e-mail leaves
    expired: bool = False  # it is EXPIRED or CANCELED, so paying will not keep it
    has_subscription: bool = True
    link_url: str | None = None
    link_kind: LinkKind | None = None
    link_expires_at: datetime | None = None


@dataclass(frozen=True, slots=True)
class RenderedLetter:
    subject: str
    text: str
    html: str


Renderer = Callable[[Letter], RenderedLetter]
