"""The vocabulary: every state that a record can be in."""

from enum import StrEnum, auto


class Named(StrEnum):
    """An enumeration stored and shown by its members' names."""

    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[str]) -> str:
        return name


class SubscriptionStatus(Named):
    ACTIVE = auto()
    PAST_DUE = auto()
    UNPAID = auto()
    CANCELED = auto()
    EXPIRED = auto()

    @property
    def is_live(self) -> bool:
        return self in ("ACTIVE", "PAST_DUE")

    @property
    def is_final(self) -> bool:
        return self in ("CANCELED", "EXPIRED")


class BillingInterval(Named):
    DAY = auto()
    WEEK = auto()
    MONTH = auto()
    YEAR = auto()


class InvoiceStatus(Named):
    OPEN = auto()
    PAID = auto()
    VOID = auto()
    UNCOLLECTIBLE = auto()

    @property
    def is_payable(self) -> bool:
        return self in ("OPEN", "UNCOLLECTIBLE")


class InvoiceKind(Named):
    RENEWAL = auto()
    FIRST_PAYMENT = auto()
    ONE_OFF = auto()
    PLAN_CHANGE = auto()
    ON_DEMAND = auto()


class CollectionMethod(Named):
    AUTOMATIC = auto()
    SEND_INVOICE = auto()


class ChargeStatus(Named):
    PENDING = auto()
    SUCCEEDED = auto()
    FAILED = auto()


class ChargeOrigin(Named):
    RENEWAL = auto()
    RETRY = auto()
    MERCHANT = auto()
    PORTAL = auto()
    HOSTED_INVOICE = auto()
    ELSEWHERE = auto()  # another billing system's attempt, kept because it counts toward the card's caps

    @property
    def is_automatic(self) -> bool:
        return self in ("RENEWAL", "RETRY")


class PaymentPath(Named):
    """How an invoice came to be paid: a charge's origin, Pix, or outside Retoma."""

    RENEWAL = auto()
    RETRY = auto()
    MERCHANT = auto()
    PORTAL = auto()
    HOSTED_INVOICE = auto()
    PIX = auto()
    ELSEWHERE = auto()


class PixStatus(Named):
    PREPARING = auto()
    WAITING = auto()
    PAID = auto()
    EXPIRED = auto()
    FAILED = auto()  # the gateway made no code


class RecoveryStatus(Named):
    RETRYING = auto()
    WAITING_FOR_CARD = auto()
    RECOVERED = auto()
    EXHAUSTED = auto()
    STOPPED = auto()

    @property
    def is_active(self) -> bool:
        return self in ("RETRYING", "WAITING_FOR_CARD")


class Reason(Named):
    """Why a step made no charge, or why a recovery ended."""

    WAITING_FOR_CARD = auto()
    CHARGE_PENDING = auto()
    ALREADY_CHARGED_TODAY = auto()
    CARD_LIMIT = auto()
    TOO_LATE = auto()
    CHARGING_PAUSED = auto()
    WINDOW_ENDED = auto()
    HARD_DECLINE = auto()
    RETRIES_OFF = auto()
    MERCHANT_DECISION = auto()
    SUBSCRIPTION_CANCELED = auto()
    SUBSCRIPTION_EXPIRED = auto()
    INVOICE_VOIDED = auto()
    PAID_ELSEWHERE = auto()
    OTHER_SYSTEM = auto()


class TimelineKind(Named):
    STARTED = auto()
    CHARGED = auto()
    SKIPPED = auto()
    DEFERRED = auto()
    MISSED = auto()
    DROPPED = auto()
    EMAILED = auto()
    REMINDER_SKIPPED = auto()
    AWAITING_MERCHANT = auto()
    RECOVERED = auto()
    EXHAUSTED = auto()
    STOPPED = auto()
    OVERPAID_BY_PIX = auto()
    PLANNED_RETRY = auto()
    PLANNED_REMINDER = auto()
    PLANNED_FINAL_ACTION = auto()


class NotificationKind(Named):
    PAYMENT_FAILED = auto()
    CARD_NEEDED = auto()
    CARD_EXPIRING = auto()
    REMINDER = auto()
    SUSPENDED = auto()
    CANCELED = auto()
    NEW_LINK = auto()


class DeliveryState(Named):
    QUEUED = auto()
    SENT = auto()
    DROPPED = auto()
    FAILED = auto()


class LinkKind(Named):
    PORTAL = auto()
    HOSTED_INVOICE = auto()


class BillingSystem(Named):
    """Who bills a subscription, if Retoma does not."""

    OTHER = auto()  # any system, reporting through the API
    STRIPE_BILLING = auto()


class Hold(Named):
    """Why Retoma keeps its hands off an invoice that Stripe Billing failed to collect."""

    OWN_RETRY = auto()
    PAYMENT_UNDER_WAY = auto()
    COLLECTION_PAUSED = auto()
    NOT_A_CARD = auto()


class StripeWriteKind(Named):
    SET_CARD = auto()
    MARK_PAID = auto()
    VOID = auto()
    MARK_UNCOLLECTIBLE = auto()
    PAUSE = auto()
    RESUME = auto()
    CANCEL = auto()


class FaultKind(Named):
    """A gateway fault that is not the card's, and that is known to have charged nothing."""

    NOT_CONNECTED = auto()
    UNAUTHORIZED = auto()
    RATE_LIMITED = auto()
    UNREACHABLE = auto()
    REJECTED = auto()  # the gateway found fault with the request itself
    HIGH_DECLINE_RATE = auto()  # the circuit breaker is open; never stored


class Role(Named):
    VIEWER = auto()
    OPERATOR = auto()
    ADMIN = auto()


class ImportStatus(Named):
    WRITING = auto()
    READY = auto()
    ACTIVATING = auto()
    ACTIVE = auto()
    DISCARDING = auto()
    DISCARDED = auto()


class FindingKind(Named):
    """What an import has to say of a row."""

    BAD_ROW = auto()
    REVIEW = auto()
    LEFT_OUT = auto()


class Scope(Named):
    READ = auto()
    WRITE = auto()
    CHARGE = auto()
    ADMIN = auto()


class FoundPaymentState(Named):
    """What has come of a payment that the gateway had, and a restored database had not."""

    NEW = auto()  # not yet compared with the invoices
    UNDER_WAY = auto()
    RECORDED = auto()
    IN_DOUBT = auto()
    RESOLVED = auto()  # by the merchant
    NOT_PAID = auto()  # it was under way, and failed or expired


class Doubt(Named):
    """Why the merchant has to look at such a payment."""

    UNKNOWN_INVOICE = auto()  # its invoice, or its subscription, was created after the backup
    UNKNOWN_PERIOD = auto()  # the subscription, as it was restored, would not bill that period
    MARKED_PAID = auto()  # by hand, perhaps for this very payment
    OTHER_AMOUNT = auto()
    EARLIER_UNPAID = auto()  # an earlier renewal was not paid, and may have been given up or voided
    BILLING_HAD_STOPPED = auto()  # it came after a suspension or a cancellation that the backup lacks
