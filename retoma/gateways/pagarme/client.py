"""One request to Pagar.me. It has a deadline and is never resent."""

import asyncio
import hashlib
import re
from collections.abc import Mapping
from datetime import timedelta

import httpx
from pydantic import BaseModel, ValidationError

from retoma.gateways.pagarme.objects import ErrorBody
from retoma.gateways.protocol import Fault
from retoma.rates import Rates
from retoma.rules.states import FaultKind

API_URL = "https://api.pagar.me/core/v5"

_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout, httpx.UnsupportedProtocol)
_FAULTS = {401: FaultKind.UNAUTHORIZED, 403: FaultKind.UNAUTHORIZED, 429: FaultKind.RATE_LIMITED}
_KEY = re.compile(r"\b[sp]k_\w+")
_READS_IN_A_BURST, _SECONDS_A_BURST = 20, 7  # at most 192 in any minute; Pagar.me allows 200


class Failure(Exception):
    """A request that brought no usable answer. `detail` is a sentence for the merchant."""

    def __init__(self, detail: str, kind: FaultKind | None = None, status: int = 0, error: ErrorBody | None = None):
        super().__init__(detail)
        self.detail = detail
        self.fault = Fault(kind, detail) if kind else None  # set if any other request would have fared the same
        self.status = status
        # Pagar.me's own words, if it turned the request down and so did not carry it out.
        self.rejection = error if status in (400, 404, 412, 422) else None

    @property
    def is_missing(self) -> bool:
        return self.status == 404 and self.rejection is not None


class Client:
    def __init__(self, secret_key: str, api_url: str, timeout: timedelta, rates: Rates) -> None:
        self._seconds = seconds = timeout.total_seconds()
        self._rates, self._readers = rates, asyncio.Lock()
        self._reads_key = f"pagarme-reads:{hashlib.sha256(secret_key.encode()).hexdigest()}"
        # Connecting gives up before the call's deadline, since only its own error proves that nothing was sent.
        limits = httpx.Timeout(seconds, connect=seconds / 3, pool=seconds / 3)
        self._http = httpx.AsyncClient(base_url=api_url, auth=(secret_key, ""), timeout=limits)

    async def get[M: BaseModel](self, shape: type[M], path: str, **query: str | int) -> M:
        return await self._request(shape, self._http.build_request("GET", path, params=query))

    async def send[M: BaseModel](
        self, shape: type[M], method: str, path: str, body: Mapping[str, object], idempotency_key: str | None = None
    ) -> M:
        headers = {"Idempotency-Key": idempotency_key} if idempotency_key else None
        return await self._request(shape, self._http.build_request(method, path, json=body, headers=headers))

    async def close(self) -> None:
        await self._http.aclose()

    async def _wait_to_read(self) -> None:
        """No turn is booked ahead: reads that time out would waste theirs, and make later ones time out too."""
        per_second = _READS_IN_A_BURST / _SECONDS_A_BURST
        async with self._readers:
            while wait := await self._rates.take_turn(self._reads_key, per_second, _READS_IN_A_BURST):  # noqa: ASYNC110
                await asyncio.sleep(wait)

    async def _request[M: BaseModel](self, shape: type[M], request: httpx.Request) -> M:
        try:
            async with asyncio.timeout(self._seconds):
                if request.method == "GET":
                    await self._wait_to_read()
                response = await self._http.send(request)
        except _NEVER_SENT:
            raise Failure("No connection to Pagar.me could be made.", FaultKind.UNREACHABLE) from None
        except TimeoutError, httpx.TimeoutException:
            raise Failure("Pagar.me did not answer in time.") from None
        except httpx.HTTPError, AttributeError:  # the latter on uvloop, if a connection is reset as it opens
            raise Failure("The connection to Pagar.me broke.") from None
        if not response.is_success:
            raise _failure_of(response)
        try:
            return shape.model_validate_json(response.content)
        except ValidationError:
            raise Failure("Pagar.me's answer could not be read.") from None


def quoted(text: str) -> str:
    """Pagar.me's words, fit to be shown."""
    return _KEY.sub("[key]", text)[:300]


def _failure_of(response: httpx.Response) -> Failure:
    status = response.status_code
    try:
        error = ErrorBody.model_validate_json(response.content)
    except ValidationError:
        return Failure(f"Pagar.me answered {status}.", _FAULTS.get(status), status)
    return Failure(f"Pagar.me answered {status}: {quoted(error.text)}", _FAULTS.get(status), status, error)
