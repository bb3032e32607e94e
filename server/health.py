"""What a supervisor or a load balancer asks."""

import asyncio
import logging
from collections.abc import Awaitable

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from retoma.services import Services
from retoma.store import rows

DATABASE_TIMEOUT_SECONDS = 2
NO_DATABASE = "the database does not answer"

logger = logging.getLogger(__name__)


async def ask_database[T](question: Awaitable[T], seconds: float) -> T | None:
    """None if it fails or is late. Shielded, since asyncpg waits for a silent server to confirm a cancellation."""
    asking = asyncio.ensure_future(question)
    try:
        return await asyncio.wait_for(asyncio.shield(asking), seconds)
    except Exception as error:  # each driver has errors of its own
        logger.warning("The database does not answer: %r", error)
        return None
    finally:
        asking.cancel()


def health_routes(services: Services) -> list[Route]:
    async def alive(request: Request) -> Response:
        return PlainTextResponse("ok")

    async def ready(request: Request) -> Response:
        """Neither Redis nor mail counts: requests are served without them."""
        if services.is_stopping:
            return PlainTextResponse("stopping", 503)
        if await ask_database(rows.query("SELECT 1 FROM organization LIMIT 1"), DATABASE_TIMEOUT_SECONDS) is None:
            return PlainTextResponse(NO_DATABASE, 503)
        return PlainTextResponse("ok")

    return [Route("/healthz", alive), Route("/readyz", ready)]
