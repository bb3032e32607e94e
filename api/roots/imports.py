"""Imports of subscriptions. Files come in through `retoma import` or the dashboard."""

from datetime import datetime
from typing import Annotated

import strawberry

from api.context import Info
from api.errors import Payload, result
from api.fields import about, plain
from api.guard import mutation, query
from api.lookups import Id, look_up
from api.paging import PAGE_SIZE, After, Connection, First, Order, Ordering, connection
from api.records import Node
from retoma.billing.imports.discarding import discard_import
from retoma.billing.imports.records import findings_of, imports_of
from retoma.recovery.import_activation import activate_import
from retoma.rules.states import FindingKind, ImportStatus, Scope
from retoma.store import models
from retoma.store.lookup import require


@strawberry.type(description="The subscriptions that one file brought in.")
class Import(Node):
    model = models.Import
    file_name: str = plain("The file's name.")
    status: ImportStatus = plain("Where it stands.")
    subscription_count: int = plain("How many subscriptions it wrote.")
    bad_row_count: int = plain("How many bad rows were skipped.")
    activated_at: datetime | None = plain("When it was activated.")
    created_at: datetime = plain("When it began.")


@strawberry.type(description="What an import has to say of a row.")
class ImportFinding:
    kind: FindingKind = plain("What became of the row.")
    line: int | None = plain("The file's line. Null for a date that had passed at activation.")
    external_id: str | None = plain("The subscription's id in the file.")
    column: str | None = plain("The column's header.")
    message: str = plain("The cause, in English.")


@strawberry.type(description="An import, or why the request was refused.")
class ImportPayload(Payload):
    subscription_import: Import | None = result("The import.")


@strawberry.type
class Queries:
    @query(Scope.READ, "One import.")
    async def subscription_import(self, info: Info, id: Id) -> Import | None:
        return await look_up(info, models.Import, id)

    @query(Scope.READ, "The imports.")
    async def imports(
        self,
        info: Info,
        first: First = PAGE_SIZE,
        after: After = None,
        order: Ordering = Order.OLDEST_FIRST,
        status: Annotated[ImportStatus | None, about("Only those with this status. `READY` awaits activation.")] = None,
    ) -> Connection[Import]:
        return await connection(imports_of(info.context.organization.id, status), first, after, order)

    @query(Scope.READ, "An import's rows to review, and the first thousand that it skipped or left out.")
    async def import_findings(
        self,
        info: Info,
        id: Id,
        first: First = PAGE_SIZE,
        after: After = None,
        kind: Annotated[FindingKind | None, about("Only those of this kind.")] = None,
    ) -> Connection[ImportFinding]:
        record = await require(models.Import, info.context.organization.id, id)
        return await connection(findings_of(record, kind), first, after)


@strawberry.type
class Mutations:
    @mutation(Scope.CHARGE, "Start billing an import's subscriptions. Stop the other system's billing first.")
    async def import_activate(
        self,
        info: Info,
        id: Id,
        bill_current_period: Annotated[
            bool, about("Bill once, at once, those whose date has passed. Otherwise they wait for their next date.")
        ] = False,
    ) -> ImportPayload:
        services, organization = info.context.services, info.context.organization
        activation = await activate_import(services, organization, id, bill_current_period=bill_current_period)
        return ImportPayload.of(subscription_import=activation.record)

    @mutation(Scope.WRITE, "Delete what an import wrote, if it has not been activated.")
    async def import_discard(self, info: Info, id: Id) -> ImportPayload:
        return ImportPayload.of(subscription_import=await discard_import(info.context.organization.id, id))
