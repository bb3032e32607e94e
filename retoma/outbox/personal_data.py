"""Finding and erasing what the outbox holds about one customer."""

from collections.abc import Collection, Mapping, Sequence

import orjson

from retoma.outbox.events import last_position
from retoma.outbox.snapshots import Snapshot, snapshot
from retoma.rules.states import DeliveryState
from retoma.store import rows
from retoma.store.models import Customer, Event, InboxMessage, Notification, WebhookDelivery
from retoma.store.models.base import Record

ERASED = "The customer's personal data has been erased."

_STRETCH = 2048  # as in the index event_customer


async def customer_events_condition(organization_id: str, customer_id: str) -> tuple[str, tuple[object, ...]]:
    """SQL and its values: one probe of the index for each stretch of the log, and no scan."""
    stretches = range(await last_position(organization_id) // _STRETCH + 1)
    theirs = f"organization_id = ? AND (position / {_STRETCH}) IN ? AND customer_id = ?"
    return theirs, (organization_id, stretches, customer_id)


async def events_about(customer: Customer) -> list[Event]:
    theirs, values = await customer_events_condition(customer.organization_id, customer.id)
    events = await rows.select(Event, theirs, *values)
    return sorted(events, key=lambda event: event.position)


async def rewrite_events(
    customer: Customer, erased: Mapping[str, Record], personal_fields: Mapping[type[Record], Collection[str]]
) -> None:
    """Give the personal fields of each stored event the values that the erased records now have."""
    blanks: dict[str, Snapshot] = {
        record_id: {name: value for name, value in snapshot(record).items() if name in personal_fields[type(record)]}
        for record_id, record in erased.items()
    }
    rewritten = []
    for event in await events_about(customer):
        data = orjson.loads(event.data)
        blank = blanks.get(data["object"]["id"], {})
        if blank or "source" in data:
            for part in (data["object"], data.get("previous_attributes", {})):
                part.update({name: value for name, value in blank.items() if name in part})
            data.get("source", {}).update(customer=None, card=None)
            event.data = orjson.dumps(data).decode()
            rewritten.append(event)
    await rows.update(rewritten, ("data",))


async def erased_among(items: Sequence[Event | Notification]) -> list[str]:
    """The erased customers that these are about. No other is erased until the transaction ends.

    Whoever has been sending something asks this before writing down what it sent.
    """
    if not items:
        return []
    await rows.lock_names({item.organization_id for item in items}, shared=True)
    ids = {item.customer_id for item in items if item.customer_id}
    return [row[0] for row in await rows.query("SELECT id FROM customer WHERE id IN ? AND erased_at IS NOT NULL", ids)]


async def forget_mail(customer_ids: Collection[str], among: Sequence[Notification] | None = None) -> None:
    """A sender forgets only `among` its own: two that each reached for the other's would deadlock."""
    if customer_ids:
        theirs = Notification.filter(customer_id__in=customer_ids)
        if among is not None:
            theirs = theirs.filter(id__in=[notification.id for notification in among])
        await theirs.filter(state=DeliveryState.QUEUED).update(state=DeliveryState.DROPPED, send_at=None)
        await theirs.update(recipient="", subject=None, detail=ERASED)
        await InboxMessage.filter(customer_id__in=customer_ids).delete()


async def forget_replies(customer_ids: Collection[str]) -> None:
    """A webhook receiver's error page may repeat the event that it was sent."""
    if customer_ids:
        deliveries = await rows.select(WebhookDelivery, "quoted_customer_id IN ?", customer_ids)
        for delivery in deliveries:
            delivery.attempts = [attempt | {"reply": None} for attempt in delivery.attempts]
            delivery.quoted_customer_id = None
        await rows.update(deliveries, ("attempts", "quoted_customer_id"))
