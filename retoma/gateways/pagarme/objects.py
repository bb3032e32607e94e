"""The parts of Pagar.me's objects that Retoma reads. A reply without them fails validation and decides nothing."""

from typing import Any

from pydantic import BaseModel, ConfigDict


class _Object(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)


class Message(_Object):
    message: str | None = None


class ErrorBody(_Object):
    message: str
    errors: dict[str, list[str]] | None = None  # by the request's field

    @property
    def text(self) -> str:
        return " ".join([self.message, *(f"{name}: {' '.join(said)}" for name, said in (self.errors or {}).items())])


class GatewayResponse(_Object):
    code: str | None = None  # an HTTP status, from the processor behind Pagar.me
    errors: list[Message] | None = None

    @property
    def text(self) -> str:
        return " ".join(error.message or "" for error in self.errors or ())


class AntifraudResponse(_Object):
    status: str | None = None


class Transaction(_Object):
    status: str | None = None
    acquirer_return_code: str | None = None
    gateway_response: GatewayResponse | None = None
    antifraud_response: AntifraudResponse | None = None
    qr_code: str | None = None


class Coded(_Object):
    id: str
    code: str | None = None  # Retoma's id. A charge inherits its order's.


class Charge(Coded):
    status: str
    paid_at: str | None = None
    last_transaction: Transaction | None = None

    @property
    def transaction(self) -> Transaction:
        return self.last_transaction or Transaction()

    @property
    def was_paid(self) -> bool:
        """A refund or a chargeback came after a payment, and is no reason to charge again."""
        return self.status in ("paid", "overpaid", "chargedback") or (self.status == "canceled" and bool(self.paid_at))


class Order(Coded):
    charges: list[Charge] | None = None


class Paging(_Object):
    next: str | None = None


class Page[T](_Object):
    data: list[T]
    paging: Paging | None = None


class Customer(Coded):
    name: str
    email: str | None = None
    type: str | None = None
    document: str | None = None
    document_type: str | None = None
    gender: str | None = None
    birthdate: str | None = None
    phones: dict[str, Any] | None = None
    address: dict[str, Any] | None = None
    metadata: dict[str, Any] | None = None


class Card(_Object):
    id: str
    status: str
    brand: str
    last_four_digits: str
    exp_month: int
    exp_year: int


class EventKind(_Object):
    type: str


class Event(_Object):
    data: Coded
