"""The gateway protocol over one Stripe account. Every call has a deadline, and none is retried."""

import asyncio
import logging
import re
from collections.abc import Awaitable, Mapping
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, cast

import httpx
import stripe

from retoma.gateways.attempts import AttemptPage, GatewayAttempt
from retoma.gateways.history import PaymentPage
from retoma.gateways.protocol import (
    CardPage,
    CardPageOrder,
    ChargeOrder,
    ChargeReply,
    Fault,
    Hint,
    LookUpReply,
    SavedCard,
    Unknown,
)
from retoma.gateways.stripe import card_search, cards, charges, payments, webhooks
from retoma.gateways.stripe.billing import StripeBilling
from retoma.gateways.stripe.failures import FAILURES, describe, fault_of
from retoma.gateways.stripe.objects import IntentPage
from retoma.rules.refusal import ErrorCode, Refusal
from retoma.rules.states import FaultKind

if TYPE_CHECKING:
    from stripe.params import PaymentIntentCreateParams


_CHECKOUT_ORIGIN = "https://checkout.stripe.com"
_NO_SUCH_INVOICE = "in_retoma_permission_check"
_SECRET_KEY = re.compile(r"[sr]k_\w+", re.ASCII)
_NOT_A_KEY = Fault(FaultKind.UNAUTHORIZED, "A Stripe secret key begins with sk_ or rk_, and has no spaces.")

# Below WARNING the SDK logs whole replies, with their client secrets, and messages that quote the key.
logging.getLogger("stripe").setLevel(logging.WARNING)
stripe.enable_telemetry = False


class StripeGateway:
    name = "stripe"
    # Stripe may complete a charge that it answered with a 500, and sets no limit. This is how long it keeps that 500.
    not_found_margin: timedelta | None = timedelta(hours=24)

    def __init__(
        self,
        secret_key: str,
        webhook_secret: str | None,
        api_url: str | None,
        timeout: timedelta = timedelta(seconds=30),
    ) -> None:
        self.timeout = timeout
        # Stripe allows 25 requests a second to one endpoint, and in test mode 25 in all.
        self.charges_per_second: float | None = 20 if secret_key.startswith(("sk_live_", "rk_live_")) else 10
        self._key_fault = None if _SECRET_KEY.fullmatch(secret_key) else _NOT_A_KEY
        self._webhook_secret = webhook_secret
        self._api_url = api_url
        # Connecting gives up before the call's deadline, since only its own error proves that nothing was sent.
        seconds = timeout.total_seconds()
        self._http = stripe.HTTPXClient(timeout=httpx.Timeout(seconds, connect=seconds / 3, pool=seconds / 3))
        self._client = stripe.StripeClient(
            secret_key,
            base_addresses={"api": api_url.rstrip("/")} if api_url else None,
            max_network_retries=0,
            http_client=self._http,
        )
        self.billing = StripeBilling(self._client, timeout)

    async def charge(self, order: ChargeOrder) -> ChargeReply:
        if self._key_fault:
            return self._key_fault
        try:
            return await self._in_time(charges.charge(self._client, order))
        except FAILURES as failure:
            return Unknown(describe(failure))

    async def look_up(self, order: ChargeOrder) -> LookUpReply:
        try:
            return await self._in_time(charges.look_up(self._client, order))
        except FAILURES as failure:
            return Unknown(describe(failure), order.reference)

    async def list_payments(self, organization_id: str, since: datetime, cursor: str | None) -> PaymentPage:
        return await self._or_refuse(payments.list_page(self._client, organization_id, since, cursor))

    async def list_attempts(self, since: datetime, cursor: str | None) -> AttemptPage | Fault:
        return self._key_fault or await self._catch_fault(payments.list_attempts(self._client, since, cursor))

    async def find_attempt(self, attempt_id: str, reference: str | None) -> GatewayAttempt | Fault | None:
        if reference is None:
            return None
        return self._key_fault or await self._catch_fault(payments.find_attempt(self._client, reference))

    async def check(self) -> Fault | None:
        if self._key_fault:
            return self._key_fault
        try:
            IntentPage.model_validate(await self._in_time(self._client.v1.payment_intents.list_async({"limit": 1})))
        except FAILURES as failure:
            return fault_of(failure) or Fault(FaultKind.UNREACHABLE, describe(failure))
        return None

    async def check_charging(self, *, through_invoice: bool = False) -> Fault | None:
        """Stripe looks at a key's permissions before it looks at the parameters, or for the object."""
        api = self._client.v1
        try:
            if through_invoice:
                await self._in_time(api.invoices.pay_async(_NO_SUCH_INVOICE))
            else:
                await self._in_time(api.payment_intents.create_async(cast("PaymentIntentCreateParams", {})))
        except FAILURES as failure:
            return fault_of(failure)
        return None

    async def read_card(self, token: str, customer_id: str, customer_reference: str | None) -> SavedCard:
        return await self._or_refuse(cards.read_card(self._client, token, customer_id, customer_reference))

    async def find_card(
        self, token: str | None, customer_reference: str | None, subscription: str, missing_columns: tuple[str, ...]
    ) -> SavedCard | None:
        search = card_search.find_card(self._client, token, customer_reference, subscription, missing_columns)
        return await self._or_refuse(search)

    async def open_card_page(self, order: CardPageOrder) -> CardPage:
        return await self._or_refuse(cards.open_page(self._client, order))

    async def card_from_page(self, reference: str) -> SavedCard | None:
        return await self._or_refuse(cards.card_from_page(self._client, reference))

    def card_page_origins(self) -> tuple[str, ...]:
        if not self._api_url:
            return (_CHECKOUT_ORIGIN,)
        url = httpx.URL(self._api_url)
        return (_CHECKOUT_ORIGIN, f"{url.scheme}://{url.netloc.decode()}")

    def read_webhook(self, body: bytes, headers: Mapping[str, str]) -> Hint | None:
        return webhooks.read_webhook(body, headers, self._webhook_secret)

    async def close(self) -> None:
        await self._http.close_async()  # type: ignore[no-untyped-call]

    async def _in_time[T](self, call: Awaitable[T]) -> T:
        async with asyncio.timeout(self.timeout.total_seconds()):
            return await call

    async def _catch_fault[T](self, call: Awaitable[T]) -> T | Fault:
        try:
            return await self._in_time(call)
        except FAILURES as failure:
            return fault_of(failure) or Fault(FaultKind.UNREACHABLE, describe(failure))

    async def _or_refuse[T](self, call: Awaitable[T]) -> T:
        try:
            return await self._in_time(call)
        except FAILURES as failure:
            raise Refusal(ErrorCode.GATEWAY_UNAVAILABLE, describe(failure)) from None
