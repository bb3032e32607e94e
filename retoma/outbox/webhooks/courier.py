"""Delivers webhooks. Each endpoint is a job of its own, so one that hangs delays no other."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import aclosing
from datetime import datetime, timedelta

from retoma.outbox.events import envelope
from retoma.outbox.webhooks.queue import Round, lease_round, record_round
from retoma.outbox.webhooks.transport import Transport
from retoma.rules.webhooks import Attempt
from retoma.services import Services
from retoma.store import rows
from retoma.store.models import Event, WebhookDelivery, WebhookEndpoint

REQUESTS_AT_ONCE = 16  # to one endpoint, from one process
ROUND_TIME = timedelta(seconds=2)  # no request starts later, so a changed endpoint or an erased event is soon seen
STOP_WAIT_SECONDS = 1


async def deliver_webhooks(services: Services, endpoint_id: str, until: datetime | None = None) -> bool:
    """Send what is due, starting no round after `until` (real time). True if there may be more."""
    async with aclosing(Transport(services.webhook_networks)) as transport:
        while not services.is_stopping and (leased := await lease_round(endpoint_id, services.real_now())):
            if leased.deliveries:
                events = await rows.select_by_id(Event, (delivery.event_id for delivery in leased.deliveries))
                attempts = await _Sending(services, transport, leased, events).run()
                await record_round(services, leased, events, attempts)
            if until is not None and services.real_now() >= until:
                return True
    return False


class _Sending:
    def __init__(self, services: Services, transport: Transport, leased: Round, events: Mapping[str, Event]) -> None:
        self._services = services
        self._transport = transport
        self._leased = leased
        self._events = events
        self._secrets = _secrets(services, leased.endpoint)
        self._stop_at = services.real_now() + ROUND_TIME
        self._attempts: dict[str, Attempt] = {}

    async def run(self) -> dict[str, Attempt]:
        """One customer's events go one after another, so they arrive in order unless one has to be retried."""
        by_customer = defaultdict(list)
        for delivery in self._leased.deliveries:
            by_customer[self._events[delivery.event_id].customer_id].append(delivery)
        queues = iter(by_customer.values())
        async with asyncio.TaskGroup() as group:
            senders = {group.create_task(self._send(queues)) for _ in range(min(REQUESTS_AT_ONCE, len(by_customer)))}
            while senders and not self._services.is_stopping:
                _, senders = await asyncio.wait(senders, timeout=STOP_WAIT_SECONDS)
            for sender in senders:
                sender.cancel()  # the next process makes its request again
        return self._attempts

    async def _send(self, queues: Iterator[list[WebhookDelivery]]) -> None:
        for delivery in (delivery for queue in queues for delivery in queue):
            if (now := self._services.real_now()) >= self._stop_at or self._services.is_stopping:
                return
            body = envelope(self._events[delivery.event_id])
            attempt = await self._transport.post(self._leased.endpoint.url, self._secrets, delivery.event_id, body, now)
            self._attempts[delivery.id] = attempt
            if attempt.rest or attempt.is_gone:
                self._stop_at = now


def _secrets(services: Services, endpoint: WebhookEndpoint) -> list[str]:
    """An earlier one may be sealed under a secret key that was lost."""
    earlier = filter(services.vault.can_decrypt, endpoint.secrets_in_grace(services.real_now()))
    return [services.vault.decrypt(secret) for secret in (endpoint.secret, *earlier)]
