"""What is written with a change, to be told to others afterwards."""

from tortoise import Model, fields

from retoma.rules.states import DeliveryState, LinkKind, NotificationKind
from retoma.store.models.base import Owned, belongs_to, choice, optional_choice, optional_text


class Event(Owned):
    prefix = "evt"
    position = fields.BigIntField()  # within the organization: no gaps, in commit order
    type = fields.TextField()
    customer_id = fields.CharField(40, null=True)
    data = fields.TextField()  # JSON

    class Meta:
        table = "event"
        unique_together = (("organization", "position"),)


class EventCounter(Model):
    organization_id = fields.CharField(40, primary_key=True)
    last_position = fields.BigIntField()

    class Meta:
        table = "event_counter"


class Notification(Owned):
    prefix = "ntf"
    customer = belongs_to("Customer")
    customer_id: str
    subscription_id = fields.CharField(40, null=True)
    invoice_id = fields.CharField(40, null=True)
    payment_method_id = fields.CharField(40, null=True)
    charge_id = fields.CharField(40, null=True)  # set if it reports the subscriber's own payment, outside a recovery
    kind = choice(NotificationKind)
    recipient = fields.TextField()
    decline_code = optional_text()
    link_kind = optional_choice(LinkKind)

    state = choice(DeliveryState)
    send_at = fields.DatetimeField(null=True)  # real time; null once it has left the queue
    is_held = fields.BooleanField(default=False)  # behind a charge whose outcome is not known yet
    attempts = fields.IntField(default=0)
    detail = optional_text()  # why it is waiting, was dropped or failed
    subject = optional_text()
    sent_at = fields.DatetimeField(null=True)

    class Meta:
        table = "notification"


class InboxMessage(Owned):
    """A sandbox's e-mail, as it was sent."""

    prefix = "msg"
    notification_id = fields.CharField(40)
    customer_id = fields.CharField(40)
    recipient = fields.TextField()
    subject = fields.TextField()
    text = fields.TextField()
    html = fields.TextField()

    class Meta:
        table = "inbox_message"
