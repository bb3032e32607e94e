"""A merchant, as the tests see one. It speaks only GraphQL.

invoice = await shop.renew("49.90", card="insufficient_funds,approved")
await shop.days_pass(1)
assert await invoice.status() == "PAID"
assert await invoice.captures() == ["49.90"]

Any other field is within reach, with the types of its arguments taken from the schema:

await shop.query("invoices", "totalCount", filter={"status": "OPEN"})
await shop.mutate("invoiceVoid", "invoice { status }", id=invoice.id)  # asserts that it was not refused
await shop.attempt("invoiceVoid", id=invoice.id)  # the payload, with its `errors`
"""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import count

import httpx
import orjson
from graphql import GraphQLSchema, build_client_schema, get_introspection_query

START = datetime(2026, 10, 1, 12, tzinfo=UTC)
ERRORS = "errors { code message field declineCode }"
CHARGE = "id status origin amount { amount currency } createdAt declineCode"
RECOVERY = "status startedAt endsAt policyVersion"

_customer_numbers = count(1)


def instant(moment: datetime | str | None) -> datetime | None:
    return datetime.fromisoformat(moment) if isinstance(moment, str) else moment


class Shop:
    _schema: GraphQLSchema | None = None

    def __init__(self, client: httpx.AsyncClient, organization_id: str, api_key: str) -> None:
        self.client = client
        self.id = organization_id
        self.api_key = api_key

    async def post(self, document: str, /, **variables) -> httpx.Response:
        body = orjson.dumps({"query": document, "variables": variables}, default=str)
        headers = {"Authorization": f"Bearer {self.api_key}", "Content-Type": "application/json"}
        return await self.client.post("/graphql", content=body, headers=headers)

    async def graphql(self, document: str, /, **variables) -> dict:
        """The answer's `data`. Use `post` where top-level errors are expected."""
        response = await self.post(document, **variables)
        assert response.status_code == 200, response.text
        assert "errors" not in response.json(), response.json()["errors"]
        return response.json()["data"]

    async def query(self, field: str, selection: str = "", /, **arguments):
        return await self._ask("query", field, selection, arguments)

    async def attempt(self, mutation: str, selection: str = "", /, **arguments) -> dict:
        return await self._ask("mutation", mutation, f"{selection} {ERRORS}", arguments)

    async def mutate(self, mutation: str, selection: str = "", /, **arguments) -> dict:
        payload = await self.attempt(mutation, selection, **arguments)
        assert payload["errors"] == [], payload["errors"]
        return payload

    async def all(self, connection: str, selection: str, /, **arguments) -> list[dict]:
        """The nodes of every page."""
        nodes, page = [], f"nodes {{ {selection} }} pageInfo {{ hasNextPage endCursor }}"
        while True:
            found = await self.query(connection, page, **arguments)
            nodes += found["nodes"]
            if not found["pageInfo"]["hasNextPage"]:
                return nodes
            arguments["after"] = found["pageInfo"]["endCursor"]

    async def _ask(self, operation: str, field: str, selection: str, arguments: dict):
        if Shop._schema is None:
            Shop._schema = build_client_schema(await self.graphql(get_introspection_query(descriptions=False)))
        types = getattr(Shop._schema, f"{operation}_type").fields[field].args
        declared = ", ".join(f"${name}: {types[name].type}" for name in arguments)
        passed = ", ".join(f"{name}: ${name}" for name in arguments)
        head = f"{operation}({declared}) {{ {field}({passed})" if arguments else f"{operation} {{ {field}"
        return (await self.graphql(f"{head} {{ {selection} }} }}" if selection else f"{head} }}", **arguments))[field]

    async def now(self) -> datetime:
        return instant((await self.query("organization", "now"))["now"])

    async def advance(self, to: datetime | str, *, outage: bool = False) -> None:
        await self.mutate("clockAdvance", to=to, outage=outage)

    async def days_pass(self, days: float = 0, *, hours: float = 0, outage: bool = False) -> None:
        await self.advance(await self.now() + timedelta(days=days, hours=hours), outage=outage)

    async def policy(self, **settings) -> dict:
        selection = "policy { version retriesEnabled finalAction }"
        return (await self.mutate("recoveryPolicyUpdate", selection, input=settings))["policy"]

    async def customer(self, **fields) -> str:
        fields = {"name": "Ana Souza", "email": f"ana{next(_customer_numbers)}@example.com"} | fields
        return (await self.mutate("customerCreate", "customer { id }", input=fields))["customer"]["id"]

    async def attach(self, customer_id: str, card: str = "approved") -> str:
        """`card` is a sandbox script, or a real gateway's token such as pm_123."""
        token = card if card.startswith(("sandbox:", "pm_", "card_", "tok_")) else f"sandbox:{card}"
        given = {"customerId": customer_id, "token": token}
        return (await self.mutate("paymentMethodAttach", "paymentMethod { id }", input=given))["paymentMethod"]["id"]

    async def subscribe(
        self,
        amount: str = "49.90",
        *,
        card: str | None = "approved",
        currency: str = "BRL",
        interval: str = "MONTH",
        at: datetime | str | None = None,
        customer: str | dict | None = None,
        **fields,
    ) -> Subscription:
        """It first renews at `at`, or in an hour. `customer` is an id, or a new customer's fields."""
        customer_id = customer if isinstance(customer, str) else await self.customer(**customer or {})
        card_id = await self.attach(customer_id, card) if card else None
        given = {
            "customerId": customer_id,
            "price": {"amount": amount, "currency": currency},
            "interval": interval,
            "nextBillingAt": at or await self.now() + timedelta(hours=1),
            "paymentMethodId": card_id,
        } | fields
        created = (await self.mutate("subscriptionCreate", "subscription { id }", input=given))["subscription"]
        return Subscription(self, created["id"], customer_id, given["paymentMethodId"])

    async def renew(self, amount: str = "49.90", **terms) -> Invoice:
        """Subscribe, and move the clock to the first renewal."""
        return await (await self.subscribe(amount, **terms)).renew()

    async def notifications(self, selection: str = "id kind recipient createdAt") -> list[dict]:
        return await self.all("notifications", selection)

    async def emails(self) -> list[str]:
        return [notification["kind"] for notification in await self.notifications("kind")]

    async def events(self) -> list[str]:
        return [event["type"] for event in await self.all("events", "type")]

    async def payloads(self, event_type: str) -> list[dict]:
        return [event["payload"] for event in await self.all("events", "type payload") if event["type"] == event_type]


@dataclass
class Subscription:
    shop: Shop
    id: str
    customer_id: str
    card_id: str | None

    async def get(self, selection: str) -> dict:
        return await self.shop.query("subscription", selection, id=self.id)

    async def status(self) -> str:
        return (await self.get("status"))["status"]

    async def next_billing_at(self) -> datetime | None:
        return instant((await self.get("nextBillingAt"))["nextBillingAt"])

    async def invoices(self) -> list[Invoice]:
        found = await self.shop.all("invoices", "id", filter={"subscriptionId": self.id})
        return [Invoice(self.shop, invoice["id"], self) for invoice in found]

    async def renew(self) -> Invoice:
        """Move the clock to the next renewal, and give the newest invoice."""
        await self.shop.advance(max(await self.next_billing_at(), await self.shop.now()))
        return (await self.invoices())[-1]

    async def update(self, **fields) -> None:
        await self.shop.mutate("subscriptionUpdate", input={"id": self.id, **fields})

    async def change_card(self, card: str = "approved") -> str:
        self.card_id = await self.shop.attach(self.customer_id, card)
        await self.update(paymentMethodId=self.card_id)
        return self.card_id

    async def cancel(self) -> None:
        await self.shop.mutate("subscriptionCancel", id=self.id)

    async def portal_url(self) -> str:
        return (await self.shop.mutate("portalLinkCreate", "url", subscriptionId=self.id))["url"]


@dataclass
class Invoice:
    shop: Shop
    id: str
    subscription: Subscription | None = None

    async def get(self, selection: str) -> dict:
        return await self.shop.query("invoice", selection, id=self.id)

    async def status(self) -> str:
        return (await self.get("status"))["status"]

    async def attempt_count(self) -> int:
        return (await self.get("attemptCount"))["attemptCount"]

    async def next_attempt(self) -> datetime | None:
        return instant((await self.get("nextPaymentAttempt"))["nextPaymentAttempt"])

    async def hosted_url(self) -> str | None:
        return (await self.get("hostedUrl"))["hostedUrl"]

    async def recovery(self) -> dict | None:
        return (await self.get(f"recovery {{ {RECOVERY} }}"))["recovery"]

    async def charges(self) -> list[dict]:
        return (await self.get(f"charges {{ {CHARGE} }}"))["charges"]

    async def charge_times(self) -> list[datetime]:
        return [instant(charge["createdAt"]) for charge in await self.charges()]

    async def charge_days(self) -> list[float]:
        """Days since the first charge."""
        times = await self.charge_times()
        return [(time - times[0]) / timedelta(days=1) for time in times]

    async def captures(self) -> list[str]:
        """What the sandbox gateway really took."""
        return [money["amount"] for money in await self.shop.query("sandboxCaptures", "amount", invoiceId=self.id)]

    async def pay(self, card: str | None = None, **fields) -> dict:
        """The whole payload, since a refusal is often the point. `card` is the script of a new card to pay with."""
        if card is not None:
            customer = (await self.get("customer { id }"))["customer"]
            fields["paymentMethodId"] = await self.shop.attach(customer["id"], card)
        selection = f"invoice {{ status }} charge {{ {CHARGE} }}"
        return await self.shop.attempt("invoicePay", selection, input={"id": self.id, **fields})

    async def void(self) -> None:
        await self.shop.mutate("invoiceVoid", id=self.id)
