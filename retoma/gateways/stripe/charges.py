"""One PaymentIntent for each charge, confirmed as it is created and never again.

Its client secret is never kept or shown, so nobody can revive a declined intent through Retoma. Nor is a declined
intent cancelled: any update clears its error, which a look-up after a crash still needs.
"""

from datetime import timedelta
from typing import TYPE_CHECKING

import stripe

from retoma.gateways.protocol import Approved, ChargeOrder, ChargeReply, Declined, LookUpReply, NotFound, Unknown
from retoma.gateways.stripe.amounts import stripe_amount
from retoma.gateways.stripe.failures import BAD_AMOUNT, FAILURES, describe, error_body, raw_decline, read_failed_charge
from retoma.gateways.stripe.objects import Intent, IntentPage
from retoma.rules.declines import CONNECTION_ERROR, RawDecline

if TYPE_CHECKING:
    from stripe.params import PaymentIntentCancelParams, PaymentIntentCreateParams, PaymentIntentListParams

_CREATED_BEFORE_SEND_BY = timedelta(hours=1)  # with room for clocks that disagree
_CREATED_AFTER_SEND_BY = timedelta(days=2)  # Stripe may create the intent as it repairs a 500
_PAGE_SIZE = 100
_MAY_TAKE_MONEY = ("succeeded", "processing", "requires_action", "requires_capture")


async def charge(client: stripe.StripeClient, order: ChargeOrder) -> ChargeReply:
    amount = stripe_amount(order.amount)
    if amount is None:
        return Declined(None, BAD_AMOUNT)
    params: PaymentIntentCreateParams = {
        "amount": amount,
        "currency": order.amount.currency.lower(),
        "payment_method": order.card_token,
        "confirm": True,
        "off_session": True,
        "metadata": {
            "retoma_charge_id": order.charge_id,
            "retoma_invoice_id": order.invoice_id,
            "retoma_organization_id": order.organization_id,
            **order.debt.metadata(),
        },
    }
    if order.customer_reference:
        params["customer"] = order.customer_reference
    try:
        created = await client.v1.payment_intents.create_async(params, {"idempotency_key": order.charge_id})
    except stripe.StripeError as failure:
        intent = error_body(failure).payment_intent
        if intent and intent.status in _MAY_TAKE_MONEY:
            return await _conclude(client, intent)
        return read_failed_charge(failure)
    return await _conclude(client, Intent.model_validate(created))


async def look_up(client: stripe.StripeClient, order: ChargeOrder) -> LookUpReply:
    if order.reference is None:
        intent = await _find(client, order)
        return await _conclude(client, intent) if intent else NotFound()
    intent = Intent.model_validate(await client.v1.payment_intents.retrieve_async(order.reference))
    if intent.tags.retoma_charge_id != order.charge_id:
        return Unknown(f"Stripe's payment {intent.id} is not marked as this charge.")
    return await _conclude(client, intent)


async def _find(client: stripe.StripeClient, order: ChargeOrder) -> Intent | None:
    """List, because Stripe's search lags and an empty result from it proves nothing."""
    params: PaymentIntentListParams = {
        "limit": _PAGE_SIZE,
        "created": {
            "gte": int((order.send_by - _CREATED_BEFORE_SEND_BY).timestamp()),
            "lte": int((order.send_by + _CREATED_AFTER_SEND_BY).timestamp()),
        },
    }
    if order.customer_reference:
        params["customer"] = order.customer_reference
    while True:
        page = IntentPage.model_validate(await client.v1.payment_intents.list_async(params))
        match = next((intent for intent in page.data if intent.tags.retoma_charge_id == order.charge_id), None)
        if match or not (page.has_more and page.data):
            return match
        params["starting_after"] = page.data[-1].id


async def _conclude(client: stripe.StripeClient, intent: Intent) -> Approved | Declined | Unknown:
    """An intent that waits for someone could still succeed, so it has failed only once Stripe has cancelled it."""
    cancellation = _cancellation(intent)
    if cancellation is None:
        return _outcome(intent)
    try:
        cancelled = await client.v1.payment_intents.cancel_async(intent.id, cancellation)
        return _outcome(Intent.model_validate(cancelled))
    except FAILURES as failure:
        return Unknown(f"The unfinished payment could not be cancelled. {describe(failure)}", intent.id)


def _cancellation(intent: Intent) -> PaymentIntentCancelParams | None:
    """The reason given here is how `_why_cancelled` later tells a bank's challenge from a charge never tried."""
    if intent.status == "requires_action":
        return {}
    if intent.status in ("requires_confirmation", "requires_payment_method") and not intent.last_payment_error:
        return {"cancellation_reason": "abandoned"}
    return None


def _outcome(intent: Intent) -> Approved | Declined | Unknown:
    if intent.status == "succeeded":
        return Approved(intent.id)
    if intent.status in ("requires_payment_method", "canceled") and intent.last_payment_error:
        return Declined(intent.id, raw_decline(intent.last_payment_error))
    if intent.status == "canceled":
        return Declined(intent.id, RawDecline(_why_cancelled(intent)))
    return Unknown(f"Stripe reports the payment as {intent.status}.", intent.id)


def _why_cancelled(intent: Intent) -> str:
    if intent.latest_charge:
        return "generic_decline"
    return CONNECTION_ERROR if intent.cancellation_reason else "authentication_required"
