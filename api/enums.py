"""The core's enumerations, as the schema describes them."""

from enum import Enum

import strawberry

from retoma.insights.periods import MetricsInterval
from retoma.insights.simulation.worlds import WorldName
from retoma.recovery.external.forecast import Plan
from retoma.recovery.external.reasons import ReportReason
from retoma.recovery.lapsed_recoveries import LapsedAction
from retoma.rules import policy, states
from retoma.rules.decline_catalogue import DeclineCategory, DeclineClass
from retoma.rules.experiments import Verdict
from retoma.rules.language import Language
from retoma.rules.timing import Standing, Why
from retoma.rules.webhooks import DisabledReason, WebhookStatus

DESCRIPTIONS: dict[type[Enum], str] = {
    Language: "A language of subscribers' e-mails and pages.",
    DeclineCategory: "What a decline is about.",
    DeclineClass: "A SOFT decline is retried. A HARD one blocks the card.",
    MetricsInterval: "A local day, a week from Monday, or a calendar month.",
    LapsedAction: "What to do with recoveries whose window closed during a pause or downtime.",
    states.SubscriptionStatus: "ACTIVE and PAST_DUE are billed. UNPAID is suspended. CANCELED and EXPIRED are final.",
    states.BillingInterval: "The unit of a billing period.",
    states.InvoiceStatus: "OPEN and UNCOLLECTIBLE invoices can be paid.",
    states.InvoiceKind: "What an invoice is for. Only automatically collected renewals are retried.",
    states.CollectionMethod: "Whether an invoice is charged to a saved card, or sent for the customer to pay.",
    states.ChargeStatus: "A PENDING charge's outcome is not known yet, and it blocks any other charge.",
    states.ChargeOrigin: "What made a charge. ELSEWHERE is a decline that another billing system reported.",
    states.PaymentPath: "How an invoice came to be paid.",
    states.PixStatus: "A WAITING code can be paid. For a FAILED one the gateway made no code.",
    states.RecoveryStatus: "RETRYING and WAITING_FOR_CARD are under way. The others have ended.",
    states.Reason: "Why a step made no charge, or why a recovery ended.",
    states.TimelineKind: "What happened, or is planned, in a recovery.",
    states.NotificationKind: "An e-mail that subscribers get.",
    states.DeliveryState: "Where an e-mail is. A DROPPED one was no longer true when its turn came.",
    states.LinkKind: "Where a subscriber's link leads.",
    states.ImportStatus: "A READY import bills nobody until it is activated. Repeat a step that was interrupted.",
    states.FindingKind: "A BAD_ROW was skipped, one LEFT_OUT had ended, and one to REVIEW was imported.",
    states.BillingSystem: "Stripe Billing, or any OTHER system, which reports through this API.",
    states.Hold: "Why Retoma leaves a failed invoice to Stripe for now.",
    states.StripeWriteKind: "A change at Stripe. PAUSE and RESUME are of the subscription's collection.",
    Plan: "With a spent window, Retoma would AWAIT_MERCHANT, or LEAVE the invoice if a newer one has failed.",
    states.FaultKind: "A gateway fault that is not the card's. HIGH_DECLINE_RATE is an open circuit breaker.",
    ReportReason: "Why a billing system's report opened no recovery, or matched no record. It is not an error.",
    states.FoundPaymentState: "One UNDER_WAY is followed until it ends. One IN_DOUBT waits for the merchant.",
    states.Doubt: "Why a payment found after a restore has to be reviewed. The two UNKNOWN kinds are on no invoice.",
    states.Scope: "What an API key may do. No scope implies another.",
    WebhookStatus: "A PENDING delivery is waiting for its first or next attempt. A FAILED one has had them all.",
    DisabledReason: "Why an endpoint was disabled: by hand, for answering 410, or for three days of failures.",
    Why: "Why a learned schedule retries on a day. With LITTLE_HISTORY or NO_GAIN it is the automatic schedule's day.",
    Standing: "Whether learned timing is used for a category of decline, or why not.",
    Verdict: "What an experiment's finished recoveries allow one to say.",
    WorldName: "A simulation's assumptions about when people can pay. In FLAT, timing makes no difference.",
    policy.PolicyPreset: "A ready-made policy that behaves as the provider of that name does.",
    policy.FinalAction: "What happens when a recovery ends unpaid.",
    policy.OnHardDecline: "After a hard decline, WAIT for a new card until the window ends, or END at once.",
    policy.OnRenewal: "During a recovery, QUEUE the next renewal's invoice behind it, or HOLD the renewal back.",
    policy.OnExpiry: "What a recovery does when its subscription reaches its end date.",
}


def describe_enums() -> None:
    for enum, description in DESCRIPTIONS.items():
        strawberry.enum(enum, description=description)
