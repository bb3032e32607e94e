"""What every endpoint of the fake Stripe shares: the key, scripted failures, idempotency, errors and lists."""

import asyncio
import json
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from secrets import token_hex
from types import SimpleNamespace
from typing import NamedTuple, Self

from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from tests.support.http import listen, serve
from tests.support.stripe_forms import misfits, unflatten


class Call(NamedTuple):
    method: str
    path: str
    fields: dict
    idempotency_key: str | None


class StripeError(Exception):
    def __init__(self, status, message, **fields):
        kind = {402: "card_error"}.get(status, "api_error" if status >= 500 else "invalid_request_error")
        self.status, self.body = status, {"error": {"type": kind, "message": message, **fields}}


class Dropped(Exception):
    def __init__(self, intent=None):
        self.intent = intent


class StripeServer:
    secret_key = "sk_test_fakestripe"  # assign another to revoke this one
    read_only: tuple[str, ...] = ()  # what the key may not write, such as "invoices"

    def __init__(self, url: str) -> None:
        self.url = url
        self.calls: list[Call] = []
        self.misfits: list[str] = []
        self.holding, self.release = asyncio.Event(), asyncio.Event()
        self._replies, self._failures = {}, []

    @classmethod
    @asynccontextmanager
    async def running(cls) -> AsyncIterator[Self]:
        listener, url = listen()
        stripe = cls(url)
        async with serve(stripe.app(), listener):
            try:
                yield stripe
            finally:
                stripe.release.set()
        assert not stripe.misfits, stripe.misfits

    def api(self) -> list[tuple]:
        """Each endpoint's method, path, class of parameters and handler."""
        raise NotImplementedError

    def app(self) -> Starlette:
        return Starlette(
            routes=[Route(f"/v1/{path}", self._endpoint(*rest), methods=[verb]) for verb, path, *rest in self.api()]
        )

    def fail_next(self, status: int, *, path: str = "", message: str = "A scripted failure.", **fields) -> None:
        """Answer the next request whose path ends in `path` with this error."""
        self._failures.append((path, StripeError(status, message, **fields)))

    def mend(self) -> None:
        """Forget the failures that are still scripted."""
        self._failures.clear()

    def _endpoint(self, shape, handler):
        async def endpoint(request):
            fields = unflatten((await request.body()).decode() or request.url.query)
            call = Call(request.method, request.url.path, fields, request.headers.get("idempotency-key"))
            self.calls.append(call)
            try:
                self._admit(call, shape, request.headers.get("authorization", "").removeprefix("Bearer "))
                return await self._once(call, lambda: handler(fields, *request.path_params.values()))
            except StripeError as error:
                return JSONResponse(error.body, error.status)
            except Dropped:
                return _hang_up

        return endpoint

    def _admit(self, call, shape, key):
        """What is refused here never reaches the idempotency store."""
        if key != self.secret_key:
            raise StripeError(401, f"Invalid API Key provided: {key}")
        if call.method != "GET" and (resource := call.path.split("/")[2]) in self.read_only:
            raise StripeError(403, f"The key {key} lacks the permission to write {resource}.")
        if failure := next((each for each in self._failures if call.path.endswith(each[0])), None):
            self._failures.remove(failure)
            raise failure[1]
        if not call.fields and shape.__required_keys__:  # on purpose, to learn what the key may do
            raise StripeError(400, "A required parameter is missing.", code="parameter_missing")
        if problems := misfits(call.fields, shape):
            self.misfits += [f"{call.method} {call.path}: {problem}" for problem in problems]
            raise StripeError(400, problems[0])

    async def _once(self, call, run):
        key = call.idempotency_key or token_hex(8)
        if first := self._replies.get(key):
            if first.call != call:
                raise StripeError(400, "The key was first used with other parameters.", type="idempotency_error")
            if first.reply is None:
                raise StripeError(409, "Another request is using this key.", code="idempotency_key_in_use")
            return JSONResponse(json.loads(first.reply.body), first.reply.status_code, {"Idempotent-Replayed": "true"})
        record = self._replies[key] = SimpleNamespace(call=call, reply=None)
        try:
            record.reply = JSONResponse(await run())
        except StripeError as error:
            record.reply = JSONResponse(error.body, error.status)
        except Dropped as dropped:
            record.reply = JSONResponse(dropped.intent)
            if dropped.intent is None:
                del self._replies[key]
            raise
        return record.reply


def newest_first(table, fields):
    """From where the request's cursor points."""
    objects = sorted(table.values(), key=lambda each: each["created"])[::-1]
    if "starting_after" in fields:
        return objects[objects.index(stored(table, fields["starting_after"], "starting_after")) + 1 :]
    return objects


def listed(items, fields=None):
    limit = min(int((fields or {}).get("limit", 10)), 100)
    return {"object": "list", "data": items[:limit], "has_more": len(items) > limit}


def store(table, prefix, kind, fields):
    key = f"{prefix}_{token_hex(8)}"
    table[key] = {"id": key, "object": kind, "created": int(time.time()), **fields}
    return table[key]


def stored(table, key, param=None):
    if key not in table:
        raise StripeError(
            400 if param else 404, f"No such object: '{key}'", code="resource_missing", param=param or "id"
        )
    return table[key]


def retriever(table):
    async def retrieve(fields, key):
        return stored(table, key)

    return retrieve


async def _hang_up(scope, receive, send):
    """The server closes a connection whose reply was left unfinished."""
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"1")]})
