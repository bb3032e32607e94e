"""Who pays, with what, and for what."""

from datetime import datetime

from tortoise import fields

from retoma.rules.lifecycle import status_for_links
from retoma.rules.money import Money
from retoma.rules.states import (
    BillingInterval,
    BillingSystem,
    ChargeOrigin,
    ChargeStatus,
    CollectionMethod,
    InvoiceKind,
    InvoiceStatus,
    PaymentPath,
    SubscriptionStatus,
)
from retoma.rules.text import email_key, folded, readable_email
from retoma.store.models.base import Owned, belongs_to, choice, optional_choice, optional_json, optional_text

# A customer's `email_key`, which ends `search_text`, as the index customer_email has it. SQL's lower() may know only
# ASCII, and this is the same in both dialects.
EMAIL_KEY_SQL = "substr(search_text, length(search_text) - length(email) + 1)"


class Priced(Owned):
    customer = belongs_to("Customer")
    customer_id: str
    amount_minor = fields.BigIntField()
    currency = fields.CharField(3)

    class Meta:
        abstract = True

    @property
    def money(self) -> Money:
        return Money(self.amount_minor, self.currency)


class Customer(Owned):
    prefix = "cus"
    external_id = optional_text()
    name = fields.TextField()
    email = fields.TextField()
    search_text = fields.TextField(default="")  # the two, folded: SQLite's LIKE knows only ASCII
    locale = optional_text()
    tax_id = optional_text()  # a CPF or CNPJ, without punctuation
    gateway_customer_id = optional_text()
    metadata = optional_json(dict[str, str])
    is_provisional = fields.BooleanField(default=False)  # made by an import that has not been activated
    erased_at = fields.DatetimeField(null=True)
    held_since = fields.DatetimeField(null=True)  # left alone, over a payment that was found after a restore
    reported_details = optional_json(dict[str, list[str]])  # by billing system and field: `as_of`, then the values
    detail_edits = optional_json(dict[str, dict[str, str]])  # by field: when the merchant last changed it

    class Meta:
        table = "customer"

    def identify(self, name: str, email: str) -> None:
        spellings = dict.fromkeys((folded(readable_email(email)), email_key(email)))
        self.name, self.email, self.search_text = name, email, "\n".join((folded(name), *spellings))


class PaymentMethod(Owned):
    prefix = "pm"
    customer = belongs_to("Customer")
    customer_id: str
    gateway = fields.TextField()
    token = fields.TextField()
    customer_reference = optional_text()
    series_reference = optional_text()  # its first approved charge, for a gateway that wants it named later
    card_key = fields.TextField()  # the same for every saved copy of one card
    brand = fields.TextField()
    last4 = fields.TextField()
    exp_month = fields.SmallIntField()
    exp_year = fields.SmallIntField()
    is_on_file = fields.BooleanField(default=True)  # false once removed, or if given for one invoice only
    was_detached = fields.BooleanField(default=False)  # so no other system's report puts it back on file
    blocked_code = optional_text()
    blocked_for_recovery_id = optional_text()  # set if the block lapses with that recovery
    replaced_card_ids = optional_json(dict[str, str])  # by subscription id; null after the card's first approval
    is_provisional = fields.BooleanField(default=False)  # made by an import that has not been activated

    class Meta:
        table = "payment_method"

    @property
    def is_usable(self) -> bool:
        return self.is_on_file and self.blocked_code is None


class Subscription(Priced):
    prefix = "sub"
    payment_method = belongs_to("PaymentMethod", null=True)
    payment_method_id: str | None
    external_id = optional_text()
    description = optional_text()
    metadata = optional_json(dict[str, str])
    status = choice(SubscriptionStatus)
    billed_by = optional_choice(BillingSystem)  # null if Retoma bills it
    in_shadow = fields.BooleanField(default=False)  # that system is in shadow mode, so nothing is done

    interval = choice(BillingInterval)
    interval_count = fields.SmallIntField(default=1)
    anchor_at = fields.DatetimeField()
    next_period_at = fields.DatetimeField(null=True)  # the first period not yet invoiced; null when billing is off
    held_at = fields.DatetimeField(null=True)  # the failed renewal's date, while its recovery holds later ones
    # Billing never resumes from an earlier time. Once EXPIRED, it is set only if the end date found it suspended.
    billing_stopped_at = fields.DatetimeField(null=True)
    trial_ends_at = fields.DatetimeField(null=True)
    ends_at = fields.DatetimeField(null=True)
    canceled_at = fields.DatetimeField(null=True)

    last_charge_at = fields.DatetimeField(null=True)
    last_charge_status = optional_choice(ChargeStatus)
    consecutive_denied_charges = fields.IntField(default=0)
    expiry_noticed_card_id = optional_text()
    # Prices replaced while a period that had begun was not yet invoiced: [replaced at, amount_minor, currency].
    previous_prices = optional_json(list[tuple[str, int, str]])
    total_confirmed_at = fields.DatetimeField(null=True)  # the subscriber last accepted the total of all open periods
    card_changed_at = fields.DatetimeField(null=True)  # null if the billing system's report set the card

    pending_import_id = optional_text()  # nothing is due until that import is activated
    import_checksums = optional_text()  # of its row in the imported file, until activation
    due_at = fields.DatetimeField(null=True)  # when the engine next has anything to do here
    is_parked = fields.BooleanField(default=False)  # a charge is waiting for a pause to end
    rests_until = fields.DatetimeField(null=True)  # set aside after a fault, so that it holds back no others

    class Meta:
        table = "subscription"

    @property
    def next_renewal_at(self) -> datetime | None:
        if self.next_period_at is None or (self.ends_at is not None and self.next_period_at >= self.ends_at):
            return None
        return self.next_period_at

    @property
    def next_billing_at(self) -> datetime | None:
        return (self.held_at or self.next_renewal_at) if self.status.is_live else None

    @property
    def link_status(self) -> SubscriptionStatus:
        return status_for_links(self.status, self.billing_stopped_at)

    def get_period_price(self, period_start: datetime) -> Money:
        """Return the price in force at `period_start`, for a period that has no invoice yet."""
        for replaced_at, amount_minor, currency in self.previous_prices or ():
            if period_start <= datetime.fromisoformat(replaced_at):
                return Money(amount_minor, currency)
        return self.money

    def set_price(self, price: Money, now: datetime) -> None:
        """Periods that began by `now` keep their price, even if they are invoiced later."""
        start = None if self.pending_import_id else self.next_period_at  # before activation, it is a correction
        if price != self.money and start is not None and start <= now:
            in_use = [entry for entry in self.previous_prices or () if datetime.fromisoformat(entry[0]) >= start]
            self.previous_prices = [*in_use, (now.isoformat(), self.amount_minor, self.currency)]
        self.amount_minor, self.currency = price.minor, price.currency


class Invoice(Priced):
    prefix = "in"
    subscription = belongs_to("Subscription", null=True)
    subscription_id: str | None
    external_id = optional_text()
    description = optional_text()
    metadata = optional_json(dict[str, str])
    kind = choice(InvoiceKind)
    collection_method = choice(CollectionMethod)
    status = choice(InvoiceStatus)
    period_start = fields.DatetimeField(null=True)
    period_end = fields.DatetimeField(null=True)

    attempt_count = fields.SmallIntField(default=0)
    next_payment_attempt = fields.DatetimeField(null=True)
    is_queued = fields.BooleanField(default=False)  # its automatic first charge is still to come, or to be answered
    capped_until = fields.DatetimeField(null=True)  # a card's limit or the catch-up limit defers that first charge
    owed_charge = optional_choice(ChargeOrigin)  # a charge outside the schedule, to be made as soon as possible

    paid_at = fields.DatetimeField(null=True)
    paid_via = optional_choice(PaymentPath)
    overpaid_minor = fields.BigIntField(default=0)
    overpaid_at = fields.DatetimeField(null=True)  # the latest overpayment; null for one from before schema 0005
    has_pix_codes = fields.BooleanField(default=False)  # spares every other charge the look for one

    class Meta:
        table = "invoice"

    @property
    def payment_intent(self) -> str:
        return self.payment_intent_of(self.id)

    @classmethod
    def payment_intent_of(cls, invoice_id: str) -> str:
        return "pi" + invoice_id.removeprefix(cls.prefix)
