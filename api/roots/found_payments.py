"""The payments that were found at the gateway after a backup was restored."""

from datetime import datetime
from typing import Annotated

import strawberry
from strawberry import ID

from api.context import Info
from api.errors import Payload, result
from api.fields import about, plain
from api.guard import mutation, query
from api.money import Money
from api.paging import PAGE_SIZE, After, Connection, First, connection
from retoma.billing import listing
from retoma.rules.states import Doubt, FoundPaymentState, Scope
from retoma.upkeep.found_payments import resolve_found_payment


@strawberry.type(description="A payment that the gateway has, and that the restored backup had not.")
class FoundPayment:
    id: ID = plain("Its id.")
    state: FoundPaymentState = plain("What has come of it.")
    doubt: Doubt | None = plain("Why it has to be, or had to be, reviewed.")
    gateway: str = plain("Where it was made.")
    reference: str = plain("The gateway's id of it.")
    amount: Money = plain("What was paid.", "money")
    invoice_id: ID | None = plain("The invoice that it was recorded on.")
    customer_id: ID | None = plain("Who is neither charged nor e-mailed while it is UNDER_WAY or IN_DOUBT.")
    subscription_id: ID | None = plain("The subscription that it was made for, which may no longer exist.")
    period_start: datetime | None = plain("The period that it was made for.")
    external_id: str | None = plain("The external id of the invoice that it was made for.")
    created_at: datetime = plain("When it was made.")


@strawberry.type(description="The payment, or why the request was refused.")
class FoundPaymentPayload(Payload):
    found_payment: FoundPayment | None = result("The payment.")


@strawberry.type
class Queries:
    @query(Scope.READ, "The payments that were found at the gateway after a backup was restored.")
    async def found_payments(
        self,
        info: Info,
        first: First = PAGE_SIZE,
        after: After = None,
        state: Annotated[FoundPaymentState | None, about("Only those in this state.")] = None,
    ) -> Connection[FoundPayment]:
        return await connection(listing.found_payments(info.context.organization.id, state), first, after)


@strawberry.type
class Mutations:
    @mutation(Scope.CHARGE, "End the hold of a payment that is IN_DOUBT, or has been UNDER_WAY for over seven days.")
    async def found_payment_resolve(self, info: Info, id: Annotated[ID, about("The payment.")]) -> FoundPaymentPayload:
        payment = await resolve_found_payment(info.context.services, info.context.organization.id, id)
        return FoundPaymentPayload.of(found_payment=payment)
