"""What only some gateways can do: Pix, browser tokens, finding a default card, and testing a key's permissions."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Protocol, runtime_checkable

from retoma.gateways.history import NO_DEBT, Debt
from retoma.gateways.protocol import Approved, Fault, SavedCard, Unknown
from retoma.rules.money import Money
from retoma.rules.payers import PayerDetails
from retoma.store.models import PixCode


@dataclass(frozen=True, slots=True)
class Payer:
    customer_id: str
    customer_reference: str | None
    name: str
    email: str
    details: PayerDetails


@dataclass(frozen=True, slots=True)
class PixOrder:
    pix_id: str  # the idempotency key, by which a look-up finds the code too
    organization_id: str
    invoice_id: str
    amount: Money
    reference: str | None  # the gateway's id of the code, once a reply has told it
    business_now: datetime
    debt: Debt = NO_DEBT


def pix_order(code: PixCode, now: datetime) -> PixOrder:
    return PixOrder(code.id, code.organization_id, code.invoice_id, code.money, code.reference, now)


@dataclass(frozen=True, slots=True)
class PixOffer:
    reference: str
    text: str  # what the QR code holds, and what is copied and pasted


@dataclass(frozen=True, slots=True)
class Unpaid:
    """Nothing has been paid so far."""


PixReply = Approved | Unpaid | Unknown


@runtime_checkable
class PixGateway(Protocol):
    """There is no way to cancel a code: at Pagar.me that would refund one that had just been paid."""

    offers_pix: bool  # codes that were already given out are read either way

    async def create_pix(self, order: PixOrder, payer: Payer, lifetime: timedelta) -> PixOffer:
        """An INVALID refusal names, in its field, a detail that the payer has yet to give."""

    async def read_pix(self, order: PixOrder) -> PixReply: ...


@runtime_checkable
class TokenizingGateway(Protocol):
    tokens_url: str  # where the browser posts the card, with the public key

    async def exchange_token(self, token: str, payer: Payer) -> SavedCard:
        """Turn the browser's short-lived token into a saved card."""


@runtime_checkable
class CardFinder(Protocol):
    async def find_card(
        self, token: str | None, customer_reference: str | None, subscription: str, missing_columns: tuple[str, ...]
    ) -> SavedCard | None:
        """Only reads. With no token, the card that the gateway's own billing charges for that subscription.

        Raises if that subscription has terms in `missing_columns`, which the gateway's export omitted.
        """


@runtime_checkable
class PermissionChecker(Protocol):
    async def check_charging(self, *, through_invoice: bool = False) -> Fault | None:
        """Send a charge's request with nothing to charge. A key that may charge is told only that it is invalid.

        `through_invoice` is for a gateway whose own billing has invoices, which take another permission to pay.
        """
