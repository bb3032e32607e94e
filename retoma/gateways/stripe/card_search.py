"""Finds the card of a subscription that is being imported, and changes nothing at Stripe."""

import re
from collections.abc import Collection
from typing import Any

import stripe

from retoma.gateways.protocol import SavedCard
from retoma.gateways.stripe import cards
from retoma.gateways.stripe.billing_objects import Customer, Subscription
from retoma.gateways.stripe.billing_reports import default_method_id
from retoma.gateways.stripe.export_columns import require_exported_terms
from retoma.gateways.stripe.objects import PaymentMethod
from retoma.rules.refusal import invalid

_CUSTOMER_ID = re.compile(r"cus_\w{1,250}", re.ASCII)


async def find_card(
    client: stripe.StripeClient,
    token: str | None,
    customer_reference: str | None,
    subscription_reference: str,
    missing_columns: Collection[str],
) -> SavedCard | None:
    with cards.refusing_bad_cards():
        if token is None or (missing_columns and customer_reference):
            default_token = await _default_token(client, customer_reference, subscription_reference, missing_columns)
            token = token or default_token
        if token is None:
            return None
        method = PaymentMethod.model_validate(await client.v1.payment_methods.retrieve_async(cards.checked(token)))
    if method.customer is None:
        raise invalid("token", "The card belongs to no Stripe customer, so it cannot be charged again.")
    return SavedCard(cards.details_of(method), method.customer)


async def _default_token(
    client: stripe.StripeClient, customer_id: str | None, subscription_id: str, missing_columns: Collection[str]
) -> str | None:
    if customer_id is None or not _CUSTOMER_ID.fullmatch(customer_id):
        raise invalid("token", "Finding the card needs the id of a Stripe customer, such as cus_1Abc.")
    found = (await client.v1.customers.retrieve_async(customer_id, {"expand": ["subscriptions"]})).to_dict()
    customer = Customer.model_validate(found)
    current = found.get("subscriptions") or {"data": []}
    subscription = next((each for each in current["data"] if each["id"] == subscription_id), None)
    if (subscription := subscription or await _fetch_subscription(client, subscription_id)) is None:
        return default_method_id(None, customer)
    require_exported_terms(subscription, found, missing_columns)
    return default_method_id(Subscription.model_validate(subscription), customer)


async def _fetch_subscription(client: stripe.StripeClient, subscription_id: str) -> dict[str, Any] | None:
    """A customer's list is truncated, and omits a subscription that was canceled after the export."""
    try:
        return (await client.v1.subscriptions.retrieve_async(subscription_id)).to_dict()
    except stripe.InvalidRequestError as error:
        if error.code == "resource_missing":
            return None
        raise
