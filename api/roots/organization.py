"""The organization: its branding, its gateway, and whether it is charging."""

from datetime import datetime
from enum import auto
from typing import Annotated

import strawberry
from strawberry import ID

from api.context import Info
from api.errors import Payload, result
from api.fields import about, computed, given, optional, plain, shown
from api.guard import mutation, query
from retoma.accounts.connections import connect_pagarme, connect_stripe, gateway_webhook_url
from retoma.accounts.organizations import update_organization
from retoma.billing import listing
from retoma.outbox.mail import mail_problem
from retoma.recovery.circuit_breaker import close_circuits
from retoma.recovery.pausing import pause_charging, resume_charging
from retoma.rules.states import FaultKind, Named, Scope
from retoma.store import models


@strawberry.enum(description="Whether charges are being made. A pause for a fault or a restore ends by itself.")
class ChargingState(Named):
    RUNNING = auto()
    PAUSED_BY_MERCHANT = auto()
    PAUSED_BY_FAULT = auto()
    PAUSED_BY_RESTORE = auto()


def _charging_state(organization: models.Organization) -> ChargingState:
    if (pause := organization.pause) is None:
        return ChargingState.RUNNING
    if pause.by_merchant:
        return ChargingState.PAUSED_BY_MERCHANT
    return ChargingState.PAUSED_BY_RESTORE if organization.restored_from else ChargingState.PAUSED_BY_FAULT


@strawberry.type(description="Whether charges are being made, and if not, why.")
class ChargingStatus:
    state: ChargingState = plain("Running or paused.", _charging_state)
    paused_since: datetime | None = plain("When the pause began.", lambda org: org.pause and org.pause.since)
    fault_kind: FaultKind | None = plain("What is wrong with the gateway.", lambda org: org.reported_fault[0])
    fault_detail: str | None = plain("The same, in words.", lambda org: org.reported_fault[1])
    restored_from: datetime | None = plain("When the restored backup was taken, until the gateway has been checked.")
    restore_resumes_at: datetime | None = plain(
        "Real time. When the gateway is read for the last time, for payments that show late. Null before the first."
    )
    restore_problem: str | None = plain("What keeps that check from finishing.")

    @computed("How many recoveries wait for `lapsedRecoveriesResolve`.")
    @staticmethod
    async def lapsed_recovery_count(organization: strawberry.Parent[models.Organization]) -> int:
        return await listing.recoveries(organization.id, awaits_merchant=True).count()


@strawberry.type(description="A merchant. Every record belongs to one.")
class Organization:
    id: ID = plain("The organization's id.")
    name: str = plain("The name that subscribers see.")
    timezone: str = plain("The IANA zone in which its days are counted.")
    locale: str = plain("The locale of customers who have none.")
    is_sandbox: bool = plain("Whether it is in test mode, where no real money moves.")
    parent_id: ID | None = plain("The platform that may act for it.")
    logo_url: str | None = plain("The logo in e-mails and pages.")
    color: str | None = plain("The accent colour, as #rrggbb.")
    reply_to: str | None = plain("Where subscribers' replies go.")
    gateway: str | None = plain("The gateway that takes new cards. Its keys can never be read.")
    charging: ChargingStatus = plain("Whether charges are being made.", lambda organization: organization)
    created_at: datetime = plain("When it was created.")

    @computed("The organization's time: a sandbox's test clock, or else real time.")
    @staticmethod
    def now(organization: strawberry.Parent[models.Organization], info: Info) -> datetime:
        return info.context.services.now(organization)

    @computed("Why its e-mail is waiting in the outbox. Null if nothing holds it.")
    @staticmethod
    def mail_problem(organization: strawberry.Parent[models.Organization], info: Info) -> str | None:
        return mail_problem(info.context.services, organization)

    @computed("The address to give the gateway for its webhooks.")
    @staticmethod
    def gateway_webhook_url(organization: strawberry.Parent[models.Organization], info: Info) -> str | None:
        if organization.gateway is None or organization.gateway not in organization.gateway_secrets:
            return None
        return gateway_webhook_url(info.context.services, organization, organization.gateway)


@strawberry.input(description="Changes to the organization. What is left out stays, and null clears an optional field.")
class OrganizationUpdateInput:
    name: str | None = optional("The name that subscribers see.")
    locale: str | None = optional("The locale of customers who have none, such as pt-BR.")
    logo_url: str | None = optional("An https:// address of the logo.")
    color: str | None = optional("The accent colour, as #rrggbb.")
    reply_to: str | None = optional("Where subscribers' replies go.")


TAKES_NEW_CARDS = "True to save new cards here from now on. Unless given, only a first connection does that."


@strawberry.input(description="The keys of a Stripe account.")
class StripeConnectInput:
    secret_key: str = plain("A secret or restricted key. A sandbox takes only a test key.")
    webhook_secret: str | None = optional("The signing secret of the endpoint at `gatewayWebhookUrl`.")
    takes_new_cards: bool | None = optional(TAKES_NEW_CARDS)


@strawberry.input(description="The keys of a Pagar.me account, for version 5 of its API.")
class PagarmeConnectInput:
    secret_key: str = plain("The secret key. A sandbox takes only a test key.")
    public_key: str = plain("The public key, with which the subscriber's browser tokenizes a card.")
    webhook_password: str | None = optional("The password of the webhook at `gatewayWebhookUrl`, 16 or more long.")
    pix: bool | None = optional("Whether to offer Pix, which the account must have. At first it is on.")
    takes_new_cards: bool | None = optional(TAKES_NEW_CARDS)


@strawberry.input(one_of=True, description="A gateway's keys. Give exactly one field.")
class GatewayConnectInput:
    stripe: StripeConnectInput | None = optional("Stripe.")
    pagarme: PagarmeConnectInput | None = optional("Pagar.me.")


@strawberry.type(description="The organization, or why the request was refused.")
class OrganizationPayload(Payload):
    organization: Organization | None = result("The organization.")


@strawberry.type(description="Why the gateway was not connected, if it was not.")
class GatewayPayload(Payload):
    pass


@strawberry.type
class Queries:
    @query(Scope.READ, "The organization that this request acts for.")
    async def organization(self, info: Info) -> Organization:
        return shown(info.context.organization)


@strawberry.type
class Mutations:
    @mutation(Scope.WRITE, "Change how the organization presents itself to subscribers.")
    async def organization_update(
        self, info: Info, input: Annotated[OrganizationUpdateInput, about("The changes.")]
    ) -> OrganizationPayload:
        changes = given(input, clearable=("logo_url", "color", "reply_to"))
        return OrganizationPayload.of(organization=await update_organization(info.context.organization.id, **changes))

    @mutation(Scope.ADMIN, "Check a gateway's keys, and store them encrypted. What is left out stays as it was.")
    async def gateway_connect(
        self, info: Info, input: Annotated[GatewayConnectInput, about("The keys.")]
    ) -> GatewayPayload:
        services, organization = info.context.services, info.context.organization
        if stripe := input.stripe:
            await connect_stripe(services, organization, **given(stripe))
        if keys := input.pagarme:
            await connect_pagarme(services, organization, **given(keys))
        return GatewayPayload()

    @mutation(Scope.WRITE, "Stop all charging until it is resumed. Charges already sent are still settled.")
    async def charging_pause(self, info: Info) -> OrganizationPayload:
        return OrganizationPayload.of(
            organization=await pause_charging(info.context.services, info.context.organization.id)
        )

    @mutation(Scope.CHARGE, "End the merchant's pause. What fell due meanwhile is charged.")
    async def charging_resume(self, info: Info) -> OrganizationPayload:
        return OrganizationPayload.of(
            organization=await resume_charging(info.context.services, info.context.organization.id)
        )

    @mutation(
        Scope.CHARGE,
        "End a HIGH_DECLINE_RATE pause without waiting for its probes. The renewals that it held are charged, and one "
        "that is declined a second time enters recovery.",
    )
    async def circuit_breaker_close(self, info: Info) -> OrganizationPayload:
        services, organization_id = info.context.services, info.context.organization.id
        organization = await close_circuits(services, organization_id)
        services.wake(organization_id)
        return OrganizationPayload.of(organization=organization)
