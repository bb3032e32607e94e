"""The gateway protocol over one Pagar.me account, with Pix and browser tokens."""

import asyncio
from collections.abc import Awaitable, Mapping
from datetime import datetime, timedelta

import httpx

from retoma.gateways.abilities import Payer, PixOffer, PixOrder, PixReply
from retoma.gateways.attempts import AttemptPage, GatewayAttempt
from retoma.gateways.history import PaymentPage
from retoma.gateways.pagarme import attempts, cards, charges, payments, pix, webhooks
from retoma.gateways.pagarme.client import API_URL, Client, Failure
from retoma.gateways.pagarme.objects import Order, Page
from retoma.gateways.protocol import (
    CardPage,
    CardPageOrder,
    ChargeOrder,
    ChargeReply,
    Fault,
    Hint,
    LookUpReply,
    SavedCard,
)
from retoma.rates import LocalRates, Rates
from retoma.rules.refusal import ErrorCode, Refusal, invalid
from retoma.rules.states import FaultKind


class PagarmeGateway:
    name = "pagarme"
    # Pagar.me does not say how late an order can appear. This is generous, and still over before the next day's retry.
    not_found_margin: timedelta | None = timedelta(hours=6)

    def __init__(
        self,
        secret_key: str,
        public_key: str,
        webhook_password: str | None = None,
        *,
        offers_pix: bool = True,
        api_url: str | None = None,
        timeout: timedelta = timedelta(seconds=30),
        rates: Rates | None = None,
    ) -> None:
        api_url = (api_url or API_URL).rstrip("/")
        self.timeout = timeout
        # The test mode allows 10 requests a second in all.
        self.charges_per_second: float | None = 5 if secret_key.startswith("sk_test_") else 10
        self.offers_pix = offers_pix
        self.tokens_url = str(httpx.URL(f"{api_url}/tokens", params={"appId": public_key}))
        self._webhook_password = webhook_password
        self._client = Client(secret_key, api_url, timeout, rates or LocalRates())

    async def charge(self, order: ChargeOrder) -> ChargeReply:
        return await charges.charge(self._client, order)

    async def look_up(self, order: ChargeOrder) -> LookUpReply:
        return await charges.look_up(self._client, order)

    async def list_payments(self, organization_id: str, since: datetime, cursor: str | None) -> PaymentPage:
        return await self._or_refuse(payments.list_page(self._client, organization_id, since, cursor))

    async def list_attempts(self, since: datetime, cursor: str | None) -> AttemptPage | Fault:
        return await _catch_fault(attempts.list_attempts(self._client, since, cursor))

    async def find_attempt(self, attempt_id: str, reference: str | None) -> GatewayAttempt | Fault | None:
        return await _catch_fault(attempts.find_attempt(self._client, attempt_id, reference))

    async def check(self) -> Fault | None:
        try:
            await self._client.get(Page[Order], "orders", size=1)
        except Failure as failure:
            return failure.fault or Fault(FaultKind.UNREACHABLE, failure.detail)
        return None

    async def check_charging(self, *, through_invoice: bool = False) -> Fault | None:
        try:
            await self._client.send(Order, "POST", "orders", {})
        except Failure as failure:
            return failure.fault
        return None

    async def read_card(self, token: str, customer_id: str, customer_reference: str | None) -> SavedCard:
        return await self._or_refuse(cards.read_card(self._client, token, customer_reference))

    async def exchange_token(self, token: str, payer: Payer) -> SavedCard:
        return await self._or_refuse(cards.exchange_token(self._client, token, payer))

    async def create_pix(self, order: PixOrder, payer: Payer, lifetime: timedelta) -> PixOffer:
        return await self._or_refuse(pix.create(self._client, order, payer, lifetime))

    async def read_pix(self, order: PixOrder) -> PixReply:
        return await pix.read(self._client, order)

    async def open_card_page(self, order: CardPageOrder) -> CardPage:
        raise invalid(None, "With Pagar.me the card is typed on Retoma's page.")

    async def card_from_page(self, reference: str) -> SavedCard | None:
        return None

    def card_page_origins(self) -> tuple[str, ...]:
        return ()

    def read_webhook(self, body: bytes, headers: Mapping[str, str]) -> Hint | None:
        return webhooks.read_webhook(body, headers, self._webhook_password)

    async def close(self) -> None:
        await self._client.close()

    async def _or_refuse[T](self, requests: Awaitable[T]) -> T:
        """Someone is waiting, so all the requests share one deadline."""
        try:
            async with asyncio.timeout(self.timeout.total_seconds()):
                return await requests
        except TimeoutError:
            raise Refusal(ErrorCode.GATEWAY_UNAVAILABLE, "Pagar.me did not answer in time.") from None
        except Failure as failure:
            raise Refusal(ErrorCode.GATEWAY_UNAVAILABLE, failure.detail) from None


async def _catch_fault[T](requests: Awaitable[T]) -> T | Fault:
    try:
        return await requests
    except Failure as failure:
        return failure.fault or Fault(FaultKind.UNREACHABLE, failure.detail)
