"""Creating a record at most once, however often and however simultaneously it is asked for."""

import hashlib
import hmac
from collections.abc import Awaitable, Callable, Collection
from datetime import UTC, datetime

import orjson

from retoma.rules.refusal import invalid
from retoma.rules.text import parse_line
from retoma.services import Services
from retoma.store import rows
from retoma.store.models import IdempotencyKey
from retoma.store.models.base import Record
from retoma.store.transactions import atomic

_ERASED = ""  # in place of a request's hash
_CANONICAL = orjson.OPT_SORT_KEYS | orjson.OPT_PASSTHROUGH_DATETIME


def stored_key(organization_id: str, key: str) -> str:
    """A key may hold personal data, so only its hash is kept. The secret key has no part in it, as that may change."""
    return hashlib.sha256(f"{organization_id} {parse_line(key, 'idempotency_key')}".encode()).hexdigest()


async def forget_requests(record_ids: Collection[str]) -> None:
    """Their keys stay used. With a key that is easy to guess, a request's hash would confirm a guessed name."""
    await rows.execute("UPDATE idempotency_key SET request_hash = ? WHERE record_id IN ?", _ERASED, record_ids)


class Once[R: Record]:
    """One request to create a record. With no key, every request creates one."""

    def __init__(self, services: Services, organization_id: str, model: type[R], key: str | None, request: object):
        self._services, self._organization_id, self._model = services, organization_id, model
        self._key = None if key is None else stored_key(organization_id, key)
        self._salt, self._request = (key or "").strip().encode(), request

    async def earlier(self) -> R | None:
        """The record that this key has already made."""
        if self._key is None:
            return None
        for use in await rows.select(
            IdempotencyKey, "organization_id = ? AND key = ?", self._organization_id, self._key
        ):
            if use.request_hash == _ERASED:
                raise invalid("idempotency_key", "What that idempotency key created has since been erased.")
            if use.request_hash != self._request_hash():
                raise invalid("idempotency_key", "That idempotency key was used for a different request.")
            for record in await rows.select(self._model, "id = ?", use.record_id):
                return record
            raise invalid("idempotency_key", "What that idempotency key created has since been deleted.")
        return None

    @atomic
    async def create(self, make: Callable[[], Awaitable[R]]) -> R:
        """`make` runs in the transaction that stores the key, so a refusal leaves the key unused."""
        if self._key is None:
            return await make()
        await rows.lock_names([f"{self._organization_id}:once:{self._key}"])
        if record := await self.earlier():
            return record
        record = await make()
        use = IdempotencyKey.new(
            organization_id=self._organization_id,
            key=self._key,
            request_hash=self._request_hash(),
            record_id=record.id,
            created_at=self._services.real_now(),
        )
        await rows.insert([use])
        return record

    async def create_with_secret(self, make: Callable[[], Awaitable[tuple[R, str]]]) -> tuple[R, str | None]:
        """A secret is not kept, so a repeated request gets None for it."""
        secret = None

        async def make_record() -> R:
            nonlocal secret
            record, secret = await make()
            return record

        return await self.create(make_record), secret

    def _request_hash(self) -> str:
        try:
            canonical = orjson.dumps([self._model.prefix, self._request], default=_spelling, option=_CANONICAL)
        except orjson.JSONEncodeError as error:
            raise invalid(None, f"The input cannot be stored: {error}.") from None
        return hmac.digest(self._salt, canonical, "sha256").hex()


def _spelling(value: object) -> str:
    return str(value.astimezone(UTC) if isinstance(value, datetime) else value)
