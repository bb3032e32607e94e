"""Listing the PaymentIntents that Retoma made. Stripe cannot filter a list by metadata, so all are read."""

from datetime import datetime
from typing import TYPE_CHECKING

import stripe
from pydantic import AwareDatetime

from retoma.gateways.attempts import AttemptPage, GatewayAttempt, is_attempt_id
from retoma.gateways.history import DebtTags, Payment, PaymentPage
from retoma.gateways.stripe.amounts import money_of
from retoma.gateways.stripe.objects import Metadata, StripeObject

if TYPE_CHECKING:
    from stripe.params import PaymentIntentListParams

_PAGE_SIZE = 100
# One that waits for the bank's challenge cannot succeed: nobody was given its client secret.
_PAID_OR_MAY_BE = ("succeeded", "processing", "requires_capture")


class _Tags(Metadata, DebtTags):
    pass


class _Intent(StripeObject):
    id: str
    status: str
    amount: int
    currency: str
    created: AwareDatetime
    customer: str | None = None
    metadata: _Tags | None = None


class _Page(StripeObject):
    data: list[_Intent]
    has_more: bool

    @property
    def cursor(self) -> str | None:
        return self.data[-1].id if self.has_more and self.data else None


async def list_page(
    client: stripe.StripeClient, organization_id: str, since: datetime, cursor: str | None
) -> PaymentPage:
    page = await _fetch_page(client, {"created": {"gte": int(since.timestamp())}}, cursor)
    payments = [
        Payment(
            intent.id,
            tags.retoma_charge_id or "",
            tags.retoma_invoice_id or "",
            tags.debt,
            money_of(intent.amount, intent.currency),
            intent.created,
            is_paid=intent.status == "succeeded",
            customer_reference=intent.customer,
        )
        for intent in page.data
        if (tags := intent.metadata) and tags.retoma_organization_id == organization_id
        if intent.status in _PAID_OR_MAY_BE
    ]
    return PaymentPage(payments, page.cursor)


async def list_attempts(client: stripe.StripeClient, since: datetime, cursor: str | None) -> AttemptPage:
    """Stripe sorts every list newest first, so no filter is needed. localstripe would reject one."""
    page = await _fetch_page(client, {}, cursor)
    recent = [intent for intent in page.data if intent.created >= since]
    attempts = [attempt for intent in recent if (attempt := _to_attempt(intent))]
    cursor = page.cursor if len(recent) == len(page.data) else None
    return AttemptPage(attempts, cursor, page.data[-1].created if page.data else None)


async def find_attempt(client: stripe.StripeClient, intent_id: str) -> GatewayAttempt | None:
    try:
        return _to_attempt(_Intent.model_validate(await client.v1.payment_intents.retrieve_async(intent_id)))
    except stripe.InvalidRequestError as error:
        if error.code == "resource_missing":
            return None
        raise


async def _fetch_page(client: stripe.StripeClient, filters: PaymentIntentListParams, cursor: str | None) -> _Page:
    params: PaymentIntentListParams = {"limit": _PAGE_SIZE, **filters}
    if cursor:
        params["starting_after"] = cursor
    return _Page.model_validate(await client.v1.payment_intents.list_async(params))


def _to_attempt(intent: _Intent) -> GatewayAttempt | None:
    tags = intent.metadata
    if tags is None or tags.retoma_organization_id is None or not is_attempt_id(tags.retoma_charge_id):
        return None
    has_failed = intent.status not in _PAID_OR_MAY_BE
    return GatewayAttempt(tags.retoma_charge_id or "", intent.id, tags.retoma_organization_id, has_failed)
