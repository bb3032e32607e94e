"""What Retoma keeps about the other billing systems that it recovers for."""

from datetime import datetime

from tortoise import fields

from retoma.rules.declines import RawDecline
from retoma.rules.states import BillingSystem, Hold, StripeWriteKind
from retoma.store.models.base import Owned, belongs_to, choice, optional_choice, optional_json, optional_text


class BillingSource(Owned):
    """An organization's connection to one such system. Its times are real time."""

    prefix = "src"
    system = choice(BillingSystem)
    live_since = fields.DatetimeField(null=True)  # null in shadow mode
    confirmed_by = optional_text()  # who said that the system's own retries are off
    is_waking = fields.BooleanField(default=False)  # live, with subscriptions still to leave shadow mode

    poll_at = fields.DatetimeField(null=True)  # the next poll, or the end of the lease on one; Stripe only
    poll_started_at = fields.DatetimeField(null=True)  # set while a poll is unfinished
    poll_cursor = optional_text()  # the last invoice that it has dealt with
    polled_at = fields.DatetimeField(null=True)
    problem = optional_text()
    problem_at = fields.DatetimeField(null=True)

    class Meta:
        table = "billing_source"
        unique_together = (("organization", "system"),)

    @property
    def is_live(self) -> bool:
        return self.live_since is not None


class ExternalInvoice(Owned):
    """What the other system last said of one of its invoices."""

    prefix = "xin"
    invoice = belongs_to("Invoice")
    invoice_id: str
    subscription_id = fields.CharField(40)
    system = choice(BillingSystem)
    as_of = fields.DatetimeField()  # an older report does not undo a newer one
    is_waiting = fields.BooleanField(default=False)  # to be recovered, but not yet handed to the engine

    failed_at = fields.DatetimeField()  # the other system's last failure
    decline = optional_json(dict[str, str | None])  # null if it had no card to try
    declined_card_id = fields.CharField(40, null=True)
    card_token = optional_text()  # the subscription's card, as the other system names it
    card_id = fields.CharField(40, null=True)
    payment_ids = fields.JSONField[list[str]](default=[])  # of the payments that it has reported

    hold = optional_choice(Hold)
    retry_at = fields.DatetimeField(null=True)  # real time; when Stripe plans to try again
    digest = optional_text()  # of what a listing shows; when that changes, the invoice is read in full
    check_after = fields.DatetimeField(null=True)  # real time; a poll begun later reads it, unless it is listed

    # Real time; when Retoma changed the subscription at Stripe. A reading begun earlier may not show it.
    card_set_at = fields.DatetimeField(null=True)
    suspended_at = fields.DatetimeField(null=True)  # null again once it has been resumed

    class Meta:
        table = "external_invoice"

    @property
    def raw_decline(self) -> RawDecline | None:
        return None if self.decline is None else RawDecline(**self.decline)


class EarlyClosure(Owned):
    """A payment, void or cancellation that was reported before the failure was."""

    # Erasures are stored here too, so that a late report does not create the customer again.
    prefix = "xcl"
    subject = fields.TextField()  # "in" or "sub", a colon, and the external id; or "cus" and its hash
    payment_id = optional_text()
    occurred_at = fields.DatetimeField(null=True)  # of a cancellation or erasure, on the organization's clock

    class Meta:
        table = "early_closure"

    @property
    def closed_at(self) -> datetime:
        return self.occurred_at or self.created_at


class StripeWrite(Owned):
    """A change that Stripe has yet to take. Its times are real time."""

    prefix = "xwr"
    subscription_id = fields.CharField(40)
    kind = choice(StripeWriteKind)
    topic = fields.TextField()  # a subscription's changes on one topic are made in order
    stripe_subscription_id = fields.TextField()
    stripe_invoice_id = optional_text()
    card_token = optional_text()
    due_at = fields.DatetimeField()
    attempts = fields.IntField(default=0)
    problem = optional_text()

    class Meta:
        table = "stripe_write"
