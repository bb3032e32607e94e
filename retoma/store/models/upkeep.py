"""What restoring a backup and rotating the secret key leave behind. Every time here is real time, but a period's."""

from collections.abc import Sequence

from tortoise import fields

from retoma.rules.money import Money
from retoma.rules.states import Doubt, FoundPaymentState, SubscriptionStatus
from retoma.store.models.base import Owned, Record, choice, optional_choice, optional_json, optional_text


class FoundPayment(Owned):
    """A payment that the gateway has, and that a restored database had not. `created_at` is when it was made."""

    prefix = "fpm"
    gateway = fields.TextField()
    reference = fields.CharField(255)
    amount_minor = fields.BigIntField()
    currency = fields.CharField(3)

    # As the gateway was told. None of these need exist any more.
    attempt_id = fields.TextField()  # the lost charge's or Pix code's
    told_invoice_id = fields.TextField()
    subscription_id = optional_text()
    period_start = fields.DatetimeField(null=True)
    external_id = optional_text()
    stopped_as = optional_choice(SubscriptionStatus)
    told_customer_id = optional_text()
    # Personal data, kept only while the payment waits for a review and is on no invoice.
    customer_reference = optional_text()
    payer_email = optional_text()  # as an `email_key`

    state = choice(FoundPaymentState)
    is_paid = fields.BooleanField()
    paid_from = fields.DatetimeField(null=True)  # `created_at` in business time; null if it was found under way
    doubt = optional_choice(Doubt)
    invoice_id = fields.CharField(40, null=True)  # the one that it was recorded on
    customer_id = fields.CharField(40, null=True)  # who is held while it is under way or in doubt
    other_payer_ids = optional_json(list[str])  # held too, when the clues fit several customers
    ask_at = fields.DatetimeField(null=True)  # while it is under way

    class Meta:
        table = "found_payment"
        unique_together = (("organization", "reference"),)

    @property
    def money(self) -> Money:
        return Money(self.amount_minor, self.currency)

    @property
    def payer_ids(self) -> set[str]:
        return set(filter(None, (self.customer_id, *(self.other_payer_ids or ()))))

    def add_payers(self, customer_ids: Sequence[str]) -> None:
        self.customer_id = self.customer_id or customer_ids[0]
        self.other_payer_ids = sorted(self.payer_ids.union(customer_ids) - {self.customer_id}) or None

    def forget_payer(self) -> None:
        self.customer_reference = self.payer_email = None


class LateLook(Owned):
    """A gateway whose payments are still to be read again, after the check of a restore."""

    prefix = "llk"
    gateway = fields.TextField()
    since = fields.DatetimeField()  # when the backup was taken
    until = fields.DatetimeField()  # by then the gateway shows all that the replaced server sent
    look_at = fields.DatetimeField()

    class Meta:
        table = "late_look"


class RetiredKey(Record):
    """An earlier secret key, kept so that what it signed can still be verified."""

    prefix = "rky"
    fingerprint = fields.CharField(32, unique=True)
    secret = optional_text()  # encrypted under the current key; null once its links have ended
    verifies_until = fields.DatetimeField()

    class Meta:
        table = "retired_key"
