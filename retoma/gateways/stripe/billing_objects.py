"""The parts of Stripe Billing's objects that Retoma reads, expanded as `billing` asks for them."""

from datetime import datetime

from retoma.gateways.stripe.objects import Card, PaymentError, StripeObject


class Page[T](StripeObject):
    data: list[T]
    has_more: bool = False


class InvoiceSettings(StripeObject):
    default_payment_method: str | None = None


class Customer(StripeObject):
    """A deleted one has only its id."""

    id: str
    name: str | None = None
    email: str | None = None
    preferred_locales: list[str] | None = None
    default_source: str | None = None
    invoice_settings: InvoiceSettings | None = None


class Recurrence(StripeObject):
    interval: str
    interval_count: int


class Price(StripeObject):
    recurring: Recurrence | None = None


class Item(StripeObject):
    price: Price


class Suspension(StripeObject):
    retoma_status: str | None = None


class Pause(StripeObject):
    behavior: str | None = None


class Subscription(StripeObject):
    id: str
    status: str
    customer: str
    items: Page[Item]
    metadata: Suspension | None = None
    default_payment_method: str | None = None
    default_source: str | None = None
    pause_collection: Pause | None = None

    @property
    def has_ended(self) -> bool:
        return self.status in ("canceled", "incomplete_expired")

    @property
    def is_paused(self) -> bool:
        return self.status == "paused" or self.pause_collection is not None

    @property
    def has_retomas_mark(self) -> bool:
        return self.metadata is not None and self.metadata.retoma_status is not None

    @property
    def is_suspended_by_retoma(self) -> bool:
        """The mark outlasts a pause that the merchant has lifted, or replaced with one of their own."""
        pause = self.pause_collection
        return self.has_retomas_mark and pause is not None and pause.behavior == "keep_as_draft"


class SubscriptionDetails(StripeObject):
    subscription: Subscription


class Parent(StripeObject):
    subscription_details: SubscriptionDetails | None = None


class Period(StripeObject):
    start: datetime
    end: datetime


class Line(StripeObject):
    description: str | None = None
    period: Period


class Transitions(StripeObject):
    finalized_at: datetime | None = None


class Intent(StripeObject):
    id: str
    status: str
    latest_charge: str | None = None
    last_payment_error: PaymentError | None = None


class Payment(StripeObject):
    payment_intent: Intent | None = None


class InvoicePayment(StripeObject):
    is_default: bool
    payment: Payment


class InvoiceState(StripeObject):
    id: str
    status: str
    payments: Page[InvoicePayment] | None = None

    @property
    def intents(self) -> list[Intent]:
        payments = self.payments.data if self.payments else []
        return [item.payment.payment_intent for item in payments if item.payment.payment_intent]

    @property
    def own_intent(self) -> Intent | None:
        """Stripe makes it with the invoice. Every attempt to pay the invoice, by anyone, is a charge under it."""
        payments = self.payments.data if self.payments else []
        return next((item.payment.payment_intent for item in payments if item.is_default), None)


class Invoice(InvoiceState):
    created: datetime
    billing_reason: str | None
    collection_method: str
    currency: str
    amount_due: int
    amount_remaining: int
    attempted: bool
    attempt_count: int
    next_payment_attempt: datetime | None
    status_transitions: Transitions
    customer: Customer
    parent: Parent | None
    lines: Page[Line]

    @property
    def renewed_subscription(self) -> Subscription | None:
        is_renewal = self.billing_reason == "subscription_cycle" and self.collection_method == "charge_automatically"
        details = self.parent.subscription_details if self.parent else None
        return details.subscription if details and is_renewal else None


class Outcome(StripeObject):
    reason: str | None = None
    advice_code: str | None = None
    network_advice_code: str | None = None
    network_decline_code: str | None = None


class MethodDetails(StripeObject):
    card: Card | None = None


class Charge(StripeObject):
    id: str
    created: datetime
    status: str
    failure_code: str | None = None
    outcome: Outcome | None = None
    payment_method: str | None = None
    payment_method_details: MethodDetails | None = None
