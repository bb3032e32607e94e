"""Retoma's orders by their code, for restore detection. A list page costs one request."""

from datetime import datetime
from urllib.parse import quote

from retoma.gateways.attempts import AttemptPage, GatewayAttempt, get_oldest_if_descending, is_attempt_id
from retoma.gateways.pagarme.client import Client, Failure
from retoma.gateways.pagarme.objects import Page
from retoma.gateways.pagarme.payments import ENDED, ListedOrder, fetch_orders


async def list_attempts(client: Client, since: datetime, cursor: str | None) -> AttemptPage:
    """Pagar.me documents no sort order, so it is inferred from each page. A time without a zone is not trusted."""
    orders, next_cursor = await fetch_orders(client, since, cursor)
    times = [order.created_at for order in orders]
    oldest_at = get_oldest_if_descending(times) if all(time.tzinfo for time in times) else None
    return AttemptPage([_to_attempt(order) for order in orders if is_attempt_id(order.code)], next_cursor, oldest_at)


async def find_attempt(client: Client, attempt_id: str, order_id: str | None) -> GatewayAttempt | None:
    if order_id is None:
        page = await client.get(Page[ListedOrder], "orders", code=attempt_id)
        if (order_id := next((order.id for order in page.data if order.code == attempt_id), None)) is None:
            return None
    attempt = _to_attempt(await client.get(ListedOrder, f"orders/{quote(order_id, safe='')}"))
    if attempt.organization_id is None:
        raise Failure(f"Pagar.me gives no metadata for the order {order_id}.")
    return attempt


def _to_attempt(order: ListedOrder) -> GatewayAttempt:
    organization_id = order.metadata.retoma_organization_id if order.metadata else None
    ended = [charge.status in ENDED and not charge.was_paid for charge in order.charges or ()]
    has_failed = all(ended) if ended else order.status in ENDED
    return GatewayAttempt(order.code or "", order.id, organization_id, has_failed)
