"""What each state is called. A test fails if a member of one of these enumerations has no label."""

from collections.abc import Callable, Iterable
from enum import Enum

from retoma.billing.imports.report import Stage
from retoma.insights.periods import MetricsInterval
from retoma.insights.simulation.worlds import WorldName
from retoma.recovery.external.forecast import Plan
from retoma.recovery.lapsed_recoveries import LapsedAction
from retoma.rules import policy, states
from retoma.rules.decline_catalogue import DeclineCategory
from retoma.rules.timing import Standing, Why
from retoma.rules.webhooks import DisabledReason, WebhookStatus

Gettext = Callable[..., str]


def N_(message: str) -> str:
    """Marks a message to be translated when it is shown."""
    return message


LABELS: dict[type[Enum], dict[str, str]] = {
    states.RecoveryStatus: {
        "RETRYING": N_("Retrying"),
        "WAITING_FOR_CARD": N_("Waiting for a card"),
        "RECOVERED": N_("Recovered"),
        "EXHAUSTED": N_("Ended unpaid"),
        "STOPPED": N_("Stopped"),
    },
    states.InvoiceStatus: {
        "OPEN": N_("Open"),
        "PAID": N_("Paid"),
        "VOID": N_("Voided"),
        "UNCOLLECTIBLE": N_("Uncollectible"),
    },
    states.SubscriptionStatus: {
        "ACTIVE": N_("Active"),
        "PAST_DUE": N_("Past due"),
        "UNPAID": N_("Suspended"),
        "CANCELED": N_("Canceled"),
        "EXPIRED": N_("Expired"),
    },
    states.ChargeStatus: {"PENDING": N_("Pending"), "SUCCEEDED": N_("Approved"), "FAILED": N_("Declined")},
    states.ChargeOrigin: {
        "RENEWAL": N_("Renewal"),
        "RETRY": N_("Automatic retry"),
        "MERCHANT": N_("Charged by your team"),
        "PORTAL": N_("New card in the portal"),
        "HOSTED_INVOICE": N_("Invoice page"),
        "ELSEWHERE": N_("Another billing system"),
    },
    states.PaymentPath: {
        "RENEWAL": N_("Renewal"),
        "RETRY": N_("Automatic retry"),
        "MERCHANT": N_("Charged by your team"),
        "PORTAL": N_("New card in the portal"),
        "HOSTED_INVOICE": N_("Invoice page"),
        "PIX": N_("Pix"),
        "ELSEWHERE": N_("Paid elsewhere"),
    },
    states.PixStatus: {
        "PREPARING": N_("Pending"),
        "WAITING": N_("Open"),
        "PAID": N_("Paid"),
        "EXPIRED": N_("Expired"),
        "FAILED": N_("Refused"),
    },
    states.Reason: {
        "WAITING_FOR_CARD": N_("No usable card"),
        "CHARGE_PENDING": N_("An earlier charge was still pending"),
        "ALREADY_CHARGED_TODAY": N_("Already charged that day"),
        "CARD_LIMIT": N_("The card’s network allowed no attempt yet"),
        "TOO_LATE": N_("Retoma was not running in time"),
        "CHARGING_PAUSED": N_("Charging was paused"),
        "WINDOW_ENDED": N_("The window ended"),
        "HARD_DECLINE": N_("The policy ends on a hard decline"),
        "RETRIES_OFF": N_("The policy has no retries"),
        "MERCHANT_DECISION": N_("Your team’s decision"),
        "SUBSCRIPTION_CANCELED": N_("The subscription was canceled"),
        "SUBSCRIPTION_EXPIRED": N_("The subscription reached its end date"),
        "INVOICE_VOIDED": N_("The invoice was voided"),
        "PAID_ELSEWHERE": N_("Paid elsewhere"),
        "OTHER_SYSTEM": N_("Left to the other billing system"),
    },
    states.TimelineKind: {
        "STARTED": N_("Recovery started"),
        "CHARGED": N_("Card charged"),
        "SKIPPED": N_("Retry skipped"),
        "DEFERRED": N_("Retry deferred"),
        "MISSED": N_("Retry missed"),
        "DROPPED": N_("Retry dropped"),
        "EMAILED": N_("Email"),
        "REMINDER_SKIPPED": N_("Reminder not sent"),
        "AWAITING_MERCHANT": N_("Waiting for your decision"),
        "RECOVERED": N_("Recovered"),
        "EXHAUSTED": N_("Ended unpaid"),
        "STOPPED": N_("Stopped"),
        "OVERPAID_BY_PIX": N_("Overpaid by Pix"),
        "PLANNED_RETRY": N_("Retry planned"),
        "PLANNED_REMINDER": N_("Reminder planned"),
        "PLANNED_FINAL_ACTION": N_("The window ends"),
    },
    states.NotificationKind: {
        "PAYMENT_FAILED": N_("Payment failed"),
        "CARD_NEEDED": N_("Card needed"),
        "CARD_EXPIRING": N_("Card expiring"),
        "REMINDER": N_("Reminder"),
        "SUSPENDED": N_("Subscription suspended"),
        "CANCELED": N_("Subscription canceled"),
        "NEW_LINK": N_("New link"),
    },
    states.DeliveryState: {
        "QUEUED": N_("Queued"),
        "SENT": N_("Sent"),
        "DROPPED": N_("No longer needed"),
        "FAILED": N_("Refused"),
    },
    states.LinkKind: {"PORTAL": N_("Customer portal"), "HOSTED_INVOICE": N_("Invoice page")},
    states.Doubt: {
        "UNKNOWN_INVOICE": N_("Its invoice or subscription is not in the backup. The payment is on no invoice."),
        "UNKNOWN_PERIOD": N_("The restored subscription does not bill that period. The payment is on no invoice."),
        "MARKED_PAID": N_(
            "The invoice had been marked paid by hand. If that was for another payment, refund one of the two."
        ),
        "OTHER_AMOUNT": N_("The invoice was marked paid, but its amount differs. The price may have changed."),
        "EARLIER_UNPAID": N_(
            "The invoice was marked paid, but an earlier one is not. Void it unless it is still owed."
        ),
        "BILLING_HAD_STOPPED": N_(
            "The invoice was marked paid, but the payment seems to have followed a suspension or a cancellation. "
            "Void the periods that are not owed, or cancel the subscription again."
        ),
    },
    states.FaultKind: {
        "NOT_CONNECTED": N_("No gateway is connected"),
        "UNAUTHORIZED": N_("The gateway refuses the keys"),
        "RATE_LIMITED": N_("The gateway asked Retoma to slow down"),
        "UNREACHABLE": N_("The gateway cannot be reached"),
        "REJECTED": N_("The gateway rejected a request"),
        "HIGH_DECLINE_RATE": N_("The gateway is declining most renewals"),
    },
    states.ImportStatus: {
        "WRITING": N_("Incomplete"),
        "READY": N_("Awaiting activation"),
        "ACTIVATING": N_("Activating"),
        "ACTIVE": N_("Active"),
        "DISCARDING": N_("Discarding"),
        "DISCARDED": N_("Discarded"),
    },
    states.FindingKind: {"BAD_ROW": N_("Bad data"), "REVIEW": N_("To review"), "LEFT_OUT": N_("Left out")},
    Stage: {
        "READING": N_("Reading"),
        "CHECKING": N_("Checking"),
        "WRITING": N_("Importing"),
        "ACTIVATING": N_("Activating"),
        "DISCARDING": N_("Discarding"),
    },
    states.BillingSystem: {"STRIPE_BILLING": N_("Stripe Billing"), "OTHER": N_("Your own system")},
    states.Hold: {
        "OWN_RETRY": N_("Stripe plans a retry"),
        "PAYMENT_UNDER_WAY": N_("Payment under way"),
        "COLLECTION_PAUSED": N_("Paused in Stripe"),
        "NOT_A_CARD": N_("Not paid by card"),
    },
    states.StripeWriteKind: {
        "SET_CARD": N_("Set the new card"),
        "MARK_PAID": N_("Mark as paid"),
        "VOID": N_("Void"),
        "MARK_UNCOLLECTIBLE": N_("Write off"),
        "PAUSE": N_("Pause collection"),
        "RESUME": N_("Resume collection"),
        "CANCEL": N_("Cancel the subscription"),
    },
    Plan: {
        "RETRY": N_("Retry the card"),
        "ASK_FOR_CARD": N_("Wait for a new card"),
        "QUEUE": N_("Charge after the older invoice"),
        "AWAIT_MERCHANT": N_("Ask you to decide"),
        "LEAVE": N_("Leave it for manual collection"),
    },
    states.Role: {"VIEWER": N_("Viewer"), "OPERATOR": N_("Operator"), "ADMIN": N_("Admin")},
    states.Scope: {"READ": N_("Read"), "WRITE": N_("Write"), "CHARGE": N_("Charge"), "ADMIN": N_("Admin")},
    policy.FinalAction: {
        "MARK_UNPAID": N_("Suspend the subscription"),
        "KEEP_PAST_DUE": N_("Leave it past due"),
        "CANCEL": N_("Cancel the subscription"),
        "SKIP_CYCLE": N_("Skip the cycle"),
    },
    policy.OnHardDecline: {"WAIT": N_("Wait for a new card"), "END": N_("End the recovery at once")},
    policy.OnRenewal: {"QUEUE": N_("Queue its invoice"), "HOLD": N_("Hold the renewal")},
    policy.OnExpiry: {"CONTINUE": N_("Keep retrying"), "STOP": N_("Stop retrying")},
    policy.PolicyPreset: {
        "CHARGEFY": N_("Chargefy"),
        "REBILL": N_("Rebill"),
        "YUMEPAY": N_("YumePay"),
        "DODO": N_("Dodo"),
    },
    DeclineCategory: {
        "FUNDS": N_("Funds"),
        "ISSUER": N_("Issuer"),
        "TECHNICAL": N_("Technical"),
        "CARD_DATA": N_("Card details"),
        "CARD_STATUS": N_("Card status"),
        "AUTHENTICATION": N_("Authentication"),
        "RISK": N_("Risk"),
        "CUSTOMER": N_("Customer"),
        "MERCHANT": N_("Merchant"),
    },
    LapsedAction: {
        "APPLY_FINAL_ACTION": N_("Apply the final action"),
        "CHARGE_ONCE_MORE": N_("Charge once more"),
        "STOP": N_("Stop retrying"),
    },
    states.BillingInterval: {"DAY": N_("Day"), "WEEK": N_("Week"), "MONTH": N_("Month"), "YEAR": N_("Year")},
    Why: {
        "SPREAD": N_("Leaves no long gap"),
        "SOON_AFTER_DECLINE": N_("Often clears soon"),
        "AFTER_A_WEEK": N_("Often clears after a week"),
        "FIFTH_BUSINESS_DAY": N_("Payday: fifth business day"),
        "TWENTIETH": N_("Payday: the 20th"),
        "FIFTEENTH": N_("Payday: the 15th"),
        "MONTH_END": N_("Payday: month end"),
        "PAID_BEFORE": N_("When this customer has paid before"),
        "WEEKDAY": N_("A good time of the week"),
        "DAY_OF_MONTH": N_("A good time of the month"),
        "WINDOW_END": N_("The window’s last day"),
        "LITTLE_HISTORY": N_("Automatic: too little history"),
        "NO_GAIN": N_("Automatic: no better day found"),
    },
    Standing: {"IN_USE": N_("In use"), "LITTLE_HISTORY": N_("Too little history"), "NO_GAIN": N_("No gain found")},
    WorldName: {
        "PAYDAY": N_("Brazilian paydays"),
        "FLAT": N_("Timing makes no difference"),
        "QUINCENA": N_("Paid on the 15th and at month end"),
        "LASTING": N_("Paydays, and money lasts"),
        "WEEKLY": N_("Paid on Fridays"),
        "FORTNIGHTLY": N_("Paid every 14 days"),
        "TENTH": N_("Paid on the 10th"),
        "WARY": N_("Issuers refuse next-day retries"),
        "SHIFTING": N_("Paydays move after learning"),
    },
    MetricsInterval: {"DAY": N_("Day"), "WEEK": N_("Week"), "MONTH": N_("Month")},
    WebhookStatus: {"PENDING": N_("Pending"), "SUCCEEDED": N_("Delivered"), "FAILED": N_("Failed")},
    DisabledReason: {
        "MERCHANT_DECISION": N_("Disabled"),
        "GONE": N_("Disabled: it answered 410"),
        "KEPT_FAILING": N_("Disabled: it kept failing"),
    },
}

# A sentence more, for choices that need one.
MEANINGS: dict[type[Enum], dict[str, str]] = {
    states.Role: {
        "VIEWER": N_("Sees figures, recoveries and settings."),
        "OPERATOR": N_("Also charges, stops and voids, and edits the policy and emails."),
        "ADMIN": N_("Also manages the team, gateway, keys and webhooks."),
    },
    states.LinkKind: {
        "PORTAL": N_("Replaces the card, and pays the oldest open invoice."),
        "HOSTED_INVOICE": N_("Pays that one invoice, and offers to keep the card."),
    },
    policy.FinalAction: {
        "MARK_UNPAID": N_("No more renewals until an open invoice is paid."),
        "KEEP_PAST_DUE": N_("Renewals go on, and the invoice stays open."),
        "CANCEL": N_("For good. The invoice can still be paid by hand."),
        "SKIP_CYCLE": N_("The invoice is written off, and billing goes on."),
    },
    policy.OnHardDecline: {
        "WAIT": N_("Retries resume if one comes within the window."),
        "END": N_("The final action applies straight away."),
    },
    policy.OnRenewal: {
        "QUEUE": N_("It is created, and charged after the failed one."),
        "HOLD": N_("No invoice is created until the recovery ends."),
    },
    policy.PolicyPreset: {
        "CHARGEFY": N_("8 retries in 14 days, with emails"),
        "REBILL": N_("Days 2, 4, 7 and 10"),
        "YUMEPAY": N_("Days 1, 4 and 9, then skips the cycle"),
        "DODO": N_("Backoff over 13 days, with reminders"),
    },
}

DECLINES = {
    "insufficient_funds": N_("Insufficient funds"),
    "card_velocity_exceeded": N_("Over the card’s limit"),
    "generic_decline": N_("No reason given"),
    "do_not_honor": N_("Do not honor"),
    "bank_rejection": N_("Rejected by the bank"),
    "call_issuer": N_("Holder must call the bank"),
    "try_again_later": N_("Try again later"),
    "transaction_not_allowed": N_("Payment not allowed"),
    "do_not_try_again": N_("Do not try again"),
    "issuer_unavailable": N_("Bank unavailable"),
    "processing_error": N_("Processing error"),
    "connection_error": N_("Connection error"),
    "duplicate_transaction": N_("Duplicate payment"),
    "invalid_transaction": N_("Invalid request"),
    "expired_card": N_("Expired card"),
    "incorrect_number": N_("Wrong card number"),
    "incorrect_cvc": N_("Wrong security code"),
    "incorrect_card_data": N_("Wrong card details"),
    "new_account_information_available": N_("Card replaced"),
    "card_temporarily_blocked": N_("Card locked for now"),
    "restricted_card": N_("Restricted card"),
    "card_not_supported": N_("Card not supported"),
    "card_not_reusable": N_("Single-use card"),
    "invalid_account": N_("Invalid account"),
    "account_closed": N_("Account closed"),
    "authentication_required": N_("Authentication required"),
    "incorrect_pin": N_("Wrong PIN"),
    "suspected_fraud": N_("Suspected fraud"),
    "deny_list": N_("On a deny list"),
    "security_violation": N_("Security check failed"),
    "fraudulent": N_("Reported as fraud"),
    "lost_card": N_("Lost card"),
    "stolen_card": N_("Stolen card"),
    "pickup_card": N_("Card withdrawn"),
    "revocation_of_authorization": N_("Stopped by the holder"),
    "no_payment_method": N_("No card"),
    "invalid_merchant": N_("Merchant not set up"),
    "invalid_amount": N_("Amount not allowed"),
    "amount_not_taken": N_("Amount refused by the gateway"),
}

_TONES = {
    "good": ("RECOVERED", "PAID", "ACTIVE", "SUCCEEDED", "SENT"),
    "info": ("RETRYING", "OPEN", "PENDING", "QUEUED", "READY"),
    "warn": ("WAITING_FOR_CARD", "PAST_DUE", "AWAITING_MERCHANT", "WRITING", "REVIEW"),
    "bad": ("EXHAUSTED", "UNPAID", "FAILED", "GONE", "KEPT_FAILING", "BAD_ROW"),
}


def label(translate: Gettext, member: Enum) -> str:
    return translate(LABELS[type(member)].get(member.name, member.name))


def meaning(translate: Gettext, member: Enum) -> str | None:
    return translate(MEANINGS[type(member)][member.name]) if type(member) in MEANINGS else None


def decline(translate: Gettext, code: str) -> str:
    return translate(DECLINES[code]) if code in DECLINES else code


def options(translate: Gettext, members: Iterable[Enum]) -> list[tuple[str, str]]:
    return [(member.value, label(translate, member)) for member in members]


def tone(member: Enum) -> str:
    return next((name for name, members in _TONES.items() if member.name in members), "neutral")
