"""Recoveries."""

from typing import Annotated

import strawberry
from strawberry import ID

from api.context import Info
from api.errors import Payload, result
from api.fields import about, optional
from api.guard import mutation, query
from api.lookups import Id, look_up
from api.paging import PAGE_SIZE, After, Connection, First, Order, Ordering, connection, criteria
from api.records import Recovery
from api.roots.invoices import QUEUE_MOVES_ON, InvoicePayload, OwnerFilter
from retoma.billing import listing
from retoma.recovery.invoice_controls import stop_invoice_recovery
from retoma.recovery.lapsed_recoveries import LapsedAction, resolve_lapsed_recoveries
from retoma.rules.refusal import Refusal
from retoma.rules.states import RecoveryStatus, Scope
from retoma.store import models


@strawberry.input(description="Which recoveries to list.")
class RecoveryFilter(OwnerFilter):
    invoice_id: ID | None = optional("Of this invoice.")
    status: RecoveryStatus | None = optional("In this status.")
    active: bool | None = optional("Under way, or ended.")
    awaits_merchant: bool | None = optional("Whose window did, or did not, close during a pause or downtime.")
    decline_code: str | None = optional("Begun by this normalized code.")


@strawberry.type(description="How many recoveries were decided, or why the request was refused.")
class LapsedRecoveriesPayload(Payload):
    resolved_count: int | None = result("How many there were.")


@strawberry.type
class Queries:
    @query(Scope.READ, "One recovery.")
    async def recovery(self, info: Info, id: Id) -> Recovery | None:
        return await look_up(info, models.Recovery, id)

    @query(Scope.READ, "The recoveries.")
    async def recoveries(
        self,
        info: Info,
        first: First = PAGE_SIZE,
        after: After = None,
        filter: Annotated[RecoveryFilter | None, about("Only those that match every field given.")] = None,
        order: Ordering = Order.OLDEST_FIRST,
    ) -> Connection[Recovery]:
        matching = listing.recoveries(info.context.organization.id, **criteria(filter))
        return await connection(matching, first, after, order, filter)


@strawberry.type
class Mutations:
    @mutation(
        Scope.WRITE,
        f"Stop an invoice's recovery: no more retries, e-mails or final action. It stays open. {QUEUE_MOVES_ON}",
    )
    async def recovery_stop(self, info: Info, invoice_id: Annotated[ID, about("The invoice.")]) -> InvoicePayload:
        try:
            invoice = await stop_invoice_recovery(info.context.services, info.context.organization.id, invoice_id)
        except Refusal as refusal:
            refusal.field = "invoice_id"  # the core calls it `id`
            raise
        return InvoicePayload.of(invoice=invoice)

    @mutation(
        Scope.CHARGE,
        "Decide for recoveries whose window closed during a pause or downtime. After CHARGE_ONCE_MORE, the final "
        "action applies if the charge is declined or no card can be charged.",
    )
    async def lapsed_recoveries_resolve(
        self,
        info: Info,
        action: Annotated[LapsedAction, about("What to do with them.")],
        recovery_ids: Annotated[
            list[ID] | None,
            about("Those that were shown to the merchant; one that no longer waits is ignored. Null is all that wait."),
        ] = None,
        confirm_cancel: Annotated[bool, about("Must be true if the action can cancel a subscription.")] = False,
    ) -> LapsedRecoveriesPayload:
        services, organization_id = info.context.services, info.context.organization.id
        count = await resolve_lapsed_recoveries(
            services, organization_id, action, recovery_ids=recovery_ids, confirm_cancel=confirm_cancel
        )
        return LapsedRecoveriesPayload(resolved_count=count)
