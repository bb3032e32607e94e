"""Listing the orders that Retoma placed. Pagar.me cannot filter a list by metadata, so all are read."""

from datetime import UTC, datetime, timedelta
from urllib.parse import quote

from retoma.gateways.attempts import is_attempt_id
from retoma.gateways.history import DebtTags, Payment, PaymentPage
from retoma.gateways.pagarme.client import Client, Failure
from retoma.gateways.pagarme.objects import Coded, Order, Page
from retoma.gateways.pagarme.orders import CURRENCY
from retoma.rules.money import Money

_PAGE_SIZE = 30
ENDED = ("failed", "canceled")
_ZONE_MARGIN = timedelta(hours=3)  # in case the filter is read as Brasília time


class _Payer(Coded):
    email: str | None = None


class ListedOrder(Order):
    status: str | None = None
    amount: int
    created_at: datetime
    customer: _Payer | None = None
    metadata: DebtTags | None = None


async def list_page(client: Client, organization_id: str, since: datetime, cursor: str | None) -> PaymentPage:
    orders, next_cursor = await fetch_orders(client, since, cursor)
    payments = []
    for order in orders:
        if is_attempt_id(order.code):
            payments += await _payments_of(client, order, organization_id)
    return PaymentPage(payments, next_cursor)


async def fetch_orders(client: Client, since: datetime, cursor: str | None) -> tuple[list[ListedOrder], str | None]:
    """Not filtered by status: an order that left the list between two pages would make another be skipped."""
    number, start = int(cursor or 1), f"{since - _ZONE_MARGIN:%Y-%m-%dT%H:%M:%SZ}"
    page = await client.get(Page[ListedOrder], "orders", created_since=start, page=number, size=_PAGE_SIZE)
    return page.data, str(number + 1) if page.data and page.paging and page.paging.next else None


async def _payments_of(client: Client, order: ListedOrder, organization_id: str) -> list[Payment]:
    """An order of Retoma's is never passed over because a list left out what it was for."""
    if not (order.charges and order.metadata and order.metadata.retoma_organization_id):
        order = await client.get(ListedOrder, f"orders/{quote(order.id, safe='')}")
    if (tags := order.metadata) is None or tags.retoma_organization_id is None:
        raise Failure(f"Pagar.me gives no metadata for the order {order.id}.")
    if tags.retoma_organization_id != organization_id:
        return []
    if not order.charges and order.status not in ENDED:
        raise Failure(f"Pagar.me has the order {order.id}, but no charge for it yet.")
    made_at, amount = order.created_at.replace(tzinfo=order.created_at.tzinfo or UTC), Money(order.amount, CURRENCY)
    about = (order.code or "", tags.retoma_invoice_id or "", tags.debt, amount, made_at)
    payer = (order.customer.id, order.customer.email) if order.customer else (None, None)
    return [
        Payment(charge.id, *about, charge.was_paid, *payer)
        for charge in order.charges or ()
        if charge.was_paid or charge.status not in ENDED
    ]
