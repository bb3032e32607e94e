"""Subscriptions. Each ends with a FORBIDDEN error when its key is revoked or its token expires."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Annotated, Any, cast

import strawberry
from strawberry import ID

from api.context import Context, Info
from api.fields import about, shown
from api.guard import SUBSCRIBER, subscription
from api.lookups import Id
from api.records import Customer, Event
from api.roots.subscriber import Subscriber
from retoma.outbox.feed import Feeds
from retoma.rules.states import Scope
from retoma.store import models
from retoma.store.lookup import require


@dataclass(slots=True)
class LiveContext(Context):
    """The context of every operation on a WebSocket."""

    feeds: Feeds = field(kw_only=True)


async def _states(context: LiveContext, customer_id: str) -> AsyncGenerator[Any]:
    async with aclosing(context.feeds.changes(context.principal, customer_id)) as changes:
        async for _ in changes:
            await context.refresh()
            yield await require(models.Customer, context.organization.id, customer_id)


@strawberry.type
class Subscriptions:
    @subscription(Scope.READ, "Events as they are committed, in order and with no gap.")
    async def events(
        self,
        info: Info,
        after: Annotated[
            str | None, about('The last `position` that you have, or "0" for all. Null means now.')
        ] = None,
        types: Annotated[list[str] | None, about("Only these types, or families such as `invoice.*`.")] = None,
        customer_id: Annotated[ID | None, about("Only those about this customer.")] = None,
    ) -> AsyncGenerator[Event]:
        context = cast("LiveContext", info.context)
        return shown(context.feeds.events(context.principal, after, types=types, customer_id=customer_id))

    @subscription(Scope.READ, "A customer as they stand now, and again after each change to anything of theirs.")
    async def customer(self, info: Info, id: Id) -> AsyncGenerator[Customer]:
        return _states(cast("LiveContext", info.context), id)

    @subscription(SUBSCRIBER, "The token's own customer now, and again after each change to anything of theirs.")
    async def subscriber(self, info: Info) -> AsyncGenerator[Subscriber]:
        return _states(cast("LiveContext", info.context), info.context.principal.require_subscriber())
