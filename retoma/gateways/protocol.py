"""All that Retoma asks of a payment gateway."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import Enum, auto
from typing import Protocol

from retoma.gateways.attempts import AttemptPage, GatewayAttempt
from retoma.gateways.history import NO_DEBT, Debt, PaymentPage
from retoma.rules.cards import CardDetails
from retoma.rules.declines import RawDecline
from retoma.rules.money import Money
from retoma.rules.states import FaultKind


class CardUse(Enum):
    """What the networks want to be told about a charge of a saved card."""

    STORED = auto()  # its holder is not there
    FIRST = auto()  # just typed, and kept for renewals
    ONCE = auto()  # just typed, for this invoice alone


@dataclass(slots=True)
class ChargeOrder:
    charge_id: str  # the idempotency key, and the metadata by which a look-up finds the charge
    organization_id: str
    invoice_id: str
    amount: Money
    card_token: str
    customer_reference: str | None  # the gateway's id of the customer
    reference: str | None  # the gateway's id of this charge, once a reply has told it
    send_by: datetime  # real time; the charge was sent shortly before, or never
    business_now: datetime  # the organization's clock, which only the sandbox heeds
    card_use: CardUse = CardUse.STORED
    series_reference: str | None = None  # what the card's first approval gave
    debt: Debt = NO_DEBT


@dataclass(frozen=True, slots=True)
class Approved:
    reference: str
    series_reference: str | None = None  # to be sent with the card's later charges


@dataclass(frozen=True, slots=True)
class Declined:
    reference: str | None
    raw: RawDecline


@dataclass(frozen=True, slots=True)
class Unknown:
    """Money may have moved: a timeout, a server error, or a charge still processing."""

    detail: str
    reference: str | None = None


@dataclass(frozen=True, slots=True)
class Fault:
    """Nothing was charged, and the card is not to blame. `detail` is shown to the merchant."""

    kind: FaultKind
    detail: str


@dataclass(frozen=True, slots=True)
class NotFound:
    """The gateway has no trace of the charge. A request still on its way could yet arrive."""


ChargeReply = Approved | Declined | Unknown | Fault
LookUpReply = Approved | Declined | Unknown | NotFound


@dataclass(frozen=True, slots=True)
class SavedCard:
    details: CardDetails
    customer_reference: str | None  # the gateway customer that the card belongs to


@dataclass(frozen=True, slots=True)
class CardPageOrder:
    setup_id: str  # the idempotency key; it comes back in the gateway's webhook
    customer_id: str
    customer_reference: str | None  # None: the gateway is to create its customer
    customer_name: str
    customer_email: str
    locale: str
    return_url: str
    cancel_url: str


@dataclass(frozen=True, slots=True)
class CardPage:
    """The gateway's own page on which a subscriber types a card."""

    url: str
    reference: str
    customer_reference: str


@dataclass(frozen=True, slots=True)
class Hint:
    """What a verified webhook is about. Its outcome is always fetched, never taken from the body."""

    charge_id: str | None = None
    reference: str | None = None  # the gateway's id of that charge
    setup_id: str | None = None
    pix_id: str | None = None
    # Stripe Billing's own ids
    invoice_id: str | None = None
    invoice_failed: bool = False
    subscription_id: str | None = None
    customer_id: str | None = None


class Gateway(Protocol):
    """A method whose result may be a `Fault` or `Unknown` never raises. The others raise a `Refusal`."""

    name: str
    timeout: timedelta  # no call takes longer
    not_found_margin: timedelta | None  # how long a charge may stay invisible; None if "not found" is final at once
    charges_per_second: float | None

    async def charge(self, order: ChargeOrder) -> ChargeReply:
        """Send the charge once. Never resend it."""

    async def look_up(self, order: ChargeOrder) -> LookUpReply:
        """Ask what became of a charge, without charging."""

    async def list_payments(self, organization_id: str, since: datetime, cursor: str | None) -> PaymentPage:
        """One page of the organization's payments since that real time. Older ones may be among them."""

    async def list_attempts(self, since: datetime, cursor: str | None) -> AttemptPage | Fault:
        """One page, in one request, of Retoma's charges and Pix codes since that real time. Failed ones too."""

    async def find_attempt(self, attempt_id: str, reference: str | None) -> GatewayAttempt | Fault | None:
        """With its `organization_id`. `reference` is from a webhook or from `list_attempts`."""

    async def check(self) -> Fault | None:
        """Test the connection and the key."""

    async def read_card(self, token: str, customer_id: str, customer_reference: str | None) -> SavedCard:
        """Describe a card that the gateway holds, and refuse another customer's."""

    async def open_card_page(self, order: CardPageOrder) -> CardPage: ...

    async def card_from_page(self, reference: str) -> SavedCard | None:
        """The card saved on that page, or None until one has passed its bank's checks."""

    def card_page_origins(self) -> tuple[str, ...]:
        """Where `open_card_page` may send a browser. Empty if the card form is Retoma's own."""

    def read_webhook(self, body: bytes, headers: Mapping[str, str]) -> Hint | None:
        """Verify a webhook. None if it is genuine but of no interest."""

    async def close(self) -> None: ...
