"""Billing subscriptions, and the links that let a subscriber change the card."""

from datetime import datetime
from typing import Annotated

import strawberry
from strawberry import ID
from strawberry.scalars import JSON

from api.context import Info
from api.errors import Payload, result
from api.fields import about, given, optional, plain
from api.guard import mutation, query
from api.lookups import IDEMPOTENCY_KEY, SEARCH, ExternalId, Id, OptionalId, look_up
from api.money import MoneyInput
from api.paging import PAGE_SIZE, After, Connection, CreatedFilter, First, Order, Ordering, connection, criteria
from api.records import EXTERNAL_ID, METADATA, BillingSubscription
from retoma.accounts.idempotency import Once
from retoma.accounts.links import link_url
from retoma.billing import listing
from retoma.billing.subscriptions import create_subscription
from retoma.recovery import subscription_controls as controls
from retoma.recovery.external.reasons import ReportReason
from retoma.rules.states import BillingInterval, Scope, SubscriptionStatus
from retoma.store import models


@strawberry.input(description="Which subscriptions to list.")
class SubscriptionFilter(CreatedFilter):
    customer_id: ID | None = optional("Of this customer.")
    external_id: str | None = optional("Your own id for the subscription.")
    status: SubscriptionStatus | None = optional("In this status.")
    search: str | None = optional(SEARCH)


@strawberry.input
class SubscriptionDetails:
    payment_method_id: ID | None = optional("The card for automatic charges. Setting it charges nothing by itself.")
    ends_at: datetime | None = optional("When it expires. Nothing is billed from then on.")
    external_id: str | None = optional(EXTERNAL_ID)
    description: str | None = optional("What it is for, as the subscriber is told.")
    metadata: JSON | None = optional(METADATA)


@strawberry.input(description="A running subscription. Give `nextBillingAt`, `trialEndsAt` or both.")
class SubscriptionCreateInput(SubscriptionDetails):
    customer_id: ID = plain("Who pays.")
    price: MoneyInput = plain("What each period costs.")
    interval: BillingInterval = plain("The unit of its period.")
    interval_count: int | None = optional("How many units make a period. One, if left out.")
    next_billing_at: datetime | None = optional("The next renewal, which also sets the anchor day.")
    trial_ends_at: datetime | None = optional("The end of a trial, before which nothing is billed.")
    idempotency_key: str | None = optional(IDEMPOTENCY_KEY)


@strawberry.input(description="Changes to a subscription. What is left out stays, and null clears an optional field.")
class SubscriptionUpdateInput(SubscriptionDetails):
    id: ID = plain("The subscription.")
    price: MoneyInput | None = optional("The price of invoices not yet created.")
    next_billing_at: datetime | None = optional("The next renewal, which becomes the anchor day.")
    status: SubscriptionStatus | None = optional("UNPAID suspends it, ACTIVE reactivates it and CANCELED ends it.")


@strawberry.type(description="A subscription, or why the request was refused.")
class SubscriptionPayload(Payload):
    subscription: BillingSubscription | None = result("The subscription.")
    reason: ReportReason | None = result("Only for a report: why it canceled no subscription.")


@strawberry.type(description="A link to the subscriber's portal, or why the request was refused.")
class PortalLinkPayload(Payload):
    url: str | None = result("Whoever has it can change the subscription's card.")
    expires_at: datetime | None = result("When it stops working, on the organization's clock.")


@strawberry.type
class Queries:
    @query(Scope.READ, "One subscription.")
    async def subscription(
        self, info: Info, id: OptionalId = None, external_id: ExternalId = None
    ) -> BillingSubscription | None:
        return await look_up(info, models.Subscription, id, external_id)

    @query(Scope.READ, "The subscriptions.")
    async def subscriptions(
        self,
        info: Info,
        first: First = PAGE_SIZE,
        after: After = None,
        filter: Annotated[SubscriptionFilter | None, about("Only those that match every field given.")] = None,
        order: Ordering = Order.OLDEST_FIRST,
    ) -> Connection[BillingSubscription]:
        matching = listing.subscriptions(info.context.organization.id, **criteria(filter))
        return await connection(matching, first, after, order, filter)


@strawberry.type
class Mutations:
    @mutation(Scope.WRITE, "Take on a subscription. It is first charged at its next billing date.")
    async def subscription_create(
        self, info: Info, input: Annotated[SubscriptionCreateInput, about("The subscription.")]
    ) -> SubscriptionPayload:
        services, organization = info.context.services, info.context.organization
        terms = given(input)
        terms["price"] = input.price.parsed("price")
        once = Once(services, organization.id, models.Subscription, terms.pop("idempotency_key", None), terms)
        subscription = await once.create(lambda: create_subscription(services, organization, **terms))
        return SubscriptionPayload.of(subscription=subscription)

    @mutation(Scope.WRITE, "Change a subscription. It charges nothing by itself: the next step uses a new card.")
    async def subscription_update(
        self, info: Info, input: Annotated[SubscriptionUpdateInput, about("The changes.")]
    ) -> SubscriptionPayload:
        services, organization = info.context.services, info.context.organization
        changes = given(input, clearable=("payment_method_id", "ends_at", "external_id", "description", "metadata"))
        if input.price:
            changes["price"] = input.price.parsed("price")
        subscription = await controls.update_subscription(services, organization.id, changes.pop("id"), **changes)
        return SubscriptionPayload.of(subscription=subscription)

    @mutation(Scope.WRITE, "Cancel a subscription for good. Its recovery stops, and its open invoices stay open.")
    async def subscription_cancel(self, info: Info, id: Id) -> SubscriptionPayload:
        subscription = await controls.cancel_subscription(info.context.services, info.context.organization.id, id)
        return SubscriptionPayload.of(subscription=subscription)

    @mutation(Scope.WRITE, "Make a suspended or past-due subscription ACTIVE again.")
    async def subscription_reactivate(self, info: Info, id: Id) -> SubscriptionPayload:
        subscription = await controls.reactivate_subscription(info.context.services, info.context.organization.id, id)
        return SubscriptionPayload.of(subscription=subscription)

    @mutation(Scope.WRITE, "Make an expiring link to the page where the subscriber changes the card.")
    async def portal_link_create(
        self, info: Info, subscription_id: Annotated[ID, about("The subscription.")]
    ) -> PortalLinkPayload:
        link = await controls.create_portal_link(info.context.services, info.context.organization, subscription_id)
        return PortalLinkPayload(url=link_url(info.context.services, link), expires_at=link.expires_at)
