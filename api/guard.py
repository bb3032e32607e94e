"""Every root field is declared with `query` or `mutation`, which name the scope that it needs.

The schema refuses to be built with a root field that has no `Guard`.
"""

from collections.abc import Awaitable, Callable
from dataclasses import is_dataclass
from datetime import datetime
from typing import Any, cast

import strawberry
from strawberry.extensions import FieldExtension
from strawberry.types import get_object_definition
from strawberry.types.field import StrawberryField
from strawberry.utils.str_converters import to_camel_case

from api.context import Context, Info
from api.errors import Payload
from api.fields import given
from retoma.accounts.audit import audited
from retoma.rules.calendar import parse_instant
from retoma.rules.refusal import Refusal, invalid
from retoma.rules.states import Scope

SUBSCRIBER = None  # in place of a scope: the field takes a subscriber token, and no API key


class Guard(FieldExtension):
    def __init__(self, scope: Scope | None, also: Scope | None = None) -> None:
        self.scope = scope
        self.scopes = [needed for needed in (scope, also) if needed is not None]

    def admit(self, context: Context, arguments: dict[str, Any]) -> None:
        if self.scope is SUBSCRIBER:
            context.principal.require_subscriber()
        for scope in self.scopes:
            context.principal.require(scope)
        for name, value in arguments.items():
            _check_storable(value, "" if name == "input" else name)

    async def resolve_async(
        self, next_: Callable[..., Awaitable[Any]], source: Any, info: Info, **arguments: Any
    ) -> Any:
        self.admit(info.context, arguments)
        return await next_(source, info, **arguments)


class MutationGuard(Guard):
    """Also turns a refusal into the payload's errors, audits the change, and then wakes the organization."""

    def apply(self, field: StrawberryField) -> None:
        self._field = field

    async def resolve_async(
        self, next_: Callable[..., Awaitable[Any]], source: Any, info: Info, **arguments: Any
    ) -> Any:
        context = info.context
        sent = {name: value for name, value in arguments.items() if name != "input" and value is not None}
        if input := arguments.get("input"):
            sent |= given(input, clearable=vars(input))
        named_id = sent.get("id") or sent.get("subscription_id") or sent.get("customer_id")
        changed = map(to_camel_case, sent.keys() - {"id", "idempotency_key"})
        try:
            self.admit(context, arguments)
            async with audited(context.services, context.principal, info.field_name, named_id, changed) as action:
                payload: Payload = await next_(source, info, **arguments)
                action.target_id = sent.get("id") or payload.target_id() or named_id
        except Refusal as refusal:
            return cast("type[Payload]", self._field.type).of(errors=[refusal])
        finally:
            await context.refresh()  # later fields must see a moved clock, a pause or a new gateway
        context.services.wake(context.organization.id)
        return payload


def query[Resolver: Callable[..., Awaitable[Any]]](
    scope: Scope | None, description: str, *, also: Scope | None = None
) -> Callable[[Resolver], Resolver]:
    """Declares a field of Query. Its resolver is async."""
    return _declare(Guard(scope, also), description)


def mutation[Resolver: Callable[..., Awaitable[Any]]](
    scope: Scope | None, description: str, *, also: Scope | None = None
) -> Callable[[Resolver], Resolver]:
    """Declares a field of Mutation. Its resolver is async, returns a `Payload` and lets a `Refusal` pass."""
    return _declare(MutationGuard(scope, also), description)


def subscription[Resolver: Callable[..., Awaitable[Any]]](
    scope: Scope | None, description: str
) -> Callable[[Resolver], Resolver]:
    """Declares a field of Subscription. Its resolver is async, and returns an async generator."""
    return _declare(Guard(scope), description, is_subscription=True)


def guard_of(field: StrawberryField) -> Guard | None:
    return next((extension for extension in field.extensions if isinstance(extension, Guard)), None)


def require_guards(root: type, kind: type[Guard] = Guard) -> None:
    for field in get_object_definition(root, strict=True).fields:
        if not isinstance(guard_of(field), kind):
            raise TypeError(f"{root.__name__}.{field.python_name} declares no scope. Declare it through api.guard.")


def _declare[Resolver: Callable[..., Awaitable[Any]]](
    guard: Guard, description: str, *, is_subscription: bool = False
) -> Callable[[Resolver], Resolver]:
    needs = f"Scope: {' and '.join(guard.scopes)}." if guard.scopes else "Needs a subscriber token."
    field = strawberry.field(description=f"{description} {needs}", extensions=[guard], is_subscription=is_subscription)
    return cast("Callable[[Resolver], Resolver]", field)


def _check_storable(value: object, path: str) -> None:
    """Whatever a resolver does with an argument, these never reach a database."""
    if isinstance(value, str):
        if "\x00" in value:
            raise invalid(path, "Text cannot hold a NUL character.")
    elif isinstance(value, datetime):
        parse_instant(value, path)
    elif isinstance(value, list):
        for item in value:
            _check_storable(item, path)
    elif is_dataclass(value):
        for name, item in vars(value).items():
            _check_storable(item, f"{path}.{name}" if path else name)
