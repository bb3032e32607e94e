"""The types of the billing records. They refer to each other, so they share a module."""

from datetime import datetime
from typing import Any, ClassVar

import orjson
import strawberry
from strawberry import ID
from strawberry.scalars import JSON

from api import loads
from api.fields import batched, children, parent, plain
from api.forecast_types import Forecast
from api.money import Money
from api.pix_types import PixCode
from api.policy_types import RecoveryPolicy
from retoma.outbox.events import envelope
from retoma.rules import money, states
from retoma.rules.policy import FinalAction
from retoma.rules.timing import Why
from retoma.store import models
from retoma.store.models.base import Owned

EXTERNAL_ID = "Your own id for it, unique among records of its kind."
METADATA = "Your own data: an object of up to 50 strings."

_customer = parent(models.Customer, "customer_id")
_subscription = parent(models.Subscription, "subscription_id")
_invoice = parent(models.Invoice, "invoice_id")
_card = parent(models.PaymentMethod, "payment_method_id")


def _metadata() -> Any:
    return plain(METADATA, lambda record: record.metadata or {})


@strawberry.interface(description="A record that `node` can find by its id.")
class Node:
    model: ClassVar[type[Owned]]
    id: ID = plain("Unique across all kinds of record.")

    @classmethod
    def is_type_of(cls, value: object, info: object) -> bool:
        return isinstance(value, cls.model)


@strawberry.type(description="Someone who pays.")
class Customer(Node):
    model = models.Customer
    external_id: str | None = plain(EXTERNAL_ID)
    name: str = plain("The name that e-mails greet.")
    email: str = plain("Where e-mails go.")
    locale: str | None = plain("The language and formats of e-mails and pages. Null uses the organization's.")
    tax_id: str | None = plain("The CPF or CNPJ, without punctuation.")
    gateway_customer_id: str | None = plain("The gateway's id for this customer.")
    metadata: JSON = _metadata()
    created_at: datetime = plain("When it was created.")
    erased_at: datetime | None = plain("When their personal data was erased.")
    payment_methods: list["PaymentMethod"] = batched(
        "The cards on file, oldest first.", children(models.PaymentMethod, "customer_id", "AND is_on_file")
    )
    subscriptions: list["BillingSubscription"] = batched(
        "All of the customer's subscriptions, oldest first.", children(models.Subscription, "customer_id")
    )


@strawberry.type(description="A saved card. The gateway holds its number.")
class PaymentMethod(Node):
    model = models.PaymentMethod
    customer: Customer = batched("Whose it is.", _customer)
    brand: str = plain("In lower case, such as visa.")
    last4: str = plain("The number's last four digits.")
    exp_month: int = plain("The month of expiry, from 1 to 12.")
    exp_year: int = plain("The year of expiry.")
    gateway: str = plain("The gateway that holds it.")
    is_on_file: bool = plain("False once detached, or if it was given for one invoice only.")
    blocked: bool = plain("Whether a hard decline keeps it from being charged.", lambda c: c.blocked_code is not None)
    blocked_code: str | None = plain("The decline that blocked it.")
    created_at: datetime = plain("When it was saved.")


@strawberry.type(description="A price that a customer pays every period.")
class BillingSubscription(Node):
    model = models.Subscription
    external_id: str | None = plain(EXTERNAL_ID)
    status: states.SubscriptionStatus = plain("Where it stands.")
    description: str | None = plain("What it is for, as the subscriber is told.")
    customer: Customer = batched("Who pays.", _customer)
    price: Money = plain("What the next invoices will be for.", "money")
    interval: states.BillingInterval = plain("The unit of its period.")
    interval_count: int = plain("How many units make a period.")
    payment_method: PaymentMethod | None = batched("The card for automatic charges.", _card)
    next_billing_at: datetime | None = plain("The next renewal. Null when it is not being billed.")
    trial_ends_at: datetime | None = plain("The end of its trial.")
    ends_at: datetime | None = plain("When it expires.")
    canceled_at: datetime | None = plain("When it was cancelled.")
    last_charge_at: datetime | None = plain("When it was last charged.")
    last_charge_status: states.ChargeStatus | None = plain("The last charge's outcome.")
    consecutive_denied_charges: int = plain("Declines since the last approval.")
    billed_by: states.BillingSystem | None = plain("The other system that bills it. Null if Retoma does.")
    in_shadow: bool = plain("Whether that system is in shadow mode, so that Retoma leaves it alone.")
    pending_import_id: ID | None = plain("The import that it waits in. Nothing is billed until that is activated.")
    active_recovery: "Recovery | None" = batched("The recovery under way.", loads.active_recovery)
    metadata: JSON = _metadata()
    created_at: datetime = plain("When it was created.")


@strawberry.type(description="An amount that a customer owes.")
class Invoice(Node):
    model = models.Invoice
    external_id: str | None = plain(EXTERNAL_ID)
    status: states.InvoiceStatus = plain("Where it stands.")
    kind: states.InvoiceKind = plain("What it is for.")
    collection_method: states.CollectionMethod = plain("How it is collected.")
    description: str | None = plain("What it is for, as the subscriber is told.")
    total: Money = plain("What is owed. It never changes, except to follow Stripe Billing.", "money")
    customer: Customer = batched("Who owes it.", _customer)
    subscription: BillingSubscription | None = batched("The subscription that it belongs to.", _subscription)
    period_start: datetime | None = plain("The start of the period that a renewal pays for.")
    period_end: datetime | None = plain("The end of that period.")
    payment_intent: ID = plain("The same for every charge of this invoice.")
    attempt_count: int = plain("The attempts counted so far. Later manual charges add nothing.")
    next_payment_attempt: datetime | None = plain("The next automatic attempt.")
    hosted_url: str | None = batched(
        "An expiring link to a page that pays it, while it can be paid. Null without the WRITE scope.",
        loads.hosted_url,
    )
    paid_at: datetime | None = plain("When it was paid.")
    paid_via: states.PaymentPath | None = plain("How it was paid.")
    overpaid: Money | None = plain(
        "What was captured after it had been paid or voided. Refund it at the gateway.",
        lambda invoice: money.Money(invoice.overpaid_minor, invoice.currency) if invoice.overpaid_minor else None,
    )
    charges: list["Charge"] = batched("Its charges, oldest first.", children(models.Charge, "invoice_id"))
    pix_codes: list[PixCode] = batched("Its Pix codes, oldest first.", children(models.PixCode, "invoice_id"))
    forecast: Forecast | None = batched("What Retoma would do, while it is in shadow mode or held.", loads.forecast)
    recovery: "Recovery | None" = batched("Its recovery, if its renewal failed.", loads.recovery_of_invoice)
    metadata: JSON = _metadata()
    created_at: datetime = plain("When it was created.")


@strawberry.type(description="One attempt to take an invoice's total from a card.")
class Charge(Node):
    model = models.Charge
    status: states.ChargeStatus = plain("Its outcome.")
    origin: states.ChargeOrigin = plain("What made it.")
    amount: Money = plain("What was asked for.", "money")
    invoice: Invoice = batched("The invoice that it pays.", _invoice)
    customer: Customer = batched("Who was charged.", _customer)
    payment_method: PaymentMethod | None = batched("The card.", _card)
    step: int | None = plain("The recovery's step that it carries out, from 1.")
    decline_code: str | None = plain("The normalized reason for a decline. See `declineCatalogue`.")
    gateway: str = plain("The gateway that it was sent to.")
    gateway_reference: str | None = plain("The gateway's id for the payment.", "reference")
    gateway_code: str | None = plain("The gateway's own word for the decline.")
    network_code: str | None = plain("The issuer's response code.")
    network_advice: str | None = plain("Mastercard's merchant advice code.")
    retry_not_before: datetime | None = plain("The end of the wait that the network advised.")
    pending_reason: str | None = plain("Why its outcome is not known yet.")
    is_overpayment: bool = plain("Whether it was approved after the invoice had been paid or voided.")
    settled_at: datetime | None = plain("When its outcome became known.")
    created_at: datetime = plain("When it was made.")


@strawberry.type(description="The effort to collect one failed renewal.")
class Recovery(Node):
    model = models.Recovery
    status: states.RecoveryStatus = plain("Where it stands.")
    invoice: Invoice = batched("The invoice to collect.", _invoice)
    subscription: BillingSubscription | None = batched("The invoice's subscription.", _subscription)
    customer: Customer = batched("Who owes it.", _customer)
    amount: Money = plain("The invoice's total.", "money")
    decline_code: str = plain("The first decline's normalized code.")
    started_at: datetime = plain("The first failure.", "created_at")
    ends_at: datetime = plain("The end of its window.")
    next_step_at: datetime | None = plain("Its next step.")
    policy_version: int = plain("The version of the policy under which it began, and which it keeps.")
    policy: RecoveryPolicy = batched("That version.", loads.policy_named)
    segment_name: str | None = plain("The segment that it matched, by its name at the time.")
    experiment_id: ID | None = plain("The experiment that chose its policy.")
    arm_name: str | None = plain("That experiment's arm.")
    awaits_merchant: bool = plain("Whether a pause or downtime closed its window. See `lapsedRecoveriesResolve`.")
    ended_at: datetime | None = plain("When it ended.")
    end_reason: states.Reason | None = plain("Why it ended.")
    recovered_at: datetime | None = plain("When the invoice was paid.")
    recovered_via: states.PaymentPath | None = plain("How the invoice was paid.")
    recovered_on_attempt: int | None = plain("The attempt that was approved.")
    timeline: list["TimelineEntry"] = batched("Every past and planned step, with its reason.", loads.timeline)


@strawberry.type(description="A past or planned moment of a recovery.")
class TimelineEntry:
    kind: states.TimelineKind = plain("What it is.")
    at: datetime = plain("When it happened, or is planned for.")
    is_planned: bool = plain("Whether it is still to come.")
    explanation: str = plain("One sentence for the merchant, in English.")
    reason: states.Reason | None = plain("Why no charge was made, or why the recovery ended.")
    step: int | None = plain("The schedule's step, from 1.")
    until: datetime | None = plain("Where a deferred step moved to.")
    decline_code: str | None = plain("The normalized code of a decline.")
    paid_via: states.PaymentPath | None = plain("How the invoice was paid.")
    final_action: FinalAction | None = plain("The final action, taken or planned.")
    policy_version: int = plain("The version of the policy that decided it.")
    segment_name: str | None = plain("At the start, the segment that matched.")
    arm_name: str | None = plain("At the start, the experiment's arm that the customer is in.")
    why_this_day: Why | None = plain("Why a learned schedule put this step here.")
    charge: Charge | None = plain("The charge that was made.")
    notification: "Notification | None" = plain("The e-mail that was queued.")


@strawberry.type(description="An e-mail to a subscriber.")
class Notification(Node):
    model = models.Notification
    kind: states.NotificationKind = plain("Which e-mail it is.")
    recipient: str = plain("The address.")
    subject: str | None = plain("Its subject, once it has been sent.")
    state: states.DeliveryState = plain("Where it is.")
    detail: str | None = plain("Why it is waiting, was dropped or failed.")
    attempts: int = plain("How many times delivery was tried.")
    customer: Customer = batched("Whom it is for.", _customer)
    subscription: BillingSubscription | None = batched("The subscription that it is about.", _subscription)
    invoice: Invoice | None = batched("The invoice that it is about.", _invoice)
    sent_at: datetime | None = plain("When it was sent.")
    created_at: datetime = plain("When it was queued.")


@strawberry.type(description="A change, written in the same transaction as the change itself.")
class Event(Node):
    model = models.Event
    type: str = plain("What happened, such as invoice.paid.")
    position: str = plain(
        "Its place among the organization's events, from 1, with no gaps. It is also its cursor.",
        lambda event: str(event.position),
    )
    payload: JSON = plain("The body that a webhook carries.", lambda event: orjson.loads(envelope(event)))
    created_at: datetime = plain("When it happened, on the organization's clock.")
