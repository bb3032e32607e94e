"""Invoices and their charges."""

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
from api.records import EXTERNAL_ID, METADATA, Charge, Invoice
from retoma.accounts.idempotency import Once
from retoma.billing import listing
from retoma.billing.invoices import create_invoice
from retoma.insights.attention import by_unread_pix
from retoma.recovery.external.reasons import ReportReason
from retoma.recovery.invoice_controls import mark_paid_elsewhere, void_invoice
from retoma.recovery.payments import pay_invoice
from retoma.rules.states import ChargeOrigin, ChargeStatus, CollectionMethod, InvoiceKind, InvoiceStatus, Scope
from retoma.store import models
from retoma.store.lookup import require

QUEUE_MOVES_ON = "A renewal that was queued behind it is then charged at once."


@strawberry.input
class OwnerFilter(CreatedFilter):
    customer_id: ID | None = optional("Of this customer.")
    subscription_id: ID | None = optional("Of this subscription.")
    search: str | None = optional(SEARCH)


@strawberry.input(description="Which invoices to list.")
class InvoiceFilter(OwnerFilter):
    external_id: str | None = optional("Your own id for the invoice.")
    status: InvoiceStatus | None = optional("In this status.")
    kind: InvoiceKind | None = optional("Of this kind.")
    overpaid: bool | None = optional("With, or without, money captured beyond what was owed.")
    pix_unread: bool | None = optional(
        "Held, or not, by a Pix code that expired over a day ago and whose outcome the gateway has not given."
    )


@strawberry.input(description="Which charges to list.")
class ChargeFilter(OwnerFilter):
    invoice_id: ID | None = optional("Of this invoice.")
    status: ChargeStatus | None = optional("With this outcome.")
    origin: ChargeOrigin | None = optional("From this origin.")
    decline_code: str | None = optional("Declined with this normalized code.")


@strawberry.input(description="An invoice outside the renewals. It is never retried or dunned.")
class InvoiceCreateInput:
    customer_id: ID = plain("Who owes it.")
    total: MoneyInput = plain("What is owed.")
    kind: InvoiceKind | None = optional("What it is for. ONE_OFF, if left out.")
    collection_method: CollectionMethod | None = optional("How it is collected. AUTOMATIC, if left out.")
    subscription_id: ID | None = optional("The subscription that it belongs to.")
    external_id: str | None = optional(EXTERNAL_ID)
    description: str | None = optional("What it is for, as the subscriber is told.")
    metadata: JSON | None = optional(METADATA)
    idempotency_key: str | None = optional(IDEMPOTENCY_KEY)


@strawberry.input(description="A charge to make now.")
class InvoicePayInput:
    id: ID = plain("The invoice.")
    payment_method_id: ID | None = optional("The card, for this charge only. The subscription's, if left out.")
    idempotency_key: str | None = optional(IDEMPOTENCY_KEY)


@strawberry.type(description="An invoice, or why the request was refused.")
class InvoicePayload(Payload):
    invoice: Invoice | None = result("The invoice.")
    reason: ReportReason | None = result("Only for a report: why it opened no recovery, or matched no invoice.")


@strawberry.type(description="A charge, approved or not, or why none was made.")
class InvoicePayPayload(Payload):
    invoice: Invoice | None = result("The invoice, after the charge.")
    charge: Charge | None = result("The charge. A decline is a FAILED charge, with no error.")


@strawberry.type
class Queries:
    @query(Scope.READ, "One invoice.")
    async def invoice(self, info: Info, id: OptionalId = None, external_id: ExternalId = None) -> Invoice | None:
        return await look_up(info, models.Invoice, id, external_id)

    @query(Scope.READ, "The invoices.")
    async def invoices(
        self,
        info: Info,
        first: First = PAGE_SIZE,
        after: After = None,
        filter: Annotated[InvoiceFilter | None, about("Only those that match every field given.")] = None,
        order: Ordering = Order.OLDEST_FIRST,
    ) -> Connection[Invoice]:
        wanted = criteria(filter)
        is_unread = wanted.pop("pix_unread", None)
        invoices = listing.invoices(info.context.organization.id, **wanted)
        matching = by_unread_pix(info.context.services, invoices, is_unread=is_unread)
        return await connection(matching, first, after, order, filter)

    @query(Scope.READ, "One charge.")
    async def charge(self, info: Info, id: Id) -> Charge | None:
        return await look_up(info, models.Charge, id)

    @query(Scope.READ, "The charges.")
    async def charges(
        self,
        info: Info,
        first: First = PAGE_SIZE,
        after: After = None,
        filter: Annotated[ChargeFilter | None, about("Only those that match every field given.")] = None,
        order: Ordering = Order.OLDEST_FIRST,
    ) -> Connection[Charge]:
        matching = listing.charges(info.context.organization.id, **criteria(filter))
        return await connection(matching, first, after, order, filter)


@strawberry.type
class Mutations:
    @mutation(Scope.WRITE, "Create an open invoice. Charge it with `invoicePay`, or send its `hostedUrl`.")
    async def invoice_create(
        self, info: Info, input: Annotated[InvoiceCreateInput, about("The invoice.")]
    ) -> InvoicePayload:
        services, organization = info.context.services, info.context.organization
        terms = given(input)
        terms["total"] = input.total.parsed("total")
        once = Once(services, organization.id, models.Invoice, terms.pop("idempotency_key", None), terms)
        return InvoicePayload.of(invoice=await once.create(lambda: create_invoice(services, organization, **terms)))

    @mutation(Scope.CHARGE, "Charge an unpaid invoice now. The retry schedule is left as it is.")
    async def invoice_pay(
        self, info: Info, input: Annotated[InvoicePayInput, about("The charge.")]
    ) -> InvoicePayPayload:
        organization, request = info.context.organization, given(input)
        charge = await pay_invoice(info.context.services, organization, request.pop("id"), **request)
        return InvoicePayPayload.of(invoice=await require(models.Invoice, organization.id, input.id), charge=charge)

    @mutation(Scope.WRITE, f"Void an unpaid invoice, which ends its recovery. {QUEUE_MOVES_ON}")
    async def invoice_void(self, info: Info, id: Id) -> InvoicePayload:
        return InvoicePayload.of(invoice=await void_invoice(info.context.services, info.context.organization.id, id))

    @mutation(Scope.WRITE, f"Record that an invoice was paid outside Retoma. {QUEUE_MOVES_ON}")
    async def invoice_mark_paid(self, info: Info, id: Id) -> InvoicePayload:
        invoice = await mark_paid_elsewhere(info.context.services, info.context.organization.id, id)
        return InvoicePayload.of(invoice=invoice)
