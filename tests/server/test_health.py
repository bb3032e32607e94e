import asyncio

import httpx
import pytest

from retoma.store import rows
from server import health, metrics


@pytest.mark.one_database
@pytest.mark.parametrize("path", ["/readyz", "/metrics"])
@pytest.mark.parametrize("trouble", ["refuses", "is silent"])
async def test_a_database_that_does_not_answer_gives_503(services, monkeypatch, caplog, path, trouble):
    is_back = asyncio.Event()

    async def query(*_):
        if trouble == "refuses":
            raise ConnectionRefusedError
        try:
            await is_back.wait()
        finally:
            await is_back.wait()  # as asyncpg does, for the server to confirm the cancellation

    monkeypatch.setattr(rows, "query", query)
    monkeypatch.setattr(health, "DATABASE_TIMEOUT_SECONDS", 0.01)
    monkeypatch.setattr(metrics, "MEASURING_SECONDS", 0.01)

    async with httpx.AsyncClient(transport=httpx.ASGITransport(metrics.create_metrics_app(services))) as client:
        asking = asyncio.create_task(client.get(f"http://127.0.0.1{path}"))
        answered, _ = await asyncio.wait([asking], timeout=10)
        is_back.set()

    assert [answer.result().status_code for answer in answered] == [503]
    assert "The database does not answer" in caplog.text
