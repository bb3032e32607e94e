"""The tables. Indexes, many of them partial, are declared in the migrations."""

from retoma.store.models.accounts import (
    AllowedOrigin,
    ApiKey,
    AuditEntry,
    EmailWording,
    IdempotencyKey,
    Organization,
    PolicyVersion,
)
from retoma.store.models.billing import Customer, Invoice, PaymentMethod, Subscription
from retoma.store.models.external import BillingSource, EarlyClosure, ExternalInvoice, StripeWrite
from retoma.store.models.imports import Import, ImportFinding
from retoma.store.models.learning import Experiment, Segment, TimingModel
from retoma.store.models.members import Member, SignIn
from retoma.store.models.outbox import Event, EventCounter, InboxMessage, Notification
from retoma.store.models.pix import PixCode
from retoma.store.models.recovery import CardSetup, Charge, Recovery, SandboxEntry, TimelineNote
from retoma.store.models.upkeep import FoundPayment, LateLook, RetiredKey
from retoma.store.models.webhooks import WebhookCursor, WebhookDelivery, WebhookEndpoint

__all__ = [
    "AllowedOrigin",
    "ApiKey",
    "AuditEntry",
    "BillingSource",
    "CardSetup",
    "Charge",
    "Customer",
    "EarlyClosure",
    "EmailWording",
    "Event",
    "EventCounter",
    "Experiment",
    "ExternalInvoice",
    "FoundPayment",
    "IdempotencyKey",
    "Import",
    "ImportFinding",
    "InboxMessage",
    "Invoice",
    "LateLook",
    "Member",
    "Notification",
    "Organization",
    "PaymentMethod",
    "PixCode",
    "PolicyVersion",
    "Recovery",
    "RetiredKey",
    "SandboxEntry",
    "Segment",
    "SignIn",
    "StripeWrite",
    "Subscription",
    "TimelineNote",
    "TimingModel",
    "WebhookCursor",
    "WebhookDelivery",
    "WebhookEndpoint",
]
