"""Recovering for another billing system: its reports, Stripe Billing, and shadow mode."""

from datetime import datetime
from typing import Annotated, Any

import strawberry
from strawberry import ID

from api.context import Info
from api.errors import Payload, result
from api.fields import about, computed, given, optional, plain, shown
from api.guard import mutation, query
from api.money import Money, MoneyInput
from api.paging import PAGE_SIZE, After, Connection, First, Order, Ordering, connection
from api.records import Invoice
from api.roots.invoices import InvoicePayload
from api.roots.subscriptions import SubscriptionPayload
from retoma.gateways.reports import ReportedCustomer, ReportedSubscription
from retoma.recovery.external import forecast, reporting, sources
from retoma.recovery.external.stripe_sync import connect_stripe_billing, disconnect_stripe_billing
from retoma.recovery.external.stripe_writes import waiting_writes
from retoma.rules.declines import RawDecline
from retoma.rules.states import BillingInterval, BillingSystem, CollectionMethod, InvoiceKind, Scope, StripeWriteKind
from retoma.store import models

System = Annotated[BillingSystem, about("Which system.")]
TheirInvoice = Annotated[str, about("Your own id for the invoice.")]
UNKNOWN = "If no failure has been reported for it, the result is null, and a later report finds it"


@strawberry.type(description="A system that bills subscriptions, and whose failed invoices Retoma recovers.")
class BillingSource:
    id: ID = plain("The connection's id.")
    system: BillingSystem = plain("Which system.")
    in_shadow: bool = plain("While true, nobody is charged or e-mailed.", lambda source: not source.is_live)
    live_since: datetime | None = plain("When it left shadow mode.")
    confirmed_by: str | None = plain("Who confirmed that the system's own retries are off.")
    polled_at: datetime | None = plain("When Retoma last finished reading Stripe's open invoices.")
    problem: str | None = plain("The latest trouble in reading them. It clears after a poll with none.")
    created_at: datetime = plain("When it was connected.")

    @computed("What its `waitingInvoices` add up to, in each currency.")
    @staticmethod
    async def waiting_totals(source: strawberry.Parent[models.BillingSource]) -> list[Money]:
        return shown(await forecast.waiting_totals(source.organization_id, source.system))


@strawberry.type(description="A change that Retoma has yet to make at Stripe. It is tried until Stripe takes it.")
class StripeWrite:
    kind: StripeWriteKind = plain("What is to change.")
    stripe_subscription_id: str = plain("The subscription, at Stripe.")
    stripe_invoice_id: str | None = plain("The invoice that it changes, or that led to it.")
    attempts: int = plain("How often it has failed.")
    problem: str | None = plain("Why it last failed.")
    due_at: datetime = plain("When it is next tried, unless the system is in shadow mode.")


@strawberry.input(description="The customer. One with this external id is created or updated.")
class ReportedCustomerInput:
    external_id: str = plain("Your own id for them.")
    name: str = plain("As e-mails greet them.")
    email: str = plain("Where e-mails go.")
    locale: str | None = optional("Such as pt-BR.")
    tax_id: str | None = optional("A CPF or CNPJ.")
    gateway_customer_id: str | None = optional("The gateway's id for them.")


@strawberry.input(description="The subscription. Retoma keeps a copy, and never renews it.")
class ReportedSubscriptionInput:
    external_id: str = plain("Your own id for it.")
    description: str | None = optional("What the invoice is for, as the subscriber is told.")
    interval: BillingInterval | None = optional("Only shown. MONTH, if left out.")
    interval_count: int | None = optional("Only shown. 1, if left out.")


@strawberry.input(description="A decline, as the gateway told it. An unknown code is soft.")
class ReportedDeclineInput:
    code: str | None = optional("A code of `declineCatalogue`, or one of Stripe's.")
    network_code: str | None = optional("The issuer's response code, such as 51.")
    network_advice: str | None = optional("Mastercard's merchant advice code.")
    gateway_advice: str | None = optional("Such as Stripe's do_not_try_again.")


@strawberry.input(description="An invoice that your billing system failed to collect.")
class InvoiceFailureInput:
    external_id: str = plain("Your own id for the invoice.")
    customer: ReportedCustomerInput = plain("Who owes it.")
    subscription: ReportedSubscriptionInput = plain("What it renews.")
    total: MoneyInput = plain("What is owed. A later report cannot change it.")
    failed_at: datetime = plain("When the attempt failed. Attempts are told apart by their times.")
    card_token: str | None = optional("The connected gateway's reference to the card. None, if there is no card.")
    decline: ReportedDeclineInput | None = optional("Why it failed.")
    earlier_attempts: list[datetime] | None = optional("Your earlier declines on this card, for its caps. Up to 100.")
    kind: InvoiceKind | None = optional("RENEWAL, if left out. Other kinds are recorded, and not recovered.")
    collection_method: CollectionMethod | None = optional("AUTOMATIC, if left out. Only those are recovered.")
    period_start: datetime | None = optional("The start of the period that it pays for.")
    period_end: datetime | None = optional("The end of that period.")

    def parsed(self) -> reporting.Failure:
        parts: dict[str, Any] = {
            "customer": ReportedCustomer(**given(self.customer)),
            "subscription": ReportedSubscription(**given(self.subscription)),
            "total": self.total.parsed("total"),
            "decline": RawDecline(**given(self.decline)) if self.decline else None,
        }
        return reporting.Failure(**given(self) | parts)


@strawberry.type(description="The connection, or why the request was refused.")
class BillingSourcePayload(Payload):
    billing_source: BillingSource | None = result("The connection.")


@strawberry.type
class Queries:
    @query(Scope.READ, "The other billing systems that are connected.")
    async def billing_sources(self, info: Info) -> list[BillingSource]:
        return shown(await sources.sources_of(info.context.organization.id))

    @query(Scope.READ, "A system's failed invoices that are in shadow mode or held. Ask for their `forecast`.")
    async def waiting_invoices(
        self,
        info: Info,
        system: System,
        first: First = PAGE_SIZE,
        after: After = None,
        order: Ordering = Order.OLDEST_FIRST,
    ) -> Connection[Invoice]:
        return await connection(forecast.waiting_invoices(info.context.organization.id, system), first, after, order)

    @query(Scope.READ, "The changes that Retoma has yet to make at Stripe.")
    async def stripe_writes(self, info: Info, first: First = PAGE_SIZE, after: After = None) -> Connection[StripeWrite]:
        return await connection(waiting_writes(info.context.organization.id), first, after)


@strawberry.type
class Mutations:
    @mutation(Scope.CHARGE, "Report a failed invoice, for Retoma to recover. Safe to repeat.")
    async def invoice_failure_report(
        self, info: Info, input: Annotated[InvoiceFailureInput, about("The invoice and its failure.")]
    ) -> InvoicePayload:
        services, organization = info.context.services, info.context.organization
        outcome = await reporting.report_failure(services, organization, input.parsed())
        return InvoicePayload.of(invoice=outcome.record, reason=outcome.reason)

    @mutation(Scope.WRITE, f"Report that your system collected an invoice. Safe to repeat. {UNKNOWN} paid.")
    async def invoice_payment_report(
        self,
        info: Info,
        external_id: TheirInvoice,
        payment_id: Annotated[
            str, about("Your id for the payment: a second one is an overpayment. For one of Retoma's, its invoice id.")
        ],
    ) -> InvoicePayload:
        services, organization_id = info.context.services, info.context.organization.id
        outcome = await reporting.report_payment(services, organization_id, external_id, payment_id)
        return InvoicePayload.of(invoice=outcome.record, reason=outcome.reason)

    @mutation(Scope.WRITE, f"Report that your system voided an invoice. Safe to repeat. {UNKNOWN} void.")
    async def invoice_void_report(self, info: Info, external_id: TheirInvoice) -> InvoicePayload:
        services, organization_id = info.context.services, info.context.organization.id
        outcome = await reporting.report_void(services, organization_id, external_id)
        return InvoicePayload.of(invoice=outcome.record, reason=outcome.reason)

    @mutation(Scope.WRITE, f"Report that your system cancelled a subscription. Safe to repeat. {UNKNOWN} cancelled.")
    async def subscription_cancellation_report(
        self,
        info: Info,
        external_id: Annotated[str, about("Your own id for the subscription.")],
        canceled_at: Annotated[
            datetime | None, about("When. Now, if left out. A renewal billed after it prevails.")
        ] = None,
    ) -> SubscriptionPayload:
        services, organization_id = info.context.services, info.context.organization.id
        outcome = await reporting.report_cancellation(services, organization_id, external_id, canceled_at)
        return SubscriptionPayload.of(subscription=outcome.record, reason=outcome.reason)

    @mutation(Scope.ADMIN, "Follow Stripe Billing's failed renewals, in shadow mode, with `gatewayConnect`'s key.")
    async def stripe_billing_connect(self, info: Info) -> BillingSourcePayload:
        source = await connect_stripe_billing(info.context.services, info.context.organization.id)
        return BillingSourcePayload.of(billing_source=source)

    @mutation(Scope.ADMIN, "Stop following Stripe Billing. Its subscriptions stay, in shadow mode. Returns no record.")
    async def stripe_billing_disconnect(self, info: Info) -> BillingSourcePayload:
        await disconnect_stripe_billing(info.context.organization.id)
        return BillingSourcePayload()

    @mutation(Scope.ADMIN, "Leave shadow mode. Steps that have passed are dropped.", also=Scope.CHARGE)
    async def billing_source_go_live(
        self,
        info: Info,
        system: System,
        confirm_own_retries_off: Annotated[
            bool, about("That the system no longer retries, or e-mails about, failed invoices.")
        ] = False,
    ) -> BillingSourcePayload:
        context = info.context
        source = await sources.go_live(
            context.services,
            context.organization.id,
            system,
            own_retries_are_off=confirm_own_retries_off,
            confirmed_by=context.principal.actor_name,
        )
        return BillingSourcePayload.of(billing_source=source)

    @mutation(Scope.WRITE, "Go back to shadow mode. Charges already sent are still settled.")
    async def billing_source_shadow(self, info: Info, system: System) -> BillingSourcePayload:
        source = await sources.return_to_shadow(info.context.organization.id, system)
        return BillingSourcePayload.of(billing_source=source)
