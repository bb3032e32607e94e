"""Charges, and the recoveries that plan them."""

from datetime import datetime

from tortoise import fields

from retoma.rules.declines import RawDecline
from retoma.rules.refusal import ErrorCode
from retoma.rules.states import ChargeOrigin, ChargeStatus, PaymentPath, Reason, RecoveryStatus, TimelineKind
from retoma.store.models.base import Owned, belongs_to, choice, optional_choice, optional_json, optional_text
from retoma.store.models.billing import Priced


class Charge(Priced):
    prefix = "ch"
    invoice = belongs_to("Invoice")
    invoice_id: str
    subscription_id = fields.CharField(40, null=True)
    payment_method_id = fields.CharField(40)
    card_key = fields.TextField()
    gateway = fields.TextField()
    reference = optional_text()
    status = choice(ChargeStatus)
    origin = choice(ChargeOrigin)
    step = fields.SmallIntField(null=True)  # the recovery's step that it carries out, from 1
    is_sampled = fields.BooleanField(default=False, db_default=False)  # by the circuit breaker
    is_discounted = fields.BooleanField(default=False, db_default=False)  # declined while the circuit was open
    decline_held_at = fields.DatetimeField(null=True)  # its decline is known, and it stays PENDING for the breaker
    was_owed = fields.BooleanField(default=False)  # if it is never sent, the invoice owes it again
    keeps_card = fields.BooleanField(default=False)  # if approved, the card becomes the subscription's
    is_attended = fields.BooleanField(null=True)  # true while the subscriber's browser waits for the reply
    idempotency_key = optional_text()  # its hash
    idempotency_input = optional_text()

    is_in_flight = fields.BooleanField(default=True)  # claimed, and nothing heard of it yet
    send_by = fields.DatetimeField()  # real time
    reconcile_at = fields.DatetimeField(null=True)  # real time
    pending_reason = optional_text()

    settled_at = fields.DatetimeField(null=True)
    is_overpayment = fields.BooleanField(default=False)
    decline_code = optional_text()
    gateway_code = optional_text()
    network_code = optional_text()
    network_advice = optional_text()
    gateway_advice = optional_text()
    retry_not_before = fields.DatetimeField(null=True)

    class Meta:
        table = "charge"

    @property
    def raw_decline(self) -> RawDecline:
        return RawDecline(self.gateway_code, self.network_code, self.network_advice, self.gateway_advice)


class Recovery(Priced):
    """`created_at` is the first failure."""

    prefix = "rec"
    invoice = belongs_to("Invoice")
    invoice_id: str
    subscription_id = fields.CharField(40)
    status = choice(RecoveryStatus)
    policy_version = fields.IntField()
    decline_code = fields.TextField()  # the first
    card_brand = optional_text()
    segment_name = optional_text()  # as it was then
    experiment_id = fields.CharField(40, null=True)
    arm_name = optional_text()

    steps = fields.JSONField[list[str]]()  # ISO instants, fixed at the first failure
    step_reasons = optional_json(list[str])  # of a learned schedule, each a `rules.timing.Why`
    ends_at = fields.DatetimeField()
    steps_done = fields.SmallIntField(default=0)
    deferred_until = fields.DatetimeField(null=True)
    last_charged_at = fields.DatetimeField(null=True)  # automatically
    next_reminder_at = fields.DatetimeField(null=True)
    awaits_merchant = fields.BooleanField(default=False)  # its window closed during a pause or downtime
    missed_last_step_at = fields.DatetimeField(null=True)  # when that was detected; set only if it leads to suspension

    # The final action is due, and waits for a reading of the Pix codes. `deferred_until` is then the next try.
    ending_since = fields.DatetimeField(null=True)
    ending_reason = optional_choice(Reason)
    ending_notice = optional_json(dict[str, str | None])  # the e-mail that goes with it

    ended_at = fields.DatetimeField(null=True)
    end_reason = optional_choice(Reason)
    recovered_at = fields.DatetimeField(null=True)
    recovered_via = optional_choice(PaymentPath)
    recovered_on_attempt = fields.SmallIntField(null=True)

    class Meta:
        table = "recovery"

    def step_at(self, index: int) -> datetime | None:
        return datetime.fromisoformat(self.steps[index]) if index < len(self.steps) else None

    @property
    def next_step_at(self) -> datetime | None:
        if not self.status.is_active or self.ending_since is not None:
            return None
        return self.deferred_until or self.step_at(self.steps_done)


class TimelineNote(Owned):
    """A moment of a recovery that left no charge and no e-mail to tell of it."""

    prefix = "tl"
    recovery = belongs_to("Recovery")
    recovery_id: str
    kind = choice(TimelineKind)
    reason = optional_choice(Reason)
    step = fields.SmallIntField(null=True)
    until = fields.DatetimeField(null=True)

    class Meta:
        table = "timeline_note"


class CardSetup(Owned):
    """One submission of a card through a link. It completes at most once. `created_at` is real time."""

    prefix = "cs"
    customer = belongs_to("Customer")
    customer_id: str
    link_key = fields.TextField()
    target_id = fields.CharField(40)  # the link's subscription or invoice
    shown_invoice_id = fields.CharField(40, null=True)  # the only one that it may charge
    shown_quote = optional_text()  # and only while this is still what paying it sets off
    keeps_card = fields.BooleanField()
    other_subscription_ids = optional_json(list[str])  # selected to use the card too
    gateway = fields.TextField()
    reference = optional_text()  # the gateway's card page
    poll_at = fields.DatetimeField(null=True)  # real time; while a card may still come from that page

    is_complete = fields.BooleanField(default=False)
    payment_method_id = fields.CharField(40, null=True)
    refusal = optional_choice(ErrorCode)
    allowed_at = fields.DatetimeField(null=True)

    class Meta:
        table = "card_setup"


class SandboxEntry(Owned):
    """The sandbox gateway's own ledger: every request that reached it."""

    prefix = "sbx"
    charge_id = fields.CharField(40)
    invoice_id = fields.CharField(40)
    card_token = fields.TextField()
    amount_minor = fields.BigIntField()
    currency = fields.CharField(3)
    outcome = fields.TextField()
    known_at = fields.DatetimeField()  # later than `created_at` while processing

    class Meta:
        table = "sandbox_entry"
