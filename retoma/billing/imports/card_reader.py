"""Asks the organization's gateway about each row's card, well within its rate limit."""

import asyncio

from retoma.billing.imports.entries import Entry
from retoma.gateways.abilities import CardFinder
from retoma.gateways.protocol import SavedCard
from retoma.gateways.registry import Line
from retoma.rules.refusal import ErrorCode, Refusal, invalid

# Without Redis the command line and the server keep separate paces, and the server's charges come first.
SHARE_OF_RATE = 0.25
CONCURRENT_CALLS = 20
RETRY_SECONDS = (1, 4, 15)


class CardReader:
    def __init__(self, line: Line, *, finds_default_cards: bool, missing_columns: tuple[str, ...]) -> None:
        self.gateway = line.gateway
        self.finder = line.gateway if isinstance(line.gateway, CardFinder) else None
        self.finds_default_cards = finds_default_cards
        self.missing_columns = missing_columns
        self.pace = line.pace
        self.rate = line.gateway.charges_per_second

    async def read(self, entries: list[Entry]) -> list[Refusal | None]:
        """Set each entry's card, or say why not. Raises if the gateway, not a card, is at fault."""
        if self.rate is None:
            return [await self._read(entry) for entry in entries]
        gap = 1 / (self.rate * SHARE_OF_RATE)
        calls = [asyncio.create_task(self._read(entry, turn * gap)) for turn, entry in enumerate(entries, 1)]
        try:
            return await asyncio.gather(*calls)
        finally:
            for call in calls:
                call.cancel()

    async def _read(self, entry: Entry, delay_seconds: float = 0) -> Refusal | None:
        if delay_seconds:
            await asyncio.sleep(delay_seconds)
        waits = iter(RETRY_SECONDS)
        while True:
            try:
                entry.card = await self._ask(entry)
                return _adopt_owner(entry)
            except Refusal as refusal:
                if refusal.code is ErrorCode.INVALID:
                    return invalid("card_token" if entry.token else "gateway_customer_id", refusal.message)
                if (seconds := next(waits, None)) is None:
                    message = f"The card of line {entry.line} could not be read, so nothing was imported."
                    raise Refusal(refusal.code, f"{message} {refusal.message}") from None
            await asyncio.sleep(seconds)

    async def _ask(self, entry: Entry) -> SavedCard | None:
        gateway, token, reference = self.gateway, entry.token, entry.customer.gateway_customer_id
        if token is None and not self.finds_default_cards:
            return None
        if self.pace is not None:
            await self.pace.wait_turn(urgent=False)
        if self.finder is not None:
            missing_columns = self.missing_columns if entry.subscription.next_renewal_at else ()
            return await self.finder.find_card(token, reference, entry.external_id, missing_columns)
        return None if token is None else await gateway.read_card(token, entry.customer.id, reference)


def _adopt_owner(entry: Entry) -> Refusal | None:
    customer, owner = entry.customer, entry.card.customer_reference if entry.card else None
    if owner and customer.gateway_customer_id not in (None, owner):
        return invalid("card_token", "The card belongs to another of the gateway's customers.")
    customer.gateway_customer_id = customer.gateway_customer_id or owner
    return None
