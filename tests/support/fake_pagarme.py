"""An HTTP imitation of Pagar.me's API v5, written from its documentation and SDK, on a free loopback port.

    async with fake_pagarme() as pagarme:
        gateway = PagarmeGateway(pagarme.secret_key, pagarme.public_key, api_url=pagarme.url)
        customer = pagarme.add_customer()
        token = pagarme.add_card(customer, "51", "error_charged")

Each charge meets its card's next outcome, and the last one repeats:

    approved
    processing                    unfinished until `finish`
    error_charged, error_lost     a 500, with or without a capture
    error_late                    a 500 with no trace until `complete_late_charges`
    dropped_charged               the connection breaks after a capture
    held                          sets `holding`, and is approved once `release` is set; a resend meanwhile gets 409
    anything else                 an ABECS code, or a dict of the failed transaction's fields

Its awkward ways: a decline is HTTP 200; so is an order that fails for want of a phone or a billing address; a known
idempotency key returns the first order whatever the body, and expires; `code` is not unique; lists come two to a page,
without transactions; a token lasts 60 seconds and one use; creating a customer overwrites the one with that e-mail, and
an update clears what it leaves out; cancelling a paid Pix refunds it. `age` moves its clock. A request with a field
that the API does not have gets a 422, and fails the `async with` block.
"""

import asyncio
import json
import time
from base64 import b64encode
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from secrets import token_hex
from typing import NamedTuple

import httpx
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from tests.support.http import listen, serve

APPROVES = "4000000000000010"
DECLINES = "4000000000000028"
UNVERIFIED = "4000000000000002"  # is tokenized, and then fails the check as it is saved
NUMBERS = {APPROVES: "approved", DECLINES: "51", UNVERIFIED: None}
CPF = "52998224725"
PHONES = {"mobile_phone": {"country_code": "55", "area_code": "11", "number": "912345678"}}

_PAGE_SIZE = 2
_KEY_SECONDS, _TOKEN_SECONDS = 300, 60
_ADDRESS = "line_1 line_2 zip_code city state country"
_FIELDS = {
    "order": "code customer_id closed items payments metadata",
    "items": "amount quantity code description",
    "payments": "payment_method credit_card pix",
    "credit_card": "card_id installments operation_type auto_recovery recurrence_cycle recurrence_model payment_origin",
    "payment_origin": "charge_id brand_id",
    "pix": "expires_in",
    "customer": "name email code document document_type type gender birthdate phones address metadata",
    "address": _ADDRESS,
    "billing_address": _ADDRESS,
    "wallet": "token billing_address",
    "token": "type card",
    "card": "number holder_name exp_month exp_year cvv",
}


class Capture(NamedTuple):
    amount: int
    method: str  # credit_card or pix
    code: str


class Call(NamedTuple):
    method: str
    path: str
    body: dict | None
    idempotency_key: str | None


class _Error(Exception):
    def __init__(self, status, message, errors=None):
        self.status, self.body = status, {"message": message, "errors": errors}


class _Dropped(Exception):
    pass


class FakePagarme:
    secret_key = "sk_test_fakepagarme"  # assign another to revoke this one
    public_key = "pk_test_fakepagarme"
    webhook_password = "a-password-for-the-fake"
    read_only: tuple[str, ...] = ()  # what the key may not write, such as "orders"

    def __init__(self, origin: str) -> None:
        self.url = f"{origin}/core/v5"
        self.captures: list[Capture] = []
        self.calls: list[Call] = []
        self.misfits: list[str] = []
        self.customers, self.cards, self.orders, self.charges = {}, {}, {}, {}
        self.saved_as = {}  # by customer and number, a card that saving that number gives again
        self.holding, self.release = asyncio.Event(), asyncio.Event()
        self._scripts, self._tokens, self._keys = {}, {}, {}
        self._events, self._late, self._failures = [], [], []
        self._aged = 0

    @property
    def keys(self) -> dict:
        """For `gatewayConnect`."""
        return {"secretKey": self.secret_key, "publicKey": self.public_key, "webhookPassword": self.webhook_password}

    def add_customer(self, **fields) -> str:
        usual = {"name": "Subscriber", "email": f"{token_hex(4)}@example.com", "document": CPF, "phones": PHONES}
        return _store(self.customers, "cus", usual | fields)["id"]

    def add_card(self, customer: str, *outcomes, brand="Visa", last4="0010", has_address=True) -> str:
        fields = {"brand": brand, "last_four_digits": last4, "exp_month": 12, "exp_year": 2040, "status": "active"}
        token = _store(self.cards, "card", fields | {"customer": {"id": customer}})["id"]
        self.cards[token]["billing_address"] = {"country": "BR"} if has_address else None
        self._scripts[token] = list(outcomes or ["approved"])
        return token

    def add_token(self, number: str = APPROVES) -> str:
        card = {"number": number, "holder_name": "A", "exp_month": 12, "exp_year": 2040, "cvv": "123"}
        return self._tokenize({"type": "card", "card": card})["id"]

    def fail_next(self, status: int, *, path: str = "", message="A scripted failure.", errors=None, times=1) -> None:
        """Answer the next request whose path contains `path` with this error."""
        self._failures += [(path, _Error(status, message, errors))] * times

    def age(self, seconds: float) -> None:
        self._aged += seconds

    def finish(self, charge_id: str, outcome="approved") -> None:
        assert self.charges[charge_id]["status"] == "processing"
        self._apply(self.charges[charge_id], outcome)

    def complete_late_charges(self) -> None:
        while self._late:
            self._apply(self._new_order(self._late.pop())["charges"][0], "approved")

    def pay_pix(self, text: str) -> None:
        """As the payer's bank, given the copy-and-paste code."""
        [charge] = [item for item in self.charges.values() if item["last_transaction"].get("qr_code") == text]
        assert charge["status"] == "pending"
        assert self._now() < charge["last_transaction"]["expires"], "The code has expired."
        self._apply(charge, "approved")

    def take_webhooks(self) -> list[tuple[bytes, dict[str, str]]]:
        events, self._events = self._events, []
        return [(event, {"Authorization": _basic("retoma", self.webhook_password)}) for event in events]

    async def deliver_webhooks(self, url: str) -> list[int]:
        async with httpx.AsyncClient(trust_env=False, timeout=30) as client:
            return [(await client.post(url, content=b, headers=h)).status_code for b, h in self.take_webhooks()]

    def app(self) -> Starlette:
        api = [
            ("POST", "tokens", "token", self._tokenize),
            ("GET", "customers", None, lambda query: _page(self.customers, query, "email")),
            ("POST", "customers", "customer", self._create_customer),
            ("GET", "customers/{id}", None, lambda query, id: _one(self.customers, id, "Customer")),
            ("PUT", "customers/{id}", "customer", self._replace_customer),
            ("POST", "customers/{id}/cards", "wallet", self._save_card),
            ("GET", "customers/{id}/cards/{card}", None, lambda query, id, card: self._card(id, card)),
            ("POST", "orders", "order", self._create_order),
            ("GET", "orders", None, self._list_orders),
            ("GET", "orders/{id}", None, lambda query, id: _one(self.orders, id, "Order")),
            ("GET", "charges/{id}", None, lambda query, id: _one(self.charges, id, "Charge")),
            ("DELETE", "charges/{id}", None, self._cancel),
        ]
        routes = [Route(f"/core/v5/{path}", self._endpoint(*rest), methods=[method]) for method, path, *rest in api]
        cors = Middleware(CORSMiddleware, allow_origins=["*"], allow_methods=["POST"], allow_headers=["Content-Type"])
        return Starlette(routes=routes, middleware=[cors])

    def _endpoint(self, shape, handle):
        async def endpoint(request):
            body = await request.json() if shape else None
            path, key = request.url.path.removeprefix("/core/v5/"), request.headers.get("idempotency-key")
            self.calls.append(Call(request.method, path, body, key))
            try:
                self._admit(request, path)
                self._check(shape, body)
                given = body if shape else dict(request.query_params)
                return JSONResponse(await self._once(key, lambda: handle(given, **request.path_params)))
            except _Error as error:
                return JSONResponse(error.body, error.status)
            except _Dropped:
                return Response(b"{", headers={"Content-Length": "100"})

        return endpoint

    def _admit(self, request, path):
        authorization = request.headers.get("authorization")
        if path == "tokens":
            is_allowed = authorization is None and request.query_params.get("appId") == self.public_key
        else:
            is_allowed = authorization == _basic(self.secret_key, "")
        if not is_allowed:
            raise _Error(401, "Authorization has been denied for this request.")
        if request.method != "GET" and path in self.read_only:
            raise _Error(403, f"The key lacks the permission to write {path}.")
        if failure := next((failure for failure in self._failures if failure[0] in path), None):
            self._failures.remove(failure)
            raise failure[1]

    def _check(self, shape, value):
        if isinstance(value, list):
            for item in value:
                self._check(shape, item)
        elif shape in _FIELDS:
            for name, inner in value.items():
                if name not in _FIELDS[shape].split():
                    self.misfits.append(f"{shape}.{name}")
                    raise _Error(422, "The request is invalid.", {f"{shape}.{name}": ["Unknown field."]})
                if isinstance(inner, dict | list):
                    self._check(name, inner)

    async def _once(self, key, work):
        until, first = self._keys.get(key, (0, None))
        if self._now() < until:
            if first is None:
                raise _Error(409, "A request with this idempotency key is in progress.")
            return first
        if key:
            self._keys[key] = (self._now() + _KEY_SECONDS, None)
        try:
            reply = await reply if asyncio.iscoroutine(reply := work()) else reply
        except BaseException:
            self._keys.pop(key, None)  # so that a resend after a 500 charges again
            raise
        if key:
            self._keys[key] = (self._now() + _KEY_SECONDS, reply)
        return reply

    def _now(self):
        return time.monotonic() + self._aged

    def _tokenize(self, body):
        card = body["card"]
        if card["number"] not in NUMBERS or not 1 <= int(card["exp_month"]) <= 12 or not card["holder_name"]:
            raise _Error(422, "The request is invalid.", {"request.card": ["The card is not valid."]})
        return {"id": _store(self._tokens, "token", card | {"until": self._now() + _TOKEN_SECONDS})["id"]}

    def _create_customer(self, body):
        if len(body["name"]) > 64:
            raise _Error(422, "The request is invalid.", {"customer.name": ["The maximum length is 64."]})
        same = next((item for item in self.customers.values() if item["email"] == body["email"]), None)
        return self._replace_customer(body, same["id"]) if same else _store(self.customers, "cus", body)

    def _replace_customer(self, body, id):
        self.customers[id] = {"id": _one(self.customers, id, "Customer")["id"], **body}
        return self.customers[id]

    def _card(self, customer, card):
        _one(self.customers, customer, "Customer")
        if _one(self.cards, card, "Card")["customer"]["id"] != customer:
            raise _Error(404, "Card not found.")
        return self.cards[card]

    def _save_card(self, body, id):
        _one(self.customers, id, "Customer")
        typed = self._tokens.pop(body["token"], None)
        if typed is None or self._now() > typed["until"]:
            raise _Error(404, "Token not found.")
        if (outcome := NUMBERS[typed["number"]]) is None:
            raise _Error(412, "Could not create credit card. The card verification failed.")
        known = self.saved_as.get((id, typed["number"]))
        card = self.cards[known or self.add_card(id, outcome, last4=typed["number"][-4:])]
        card.update(exp_month=typed["exp_month"], exp_year=typed["exp_year"])
        card["billing_address"] = body.get("billing_address")
        return card

    def _list_orders(self, query):
        since = query.get("created_since", "")
        page = _page({id: order for id, order in self.orders.items() if order["created_at"] >= since}, query, "code")
        page["data"] = [
            order | {"charges": [charge | {"last_transaction": None} for charge in order["charges"]]}
            for order in page["data"]
        ]
        for order in page["data"][1:]:
            order["metadata"] = None  # a list may or may not give it
        return page

    async def _create_order(self, body):
        if not body:
            raise _Error(422, "The request is invalid.", {"order.items": ["The items field is required."]})
        customer, [payment] = _one(self.customers, body["customer_id"], "Customer"), body["payments"]
        card = payment.get("credit_card") and self._card(customer["id"], payment["credit_card"]["card_id"])
        if not customer.get("phones"):
            return self._fail_order(body, "412", "At least one customer phone is required.")
        if not customer.get("document"):
            return self._fail_order(body, "400", "The customer Document is required.")
        if card is None:
            order = self._new_order(body)
            text = f"00020101021226820014br.gov.bcb.pix2560pix.example.com/qr/v2/{token_hex(16)}5204000053039865802BR"
            expires = self._now() + payment["pix"]["expires_in"]
            transaction = {"status": "waiting_payment", "qr_code": text, "expires": expires}
            order["charges"][0].update(status="pending", last_transaction=transaction)
            return order
        if not card["billing_address"]:
            return self._fail_order(body, "400", 'validation_error | billing | "value" is required')
        script = self._scripts[card["id"]]
        return await self._charge_card(body, script.pop(0) if len(script) > 1 else script[0])

    async def _charge_card(self, body, outcome):
        if outcome == "held":
            self.holding.set()
            await self.release.wait()
        if outcome == "error_late":
            self._late.append(body)
        if outcome in ("error_lost", "error_late"):
            raise _Error(500, "An error has occurred.")
        order = self._new_order(body)
        if outcome != "processing":
            is_charged = outcome in ("held", "error_charged", "dropped_charged")
            self._apply(order["charges"][0], "approved" if is_charged else outcome)
        if outcome == "error_charged":
            raise _Error(500, "An error has occurred.")
        if outcome == "dropped_charged":
            raise _Dropped
        return order

    def _fail_order(self, body, code, message):
        order = self._new_order(body)
        response = {"code": code, "errors": [{"message": message}]}
        self._apply(order["charges"][0], {"status": "failed", "gateway_response": response})
        return order

    def _new_order(self, body):
        amount = sum(item["amount"] * item["quantity"] for item in body["items"])
        fields = {"code": body["code"], "amount": amount, "payment_method": body["payments"][0]["payment_method"]}
        charge = _store(self.charges, "ch", fields | {"status": "processing", "last_transaction": {}})
        told = {"code": body["code"], "metadata": body.get("metadata"), "created_at": f"{datetime.now(UTC):%FT%TZ}"}
        customer = {"id": body["customer_id"], "email": self.customers[body["customer_id"]]["email"]}
        return _store(self.orders, "or", told | {"amount": amount, "customer": customer, "charges": [charge]})

    def _apply(self, charge, outcome):
        if outcome == "approved":
            charge.update(status="paid", paid_at="2026-10-01T12:00:00Z")
            is_pix = charge["payment_method"] == "pix"
            charge["last_transaction"] |= {"status": "paid" if is_pix else "captured", "acquirer_return_code": "0000"}
            self.captures.append(Capture(charge["amount"], charge["payment_method"], charge["code"]))
        else:
            declined = {"status": "not_authorized", "acquirer_return_code": outcome}
            charge.update(status="failed", last_transaction=outcome if isinstance(outcome, dict) else declined)
        kind = "charge.paid" if outcome == "approved" else "charge.payment_failed"
        self._events.append(json.dumps({"id": f"hook_{token_hex(8)}", "type": kind, "data": charge}).encode())

    def _cancel(self, query, id):
        charge = _one(self.charges, id, "Charge")
        self.captures = [capture for capture in self.captures if capture.code != charge["code"]]
        charge["status"] = "canceled"
        return charge


def _basic(user, password):
    return "Basic " + b64encode(f"{user}:{password}".encode()).decode()


def _store(table, prefix, fields):
    record = {"id": f"{prefix}_{token_hex(8)}", **fields}
    table[record["id"]] = record
    return record


def _one(table, id, name):
    if id not in table:
        raise _Error(404, f"{name} not found.")
    return table[id]


def _page(table, query, column):
    found = [item for item in reversed(table.values()) if query.get(column) in (None, item[column])]
    number, size = int(query.get("page", 1)), min(int(query.get("size", 10)), _PAGE_SIZE)
    paging = {"total": len(found)} | ({"next": f"?page={number + 1}"} if number * size < len(found) else {})
    return {"data": found[(number - 1) * size : number * size], "paging": paging}


@asynccontextmanager
async def fake_pagarme() -> AsyncIterator[FakePagarme]:
    listener, origin = listen()
    fake = FakePagarme(origin)
    async with serve(fake.app(), listener):
        try:
            yield fake
        finally:
            fake.release.set()
    assert fake.misfits == []
